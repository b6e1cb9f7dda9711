"""What the way that files are saved costs an epoch, in work and in mixing. All are expected values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from datapipes.plan.interleaving import Limits
from datapipes.plan.order import Sizes

# Open runs that are all of a reader's share are drawn on evenly, which mixes as well as twice as many random places.
_WORTH_OF_AN_EVEN_DRAW = 2


@dataclass(frozen=True)
class TypicalStretch:
    """Neighbouring rows of a file, which a window takes together."""

    nbytes: float  # of the one that a byte picked at random lies in
    rows: float  # likewise


def largest_run(sizes: Sizes) -> int:
    """Its first block."""
    starts, runs = _runs(sizes)
    return int(starts[runs.argmax()])


def repeated_work(sizes: Sizes, readers: int, cycle_bytes: float) -> float:
    """The bytes that are gone through in an epoch, over those that would be if every block were seekable."""
    _, runs = _runs(sizes)
    # Each reader but the first starts inside a run, or a cycle that it shares, and skips half of that on average.
    entered = max(_typical(runs, runs), cycle_bytes * sizes.nbytes[sizes.joined].sum() / runs.sum())
    skipped = (readers - 1) * (entered - _typical(sizes.nbytes, sizes.nbytes)) / 2
    return float(1 + skipped / runs.sum())


def typical_stretch(sizes: Sizes, window_bytes: float, share_bytes: float, limits: Limits) -> TypicalStretch:
    """For a reader that takes `share_bytes` of a source, `window_bytes` at a time."""
    starts, runs = _runs(sizes)
    stretches = np.minimum(runs, window_bytes)
    if sizes.cursor_bytes is not None and (interleaved := sizes.cursor_bytes[starts] > 0).any():
        woven = runs[interleaved]
        memory = sizes.cursor_bytes[starts][interleaved]
        in_share = max(share_bytes * len(woven) / runs.sum(), 1)
        open_runs = max(min(in_share, limits.runs, limits.memory / memory.mean(), limits.text / woven.mean()), 1)
        cycle_bytes = max(min(open_runs * runs.sum() / len(woven), share_bytes), window_bytes, 1)  # a share may be 0
        blocks = woven / np.diff(starts, append=len(sizes.nbytes))[interleaved]
        taken = np.maximum(np.minimum(woven, cycle_bytes) * window_bytes / cycle_bytes, blocks)
        stretches[interleaved] = taken / (_WORTH_OF_AN_EVEN_DRAW if 1 < in_share <= open_runs else 1)
    rows = stretches * np.add.reduceat(sizes.rows, starts) / runs
    return TypicalStretch(_typical(stretches, runs), _typical(rows, runs))


def _runs(sizes: Sizes) -> tuple[np.ndarray, np.ndarray]:
    """The first block and the bytes of each."""
    starts = np.flatnonzero(~sizes.joined)
    return starts, np.maximum(np.add.reduceat(sizes.nbytes, starts), 1).astype(float)


def _typical(values: np.ndarray, nbytes: np.ndarray) -> float:
    """The mean over all bytes."""
    return float(np.average(values, weights=nbytes))
