"""Keep a lane's own rows of each piece, in the order in which its batches will want them.

So maps spend nothing on the rows of other lanes that share the window. And gathering a batch reads a few dozen
stretches straight through, which is twice as fast as jumping about in memory that no cache holds.
"""

from __future__ import annotations

import numpy as np

from datapipes.chunk.chunk import Chunk, take_chunk

WIDE_ROW_BYTES = 2048  # beyond this, a jump costs less than copying the row once more


class Arranger:
    """Takes the pieces of a window in turn. `picked` holds the lane's rows among their `total`."""

    def __init__(self, picked: np.ndarray, total: int) -> None:
        self._turns = np.full(total, -1, np.int64)  # when each row is wanted; once its piece is through, its place
        self._turns[picked] = np.arange(len(picked))
        self._seen = self._kept = 0

    def arrange(self, chunk: Chunk, reorder: bool) -> Chunk:
        turns = self._turns[self._seen : self._seen + len(chunk)]
        rows = np.flatnonzero(turns >= 0)
        if reorder:
            bits = len(chunk).bit_length()
            rows = np.sort(turns[rows] << bits | rows) & ((1 << bits) - 1)  # quicker than argsort
        turns[rows] = np.arange(self._kept, self._kept + len(rows))
        self._seen, self._kept = self._seen + len(chunk), self._kept + len(rows)
        return take_chunk(chunk, rows) if reorder or len(rows) < len(chunk) else chunk

    def places(self, picked: np.ndarray) -> np.ndarray:
        """Where rows stand among the arranged pieces."""
        return self._turns[picked]
