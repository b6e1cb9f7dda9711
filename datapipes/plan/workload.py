"""Which of a rank's workers makes which of its batches.

A rank takes a batch from each of its lanes in turn, so step s is batch s div L of lane s mod L. Without virtual ranks,
each worker has one lane. With them, each lane is a virtual rank: a worker may read several, or share one with others.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from datapipes.plan.windows import Visit


@dataclass(frozen=True)
class Portion:
    """The rows of a visit that one worker maps."""

    visit: Visit  # as it would be if it had no others
    rows: np.ndarray | slice  # among those of the whole visit
    steps: np.ndarray  # [batches] the rank's, one for each of the visit's ends
    turn_edges: np.ndarray | None = None  # [turns + 1] among these rows, if there are turns


@dataclass(frozen=True)
class Workload:
    """With 2 lanes, 3 workers and turns of 2 batches, steps 0 to 9 go to the workers 0 1 0 1 2 1 2 1 0 1."""

    lanes: int  # of one rank
    workers: int
    turn: int = 0  # with virtual ranks, the batches of a lane that are mapped together, and so by one worker

    def lanes_of(self, worker: int) -> range:
        return range(worker % self.lanes, self.lanes, self.workers)

    def worker_of(self, step: int) -> int:
        batch, lane = divmod(step, self.lanes)
        sharers = self._sharers(lane)
        return sharers[batch // self.turn % len(sharers)] if len(sharers) > 1 else sharers[0]

    def batches_before(self, step: int, lane: int) -> int:
        """The lane's batches in the steps before this one."""
        return len(range(lane, step, self.lanes))

    def portion(self, visit: Visit, count: int, lane: int, worker: int) -> Portion:
        """Of a visit with `count` rows."""
        batches = visit.first_batch + np.arange(len(visit.ends) + 1)  # the last may go on in the next window
        steps = batches[:-1] * self.lanes + lane
        if not self.turn:
            return Portion(visit, slice(None), steps)
        turns = batches // self.turn
        sharers = self._sharers(lane)
        is_mine = turns % len(sharers) == sharers.index(worker)
        sizes = np.diff(visit.ends, prepend=0, append=count)
        own_ends = np.cumsum(sizes * is_mine)
        turn_edges = np.unique([0, *own_ends[:-1][np.diff(turns) > 0], own_ends[-1]])
        if len(sharers) == 1:
            return Portion(visit, slice(None), steps, turn_edges)
        rows = np.flatnonzero(is_mine.repeat(sizes))
        whole = np.flatnonzero(is_mine[:-1])
        narrowed = replace(
            visit,
            ends=own_ends[whole],
            done=int(np.count_nonzero(rows < visit.done)),
            repeats=int(np.count_nonzero(rows >= count - visit.repeats)),
            buckets=None if visit.buckets is None else visit.buckets[whole],
        )
        return Portion(narrowed, rows, steps[whole], turn_edges)

    def _sharers(self, lane: int) -> range:
        """The workers that read a lane."""
        if self.workers > self.lanes:
            return range(lane, self.workers, self.lanes)
        return range(lane % self.workers, lane % self.workers + 1)
