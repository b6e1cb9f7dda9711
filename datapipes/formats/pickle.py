"""Pickles of records, objects, columns and DataFrames."""

from __future__ import annotations

import copy
import io
import pickle
import pickletools
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

from datapipes.chunk.chunk import Chunk
from datapipes.errors import DataError, listed, one_of
from datapipes.files.compression import MAGIC, compression_of, open_stream
from datapipes.files.file import File
from datapipes.formats.base import Advance, Scan, Schema, asks_for
from datapipes.formats.by_id import ids_among, rows_or_columns
from datapipes.formats.cursors import Cursors
from datapipes.formats.kinds import OBJECTS, Kinds
from datapipes.formats.parsed import ParsedFormat
from datapipes.formats.part import Part
from datapipes.formats.python_tables import chunk_of_table, row_count
from datapipes.formats.row_or_table import (
    are_splits,
    check_is_table,
    is_list_or_frame,
    is_row,
    row_hint,
    why_not_columns,
)
from datapipes.formats.spellings import spelt_as_at_first

_GROUP_ROWS = 1024
_GROUP_BYTES = 4 << 20
_SMALL_FILE_BYTES = 1 << 20
_TABLE_ROWS = 10_000  # arrays this long are not the fields of one record
_BY_ID_CURES = (
    'If each is one row, save a list of dicts, such as [{"key": id, "value": array}, ...]. '
    'If they are columns, pass each="table".'
)


class Loaded(NamedTuple):
    """One of a file's pickles."""

    value: Any
    where: str
    is_last: bool = True
    bytes_read: int = 0  # so far


