"""One pass over a JSON file: its rows, its bad rows, and what each key holds."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.convert import is_list
from datapipes.errors import DataError, listed
from datapipes.formats.base import by_loose_name, loose_name
from datapipes.formats.jsonl.guarded import GuardedParser, width
from datapipes.formats.jsonl.key_limit import MAX_KEYS, keys_in, tallied_keys, too_many_keys
from datapipes.formats.jsonl.layout import LINES, SPACE, Fault, Layout
from datapipes.formats.jsonl.read import JSON, ColumnType, read_columns, whole
from datapipes.formats.jsonl.second_look import Path, SecondLook
from datapipes.formats.jsonl.tally import count_array, count_value, field_of, is_exact, new_tally
from datapipes.formats.jsonl.values import TOO_DEEP, Number, Repeating, exact_value, flaw_in, shown, spelt_value
from datapipes.formats.piece import Piece
from datapipes.formats.scanner import NOT_UTF8, Scanner
from datapipes.formats.spellings import alike_keys, has_several
from datapipes.formats.type_option import TypeOption

SMALL_BYTES = 2 << 10  # Python parses this much in the time that Arrow takes to start
_PYTHON_ROWS = 4096  # Python takes so many at a time, so that a limit is noticed soon
Row = dict[str, Any]
_IS_SPACE = np.isin(np.arange(256), list(SPACE))


def twins_in_options(columns: Sequence[str] | None, types: TypeOption) -> set[str]:
    """The loose names of which an option has several spellings."""
    return {*alike_keys(columns or ()), *alike_keys(types.by_name)}


class JsonScan:
    """A pass over one file's rows. It looks into the keys that stand for `columns`, or else into all."""

    def __init__(self, scanner: Scanner, layout: Layout, columns: Sequence[str] | None, types: TypeOption) -> None:
        self._scanner = scanner
        self._layout = layout
        self._columns = columns
        self._types = types
        self._asked = set(map(loose_name, columns or ()))
        self._tally = new_tally()
        self._keys: dict[str, bool] = {}  # and whether each is wanted
        self._parser = GuardedParser()
        self._side_by_side = twins_in_options(columns, types)  # and those of which a row has two spellings
        self._apart: dict[str, list[str]] = {}  # the spellings of the other keys that have several

    def run(self, pieces: Iterable[Piece]) -> dict[str, Any]:
        for piece in pieces:
            self._scan(piece)
            self._scanner.add(piece, holes=piece.bad)
        return self._facts()

    def run_on_rows(self, piece: Piece, rows: Sequence[int]) -> dict[str, Any]:
        """For one tiny file's rows, in a piece that it shares with others."""
        self._count_parsed(piece, self._parse(piece, rows))
        return self._facts()

    def _facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"keys": list(self._keys), "tallies": self._tally["fields"]}
        if self._apart:
            facts["apart"] = list(self._apart)
        if self._layout is not LINES:
            facts[self._layout.name] = True
        return facts

    def _scan(self, piece: Piece) -> None:
        """Arrow parses the piece, unless it is small or needs a closer look."""
        rows = piece.good_rows()
        known = set(tallied_keys(self._tally))
        parsed = self._parse(piece, rows.tolist()) if piece.edges[-1] <= SMALL_BYTES else {}
        if parsed and not any(isinstance(found, Fault) for found in parsed.values()):  # Arrow takes more, as Inf
            self._count_parsed(piece, parsed)
        elif (table := self._with_arrow(piece, rows)) is not None:
            self._count_table(piece, rows, table)
        else:
            for some in np.array_split(rows, len(rows) // _PYTHON_ROWS + 1):
                self._check_key_limit(piece, known)
                self._count_parsed(piece, self._parse(piece, some.tolist()))
        self._check_key_limit(piece, known)

    def _count_parsed(self, piece: Piece, parsed: dict[int, Row | Fault]) -> None:
        objects, faults = self._judged(parsed)
        self._compare_spellings(parsed.values())
        declared = self._declared(self._keys)
        doubtful = {
            key: kind
            for key, kind in declared.items()
            if not all(_plainly_fits(values.get(key), kind) for values in objects.values())
        }
        self._reject(piece, faults, np.array(list(objects), np.int64), doubtful)
        for row, values in objects.items():
            if piece.bad[row]:
                continue
            for key, value in values.items():
                if self._keys.get(key) and key not in declared:
                    count_value(field_of(self._tally, key), value)

    def _count_table(self, piece: Piece, rows: np.ndarray, table: pa.Table) -> None:
        self._compare_spellings(self._parsed(piece, row) for row in rows)
        declared = self._declared(self._keys)
        self._reject(piece, {}, rows, declared)
        good = ~piece.bad[rows]
        second_look = SecondLook(piece.array, table, partial(self._layout.text, piece))
        for key, column in zip(table.column_names, table.columns, strict=True):
            if self._keys.get(key) and key not in declared:
                kept = whole(column) if good.all() else whole(column).filter(good)
                count_array(field_of(self._tally, key), kept, rows[good], (key,), second_look)

    def _reject(self, piece: Piece, faults: dict[int, Fault], rows: np.ndarray, types: dict[str, ColumnType]) -> None:
        """Mark the rows with `faults` as bad, and those of the other `rows` that do not fit the types."""
        misfits = islice(self._misfits(piece, rows, types), 1 if self._scanner.strict else None)
        for number, (row, fault) in enumerate(sorted([*faults.items(), *misfits])):
            if not fault.skippable:
                raise self._error(piece, row, fault)
            if not number:
                self._scanner.reject(*self._layout.located(self._scanner, piece, row, fault))
            piece.bad[row] = True

    def _error(self, piece: Piece, row: int, fault: Fault) -> DataError:
        return self._scanner.error(*self._layout.located(self._scanner, piece, row, fault))

    def _check_key_limit(self, piece: Piece, known: set[Path]) -> None:
        """`known` are the keys from before the piece, with which the row that passes the limit is found."""
        keys = list(tallied_keys(self._tally))
        if len(keys) <= MAX_KEYS:
            return
        for row in piece.good_rows().tolist():
            if isinstance(values := self._parsed(piece, row), dict):
                known.update(keys_in({key: value for key, value in values.items() if key in self._tally["fields"]}))
            if len(known) > MAX_KEYS:
                break
        raise self._error(piece, row, Fault(too_many_keys(keys)))

    def _compare_spellings(self, parsed: Iterable[Row | Fault]) -> None:
        """Rows are taken only while some key has spellings that have not yet stood side by side."""
        alike = alike_keys(key for key, wanted in self._keys.items() if wanted)
        self._apart = {name: keys for name, keys in alike.items() if name not in self._side_by_side}
        rows = (found for found in parsed if isinstance(found, dict))
        while self._apart and (values := next(rows, None)) is not None:
            for name in [name for name, keys in self._apart.items() if has_several(values, keys)]:
                self._side_by_side.add(name)
                del self._apart[name]

    def _declared(self, keys: Collection[str]) -> dict[str, ColumnType]:
        """The user's types, under the spellings of a file that has these keys."""
        if not self._types:
            return {}
        declared = self._types.of_columns(self._columns or self._types.by_name or keys)
        fitting = by_loose_name(keys)
        return {name if name in keys else fitting.get(loose_name(name), [name])[0]: declared[name] for name in declared}

    def _is_asked_for(self, key: str) -> bool:
        return not self._asked or loose_name(key) in self._asked

    def _wants(self, key: str) -> bool:
        wanted = self._keys.get(key)
        if wanted is None:
            wanted = self._is_asked_for(key)
            if (wanted or len(self._keys) < MAX_KEYS) and not flaw_in(key):  # the others serve only messages
                self._keys[key] = wanted
        return wanted

    def _json_keys(self, keys: Iterable[str]) -> set[str]:
        """The columns, among the known keys and these, whose values are not ours to judge."""
        return {key for key, kind in self._declared({**self._keys, **dict.fromkeys(keys)}).items() if kind == JSON}

    def _with_arrow(self, piece: Piece, rows: np.ndarray) -> pa.Table | None:
        """The rows as Arrow parses them, or None where they need a closer look."""
        array = self._layout.piece_for_arrow(piece)
        if not len(rows) or not _in_braces(array, piece.edges, rows) or not piece.is_utf8():
            return None
        try:
            if (table := self._parser.table(array, piece.edges)) is None:
                return None
            table.validate()
            if json_keys := self._json_keys(table.column_names):
                exact_value(self._layout.as_array(piece.array.tobytes()))  # Python refuses more than Arrow, as Inf
            judged = [whole(table[key]) for key in table.column_names if self._wants(key) and key not in json_keys]
            too_wide = sum(width(column.type) for column in judged) > MAX_KEYS  # each key costs Arrow many calls
        except (pa.ArrowException, ValueError, RecursionError):
            return None
        return table if len(table) == len(rows) and not too_wide and all(map(is_exact, judged)) else None

    def _judged(self, parsed: dict[int, Row | Fault]) -> tuple[dict[int, Row], dict[int, Fault]]:
        """The good rows, and what is wrong with the others."""
        json_keys = self._json_keys(key for found in parsed.values() if isinstance(found, dict) for key in found)
        objects = {}
        faults = {}
        for row, found in parsed.items():
            if isinstance(found, Fault):
                faults[row] = found
            elif flaw := self._flaw(found, json_keys):
                faults[row] = Fault(flaw)
            else:
                objects[row] = found
        return objects, faults

    def _parse(self, piece: Piece, rows: Sequence[int]) -> dict[int, Row | Fault]:
        return {row: self._parsed(piece, row) for row in rows}

    def _parsed(self, piece: Piece, row: int) -> Row | Fault:
        try:
            value = spelt_value(self._layout.text(piece, row))
        except UnicodeDecodeError:
            return Fault(NOT_UTF8)
        except RecursionError:
            return Fault(f"the row {TOO_DEEP}")
        except json.JSONDecodeError as error:
            return self._layout.syntax_fault(error)
        if isinstance(value, dict):
            return value
        return Fault(f"the {self._layout.noun} holds {shown(value)}, and not a JSON object with a key for each column")

    def _flaw(self, row: Row, json_keys: set[str]) -> str | None:
        if isinstance(row, Repeating) and (repeated := list(filter(self._is_asked_for, row.repeated))):
            return f"the key {repeated[0]!r} stands more than once"
        for key, value in row.items():
            if self._wants(key) and (found := flaw_in(key) or (key not in json_keys and flaw_in(value))):
                return f"column {key!r} {found}"
        return None

    def _misfits(self, piece: Piece, rows: np.ndarray, declared: dict[str, ColumnType]) -> Iterator[tuple[int, Fault]]:
        """The rows that do not fit the declared types, found by halving."""
        types = {key: kind for key, kind in declared.items() if kind not in (JSON, pa.string())}  # they fit all
        if not types or not len(rows):
            return
        if rows[-1] - rows[0] < len(rows):  # they are neighbours
            data = piece.data[piece.edges[rows[0]] : piece.edges[rows[-1] + 1]]
        else:
            data = b"".join(map(piece.row, rows.tolist()))
        if self._fits(data, types):
            return
        if len(rows) > 1:
            for half in np.array_split(rows, 2):
                yield from self._misfits(piece, half, types)
            return
        key = next(key for key in types if not self._fits(data, {key: types[key]}))
        row = spelt_value(self._layout.text(piece, int(rows[0])))
        found = f"holds {shown(row[key])}" if key in row else f"is not among the keys ({listed(row)})"
        needs_list = isinstance(row.get(key), list) and not is_list(types[key])
        hint = ". For lists, give a type such as pyarrow.list_(pyarrow.int32())" * needs_list
        yield int(rows[0]), Fault(f"column {key!r} {found}, but types= asks for {types[key]}{hint}")

    def _fits(self, data: bytes, types: dict[str, pa.DataType]) -> bool:
        renames = {key: spellings[0] for spellings in self._apart.values() for key in spellings}
        types = {renames.get(key, key): kind for key, kind in types.items()}
        try:
            return not any(map(_lacks_values, read_columns(self._layout, [data], types, renames).values()))
        except pa.ArrowInvalid:
            return False


def _plainly_fits(value: Any, kind: ColumnType) -> bool:
    """True for the common cases, which then need no call to Arrow."""
    if isinstance(kind, str) or not isinstance(value, Number):
        return isinstance(value, bool) and kind == pa.bool_()
    if pa.types.is_integer(kind):
        return value.isdigit() and len(value) < 20 and int(value).bit_length() < kind.bit_width
    return bool(pa.types.is_floating(kind)) and abs(float(value)) < 2**15


def _lacks_values(array: pa.Array) -> bool:
    """Whether nulls stand where a tensor of the declared type has no place for them."""
    kind = array.type
    if array.null_count and (pa.types.is_integer(kind) or kind == pa.bool_() or pa.types.is_fixed_size_list(kind)):
        return True
    return is_list(kind) and _lacks_values(array.flatten())


def _in_braces(array: np.ndarray, edges: np.ndarray, rows: np.ndarray) -> bool:
    """Whether each row starts with "{" and ends with "}".

    Then each row has an object, and none spans rows, since "}" and "{" are neighbours only between objects.
    """
    firsts = edges[rows]
    lasts = edges[rows + 1] - 1
    for ends, step, brace in ((firsts, 1, "{"), (lasts, -1, "}")):
        for _ in range(16):
            if not (spaces := _IS_SPACE[array[ends]] & (firsts < lasts)).any():
                break
            ends += step * spaces
        if (array[ends] != ord(brace)).any():
            return False
    return True
