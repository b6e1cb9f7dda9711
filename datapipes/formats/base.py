"""What a format must do: scan a file into blocks, settle the columns over all files, and read blocks."""

from __future__ import annotations

import copy
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, slice_chunk, take_chunk
from datapipes.errors import DataError, listed
from datapipes.files.compression import decompression_bytes
from datapipes.files.file import File
from datapipes.files.listing import Paths
from datapipes.files.suffixes import has_suffix, with_usual_names
from datapipes.formats.cursors import Cursors
from datapipes.formats.part import Part

Advance = Callable[[int], None]  # takes the bytes that are done
BLOCK_BYTES = 256 << 10
# The columns of a table of blocks. JOINED is true where a block continues the run of the one before it.
START, STOP, ROWS, NBYTES, JOINED = range(5)
_SHORT_RUN_BLOCKS = 32
_COLUMNS_A_CALL = 1000
_MOST_BYTES_A_CALL = 128 << 20
_NONE = np.zeros(0, np.int64)


@dataclass
class Scan:
    """What one pass over one file found. It holds neither the file's path nor the columns asked for."""

    blocks: np.ndarray  # [blocks, 5] by START, STOP, ROWS, NBYTES, JOINED. START and STOP are the format's own.
    checksum: int
    facts: Any = None  # plain data, for `settle`
    holes: np.ndarray = field(default_factory=lambda: _NONE)  # start, stop, start, ... of bytes to leave out
    skipped: np.ndarray = field(default_factory=lambda: _NONE)  # the numbers of the bad rows
    fault: str | None = None  # the first bad row: its place, as in "line 3" or "row 3", and what was found
    spread_checksum: int | None = None  # notices edits to a local file that a partial `checksum` would miss
    edge_checksums: np.ndarray = field(default_factory=lambda: _NONE)  # in a portable index: see `Format`
    merged_to: int | None = None  # the bytes of a block, where a huge source has larger ones

    @property
    def rows(self) -> int:
        return int(self.blocks[:, ROWS].sum())

    def fields_in_use(self) -> dict[str, Any]:
        """As plain data, from which `Scan(**fields)` makes it again."""
        return {name: value for name, value in vars(self).items() if value is not None and value is not _NONE}


@dataclass(frozen=True)
class Partitions:
    """What the user asked of a table's `key=value` folders. See `datapipes.index.partitions`."""

    choice: bool | None  # the option `partitions`
    types: Any  # the option `types`
    with_types: Callable[..., Format]  # makes the same format with other `types=`


@dataclass
class Schema:
    """The columns of a data set, as plain data."""

    columns: dict[str, Any]  # by name: whatever the format needs to give each column one type throughout
    details: list[Any]  # for each file: whatever the format needs to find the columns in it
    from_paths: Any = None  # values that the files' paths give to columns. They count as contents.


@dataclass
class Entered:
    """A file's rows in blocks whose runs start at its points of entry, as plain data."""

    blocks: np.ndarray  # [blocks, 5] as in a scan
    cursor_bytes: np.ndarray  # [blocks] as `Format.cursor_bytes` gives them for each one's run
    entries: Any = None  # whatever `fetch` needs to start there. It finds them in `Part.entries`


@dataclass(frozen=True)
class Placed:
    """Where a column's values lie in a file that holds each as the bytes of an array in C order."""

    dtype: np.dtype
    shape: Sequence[int]  # of one row's value
    starts: np.ndarray  # [rows] in bytes


