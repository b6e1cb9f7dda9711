"""Gather rows from memory maps of local files, which saves their copy into a window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from datapipes.chunk.chunk import Chunk, chunk_of
from datapipes.chunk.convert import Column
from datapipes.files.file import File
from datapipes.formats.base import Format, Placed
from datapipes.formats.kinds import Kind, numbers
from datapipes.index.index import Index
from datapipes.index.reader import BlockReader, Loaded
from datapipes.index.source import Source
from datapipes.kernels import gather
from datapipes.plan.spans import change_edges

_MOST_FILES = 64  # each is checked twice at each take, which for more costs what the copy would
_LEAST_VALUE_BYTES = 256  # on average over the columns. Shorter values cost less to copy than to address
_GAP_BYTES = 64 << 10  # reading through a gap this wide costs less than another read
_READ_BYTES = 1 << 20  # Linux cuts a longer read-ahead short
_MOST_KEPT_BYTES = 16 << 30  # of a source whose maps outlive a window. Their page tables take a 512th of that
_kept_maps: WeakKeyDictionary[Index, dict[File, np.ndarray]] = WeakKeyDictionary()


class MappedReader(BlockReader):
    """For local files whose format tells where each row lies."""

    def load(self, blocks: np.ndarray, rows: np.ndarray) -> Loaded:
        with suppress(*self._index_faults):  # reading the blocks names the fault
            if mapped := _mapped_rows(self._source.format, self._index, self._index.row_numbers(blocks)[rows]):
                return mapped.take
        return super().load(blocks, rows)


def may_be_mapped(source: Source, index: Index) -> bool:
    sizes = _value_bytes(index.columns) if source.format.places_rows else None
    is_plain = not (index.remote or index.keys or source.origin)
    return is_plain and sizes is not None and bool(sizes.mean() >= _LEAST_VALUE_BYTES)


class _MappedRows:
    """Rows that stay in their files until they are taken."""

    def __init__(
        self, files: Sequence[File], maps: Sequence[np.ndarray], columns: dict[str, Kind], stretches: np.ndarray
    ) -> None:
        self._files = files
        self._maps = tuple(maps)
        self._columns = columns
        self._stretches = stretches  # [columns, rows, 3] file, start, size

    def take(self, rows: np.ndarray) -> Chunk:
        """A chunk that shares no memory with the files."""
        self._check_files()  # touching the map of a file that has shrunk would kill the process
        columns: dict[str, Column] = {}
        for (name, kind), stretches in zip(self._columns.items(), self._stretches, strict=True):
            data = gather(self._maps, stretches.take(rows, axis=0))
            columns[name] = data.view(kind["dtype"]).reshape(len(rows), *kind["shape"])
        self._check_files()
        return chunk_of(columns, len(rows))

    def _check_files(self) -> None:
        for file in self._files:
            file.check()


def _mapped_rows(format: Format, index: Index, row_numbers: np.ndarray) -> _MappedRows | None:
    """These rows in this order, or None if they have to be read and decoded. The system starts to read them."""
    sizes = _value_bytes(index.columns)
    if sizes is None or not len(row_numbers):
        return None
    order = np.argsort(row_numbers)
    file_numbers, rows = index.origins(row_numbers[order])
    edges = change_edges(file_numbers).tolist()
    if len(edges) - 1 > _MOST_FILES:
        return None

    files: list[File] = []
    stretches = np.empty((len(sizes), len(rows), 3), np.int64)
    stretches[:, :, 2] = sizes[:, None]
    for first, stop in pairwise(edges):
        number = file_numbers[first]
        file = index.files[number]
        placed = format.placed(index.details[index.detail_of[number]], rows[first:stop])
        if placed is None or not all(map(_is_stored_as, placed, index.columns.values())):
            return None
        starts = np.stack([column.starts for column in placed])  # [columns, rows]
        if starts.min() < 0 or (starts.max(axis=1) + sizes).max() > file.size:
            return None  # reading them names the fault
        stretches[:, order[first:stop], 0] = len(files)
        stretches[:, order[first:stop], 1] = starts
        file.read_ahead(_covering_ranges(starts, int(sizes.max())))
        files.append(file)
    try:
        return _MappedRows(files, _maps_of(files, index), index.columns, stretches)
    except OSError:  # not every file system has maps, and address space may be limited
        return None


def _maps_of(files: Sequence[File], index: Index) -> list[np.ndarray]:
    """A small source keeps its maps as long as its index lives, since mapping a page costs as much as copying it."""
    is_small = len(index.files) <= _MOST_FILES and sum(file.size for file in index.files) <= _MOST_KEPT_BYTES
    maps = _kept_maps.setdefault(index, {}) if is_small else {}
    for file in files:
        if file not in maps:
            maps[file] = file.mapped()
    return [maps[file] for file in files]


def _value_bytes(columns: dict[str, Kind]) -> np.ndarray | None:
    """[columns] the bytes of one row, if all are numbers of one shape."""
    sizes = []
    for kind in columns.values():
        if kind["form"] != "numbers" or None in kind["shape"]:
            return None
        sizes.append(np.dtype(kind["dtype"]).itemsize * math.prod(kind["shape"]))
    return np.array(sizes) if sizes and all(sizes) else None


def _is_stored_as(column: Placed, kind: Kind) -> bool:
    return column.dtype.kind in "biufc" and column.dtype.isnative and numbers(column.dtype, column.shape) == kind


def _covering_ranges(starts: np.ndarray, size: int) -> list[tuple[int, int]]:
    """Few ranges of bytes that hold `size` bytes from each of the starts."""
    starts = np.sort(starts, axis=None)
    is_apart = np.diff(starts) > size + _GAP_BYTES
    cuts = np.flatnonzero(is_apart | (np.diff(starts // _READ_BYTES) > 0))
    firsts = starts[np.append(0, cuts + 1)]
    stops = starts[np.append(cuts, -1)] + size
    return list(zip(firsts.tolist(), stops.tolist(), strict=True))
