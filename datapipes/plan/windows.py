"""What every way of cutting an epoch into windows has in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from datapipes.plan.dealing import Deal, Leg
from datapipes.plan.hashing import Use, key
from datapipes.plan.spans import Spans

WINDOW_BYTES = 64 << 20
UNSHUFFLED_WINDOW_BYTES = 16 << 20
SHARED_BYTES = 16 << 20


@dataclass(frozen=True)
class Shuffle:
    """The settings that decide an epoch's order."""

    on: bool = False
    seed: int = 0
    window_bytes: int = UNSHUFFLED_WINDOW_BYTES

    def key(self, use: Use, *parts: int) -> int | None:
        """The seed of one permutation, or None where nothing is shuffled."""
        return key(self.seed, use, *parts) if self.on else None


@dataclass(frozen=True)
class Picks:
    """The rows that a lane takes from a window, in order."""

    rows: np.ndarray  # [n] among the rows of the window's blocks
    ends: np.ndarray  # [batches] where batches end. Rows past the last end begin a batch that the next window fills.
    real: np.ndarray | None = None  # [n] false for repeats; only with uneven="pad"
    buckets: np.ndarray | None = None  # [batches]
    earlier: np.ndarray | None = None  # the rows that the lane took from this window before a resume


@dataclass(frozen=True)
class Visit:
    """A lane's stay in one window."""

    window: int
    reads: list[tuple[int, np.ndarray]]  # (source, blocks), whose rows are joined in this order
    pick: Callable[[np.ndarray | None], Picks]  # takes each row's bucket, if there are buckets


class Layout(Protocol):
    """An epoch as a sequence of units (rows, or whole batches), cut into windows."""

    units: int

    def deal(self, left: Spans, leg: Leg) -> tuple[Spans, Deal]:
        """Deal the units that are left. The first call settles the windows."""

    def visits(self, units: Spans, deal: Deal, lane: int, done: int, repeats: int) -> Iterator[Visit]:
        """The windows that hold a lane's `units`, less the `done` first ones, and with `repeats` repeats after them."""


def shared_edges(lane_edges: np.ndarray, nbytes: int, shuffle: Shuffle) -> np.ndarray:
    """The lane edges at which a window must end. Short lanes share a window, so that small data mixes fully."""
    lanes = len(lane_edges) - 1
    least = max(min(SHARED_BYTES, shuffle.window_bytes // 4), 1)
    groups = min(max(nbytes // least, 1), lanes) if shuffle.on else lanes
    return lane_edges[np.arange(groups + 1) * lanes // groups]


def stays(units: Spans, cuts: np.ndarray, done: int, repeats: int) -> Iterator[tuple[int, np.ndarray, int, int]]:
    """Each window that a lane enters from its unit `done` on, and all its positions there.

    With them comes how many of the first ones are done, and how many of the last ones are repeats.
    """
    if not len(units):
        yield len(cuts) - 2, np.arange(repeats) % (cuts[-1] - cuts[-2]), 0, repeats
        return
    unit = min(done, len(units) - 1)
    cut = cuts[np.searchsorted(cuts, units.select(Spans.of(unit, unit + 1)).starts[0], "right") - 1]
    before = int(np.clip(cut - units.starts, 0, units.stops - units.starts).sum())
    for window, spans in units.select(Spans.of(before, len(units))).by_window(cuts):
        positions, taken = spans.positions(), max(done - before, 0)
        before += len(positions)
        if before < len(units) or not repeats:
            yield window, positions, taken, 0
        else:  # repeats come from the window at hand, so they cost no reading
            again = (positions[-1] + 1 + np.arange(repeats)) % (cuts[window + 1] - cuts[window])
            yield window, np.concatenate([positions, again]), taken, repeats
