"""The items of heavy rows, in a copy. Each epoch writes it anew, since the maps before `explode` may be random."""

from __future__ import annotations

from collections.abc import Generator
from functools import partial

import numpy as np

from datapipes.copies.copy import Copy
from datapipes.files.cache import digest
from datapipes.ops.explode.blocks import Blocks
from datapipes.ops.explode.items import ItemCounts, Items
from datapipes.plan.spans import edges_of, split_evenly
from datapipes.rows.chunking import in_chunks
from datapipes.rows.rows import Reader, Rows, Selection

_BLOCKS_A_SEGMENT = 32
_ROWS_A_SEGMENT = 4  # since a row on the border of two is mapped for both


class CopiedItems:
    def __init__(self, inner: Rows, counts: ItemCounts, blocks: Blocks, room: int) -> None:
        self._inner = inner
        self._counts = counts
        self._blocks = blocks
        self._copied = np.flatnonzero(blocks.copied)
        inner_blocks, firsts, parts = np.unique(blocks.inner[self._copied], return_index=True, return_counts=True)
        parts_a_segment = np.maximum(_ROWS_A_SEGMENT * parts // inner.sizes(0).rows[inner_blocks], _BLOCKS_A_SEGMENT)
        segments = np.maximum(parts // parts_a_segment, 1)
        in_block, _ = split_evenly(parts, segments)
        self._edges = np.append(firsts.repeat(segments) + in_block, len(self._copied))  # among the copied blocks
        origin = inner.origin
        key = digest("items", inner.cache_key(), origin.shuffle.seed, origin.number, blocks.sizes.rows, self._edges)
        nbytes = np.add.reduceat(blocks.sizes.nbytes[self._copied], self._edges[:-1])
        self.copy = Copy(key, self._edges, nbytes, room, origin.source.usage, origin.source.made_at)

    def read(self, blocks: np.ndarray, items: np.ndarray, copy: int, reader: Reader) -> Items:
        """For each of `blocks` the item at that place in it. The pairs are distinct, and sorted."""
        distinct, starts = np.unique(blocks, return_index=True)
        numbers = np.searchsorted(self._copied, distinct)
        make = partial(self._records, copy=copy, reader=reader)
        records = self.copy.read(numbers, make, 0, f"epoch {reader.context.epoch}", copy)
        parts = []
        for number, wanted in zip(numbers.tolist(), np.split(items, starts[1:]), strict=True):
            record = records.pop(number)
            parts.append(record if len(wanted) == len(record) else record.only(wanted))
        return Items.concat(parts)

    def _records(self, segment: int, copy: int, reader: Reader) -> Generator[Items, None, None]:
        """The items of each block of a segment."""
        blocks = self._copied[self._edges[segment] : self._edges[segment + 1]]
        inner_block = self._blocks.inner[blocks[:1]]
        position = int(self._blocks.first_item[blocks[0]])
        ends = (position + np.cumsum(self._blocks.sizes.rows[blocks])).tolist()
        first_items = edges_of(self._inner.fact(ItemCounts.label, inner_block, reader)[0])
        # With the rows on either side that have no items, which are only checked.
        rows = np.flatnonzero((first_items[1:] >= position) & (first_items[:-1] <= ends[-1]))
        has_items = np.minimum(first_items[rows + 1], ends[-1]) > np.maximum(first_items[rows], position)
        rows = rows[has_items | (first_items[rows + 1] == first_items[rows])]
        take = self._inner.load(Selection(inner_block, rows, np.full(len(rows), copy)), reader)
        held = []
        for places, taken in in_chunks(take, len(rows), first=1):
            first, stop = first_items[[rows[places[0]], rows[places[-1]] + 1]].tolist()
            items = self._counts.items(taken.chunk)
            while ends and position < stop:
                end = min(ends[0], stop)
                held.append(items.cut(position - first, end - first))
                position = end
                if end == ends[0]:
                    yield Items.concat(held)
                    held = []
                    ends.pop(0)
            del items, taken  # before the next heavy row is mapped
