"""Split an epoch into batches, so that every rank takes the same number of steps.

With W ranks of K workers there are W * K lanes. Batch t belongs to lane t mod (W * K), and goes to rank t mod W
at step t div W.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

UNEVEN = ("exact", "drop", "pad")


@dataclass(frozen=True)
class Leg:
    """A stretch of an epoch on one topology, and the steps taken in it."""

    ranks: int
    workers: int  # at least 1
    batch_size: int
    uneven: str
    steps: int = 0

    @property
    def lanes(self) -> int:
        return self.ranks * self.workers

    def as_planned(self, virtual_ranks: int) -> Leg:
        """As if each virtual rank were a real one with one worker. It counts the whole global batches."""
        return replace(self, ranks=virtual_ranks, workers=1, steps=self.steps * self.ranks // virtual_ranks)


def legs_from(done: tuple[Leg, ...], leg: Leg, virtual_ranks: int | None) -> tuple[Leg, ...]:
    """The legs of an epoch that goes on with `leg`, which has no steps yet.

    With virtual ranks, other ranks and workers are no new leg, since they take the same batches.
    """
    if not done:
        return (leg,)
    *earlier, last = done
    if virtual_ranks is None:
        return done if replace(last, steps=0) == leg else (*done, leg)
    same_batches = (last.batch_size, last.uneven) == (leg.batch_size, leg.uneven)
    taken = last.steps * last.ranks
    if not (same_batches and last.ranks == leg.ranks):
        check_whole_global_batches(last, virtual_ranks)
    return (*earlier, replace(leg, steps=taken // leg.ranks)) if same_batches else (*done, leg)


def check_whole_global_batches(last: Leg, virtual_ranks: int) -> None:
    if taken := last.steps * last.ranks % virtual_ranks:
        a_global_batch = virtual_ranks // last.ranks
        raise ValueError(
            f"The state was saved within a global batch, after {taken} of the batches of its {virtual_ranks} virtual "
            f"ranks. So it resumes only on {last.ranks} rank(s), with the batch size, uneven and weights that it had. "
            f"Go on there for {-last.steps % a_global_batch} more step(s) and save again, or use a checkpoint from "
            f"after a multiple of {a_global_batch} steps."
        )


@dataclass(frozen=True)
class BatchSizes:
    """Every batch is full, except those of the last step or two."""

    steps: int
    last: np.ndarray  # [0, W or 2W] rows of the last batches, not counting repeats


def batch_sizes(rows: int, ranks: int, batch_size: int, uneven: str) -> BatchSizes:
    """Split `rows` so that every rank takes the same number of steps."""
    steps, rest = divmod(rows, ranks * batch_size)
    if rest == 0 or uneven == "drop":
        return BatchSizes(steps, np.zeros(0, np.int64))
    if rest >= ranks or uneven == "pad":
        return BatchSizes(steps + 1, shares(rest, ranks))
    if steps == 0 or batch_size == 1:
        raise ValueError(
            f"{rows:,} row(s) cannot be dealt to {ranks} ranks in batches of {batch_size} with equal steps and no "
            'empty batch. Pass uneven="drop" to leave the last rows out, or uneven="pad" to repeat some.'
        )
    return BatchSizes(steps + 1, shares(ranks * batch_size + rest, 2 * ranks))


def shares(total: int, parts: int) -> np.ndarray:
    """`total` in nearly equal parts, the larger ones first."""
    return total // parts + (np.arange(parts) < total % parts)


class Deal:
    """The batches of one leg, by lane."""

    def __init__(self, rows: int, leg: Leg) -> None:
        sizes = batch_sizes(rows, leg.ranks, leg.batch_size, leg.uneven)
        self.leg = leg
        self.steps = sizes.steps
        self._last = sizes.last
        self._full = self.steps * leg.ranks - len(self._last)
        self._last_lanes = (self._full + np.arange(len(self._last))) % leg.lanes

    def batches(self, steps: int) -> np.ndarray:
        """[lanes] batches that each lane gives in the first `steps` steps."""
        return self._count(steps * self.leg.ranks)

    def rows(self, steps: int) -> np.ndarray:
        """[lanes] rows that each lane gives in the first `steps` steps, not counting repeats."""
        taken = steps * self.leg.ranks
        rows = self._count(min(taken, self._full)) * self.leg.batch_size
        late = max(taken - self._full, 0)
        np.add.at(rows, self._last_lanes[:late], self._last[:late])
        return rows

    def ends(self, lane: int, low: int, high: int) -> np.ndarray:
        """Where the lane's batches end, among its rows `low` (excluded) to `high`. Repeats count as rows."""
        size = self.leg.batch_size
        if self.leg.uneven == "pad":
            return np.arange(low // size + 1, high // size + 1) * size
        full = int(self._count(self._full)[lane])
        late = full * size + np.cumsum(self._last[self._last_lanes == lane])
        early = np.arange(low // size + 1, min(high // size, full) + 1) * size
        return np.concatenate([early, late[(late > low) & (late <= high)]])

    def _count(self, batches: int) -> np.ndarray:
        return shares(batches, self.leg.lanes).astype(np.int64)
