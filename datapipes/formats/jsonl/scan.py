"""One pass over a JSON Lines file: its rows, its bad rows, and what each key holds."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.convert import is_list
from datapipes.errors import listed
from datapipes.formats.jsonl.read import arrow_table, read_columns, whole
from datapipes.formats.jsonl.types import Tally, count_array, count_value, field_of, is_exact, new_tally
from datapipes.formats.jsonl.values import flaw_in, parse_line, shown
from datapipes.formats.scanner import NOT_UTF8, Piece, Scanner

MAX_KEYS = 10_000
_SPACE = b" \t\r\n"
_IS_SPACE = np.isin(np.arange(256), list(_SPACE))
_NOT_LINES = {
    re.compile(rb"\s*\[[ \t]*[{\r\n]"): "the file is one JSON array, and not JSON Lines. Convert it: jq -c '.[]'",
    re.compile(rb"\s*\{[ \t]*[\r\n]"): "the file is pretty-printed JSON, and not JSON Lines. Convert it: jq -c .",
}
_CAUSES = {
    r"^```": "is a Markdown code fence",
    r"^(#|//|/\*)": "is a comment",
    r",\s*[]}]+$|^\{.*\},$": "has a trailing comma",
}


class JsonlScan:
    """`wanted` tells the keys to look into. `declared` gives the user's types, by key, given the keys so far."""

    def __init__(
        self, scanner: Scanner, wanted: Callable[[str], bool], declared: Callable[[list[str]], dict[str, pa.DataType]]
    ) -> None:
        self._scanner, self._wanted, self._declared = scanner, wanted, declared
        self._tally = new_tally()
        self._keys: dict[str, bool] = {}  # and whether each is wanted

    def run(self) -> dict[str, Any]:
        for pattern, found in _NOT_LINES.items():
            if pattern.match(self._scanner.head):
                raise self._scanner.error(1, f"{found} writes one object a line")
        for piece in self._scanner.pieces():
            self._scan(piece)
        return {"keys": list(self._keys), "tallies": self._tally["fields"]}

    def _wants(self, key: str) -> bool:
        wanted = self._keys.get(key)
        if wanted is None:
            wanted = self._wanted(key)
            if (wanted or len(self._keys) < MAX_KEYS) and not flaw_in(key):  # the others serve only messages
                self._keys[key] = wanted
        return wanted

    def _scan(self, piece: Piece) -> None:
        empty, bad = piece.made_of(_SPACE), np.zeros(len(piece), bool)
        faults: dict[int, str] = {}
        arrays, objects = self._with_arrow(piece, empty), {}
        if arrays is None:
            for row in np.flatnonzero(~empty).tolist():
                found = self._with_python(piece.row(row))
                if isinstance(found, str):
                    faults[row], bad[row] = found, True
                else:
                    objects[row] = found
        declared = self._declared(list(self._keys))
        rows = np.flatnonzero(~(empty | bad))
        for row, found in self._misfits(piece, rows, declared) if declared and len(rows) else ():
            faults[row], bad[row] = found, True
            if self._scanner.strict:
                break
        if faults:
            self._scanner.reject(piece.first_line + min(faults), faults[min(faults)])
        good = ~bad[rows]
        for key, array in (arrays or {}).items():
            if key not in declared:
                kept = array.filter(good) if faults else array
                count_array(field_of(self._tally, key), kept, piece.first_line + rows[good])
        for row, values in objects.items():
            for key, value in () if row in faults else values.items():
                if key not in declared:
                    count_value(field_of(self._tally, key), value, piece.first_line + row)
        if _places(self._tally) > MAX_KEYS:
            key = max(self._tally["fields"], key=lambda key: _places(self._tally["fields"][key]))
            found = f"by here the rows have more than {MAX_KEYS:,} different keys. Pass fewer columns="
            raise self._scanner.error(piece.first_line + len(piece) - 1, f"{found}, or types={{{key!r}: str}}")
        self._scanner.add(piece, empty, bad, bad)

    def _with_arrow(self, piece: Piece, empty: np.ndarray) -> dict[str, pa.Array] | None:
        """The wanted columns, or None where the lines need a closer look."""
        rows = np.flatnonzero(~empty)
        if not len(rows):
            return {}
        if not _in_braces(piece, rows) or piece.undecodable().any():
            return None
        try:
            if len(rows) > 256:  # Arrow makes a column of each key, which is ruinous where rows keep bringing new ones
                few, more = (arrow_table(piece.array[: piece.edges[rows[count]]]).schema for count in (64, 128))
                if _width(pa.struct(more)) > _width(pa.struct(few)) + 16:
                    return None
            table = arrow_table(piece.array)
            table.validate()
        except (pa.ArrowException, RecursionError):
            return None
        arrays = {key: whole(table[key]) for key in table.column_names if self._wants(key)}
        return arrays if len(table) == len(rows) and all(map(is_exact, arrays.values())) else None

    def _with_python(self, line: bytes) -> dict[str, Any] | str:
        """A line's wanted values, or what is wrong with it."""
        try:
            row = parse_line(line)
        except UnicodeDecodeError:
            return NOT_UTF8
        except RecursionError:
            return "the row is nested too deeply"
        except json.JSONDecodeError as error:
            for pattern, cause in _CAUSES.items():
                if re.search(pattern, error.doc.strip()):
                    return f"the line {cause}, which JSON Lines does not allow"
            place = f"{error.msg.removesuffix(' at')} at character {error.pos + 1:,}"
            near = error.doc[max(error.pos - 30, 0) : error.pos + 30]
            return f"the line is not one whole JSON object ({place}, near {near!r})"
        if not isinstance(row, dict):
            return f"the line holds {shown(row)}, and not a JSON object with a key for each column"
        for key in filter(self._wanted, getattr(row, "repeated", ())):
            return f"the key {key!r} stands more than once"
        for key, value in row.items():
            if self._wants(key) and (found := flaw_in(key) or flaw_in(value)):
                return f"column {key!r} {found}"
        return {key: value for key, value in row.items() if self._keys.get(key)}

    def _misfits(self, piece: Piece, rows: np.ndarray, types: dict[str, pa.DataType]) -> Iterator[tuple[int, str]]:
        """The rows that do not fit the declared types, found by halving."""
        together = rows[-1] - rows[0] < len(rows)
        data = piece.data[piece.edges[rows[0]] : piece.edges[rows[-1] + 1]]
        data = data if together else b"".join(map(piece.row, rows.tolist()))
        if _fits(data, types):
            return
        if len(rows) > 1:
            for half in np.array_split(rows, 2):
                yield from self._misfits(piece, half, types)
            return
        key, row = next(key for key in types if not _fits(data, {key: types[key]})), parse_line(data)
        found = f"holds {shown(row[key])}" if key in row else f"is not among the keys ({listed(row)})"
        hint = ". For lists, give a type such as pyarrow.list_(pyarrow.int32())" * isinstance(row.get(key), list)
        yield (
            int(rows[0]),
            f"column {key!r} {found}, but types= asks for {types[key]}{hint * (not is_list(types[key]))}",
        )


