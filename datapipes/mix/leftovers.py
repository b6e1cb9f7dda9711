"""`Leftovers`: the rows that a source still owed to an epoch when the weights changed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from datapipes.plan.order import Sizes
from datapipes.plan.rotation import scattered
from datapipes.plan.spans import edges_of, ranges
from datapipes.plan.strands import Strand
from datapipes.rows.rows import Reader, Rows, Selection, Take, WrappedRows


@dataclass(frozen=True)
class RowSpans:
    """Some rows of some blocks."""

    table: np.ndarray  # [4, spans] a block, the first row and the count of rows in it, and which copy of them these are
    scatter: int | None = None  # as in `Strand`

    @staticmethod
    def of_strand(strand: Strand, start: int, stop: int) -> Iterator[RowSpans]:
        """One for each time that it goes round its order."""
        rows = strand.order.rows
        for copy in range(start // rows, -(-stop // rows)):
            blocks, skips, counts = strand.order.stretches(max(start - copy * rows, 0), min(stop - copy * rows, rows))
            yield RowSpans(
                np.array([blocks, skips, counts, np.full_like(blocks, strand.first_copy + copy)]), strand.scatter
            )

    @staticmethod
    def of_rows(sizes: Sizes, blocks: np.ndarray, rows: np.ndarray, copies: np.ndarray) -> RowSpans:
        """`rows` count through the blocks."""
        firsts = edges_of(sizes.rows[blocks])
        which = firsts.searchsorted(rows, "right") - 1
        return RowSpans(np.array([blocks[which], rows - firsts[which], np.ones_like(rows), copies], np.int32))


class Leftovers(WrappedRows):
    """They have the blocks of the inner rows, as those were in an `epoch`. Their reader must be set to that one."""

    varies = True

    def __init__(self, inner: Rows, epoch: int, spans: Sequence[RowSpans], key: str) -> None:
        super().__init__(inner)
        self._key = key
        self._inner_sizes = sizes = inner.sizes(epoch)
        self._spans = []
        rows = np.zeros_like(sizes.rows)
        for scatter in dict.fromkeys(one.scatter for one in spans):
            table = np.concatenate([one.table for one in spans if one.scatter == scatter], axis=1)
            self._spans.append(RowSpans(table[:, np.argsort(table[0], kind="stable")], scatter))
            np.add.at(rows, table[0], table[2])
        copies = -(-rows // np.maximum(sizes.rows, 1))
        self._sizes = replace(sizes, rows=rows, nbytes=sizes.nbytes * copies, unfiltered=sizes.rows_read * copies)

    def sizes(self, epoch: int) -> Sizes:
        return self._sizes

    def identity(self) -> dict[str, Any]:
        return self.identity_with("leftovers", self._key)

    def cache_key(self) -> str:
        raise NotImplementedError("nothing is cached of them")

    def load(self, selection: Selection, reader: Reader) -> Take:
        rows, copies = self._inner_rows(selection.blocks)[:, selection.rows]
        return self.inner.load(replace(selection, rows=rows, copies=copies), reader)

    def fact(self, label: str, blocks: np.ndarray, reader: Reader) -> np.ndarray:
        return self.inner.fact(label, blocks, reader)[:, self._inner_rows(blocks)[0]]

    def _inner_rows(self, blocks: np.ndarray) -> np.ndarray:
        """[2, rows of the blocks] each one's place among the inner rows of the blocks, and its copy."""
        block_rows = self._inner_sizes.rows[blocks]
        found = []
        for spans in self._spans:
            firsts = spans.table[0].searchsorted(blocks)
            spans_a_block = spans.table[0].searchsorted(blocks, "right") - firsts
            _, skips, counts, copies = spans.table[:, ranges(firsts, spans_a_block)].astype(np.int64)
            owners = np.arange(len(blocks)).repeat(spans_a_block).repeat(counts)
            places = ranges(skips, counts)
            if spans.scatter is not None:
                places = scattered(places, owners, np.maximum(block_rows, 1), blocks, spans.scatter)
            found.append([edges_of(block_rows)[owners] + places, copies.repeat(counts)])
        rows = np.concatenate(found, axis=1)
        return rows[:, np.argsort(rows[0], kind="stable")]
