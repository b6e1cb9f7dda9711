"""A `.json` file that is one object may be one row, or a whole table."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from datapipes.errors import DataError, listed
from datapipes.files.file import File
from datapipes.formats.base import Scan
from datapipes.formats.jsonl.array import ARRAY
from datapipes.formats.jsonl.layout import Layout
from datapipes.formats.jsonl.values import exact_object
from datapipes.formats.piece import Piece
from datapipes.formats.scanner import Scanner

_MOST_ENTRIES = 1000  # a lone object with more records than this is a table, whatever the other files hold
_FOUND = "the file is one object, and not an array of records"
_IF_A_ROW = "If the object is one row, read it with .batched_parse_jsonl()"
_AS_RECORDS = 'Save the rows as an array of records, as pandas does with to_json(orient="records")'


def look_at_start(scanner: Scanner, layout: Layout, pieces: Iterator[Piece]) -> tuple[list[Piece], dict[str, Any]]:
    """Take pieces until it is clear whether there is a second row. Return them, and the facts for `settle`.

    "nested" has the keys under which the first row holds lists and objects. A file that is just one such row also has
    "lone": its line, and what else it may be, beside other files and alone.
    """
    taken: list[Piece] = []
    rows: list[tuple[Piece, int]] = []
    for piece in pieces:
        if first_rows := piece.good_rows()[:2].tolist():  # blank lines must not pile up
            taken.append(piece)
            rows += [(piece, row) for row in first_rows]
        # The next piece of an array must wait until this one is counted, since errors give the record's number.
        if len(rows) > 1 or layout is ARRAY:
            break
    first = exact_object(layout.text(*rows[0])) if rows else {}
    facts: dict[str, Any] = {"nested": _nested(first)}
    if layout is not ARRAY and len(rows) == 1 and facts["nested"]:
        line = Piece.line_of(*rows[0])
        table = _as_table(first)
        records = [value for value in first.values() if isinstance(value, dict) or _has_containers(value)]
        if table and sum(map(len, records)) > _MOST_ENTRIES:
            raise scanner.error(line, table)
        facts["lone"] = [line, table, table or _as_column(first)]
    return taken, facts


def check_lone_objects(files: Sequence[File], scans: Sequence[Scan]) -> None:
    """Refuse a lone object that may be a table, unless it is built like the rows of other files."""
    usual = {pair for scan in scans if "lone" not in scan.facts for pair in scan.facts["nested"].items()}
    for file, scan in zip(files, scans, strict=True):
        nested = scan.facts["nested"]
        if "lone" in scan.facts and 2 * len(nested.items() & usual) < len(nested):
            line, beside_others, alone = scan.facts["lone"]
            if table := beside_others if len(files) > 1 else alone:
                raise DataError(f"{file.path}, line {line:,}: {table}.")


def _nested(row: dict[str, Any]) -> dict[str, str]:
    return {repr(key): type(value).__name__ for key, value in row.items() if isinstance(value, list | dict)}


def _has_containers(value: Any) -> bool:
    if not isinstance(value, list | dict):
        return False
    items = value.values() if isinstance(value, dict) else value
    return bool(items) and all(isinstance(item, list | dict) for item in items)


def _as_table(row: dict[str, Any]) -> str | None:
    """If an object looks like a whole table: what was found, and the cure."""
    lists = [key for key, value in row.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if lists:
        key = max(lists, key=lambda key: len(row[key]))
        convert = f"jq -c '.[{json.dumps(key)}][]' writes them as JSON Lines"
        return f"{_FOUND}. If the rows are the {len(row[key]):,} object(s) under {key!r}, {convert}. {_IF_A_ROW}"
    lengths = [len(value) for value in row.values() if isinstance(value, list)]
    parallel = any(length > 1 and lengths.count(length) > 1 for length in set(lengths))
    all_nested = all(isinstance(value, list | dict) for value in row.values())
    if parallel or all_nested or any(map(_has_containers, row.values())):
        keys = listed(_nested(row), 5)
        return f"{_FOUND}. It looks like a table by column or by row label ({keys}). {_AS_RECORDS}. {_IF_A_ROW}"
    return None


def _as_column(row: dict[str, Any]) -> str | None:
    """If any list may hold the rows, as in the only file of a data set: what was found, and the cure."""
    for key, value in row.items():
        if isinstance(value, list) and len(value) > 1:
            return f"{_FOUND}. The {len(value):,} values under {key!r} may be its rows. {_AS_RECORDS}. {_IF_A_ROW}"
    return None
