"""What it costs that some files, or parts of files, can only be read from their start."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from datapipes.plan.order import Sizes
from datapipes.plan.windows import Shuffle, shared_edges


@dataclass(frozen=True)
class RunCosts:
    largest: int  # the first block of the largest run
    repeated_work: float  # bytes gone through in an epoch, over those that would be if any block could be entered
    lost_mixing: float  # the places in the data that a window would draw from, over those that it does
    runs_per_window: float


def run_costs(sizes: Sizes, shuffle: Shuffle, lanes: int) -> RunCosts:
    """Expected values over the orders of an epoch."""
    starts = np.flatnonzero(~sizes.joined)
    runs, total = np.add.reduceat(sizes.nbytes, starts).astype(float), float(sizes.nbytes.sum())
    typical_run = float(runs @ runs) / total  # the one that a byte picked at random lies in
    typical_block = float(np.square(sizes.nbytes, dtype=float).sum()) / total
    groups = len(shared_edges(np.arange(lanes + 1), int(total), shuffle)) - 1
    window = min(shuffle.window_bytes, total / groups)
    # Each group of lanes but the first starts inside a run, and skips half of it on average.
    repeated = 1 + (groups - 1) * (typical_run - typical_block) / 2 / total
    lost = max(min(typical_run, window) / typical_block, 1) if shuffle.on and total > window else 1
    return RunCosts(int(starts[runs.argmax()]), repeated, lost, window / typical_run)
