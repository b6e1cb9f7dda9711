"""The order in which an epoch meets the blocks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from datapipes.plan.hashing import permutation
from datapipes.plan.spans import change_edges, edges_of, ranges


@dataclass(frozen=True)
class Sizes:
    """All that the plan knows about a source."""

    rows: np.ndarray  # [blocks]
    nbytes: np.ndarray  # [blocks] once read
    joined: np.ndarray  # [blocks] true where a block must follow the one before it. Such a stretch is a run.
    unfiltered: np.ndarray | None = None  # [blocks] the rows before filters, if there are any
    # [blocks] the memory that a reader needs to keep its place in a block's run, or 0 if the block is seekable.
    # None where no runs are to be interleaved.
    cursor_bytes: np.ndarray | None = None
    most_open: int = 0  # runs that may be open at once
    pooled: bool = False  # true where each block is a pool of many from all over the source

    @property
    def rows_read(self) -> np.ndarray:
        return self.rows if self.unfiltered is None else self.unfiltered


def stable_order(values: np.ndarray) -> np.ndarray:
    """A stable argsort of whole numbers from 0 to 2**31, several times as fast as NumPy's."""
    return np.sort(values << 31 | np.arange(len(values))) & ((1 << 31) - 1)


def shuffle_runs(joined: np.ndarray, seed: int | None) -> np.ndarray:
    """Permute the runs, and keep the order within each. Without a seed nothing moves."""
    return reorder_runs(
        joined, lambda starts: np.arange(len(starts)) if seed is None else permutation(len(starts), seed)
    )


def reorder_runs(joined: np.ndarray, order_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The blocks, run by run. `order_of` takes the first block of each run, and gives the order of the runs."""
    if not joined[1:].any():
        return order_of(np.arange(len(joined)))
    starts = np.concatenate([[0], np.flatnonzero(~joined[1:]) + 1])
    order = order_of(starts)
    return ranges(starts[order], np.diff(starts, append=len(joined))[order])


def joined_within(sizes: Sizes, blocks: np.ndarray) -> np.ndarray:
    """`joined` for a selection of blocks."""
    return sizes.joined[blocks] & (np.diff(blocks, prepend=-2) == 1)


def run_bytes(joined: np.ndarray, nbytes: np.ndarray) -> np.ndarray:
    """[blocks] the bytes of each one's run."""
    starts = np.flatnonzero(~joined)
    return np.add.reduceat(nbytes, starts).repeat(np.diff(starts, append=len(joined)))


def cut_by_bytes(blocks: np.ndarray, nbytes: np.ndarray, size: int) -> list[np.ndarray]:
    """The blocks in groups of about `size` bytes, given the bytes of each."""
    group = edges_of(nbytes)[:-1] // size
    return [blocks[start:stop] for start, stop in pairwise(change_edges(group))]


def cut_at_runs(sizes: Sizes, size: int) -> list[range]:
    """All the blocks in ranges of about `size` bytes that split no run, so that each can be read apart."""
    runs = np.flatnonzero(~sizes.joined)
    group = edges_of(sizes.nbytes)[runs] // size
    starts = runs[np.flatnonzero(np.diff(group, prepend=-1))].tolist()
    return [range(start, stop) for start, stop in pairwise([*starts, len(sizes.rows)])]


class Order:
    """Blocks in a row, whose rows are numbered straight through."""

    def __init__(
        self, sizes: Sizes, blocks: np.ndarray, skips: np.ndarray | None = None, counts: np.ndarray | None = None
    ) -> None:
        """`skips` and `counts` narrow each block to a stretch of its rows."""
        self.blocks = blocks
        self.skips = skips
        self.row_edges = edges_of(sizes.rows[blocks] if counts is None else counts)
        self.byte_edges = edges_of(sizes.nbytes[blocks])
        self.rows = int(self.row_edges[-1])
        self.nbytes = int(self.byte_edges[-1])

    def round_from(self, start: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`stretches` of `count` rows from `start` on, which go round past the end, but at most once."""
        stop = start + min(count, self.rows)
        ahead = self.stretches(start, min(stop, self.rows))
        wrapped = self.stretches(0, max(stop - self.rows, 0))
        blocks, skips, counts = (np.concatenate(pair) for pair in zip(ahead, wrapped, strict=True))
        return blocks, skips, counts

    def stretches(self, low: int, high: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The blocks that hold rows `low` to `high`, with the first row and the row count in each."""
        first = int(np.searchsorted(self.row_edges, low, "right")) - 1
        last = max(int(np.searchsorted(self.row_edges, high, "left")), first)
        starts = np.maximum(self.row_edges[first:last], low)
        counts = np.minimum(self.row_edges[first + 1 : last + 1], high) - starts
        skips = starts - self.row_edges[first:last] + (0 if self.skips is None else self.skips[first:last])
        filled = counts > 0
        return self.blocks[first:last][filled], skips[filled], counts[filled]

    def cut_at(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """All `stretches`, with a block twice where a row in `edges` cuts it. Last, the edges up to each one."""
        cuts = np.sort(np.concatenate([self.row_edges, edges]), kind="stable")  # which is quick on sorted parts
        cuts = cuts[np.append(True, cuts[1:] != cuts[:-1])]
        starts = cuts[:-1]
        places = np.searchsorted(self.row_edges, starts, "right") - 1
        skips = starts - self.row_edges[places] + (0 if self.skips is None else self.skips[places])
        return self.blocks[places], skips, np.diff(cuts), np.searchsorted(edges, starts, "right")

    def bytes_before(self, rows: np.ndarray) -> np.ndarray:
        return _interpolate(rows, self.row_edges, self.byte_edges)

    def rows_before(self, nbytes: np.ndarray) -> np.ndarray:
        return _interpolate(nbytes, self.byte_edges, self.row_edges)


def _interpolate(points: np.ndarray, known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`np.interp` in whole numbers, which round alike on every machine."""
    block = np.clip(np.searchsorted(known, points, "right") - 1, 0, len(known) - 2)
    width = np.maximum(known[block + 1] - known[block], 1)
    return wanted[block] + (points - known[block]) * (wanted[block + 1] - wanted[block]) // width
