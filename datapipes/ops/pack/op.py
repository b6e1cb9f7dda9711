"""The op, and the rows after it.

A shuffle scatters the pieces of a long row, so the maps before packing cannot wait until a pack is taken: they would
run once for each piece. They run when a window is loaded, and the survey weighs what they make.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from datapipes.chunk.chunk import chunk_of
from datapipes.chunk.segments import POSITION_IDS, SEGMENT_IDS, positions_in
from datapipes.errors import DataError
from datapipes.files import cache
from datapipes.files.file import listed_paths
from datapipes.formats import base
from datapipes.ops.op import BATCHING_STAGES, Op, OpRows
from datapipes.ops.pack.mapped import MappedSequences
from datapipes.ops.pack.packs import Packs, count_packs, form_packs
from datapipes.ops.pack.pools import PackPools, as_read, pack_pools
from datapipes.ops.pack.sequences import SequenceLengths
from datapipes.plan.hashing import Use
from datapipes.plan.interleaving import Limits
from datapipes.plan.order import Sizes
from datapipes.plan.spans import edges_of
from datapipes.plan.windows import Shuffle
from datapipes.rows.rows import Reader, Rows, Selection, Take
from datapipes.rows.transform import Taken
from datapipes.survey.pool_counts import count_by_pool
from datapipes.survey.rows import surveyed, with_transform

_BLOCKS_A_POOL = 32
_POOLS_A_TASK = 32


@dataclass(frozen=True)
class Pack(Op):
    columns: tuple[str, ...]
    length: int
    mode: str
    pad_value: Any  # a number, "auto", or a dict by column
    name = "pack_sequences"
    multiplies_rows = False  # packs are rows in their own right

    def __str__(self) -> str:
        return f"{self.name}({list(self.columns)}, {self.length}, {self.mode!r}, {self.pad_value})"

    def key(self) -> tuple[Any, ...]:
        return self.name, self.columns, self.length, self.mode, self.pad_value

    def wrap(self, rows: Rows) -> Rows:
        return PackedRows(with_transform(rows, SequenceLengths(self.columns)), self)

    def check_next(self, stage: str) -> None:
        if stage == self.name:
            raise TypeError("The pipe is packed already. Keep one pack_sequences, and name all its columns there.")
        if stage == "sample_rows":
            raise TypeError("sample_rows cannot follow pack_sequences. Sample the rows, and then use batch_by_budget.")
        if stage not in ("vectorized_map", "cache_chunks", *BATCHING_STAGES):
            raise TypeError(f"{stage} cannot follow {self.name}, whose rows are new in each pass. Put it before that.")


class PackedRows(OpRows):
    """Its blocks are pools of the inner blocks, and its rows are their packs."""

    _op: Pack

    @cached_property
    def _inner_sizes(self) -> Sizes:
        sizes = self.inner.sizes(0)
        return replace(sizes, nbytes=np.maximum(sizes.nbytes, surveyed(self.inner).survey.held_bytes))

    @cached_property
    def _pools(self) -> PackPools:
        return pack_pools(self._inner_sizes, self.origin.shuffle, _BLOCKS_A_POOL * base.BLOCK_BYTES)

    @cached_property
    def _hash(self) -> str:
        """Of what decides the packs. Saved states rest on it."""
        checksums = surveyed(self.inner).survey.checksums[SequenceLengths.label]
        return cache.digest(self._op.length, self._op.mode, checksums, self._pools.blocks, self._pools.edges)

    @cached_property
    def _sizes(self) -> Sizes:
        nbytes = self._pools.sums(self._inner_sizes.nbytes)
        key = ("packs", self._hash)
        packs = count_by_pool(
            self._count, nbytes.tolist(), self.source.usage, key=key, pools_a_task=_POOLS_A_TASK, title="Counting packs"
        )
        if not any(packs):
            files = listed_paths(self.source.files())
            raise DataError(f"pack_sequences finds no item in {files}. Check its columns, and the maps before it.")
        rows_read = self._pools.sums(self._inner_sizes.rows_read)
        return Sizes(np.array(packs), nbytes, self._pools.joined, rows_read, pooled=True)

    def sizes(self, epoch: int) -> Sizes:
        return self._sizes

    def sizes_as_read(self, planned: Sizes) -> Sizes:
        return as_read(self._inner_sizes)

    def limits(self, shuffle: Shuffle) -> Limits:
        """Those that the pools were formed with, whatever the virtual ranks."""
        return self.inner.limits(self.origin.shuffle)

    def long_runs(self) -> np.ndarray:
        return self._pools.joined

    def inner_block(self, block: int) -> int:
        return int(self._pools.blocks_of(block)[0])

    def identity(self) -> dict[str, Any]:
        return self.identity_with("packing", self._hash)

    def cache_key(self) -> str:
        return cache.digest(super().cache_key(), self._hash, self.origin.shuffle.key(Use.PACKS, self.origin.number))

    def load(self, selection: Selection, reader: Reader) -> Take:
        blocks = [self._pools.blocks_of(pool) for pool in selection.blocks]
        packs, copies = self._packs(selection, blocks, reader)
        # Each copy of a row is mapped once, however many of its pieces are wanted.
        most_rows = int(packs.rows.max()) + 1
        pairs, pair_of = np.unique(copies.repeat(np.diff(packs.edges)) * most_rows + packs.rows, return_inverse=True)
        row_copies, rows = np.divmod(pairs, most_rows)
        reader.blocks.overlap = len(blocks[-1])  # the next window mostly begins within this pool
        take = self.inner.load(Selection(np.concatenate(blocks), rows, row_copies), reader)
        op = self._op
        sequences = MappedSequences(take, len(rows), op.columns, op.length, op.pad_value)
        return partial(_take, packs._replace(rows=pair_of), sequences, op.length)

    def _packs(self, selection: Selection, blocks: Sequence[np.ndarray], reader: Reader) -> tuple[Packs, np.ndarray]:
        """For each place of the selection, a pack and its copy number. Rows count through the blocks of all pools."""
        first_packs = edges_of(self._sizes.rows[selection.blocks])
        first_rows = edges_of([self._inner_sizes.rows[in_pool].sum() for in_pool in blocks])
        pool_of = np.searchsorted(first_packs, selection.rows, "right") - 1  # among the selection's
        numbers = selection.rows - first_packs[pool_of]  # within their pools
        share = reader.share()
        passes = share.passes(selection.blocks[pool_of], numbers, selection.all_copies())
        parts = []
        places = []  # of each part's packs, in the selection
        for pool in np.unique(pool_of).tolist():
            lengths = self._lengths(blocks[pool], reader)
            in_pool = np.flatnonzero(pool_of == pool)
            for this_pass in np.unique(passes[in_pool]).tolist():
                seed = self.origin.shuffle.key(Use.PACKS, self.origin.number, selection.blocks[pool], this_pass)
                places.append(in_pool[passes[in_pool] == this_pass])
                packs = form_packs(lengths, self._op.length, self._op.mode, seed).take(numbers[places[-1]])
                parts.append(packs._replace(rows=packs.rows + first_rows[pool]))
        packs = Packs.concat(parts).take(np.argsort(np.concatenate(places)))
        return packs, share.copy_numbers(passes, selection.all_copies())

    def _lengths(self, blocks: np.ndarray, reader: Reader) -> np.ndarray:
        return self.inner.fact(SequenceLengths.label, blocks, reader)[0].astype(np.int64)

    def _count(self, pools: range) -> Generator[int, None, None]:
        with closing(surveyed(self.inner).survey.reader(self.limits(self.origin.shuffle))) as reader:
            for pool in pools:
                yield count_packs(self._lengths(self._pools.blocks_of(pool), reader), self._op.length, self._op.mode)


def _take(all_packs: Packs, sequences: MappedSequences, length: int, places: np.ndarray) -> Taken:
    packs = all_packs.take(places)
    firsts = packs.edges[:-1]
    ends = packs.edges[1:]
    # Each pack ends with its padding, which counts as one more piece, of the row -1.
    sizes = np.insert(packs.sizes, ends, length - np.add.reduceat(packs.sizes, firsts))
    segments = np.insert(np.arange(1, len(packs.sizes) + 1) - firsts.repeat(ends - firsts), ends, 0)
    items = sequences.items(np.insert(packs.rows, ends, -1), np.insert(packs.starts, ends, 0), sizes)
    items[POSITION_IDS] = positions_in(sizes, np.int32, blank=segments == 0)
    items[SEGMENT_IDS] = segments.astype(np.int32).repeat(sizes)
    columns: dict[str, Any] = {name: flat.reshape(-1, length, *flat.shape[1:]) for name, flat in items.items()}
    ids = sequences.ids.take(packs.rows[firsts]).of_items(packs.starts[firsts])
    return Taken.of(chunk_of(columns, len(places), ids))
