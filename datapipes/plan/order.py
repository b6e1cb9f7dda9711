"""The order in which an epoch meets the blocks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from datapipes.plan.hashing import permutation
from datapipes.plan.spans import edges_of, ranges


@dataclass(frozen=True)
class Sizes:
    """All that the plan knows about a source."""

    rows: np.ndarray  # [blocks]
    nbytes: np.ndarray  # [blocks] once read
    joined: np.ndarray  # [blocks] true where a block must follow the one before it. Such a stretch is a run.


def shuffle_runs(joined: np.ndarray, seed: int | None) -> np.ndarray:
    """Permute the runs, and keep the order within each. Without a seed nothing moves."""
    if seed is None:
        return np.arange(len(joined))
    if not joined[1:].any():
        return permutation(len(joined), seed)
    starts = np.concatenate([[0], np.flatnonzero(~joined[1:]) + 1])
    order = permutation(len(starts), seed)
    return ranges(starts[order], np.diff(starts, append=len(joined))[order])


def joined_within(sizes: Sizes, blocks: np.ndarray) -> np.ndarray:
    """`joined` for a selection of blocks."""
    return sizes.joined[blocks] & (np.diff(blocks, prepend=-2) == 1)


class Order:
    """Blocks in a row, whose rows are numbered straight through."""

    def __init__(
        self, sizes: Sizes, blocks: np.ndarray, skips: np.ndarray | None = None, counts: np.ndarray | None = None
    ) -> None:
        """`skips` and `counts` narrow each block to a stretch of its rows."""
        self._blocks, self._skips = blocks, skips
        self._row_edges = edges_of(sizes.rows[blocks] if counts is None else counts)
        self._byte_edges = edges_of(sizes.nbytes[blocks])
        self.rows, self.nbytes = int(self._row_edges[-1]), int(self._byte_edges[-1])

    def stretches(self, low: int, high: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The blocks that hold rows `low` to `high`, with the first row and the row count in each."""
        first = int(np.searchsorted(self._row_edges, low, "right")) - 1
        last = max(int(np.searchsorted(self._row_edges, high, "left")), first)
        starts = np.maximum(self._row_edges[first:last], low)
        counts = np.minimum(self._row_edges[first + 1 : last + 1], high) - starts
        skips = starts - self._row_edges[first:last] + (0 if self._skips is None else self._skips[first:last])
        filled = counts > 0
        return self._blocks[first:last][filled], skips[filled], counts[filled]

    def bytes_before(self, rows: np.ndarray) -> np.ndarray:
        return _interpolate(rows, self._row_edges, self._byte_edges)

    def rows_before(self, nbytes: np.ndarray) -> np.ndarray:
        return _interpolate(nbytes, self._byte_edges, self._row_edges)


def _interpolate(points: np.ndarray, known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`np.interp` in whole numbers, which round alike on every machine."""
    block = np.clip(np.searchsorted(known, points, "right") - 1, 0, len(known) - 2)
    width = np.maximum(known[block + 1] - known[block], 1)
    return wanted[block] + (points - known[block]) * (wanted[block + 1] - wanted[block]) // width
