"""How a plan reaches the blocks of a source: in place, at points of entry, or through a copy.

A window mixes well if it draws on some hundreds of places. So a source must be readable in stretches of about a block.
The choice follows from the data and the settings alone, and never from what the cache holds.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from datapipes.chunk.chunk import Chunk, chunk_of, slice_chunk, views_of
from datapipes.chunk.columns import Column
from datapipes.chunk.objects import with_own_objects
from datapipes.chunk.row_major import by_row
from datapipes.copies.copy import Copy
from datapipes.files.cache import digest
from datapipes.files.file import stamp_of_all
from datapipes.files.remote.storage import CONCURRENT_READS
from datapipes.formats import base
from datapipes.formats.base import JOINED, NBYTES, ROWS, START, STOP, bytes_a_call, kept_rows
from datapipes.functions.reads import note_read
from datapipes.index import reader as block_reader
from datapipes.index.build import format_key
from datapipes.index.entries import with_entries
from datapipes.index.fetching import FetchingReader
from datapipes.index.index import LONG_RUN_BYTES, Index
from datapipes.index.mapped import MappedReader, may_be_mapped
from datapipes.index.reader import BlockReader
from datapipes.index.source import Source
from datapipes.plan.interleaving import Limits
from datapipes.plan.order import cut_by_bytes, run_bytes
from datapipes.plan.spans import edges_of, split_evenly
from datapipes.plan.windows import WINDOW_BYTES, WINDOW_ROWS, with_rows_capped
from datapipes.rows.kept import Kept, KeptReader
from datapipes.rows.stretches import Stretch, stretches_of_files
from datapipes.threads import cores

FEW_ROWS = 4  # a stretch of so few is as good as single rows
ENOUGH_PLACES = 150  # for a window. With 100 sorted classes, fewer cost over 0.1 of accuracy
_CHEAP_CURSOR_BYTES = 512 << 10
_LEAST_COARSE_SHARE = 0.1  # of the bytes. Fewer do no harm
_BLOCKS_A_SEGMENT = 32
_PIECES_A_READ = 4


@dataclass(frozen=True)
class Room:
    """What a plan allows one source."""

    cache_bytes: int  # for copies
    small_bytes: int  # rows that take no more are read whole by each lane, so they need neither copies nor entries
    # Whether all the plan's sources would fit. Only then is there a copy for speed alone, which takes no room, since
    # no order may depend on where the files lie.
    is_ample: bool = False


def room_key(source: Source) -> str:
    """The same for sources that would share a copy."""
    index = source.index()
    return digest(index.fingerprint, index.columns, source.origin)


class Access:
    """In place."""

    is_copied = False
    room_taken = 0

    def __init__(self, source: Source, index: Index) -> None:
        self.source = source
        self.index = index  # with the blocks as the plan sees them

    def long_runs(self) -> np.ndarray:
        return self.index.long_runs

    def reader(self, threads: int, limits: Limits | None) -> BlockReader:
        reader = MappedReader if may_be_mapped(self.source, self.index) else BlockReader
        reader = FetchingReader if self.source.format.fetches_rows else reader
        return reader(self.source, self.index, threads, limits)

    def fill(self) -> None:
        """Write what is missing of a copy."""


class KeptAccess(Access):
    """In place at first, and then from memory."""

    def __init__(self, source: Source, index: Index) -> None:
        super().__init__(source, index)
        self._kept = Kept(source)

    def reader(self, threads: int, limits: Limits | None) -> BlockReader:
        return KeptReader(self._kept, self.source, self.index, threads, limits)


def access_to(source: Source, room: Room | None) -> Access:
    """With no `room`, the rows are read in file order, and the blocks stay as they were scanned."""
    index = source.index()
    nbytes = int(index.sizes.nbytes.sum())
    if room is None or source.format.fetches_rows:
        return Access(source, index)
    if nbytes <= room.small_bytes and index.row_edges[-1] <= WINDOW_ROWS:
        return Access(source, index) if index.remote or source.format.functions() else KeptAccess(source, index)
    may_copy = nbytes <= room.cache_bytes and not source.shuffled
    if source.format.scans_entries or not may_copy:
        index = with_entries(source)
    may_split = not index.sizes.joined.any() and all(map(source.format.reads_any_rows, index.details))
    if (may_split or may_copy) and _is_coarse(index, room):
        small = _in_small_blocks(index)
        return Access(source, small) if may_split else CopiedAccess(source, small, index, room.cache_bytes)
    if may_copy and room.is_ample and _is_quicker_from_a_copy(source, index):
        return CopiedAccess(source, index, index, room.cache_bytes, takes_room=False)
    return Access(source, index)


def _is_coarse(index: Index, room: Room) -> bool:
    """Whether many rows lie in large blocks, or in runs that are too costly or too few to be read side by side."""
    sizes = index.sizes
    large = 2 * index.block_bytes
    weights = _weights(index)
    runs = run_bytes(sizes.joined, weights)
    is_cheap = (
        (runs > weights)
        & (weights <= large)
        & (index.cursor_bytes is not None and index.cursor_bytes <= _CHEAP_CURSOR_BYTES)
    )
    interleaves = is_cheap & (runs <= max(weights.sum() // ENOUGH_PLACES, room.small_bytes // 16))
    coarse = (runs > large) & (run_bytes(sizes.joined, sizes.rows) > FEW_ROWS) & ~interleaves
    return bool(weights[coarse].sum() >= _LEAST_COARSE_SHARE * weights.sum())


def _weights(index: Index) -> np.ndarray:
    """[blocks] what each takes of a window, which holds only so many rows, however short they are."""
    return with_rows_capped([index.sizes], 0, WINDOW_BYTES)[0].nbytes


def _is_quicker_from_a_copy(source: Source, index: Index) -> bool:
    if index.remote:
        return source.paths.storage.pages is None and _takes_long_requests(index)
    return source.format.is_slower_than_a_copy(index.columns)


def _takes_long_requests(index: Index) -> bool:
    """Whether most blocks of remote files would share a request with their neighbours."""
    return bool(index.long_runs.mean() > 1 / 3)


def _in_small_blocks(index: Index) -> Index:
    """With large blocks split by rows, and no runs. START and STOP hold only where they count rows."""
    weights = _weights(index)
    splits = np.clip(
        np.where(weights > 2 * index.block_bytes, -(-weights // index.block_bytes), 1), 1, index.sizes.rows
    )
    blocks = index.blocks.repeat(splits, axis=1)
    firsts, rows = split_evenly(index.sizes.rows, splits)
    blocks[NBYTES] = np.maximum(blocks[NBYTES] * rows // blocks[ROWS], 1)
    blocks[START] += firsts
    blocks[STOP] = blocks[START] + rows
    blocks[ROWS] = rows
    blocks[JOINED] = False
    return replace(index, blocks=blocks, file_edges=edges_of(splits)[index.file_edges], cursor_bytes=None, most_open=0)


class CopiedAccess(Access):
    """Through a copy of the parsed rows."""

    is_copied = True

    def __init__(self, source: Source, index: Index, in_place: Index, room: int, takes_room: bool = True) -> None:
        """Each block of `in_place` is one or more of `index`."""
        super().__init__(source, index)
        self._in_place = in_place
        sizes = in_place.sizes
        stretches = stretches_of_files(source, in_place, self._segment_bytes())
        self._segments = [stretch.blocks for stretch in stretches]
        firsts = [blocks.start for blocks in self._segments]
        self._edges = np.searchsorted(index.row_edges, in_place.row_edges[[*firsts, -1]])
        since = source.made_at if source.format.functions() else 0
        key = digest(format_key(source.format), source.usage.data_set)
        names = list(map(self._segment_name, stretches, pairwise(self._edges)))
        self.copy = Copy(key, self._edges, np.add.reduceat(sizes.nbytes, firsts), room, source.usage, since, names)
        self.room_taken = self.copy.nbytes if takes_room else 0

    def long_runs(self) -> np.ndarray:
        return self.index.sizes.joined

    def reader(self, threads: int, limits: Limits | None) -> BlockReader:
        return _CopyReader(self, threads, limits)

    def fill(self) -> None:
        """Remote rows are copied as they are first asked for, so that the first batch need not wait for all."""
        if not self.index.remote:
            self.copy.fill(self.records, self.threads(cores()))

    def threads(self, wanted: int) -> int:
        """For writing segments side by side."""
        format = self.source.format
        if not format.thread_safe or (format.holds_gil and not self.index.remote):
            return 0
        is_short = self.copy.nbytes <= 4 * self._segment_bytes() * len(self._segments)
        return CONCURRENT_READS if self.index.remote and is_short else min(wanted, 8)

    def records(self, segment: int) -> Generator[dict[str, Column], None, None]:
        """The columns of each block of a segment, from the files. They hold on to no other rows."""
        sizes = self._in_place.sizes
        blocks = np.array(self._segments[segment])
        counts = iter(self.index.sizes.rows[self._edges[segment] : self._edges[segment + 1]].tolist())
        threads = min(cores(), _PIECES_A_READ) if len(self._segments) == 1 else 0
        at_once = bytes_a_call(block_reader.PIECE_BYTES, len(self.index.columns)) * max(threads, 1)
        with closing(BlockReader(self.source, self._in_place, threads)) as reader:
            for together in cut_by_bytes(blocks, sizes.nbytes[blocks], at_once):
                for chunk in map(by_row, reader.read(together, np.ones(sizes.rows[together].sum(), bool))):
                    start = 0
                    while start < len(chunk):
                        stop = start + next(counts)
                        yield {
                            name: view.detached() for name, view in views_of(slice_chunk(chunk, start, stop)).items()
                        }
                        start = stop

    def _segment_bytes(self) -> int:
        if not self._in_place.remote:
            return _BLOCKS_A_SEGMENT * base.BLOCK_BYTES
        inflation = self._in_place.sizes.nbytes.sum() // sum(file.size for file in self.index.files)
        return LONG_RUN_BYTES * int(np.clip(inflation, 1, 4))

    def _segment_name(self, stretch: Stretch, edges: tuple[int, int]) -> str:
        rows = self.index.sizes.rows[edges[0] : edges[1]]
        return stretch.then([file.location for file in stretch.files], stamp_of_all(stretch.files), rows).key


class _CopyReader(BlockReader):
    def __init__(self, access: CopiedAccess, threads: int, limits: Limits | None) -> None:
        super().__init__(access.source, access.index, threads, limits)
        self._access = access

    def _read(self, blocks: np.ndarray, wanted: np.ndarray) -> list[Chunk]:
        access = self._access
        sizes = access.index.sizes
        access.index.check_files(blocks)
        for path in access.source.parser_reads:  # what is cached of these rows rests on them, though no parser runs
            note_read(path)
        records = access.copy.read(blocks, access.records, access.threads(self.threads))
        chunks = []
        seen = set()
        edges = edges_of(sizes.rows[blocks]).tolist()
        for block, (start, stop) in zip(blocks.tolist(), pairwise(edges), strict=True):
            chunk = chunk_of(records[block], stop - start)
            chunk = with_own_objects(chunk, True) if block in seen else chunk
            seen.add(block)
            kept = wanted[start:stop]
            chunks.append(chunk if kept.all() else kept_rows(chunk, np.flatnonzero(kept)))
        return chunks
