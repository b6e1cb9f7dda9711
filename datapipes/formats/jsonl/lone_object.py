"""A `.json` file that is one object on one line is valid JSON Lines. But it may be a whole table, and not one row."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from datapipes.errors import DataError, listed
from datapipes.files.file import File
from datapipes.formats.base import Scan
from datapipes.formats.jsonl.layout import LINES, Layout, in_words
from datapipes.formats.jsonl.values import exact_value
from datapipes.formats.scanner import Piece, Scanner

_MOST_ENTRIES = 1000  # a lone object with more records than this is a table, whatever the other files hold
_IF_A_ROW = "If the object is one row, read it with .batched_parse_jsonl()"
_AS_RECORDS = 'Save the rows as an array of records, as pandas does with to_json(orient="records")'


def look_at_start(scanner: Scanner, layout: Layout, pieces: Iterator[Piece]) -> tuple[list[Piece], dict[str, Any]]:
    """Take pieces until it is clear whether there is a second row. Return them, and the facts for `settle`.

    "nested" has the keys under which the first row holds lists and objects. A file that is just one such row also has
    "lone": its line, and what else it may be.
    """
    taken: list[Piece] = []
    rows: list[tuple[Piece, int]] = []
    for piece in pieces:
        if own := (~layout.empty(piece)).nonzero()[0][:2].tolist():  # blank lines must not pile up
            taken.append(piece)
            rows += [(piece, row) for row in own]
        # The next piece of an array must wait until this one is counted, since errors give the record's number.
        if len(rows) > 1 or layout is not LINES:
            break
    first = _object(layout, *rows[0]) if rows else {}
    facts: dict[str, Any] = {"nested": _nested(first)}
    if layout is LINES and len(rows) == 1 and facts["nested"]:
        line, table = rows[0][0].line_of(rows[0][1]), _as_table(first)
        if table and sum(len(value) for value in first.values() if _has_records(value)) > _MOST_ENTRIES:
            raise scanner.error(line, table)
        facts["lone"] = [line, table]
    return taken, facts


def check_lone_objects(files: Sequence[File], scans: Sequence[Scan]) -> list[str]:
    """A lone object is a row if it is built like the rows of other files. Else refuse it, or return a warning."""
    usual = {pair for scan in scans if "lone" not in scan.facts for pair in scan.facts["nested"].items()}
    notices: list[str] = []
    for file, scan in zip(files, scans, strict=True):
        nested = scan.facts["nested"]
        if "lone" in scan.facts and 2 * len(nested.items() & usual) < len(nested):
            line, table = scan.facts["lone"]
            if table:
                raise DataError(in_words(file.path, line, f"{table}."))
            found = f"the file is one object, which is read as one row, with all of {listed(nested, 5)} in it"
            cure = f"If it holds many rows, save them as an array of records. {_IF_A_ROW}, which does not warn"
            notices = notices or [in_words(file.path, line, f"{found}. {cure}.")]
    return notices


def _object(layout: Layout, piece: Piece, row: int) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):  # the scan says what is wrong
        if isinstance(value := exact_value(layout.text(piece, row)), dict):
            return value
    return {}


def _nested(row: dict[str, Any]) -> dict[str, str]:
    return {repr(key): type(value).__name__ for key, value in row.items() if isinstance(value, list | dict)}


def _has_records(value: Any) -> bool:
    return isinstance(value, dict) or _has_containers(value)


def _has_containers(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return bool(items) and all(isinstance(item, list | dict) for item in items)


def _as_table(row: dict[str, Any]) -> str | None:
    """If an object looks like a whole table: what was found, and the cure."""
    found = "the file is one object, and not an array of records"
    lists = [key for key, value in row.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if lists:
        key = max(lists, key=lambda key: len(row[key]))
        convert = f"jq -c '.[{json.dumps(key)}][]' writes them as JSON Lines"
        return f"{found}. If the rows are the {len(row[key]):,} object(s) under {key!r}, {convert}. {_IF_A_ROW}"
    if all(isinstance(value, list | dict) for value in row.values()) or any(map(_has_containers, row.values())):
        keys = listed(map(repr, row), 5)
        return f"{found}. It looks like a table by column or by row label ({keys}). {_AS_RECORDS}. {_IF_A_ROW}"
    return None
