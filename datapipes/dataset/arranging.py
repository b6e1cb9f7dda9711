"""Keep a lane's own rows of each piece, in the order in which its batches will want them.

So maps spend nothing on the rows of other lanes that share the window. And gathering a batch reads a few dozen
stretches straight through, which is twice as fast as jumping about in memory that no cache holds.
"""

from __future__ import annotations

import numpy as np

WIDE_ROW_BYTES = 2048  # beyond this, a jump costs less than copying the row once more


class Arranger:
    """Takes the pieces of a window in turn. `picked` holds the lane's rows among their `total`."""

    def __init__(self, picked: np.ndarray, total: int) -> None:
        self._turns = np.full(total, -1, np.int64)  # when each row is wanted; once its piece is through, its place
        self._turns[picked] = np.arange(len(picked))
        self._seen = self._kept = 0

    def arrange(self, count: int, reorder: bool) -> np.ndarray | None:
        """The rows to keep of the next piece, or None for all `count` as they stand."""
        turns = self._turns[self._seen : self._seen + count]
        rows = np.flatnonzero(turns >= 0)
        if reorder:
            bits = count.bit_length()
            rows = np.sort(turns[rows] << bits | rows) & ((1 << bits) - 1)  # quicker than argsort
        turns[rows] = np.arange(self._kept, self._kept + len(rows))
        self._seen, self._kept = self._seen + count, self._kept + len(rows)
        return rows if reorder or len(rows) < count else None

    def places(self, picked: np.ndarray) -> np.ndarray:
        """Where rows stand among the arranged pieces."""
        return self._turns[picked]