class PickleFormat(ParsedFormat):
    """Read pickles: a list of records or of any objects (column `item`), a dict of columns, or a DataFrame.

    A file may hold several pickles, one after the other.

    With `each="auto"`, a file's first pickle decides. A list or DataFrame is a table. A dict with a two-axis
    `edge_index` is a row. Any other dict of equally long sequences is a table, but needs `each` where it may as well be
    a record: among several short ones, or where its keys look like ids. A dict of a data set's splits is refused. A
    dict with sequences of unequal length or beside single values, a dict of dicts and a tuple with arrays are rows if
    more pickles follow, and otherwise need `each`, or `columns` with sequences of the most usual length. Another array
    or tuple is a row if more pickles follow, and otherwise a table. Anything else is a row.

    A structured array gives a column for each field. A Series gives its name or `item`, and the Series of a dict must
    share their index. pandas Periods stay Python objects, and longdouble, which torch lacks, is refused. `unpack` also
    reads slots, gives null where an object lacks an attribute, and leaves dicts and the cells of tables as they are.

    Each pickle is loaded whole, once for the index and once by each reader that needs its rows. Shuffled rows that
    hold no Python objects are instead read from a copy in the cache folder, if `cache_bytes` has room. Python 2 pickles
    with strings beyond ASCII must be loaded with `encoding="latin1"` and saved again.

    Args:
        trust: Must be True. Loading a pickle runs code that the file chooses, so read only files that you trust.
        each: What one pickle is: a "row", a "table" of rows, or "auto" to tell from what it holds.
        unpack: Make a column of each attribute of objects such as PyG's `Data`, and not one column `item`.

    Example:
        >>> dp.shard_files("graphs/*.pkl").batched_parse_pickle(trust=True)
    """

    name = "pickle"
    suffixes = (".pkl", ".pickle")
    lists = False
    holds_gil = True
    _unit = "pickle"  # what messages call the thing that holds one loaded value

    def __init__(self, *, trust: bool = False, each: str = "auto", unpack: bool = False) -> None:
        if trust is not True:
            raise ValueError(
                "Loading a pickle runs whatever code the file holds, with your permissions. "
                "If you trust the source of these files, pass trust=True."
            )
        self._each = one_of("each", each, ("auto", "row", "table"))
        self._unpack = self.may_lack = bool(unpack)
        self._guesses: list[int] = []  # in the last file parsed: the lengths of the dicts that may be records
        self._left_out: dict[str, str] = {}  # likewise: the entries of dicts that are no columns, each with the reason

    def identity(self) -> Any:
        return {"each": self._each} | ({"unpack": True} if self._unpack else {})

    def is_slower_than_a_copy(self, columns: dict[str, Any]) -> bool:
        """Python objects would be unpickled from a copy too."""
        return OBJECTS not in columns.values()

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        scanner = self._with_own_notes()
        scan = ParsedFormat.scan(scanner, file, strict, advance)
        return _with_notes(scan, scan.facts, scanner._guesses, scanner._left_out)

    def upgraded(self, file: File, scan: Scan) -> Scan | None:
        """Earlier scans do not say whether a file holds a dict, and spelt the key b"x" as "b'x'"."""
        if not scan.rows:
            return scan
        kinds = scan.facts["kinds"]
        if any(name.startswith("b'") for name in kinds):
            return None
        if self._each != "auto" or (not scan.facts["doubt"] and _starts_with_a_list(file)):
            return _with_notes(scan, kinds, [], {})
        if scan.facts["doubt"] or scan.rows < _TABLE_ROWS or are_splits(kinds) or ids_among(kinds, scan.rows):
            return None
        return _with_notes(scan, kinds, [scan.rows], {})

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        for file, scan in zip(files, scans, strict=True):
            _check_dicts(file, scan, columns, self._unit)
        _check_are_tables(files, scans, self._unit)
        return super().settle(files, [replace(scan, facts=scan.facts["kinds"]) for scan in scans], columns)

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> list[Chunk]:
        return ParsedFormat.fetch(self._with_own_notes(), part, columns, cursors)

    def _with_own_notes(self) -> PickleFormat:
        """For one file, since other threads parse others."""
        parser = copy.copy(self)
        parser._guesses = []
        parser._left_out = {}
        return parser

    def _table_of(self, value: Mapping[Any, Any], number: int) -> Mapping[Any, Any]:
        """The entries of a dict that have its most usual length. `settle` refuses if another is asked for."""
        lengths = {name: row_count(column) for name, column in value.items()}
        usual = statistics.multimode(filter(None, lengths.values()))
        rows = max(usual, default=None)
        table = {name: value[name] for name in value if lengths[name] == rows}
        if rows is None or len(table) == len(value):
            return value
        names = listed((repr(str(name)) for name in table), 10)
        fault = f"{why_not_columns(value, self._unit)} To read rows, pass columns= with some of {names}."
        left_out = [str(name) for name in value if name not in table]
        self._left_out |= {name: f"{self._place_of(name, number)}: {fault}" for name in left_out}
        return table

    def _place_of(self, key: str, number: int) -> str:
        """For a message about an entry of the file's `number`th value."""
        return f"pickle {number:,}"

    def parse(self, stream: BinaryIO, file: File) -> Iterator[Chunk]:
        return spelt_as_at_first(self._chunks_of(_pickles(stream, file), self._each))

    def _chunks_of(self, pickles: Iterable[Loaded], each: str) -> Iterator[Chunk]:
        bytes_yielded = 0
        rows_are_dicts = False
        guessed = False
        rows: list[Any] = []
        number = 0
        for value, where, last, bytes_read in pickles:  # `enumerate` would keep the objects alive
            number += 1
            if each == "auto":  # the first pickle speaks for the file
                each = "row" if is_row(value, last, where, self._unit) else "table"
                guessed = isinstance(value, Mapping)
            if each == "table":
                guessed = guessed and isinstance(value, Mapping)
                if isinstance(value, Mapping):
                    value = self._table_of(value, number)
                check_is_table(value, where, self._unit)
                value = chunk_of_table(value, where, self._unpack)  # frees the objects while their columns are in use
                if guessed and len(value):
                    self._guesses.append(len(value))
                yield value
                continue
            if number == 1:
                rows_are_dicts = isinstance(value, dict)
            if rows_are_dicts != isinstance(value, dict) or (self._each == "auto" and is_list_or_frame(value)):
                raise DataError(
                    f"{where}: found a {type(value).__name__}, unlike the first pickle. If that one is a header, save "
                    f"the file without it. Rows must be all dicts, or all other objects. {row_hint(self._unit)}"
                )
            rows.append(value)
            if last or len(rows) == _GROUP_ROWS or bytes_read - bytes_yielded > _GROUP_BYTES:
                yield chunk_of_table(rows, where, self._unpack)
                rows = []
                bytes_yielded = bytes_read