def _fits(data: bytes, types: dict[str, pa.DataType]) -> bool:
    try:
        return not any(map(_lacks_values, read_columns([data], types).values()))
    except pa.ArrowInvalid:
        return False


def _lacks_values(array: pa.Array) -> bool:
    """Whether nulls stand where a tensor of the declared type has no place for them."""
    kind = array.type
    if array.null_count and (pa.types.is_integer(kind) or kind == pa.bool_() or pa.types.is_fixed_size_list(kind)):
        return True
    return is_list(kind) and _lacks_values(array.flatten())


def _in_braces(piece: Piece, rows: np.ndarray) -> bool:
    """Then no object spans lines, since "}" and "{" are neighbours only between objects."""
    array = piece.array
    for ends, step, brace in ((piece.edges[rows], 1, "{"), (piece.edges[rows + 1] - 1, -1, "}")):
        for _ in range(16):
            if not (spaces := _IS_SPACE[array[ends]]).any():
                break
            ends = ends + step * spaces
        if (array[ends] != ord(brace)).any():
            return False
    return True


def _width(kind: pa.DataType) -> int:
    return 1 + sum(_width(kind.field(number).type) for number in range(kind.num_fields))


def _places(tally: Tally | None) -> int:
    return len(tally["fields"]) + sum(map(_places, [tally["items"], *tally["fields"].values()])) if tally else 0
