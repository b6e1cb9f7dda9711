"""Two ways to make a table of blocks: from edges that are known, and from rows that come one at a time."""

from __future__ import annotations

import numpy as np

from datapipes.formats.base import NBYTES, ROWS, STOP, block_table


def blocks_between(edges: np.ndarray, nbytes: np.ndarray, joined: bool = False) -> np.ndarray:
    """Blocks whose START and STOP count rows. `edges` is [blocks + 1]. With `joined`, they are one run."""
    starts = edges[:-1]
    return block_table(np.column_stack([starts, edges[1:], np.diff(edges), nbytes, (starts > 0) & joined]))


def even_blocks(rows: int, rows_a_block: int, row_bytes: int, joined: bool = False) -> np.ndarray:
    """Blocks of equally many rows, for rows of one size."""
    if 0 < rows <= rows_a_block:  # spares a tiny file the fixed cost of the calls below
        return block_table([0, rows, rows, rows * row_bytes, False])
    edges = np.append(np.arange(0, rows, rows_a_block), rows)
    return blocks_between(edges, np.diff(edges) * row_bytes, joined)


class GrowingBlocks:
    """Takes rows one at a time, and starts a new block once the last one's rows take `block_bytes` in the file."""

    def __init__(self, block_bytes: int, joined: bool = False) -> None:
        self.blocks: list[list[int]] = []
        self._block_bytes = block_bytes
        self._joined = joined
        self._room = 0

    def add(self, start: int, stop: int, nbytes: int, stored_bytes: int) -> None:
        if self._room <= 0:
            self.blocks.append([start, stop, 0, 0, self._joined and bool(self.blocks)])
            self._room = self._block_bytes
        block = self.blocks[-1]
        block[STOP] = stop
        block[ROWS] += 1
        block[NBYTES] += nbytes
        self._room -= stored_bytes
