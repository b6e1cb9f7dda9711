"""What every way of cutting an epoch into windows has in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from datapipes.plan.hashing import Use, even_permutation, key
from datapipes.plan.order import Sizes, joined_within, reorder_runs, shuffle_runs

WINDOW_BYTES = 64 << 20
UNSHUFFLED_WINDOW_BYTES = 16 << 20
SHARED_BYTES = 16 << 20
WINDOW_ROWS = 1 << 20  # in a window of up to the default size; a larger one holds more in proportion
_POOLS_TOGETHER = 8  # of a packed source: about a window


@dataclass(frozen=True)
class SharedBytes:
    """Bytes that virtual ranks divide among them, since one process may read them all."""

    total: int
    least: int  # for each

    def share(self, virtual_ranks: int | None) -> int:
        return max(self.total // (virtual_ranks or 1), self.least)


@dataclass(frozen=True)
class Shuffle:
    """The settings that decide an epoch's order, and the rules by which they do."""

    on: bool = False
    seed: int = 0
    window_bytes: int = UNSHUFFLED_WINDOW_BYTES
    window_is_set: bool = field(default=False, compare=False)  # by the user
    virtual_ranks: int | None = None

    # The memory of a process: for the rows that wait for their batch, and for its places in files.
    for_windows: ClassVar[SharedBytes] = SharedBytes(256 << 20, 2 << 20)
    for_cursors: ClassVar[SharedBytes] = SharedBytes(128 << 20, 1 << 20)
    deals_in_bulk: ClassVar[bool] = True  # as in `plan/budget.py`
    repeats_plans: ClassVar[bool] = True  # as in `plan/repeated.py`
    balances_work: ClassVar[bool] = True  # as in `plan/work.py`

    def for_virtual_ranks(self, count: int | None) -> Shuffle:
        window = self.window_bytes if self.window_is_set else min(self.window_bytes, self.for_windows.share(count))
        return replace(self, window_bytes=window, virtual_ranks=count)

    def pool_window_bytes(self) -> int:
        """The window of an epoch with buckets or a budget, which needs a large one even if it is not shuffled."""
        return self.window_bytes if self.on else min(WINDOW_BYTES, self.for_windows.share(self.virtual_ranks))

    def pool_bytes(self) -> int:
        return self.pool_window_bytes()

    def spread(self, sizes: Sizes, seed: int | None, blocks: np.ndarray | None = None) -> np.ndarray:
        """A random order of the blocks, or of the places of these, in which any stretch draws evenly on the source.

        A run stays together. Without a seed nothing moves.
        """
        blocks = np.arange(len(sizes.rows)) if blocks is None else blocks
        joined = joined_within(sizes, blocks)
        if seed is None or len(blocks) == 1:
            return np.arange(len(blocks))
        if sizes.pooled:  # pools follow each other in such an order already, and neighbours draw evenly together
            in_group = (np.arange(len(blocks)) + seed % _POOLS_TOGETHER) % _POOLS_TOGETHER > 0
            return shuffle_runs(joined | in_group, seed)

        def order_of(starts: np.ndarray) -> np.ndarray:
            return np.argsort(blocks[starts], kind="stable")[even_permutation(len(starts), seed)]

        return reorder_runs(joined, order_of)

    def key(self, use: Use, *parts: int) -> int | None:
        """The seed of one permutation, or None where nothing is shuffled."""
        return key(self.seed, use, *parts) if self.on else None


@dataclass(frozen=True)
class Picks:
    """Rows of a window, in order."""

    rows: np.ndarray  # [n] among the rows of the window's blocks
    copies: np.ndarray | None = None  # [n] which copy of its row each one is, unless all are copy 0

    def take(self, places: np.ndarray | slice) -> Picks:
        return Picks(self.rows[places], None if self.copies is None else self.copies[places])


@dataclass(frozen=True)
class Visit:
    """The blocks that one lane reads for one window, and the rows that it takes from them."""

    window: int
    reads: list[tuple[int, np.ndarray]]  # (source, blocks), whose rows are joined in this order
    pick: Callable[[np.ndarray | None], Picks]  # takes the rows' buckets or lengths, if batches go by them
    ends: np.ndarray  # [batches] where batches end. Picks past the last end begin a batch that the next window fills.
    done: int  # how many of the first picks the lane delivered before a resume
    repeats: int  # how many of the last picks are the repeats of uneven="pad"
    buckets: np.ndarray | None = None  # [batches]
    first_batch: int = 0  # the lane's batches that end before this window


def shared_edges(lane_edges: np.ndarray, nbytes: int, shuffle: Shuffle) -> np.ndarray:
    """The lane edges at which a window must end. Short lanes share a window, so that small data mixes fully."""
    lanes = len(lane_edges) - 1
    least = max(min(SHARED_BYTES, shuffle.window_bytes // 4), 1)
    groups = min(max(nbytes // least, 1), lanes) if shuffle.on else lanes
    return lane_edges[np.arange(groups + 1) * lanes // groups]


def with_rows_capped(sources: Sequence[Sizes], epoch_rows: int, window_bytes: int) -> list[Sizes]:
    """Weigh very short rows more, so that a window holds no more than about `WINDOW_ROWS` of them.

    A reader keeps several numbers for each row of a window, which outweigh a row of a few bytes many times.
    """
    if max(epoch_rows, sum(int(sizes.rows_read.sum()) for sizes in sources)) <= WINDOW_ROWS:
        return list(sources)
    least_row_bytes = min(window_bytes, WINDOW_BYTES) // WINDOW_ROWS
    return [replace(sizes, nbytes=np.maximum(sizes.nbytes, sizes.rows_read * least_row_bytes)) for sizes in sources]