class Format(ABC):
    """A file format, together with the user's options for it."""

    name: str
    suffixes: tuple[str, ...] = ()
    files_per_task = 1  # the fewest to scan and cache together. More where a file is one row
    thread_safe = True  # whether several threads may scan and fetch at once
    partial_checksum = False  # whether a scan's checksum leaves most of a file out
    most_open = 256  # the most runs that a reader interleaves
    holds_gil = False  # true where parsing does, so that more threads only get in each other's way
    raw_bytes = False  # whether users see the bytes, and so may decompress them by themselves
    places_rows = False  # whether `placed` is worth a call
    fetches_rows = False  # whether `rows_at` gives any rows for the same cost, on the thread that takes them alone
    overlaps = False  # whether its rows share values with their neighbours
    row_cost = 0  # a row takes as long as so many bytes of text, besides its own
    scans_entries = False  # whether a scan leaves the points of entry in the cache, so that they cost no more reading
    partitions: Partitions | None = None  # set by the registry, for tables

    def files_in(self, paths: Paths) -> list[File]:
        """The files that this format is to read."""
        return self.renamed(paths.files(self.suffixes))

    def renamed(self, files: Sequence[File]) -> list[File]:
        """With the names that say how to decompress them. Raw bytes stay packed unless the suffix inside is ours."""
        return with_usual_names(files, self._is_packed_inside) if self.raw_bytes else with_usual_names(files)

    def _is_packed_inside(self, name: str) -> bool:
        return has_suffix(name, self.suffixes) and not name.lower().endswith(self.suffixes)

    def for_files(self, files: Sequence[File]) -> Format:
        return self

    def for_columns(self, columns: Sequence[str] | None) -> Format:
        """The format to scan and settle with, where an option applies to just the columns asked for."""
        return self

    @abstractmethod
    def identity(self) -> Any:
        """Everything besides the file that `scan` depends on. Scans are cached under it."""

    @abstractmethod
    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        """Cut a file into blocks. With `strict`, raise at the first bad row."""

    def scan_many(self, files: Sequence[File], strict: bool, advance: Advance) -> list[Scan]:
        """What `scan` gives for each file. A format may look at tiny files together, to share its fixed costs."""
        return [self.scan(file, strict, advance) for file in files]

    @abstractmethod
    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        """Decide the columns and their types. Every file given has rows."""

    def stored_names(self, scan: Scan) -> Collection[str]:
        """For tables: the names of all a file's columns, whichever were asked for."""
        return scan.facts["names"]

    def with_constant(self, scan: Scan, name: str, value: Any, kind: Any) -> Scan | None:
        """For tables: the scan of a file as if it stored one value throughout a column. None if that is not done."""
        return None

    def with_width(self, detail: Any, width: int) -> Any:
        """For tables: a file's detail where the user asked for `width` columns, some of which it does not read."""
        return detail

    def without_cells(self, facts: Sequence[Any]) -> list[Any]:
        """The facts of these files' scans, for a portable index. Facts that quote the data must no longer do so."""
        return list(facts)

    def upgraded(self, file: File, scan: Scan) -> Scan | None:
        """A scan from the portable index of an earlier release, as `scan` would give it now. None to scan again."""
        return scan

    def edge_checksums(self, file: File, scan: Scan) -> np.ndarray:
        """What `fetch` needs to tell that a copy's blocks are those that were scanned. By default nothing."""
        return _NONE

    def cursor_bytes(self, file: File, detail: Any, nbytes: int) -> int:
        """About the memory that it takes to keep a place in a run of `nbytes`. By default all of it may be held.

        The order of an epoch rests on this, so it must follow from the file's contents alone, and never change.
        """
        return decompression_bytes(file, nbytes) + nbytes

    def reads_any_rows(self, detail: Any) -> bool:
        """Whether a file's START and STOP count rows, and a block that is in no run may be cut at any."""
        return False

    def is_slower_than_a_copy(self, columns: dict[str, Any]) -> bool:
        """Whether parsing local files takes so long that a copy of the rows pays, however well they mix."""
        return False

    def may_enter(self, file: File) -> bool:
        """Whether `entered` is worth a call for a file that has runs or large blocks. It reads nothing."""
        return False

    def cached_for(self, file: File) -> list[str]:
        """The names of what a scan, or `entered`, leaves in the cache folder."""
        return []

    def entries_identity(self) -> Any:
        """Everything that `entered` depends on, besides its arguments and `identity`."""
        return None

    def entered(self, file: File, detail: Any, blocks: np.ndarray, advance: Advance) -> Entered:
        """Cut the runs of a scan's blocks short, where a reader can start within them.

        The order of an epoch rests on this, so it must follow from the file's contents alone, and never change.
        """
        raise NotImplementedError

    @abstractmethod
    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> Any:
        """Get a part out of its file. The parts of a run are fetched in order."""

    @abstractmethod
    def decode(self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any]) -> Chunk:
        """Turn fetched parts, of any files, into one chunk. Several threads may do so at once."""

    def decode_rows(
        self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any], rows: np.ndarray | None
    ) -> Chunk:
        """These rows of the parts, or all. A format may pick them as it decodes, which saves a copy."""
        chunk = self.decode(parts, fetched, columns)
        check_count(len(chunk), sum(part.rows for part in parts))
        return chunk if rows is None else kept_rows(chunk, rows)

    def placed(self, detail: Any, rows: np.ndarray) -> list[Placed] | None:
        """Each column of these rows of a file, if all can be taken from its bytes. Only asked if `places_rows`."""
        return None

    def rows_at(self, numbers: np.ndarray) -> Chunk:
        """The rows with these numbers. Only asked if `fetches_rows`."""
        raise NotImplementedError

    def functions(self) -> list[Any]:
        """The user's functions that this format calls."""
        return []

    def finished(self, chunk: Chunk) -> Chunk:
        """Rows that are taken from a window, in their final form. Until then a format may hold them more tightly."""
        return chunk


def kept_rows(chunk: Chunk, rows: np.ndarray) -> Chunk:
    """`take_chunk` of rising rows, with no copy if they lie together and are most of the chunk."""
    if 2 * len(rows) > len(chunk) and rows[-1] - rows[0] == len(rows) - 1:
        return slice_chunk(chunk, int(rows[0]), int(rows[-1]) + 1)
    return take_chunk(chunk, rows)