def _pickles(stream: BinaryIO, file: File) -> Iterator[Loaded]:
    if file.size <= _SMALL_FILE_BYTES and not compression_of(file.name):
        stream = io.BytesIO(stream.read())  # each read opens the file anew
    counted = _Counted(stream)
    buffered = io.BufferedReader(counted, 1 << 16)
    _check_decompressed(buffered.peek(8), file)
    number = 0
    while buffered.peek(1):
        number += 1
        where = f"{file.path}, pickle {number:,}"
        yield Loaded(_with_text_keys(_load(buffered, where)), where, not buffered.peek(1), counted.count)


class _Counted(io.RawIOBase):
    """Decompressed streams cannot all tell their place."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        self.count += count
        return count


def _check_decompressed(head: bytes, file: File) -> None:
    for suffix, magic in MAGIC.items():
        if head.startswith(magic):
            raise DataError(
                f"{file.path}: it holds {suffix} data, which its name does not say. "
                f"Add {suffix} to the name of a plain .pkl file, or decompress it."
            )


def _starts_with_a_list(file: File) -> bool:
    """Told from the first instructions, without loading anything."""
    with file.blamed("pickle"), open_stream(file) as stream:
        names = (instruction.name for instruction, _, _ in pickletools.genops(stream))
        return next(name for name in names if name not in ("PROTO", "FRAME")) == "EMPTY_LIST"


def _with_notes(scan: Scan, kinds: Kinds, guesses: Sequence[int], left_out: dict[str, str]) -> Scan:
    short = sum(length < _TABLE_ROWS for length in guesses)
    facts = {"kinds": kinds, "short_dicts": short, "long_dicts": len(guesses) - short, "left_out": left_out}
    return replace(scan, facts=facts)


def _check_dicts(file: File, scan: Scan, columns: Sequence[str] | None, unit: str) -> None:
    """Refuse a file whose dicts are rows by their ids, or have an entry that is asked for and is no column."""
    facts = scan.facts
    is_guessed = facts["short_dicts"] or facts["long_dicts"]
    if columns is None and is_guessed and (ids := ids_among(facts["kinds"], scan.rows)):
        raise rows_or_columns(file, ids, f"{_BY_ID_CURES} {row_hint(unit)}")
    for name, fault in facts["left_out"].items():
        if columns is None or asks_for(columns, name):
            raise DataError(f"{file.path}, {fault}")


def _check_are_tables(files: Sequence[File], scans: Sequence[Scan], unit: str) -> None:
    """Most dicts decide, since the last shard of a table may be short, and one molecule among many may be huge."""
    short = [scan.facts["short_dicts"] for scan in scans]
    long = sum(scan.facts["long_dicts"] for scan in scans)
    if sum(short) > max(long, 1):
        first = next(number for number, count in enumerate(short) if count)
        raise DataError(
            f"{files[first].path}: {sum(short):,} {unit}s, from this file on, are each a dict of equally long "
            f"sequences ({listed(scans[first].facts['kinds'])}). Such a dict may be one record, or columns. "
            f'{row_hint(unit)} If each holds many rows, pass each="table".'
        )


def _load(stream: io.BufferedReader[Any], where: str) -> Any:
    try:
        return pickle.load(stream)
    except (ImportError, AttributeError) as error:
        raise DataError(
            f"{where}: it needs code that cannot be imported ({error}). "
            "Install that package, or put the class in a module that every process can import."
        ) from error
    except UnicodeDecodeError as error:
        raise DataError(
            f"{where}: it holds a string that is not {error.encoding} ({error}). If Python 2 wrote it, load it with "
            'pickle.load(file, encoding="latin1") and save it again. Otherwise it is damaged: fetch it again.'
        ) from error
    except (EOFError, pickle.UnpicklingError) as error:
        raise DataError(
            f"{where}: it is cut off, or is no plain pickle ({error}). Fetch the file again, or write each pickle with "
            "pickle.dump. For what torch.save wrote, use batched_parse_torch. What joblib or a reused Pickler wrote "
            "needs a parser of your own."
        ) from error


def _with_text_keys(value: Any) -> Any:
    """The keys of a dict are bytes where it comes from Python 2, as CIFAR's do."""
    if isinstance(value, dict) and all(isinstance(key, bytes) for key in value):
        return {key.decode(errors="backslashreplace"): item for key, item in value.items()}
    return value