class ColumnFormat(Format):
    """A format whose scan looks only at the columns asked for. The others weigh nothing, and make no row bad."""

    _columns: list[str] | None = None

    def for_columns(self, columns: Sequence[str] | None) -> Format:
        limited = copy.copy(self)
        limited._columns = self._in_scan_order(columns) if columns else None
        return limited

    def _in_scan_order(self, columns: Sequence[str]) -> list[str]:
        """Sorted, so that the same columns in another order find the same scans in the cache."""
        return sorted(columns)


class UnlikeIndexError(Exception):
    """Blocks do not hold what the index says."""


def check_count(found: int, expected: int) -> None:
    if found != expected:
        raise UnlikeIndexError(f"expected {expected:,} rows, found {found:,}")


def bytes_a_call(usual: int, columns: int) -> int:
    """How much to parse at once. A call has a fixed cost for each column, which a few wide rows would not repay."""
    return min(usual * max(columns // _COLUMNS_A_CALL, 1), _MOST_BYTES_A_CALL)


def block_table(blocks: Any) -> np.ndarray:
    return np.array(blocks, np.int64).reshape(-1, 5)


def even_cuts(first: int, rows: int, count: int) -> list[tuple[int, int]]:
    """The (start, stop) of `count` nearly equal ranges of the rows from `first` on: at least one, and none empty."""
    count = min(max(count, 1), rows)
    return list(pairwise(first + rows * number // count for number in range(count + 1)))


def checksum_with_blocks(blocks: np.ndarray, checksum: int) -> int:
    """For formats whose blocks depend on the columns asked for, since a saved state holds only for the same blocks."""
    return zlib.crc32(blocks.astype("<i8").tobytes(), checksum)


def asks_for(columns: Sequence[str], name: str) -> bool:
    """Whether any of the user's `columns` means the column `name`."""
    return any(loose_name(column) == loose_name(name) for column in columns)


def find_column(wanted: str, names: Sequence[str]) -> int | None:
    return names.index(wanted) if wanted in names else find_columns([wanted], names)[0]


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Where each wanted column stands among `names`, if it does."""
    first_place = {name: place for place, name in reversed(list(enumerate(names)))}
    alike = by_loose_name(names)
    places = []
    for name in wanted:
        fits = [name] if name in first_place else alike.get(loose_name(name), [])
        places.append(first_place[fits[0]] if len(fits) == 1 else None)
    return places


def by_loose_name(names: Iterable[str]) -> dict[str, list[str]]:
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(loose_name(name), []).append(name)
    return alike


def loose_name(name: str) -> str:
    """Letter case and stray spaces do not matter, as long as only one name fits."""
    return name.strip().casefold()


def match_columns(wanted: Sequence[str], names: Sequence[str], where: str, hint: str = "") -> list[int]:
    """Where each wanted column stands among `names`. One that is missing is an error, which starts with `where`."""
    places = find_columns(wanted, names)
    if None in places:
        raise no_column(wanted[places.index(None)], names, where, hint)
    return [place for place in places if place is not None]


def is_short_run(nbytes: Any) -> Any:
    """Whether it costs little to read a run of so many bytes from its start."""
    return nbytes <= _SHORT_RUN_BLOCKS * BLOCK_BYTES


def power_of_two_below(nbytes: int) -> int:
    """A source's size as its points of entry go by it, so that a new file seldom changes those of the others."""
    return 1 << nbytes.bit_length() >> 1


def no_column(name: str, names: Sequence[str], where: str, hint: str = "") -> DataError:
    fits = by_loose_name(names).get(loose_name(name), [])
    found = f"there is no column {name!r}"
    cure = f"Pass columns= with names that every file has{hint}"
    if len(fits) > 1:
        found = f"the column name {name!r} is ambiguous, since {listed(map(repr, fits))} all fit it"
        cure = "Pass columns= with the exact spelling, and spell it alike in every file"
    return DataError(f"{where}: {found}. The columns are {listed(names)}. {cure}.")


def repeated_column(file: File, name: str) -> DataError:
    cure = "Rename them, or leave them out with columns="
    return DataError(f"{file.path}: more than one column is named {name!r}. {cure}.")


def union_of_names(name_lists: Sequence[Sequence[str]]) -> list[str]:
    """Every column that any file has, spelt as where it first occurs."""
    union: list[str] = []
    for names in dict.fromkeys(map(tuple, name_lists)):
        known = set(union)
        in_file = set(names)
        earlier = [name for name in union if name not in in_file]  # a file with both "x" and "X" has two columns
        new = [name for name in names if name not in known]
        union += [name for name, place in zip(new, find_columns(new, earlier), strict=True) if place is None]
    return union


def bad_row(file: File, fault: str) -> DataError:
    return DataError(f'{file.path}, {fault}.\nFix the row, or pass on_error="skip" to leave such rows out.')
