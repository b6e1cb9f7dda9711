"""One epoch's plan: what earlier legs left over, dealt to the lanes of the current one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from datapipes.plan.dealing import Deal, Leg
from datapipes.plan.mixture import Schedule
from datapipes.plan.spans import Spans, edges_of
from datapipes.plan.strands import StrandRows
from datapipes.plan.windows import Visit


@dataclass(frozen=True)
class Choices:
    """What an epoch decides at its start, and keeps to its end. A state holds them under these names."""

    long_runs: tuple[int, ...] = ()  # the sources that are shuffled as remote files, wherever the data moves to
    sizes: tuple[int, ...] = ()  # of each bucket's batches
    budget: tuple[float, ...] = ()
    virtual_ranks: int | None = None
    window_bytes: int | None = None  # of each virtual rank
    answers: tuple[int, ...] = ()  # of a probe, so that a resume need not ask it
    probe_key: str = ""  # a hash of that argument
    tops: str = ""  # a hash of the lengths that the probe was asked about
    blend: Blend | None = None  # of a mixture whose past differs from its schedule


@dataclass(frozen=True)
class Phase:
    """A time in which a mixture has the same shares, up to the next phase.

    One with `legs` was cut short by new weights. The next then has the rest of that epoch, and its shares sum to that.
    """

    epoch: int  # its first
    shares: tuple[int, ...]
    legs: tuple[Leg, ...] = ()  # as they were planned
    choices: Choices = field(default_factory=Choices)  # likewise


@dataclass(frozen=True)
class Blend:
    """What a mixture's sources have given up to an epoch, and give to it. See `run/blending.py`."""

    epoch: int
    weights: tuple[int, ...]  # the shares of a whole epoch, as the pipe had them when the last phase began
    before: tuple[tuple[int, int], ...]  # by source: the copies and the rest that it gave before the first phase
    phases: tuple[Phase, ...]
    key: str = ""  # a hash of what the plans of its cut phases rest on

    @staticmethod
    def of_schedule(schedule: Schedule, epoch: int) -> Blend:
        phases = tuple(Phase(first, tuple(shares)) for first, shares in schedule if first <= epoch)
        return Blend(epoch, phases[-1].shares, ((0, 0),) * len(phases[-1].shares), phases)

    @property
    def earlier_legs(self) -> int:
        """How many of its epoch's legs belong to earlier phases."""
        return sum(len(phase.legs) for phase in self.phases if phase.epoch == self.epoch)


@dataclass(frozen=True)
class PlannedEpoch:
    """What decides an epoch's plan, besides the data."""

    number: int = 0
    legs: tuple[Leg, ...] = ()  # the last one runs now, from its `steps` on
    choices: Choices = field(default_factory=Choices)


class Layout(Protocol):
    """An epoch as a sequence of units (rows, or whole batches), cut into windows."""

    units: int

    @property
    def window_edges(self) -> np.ndarray:
        """[windows + 1] among the units, once they have been dealt."""

    def deal(self, left: Spans, leg: Leg) -> tuple[Spans, Deal]:
        """Deal the units that are left. The first call fixes the windows."""

    def visits(self, units: Spans, deal: Deal, lane: int, done: int, repeats: int) -> Iterator[Visit]:
        """The windows that hold a lane's `units`, less the `done` first ones, and with `repeats` repeats after them."""

    def rows_of(self, windows: np.ndarray) -> list[StrandRows]:
        """All the rows of these windows, whose numbers rise."""


class EpochPlan:
    """Every rank computes the same plan alone. The last leg is the one that runs now."""

    def __init__(self, layout: Layout, legs: Sequence[Leg]) -> None:
        self.layout = layout
        left = Spans.of(0, layout.units)
        for leg in legs:
            self._units, self._deal = layout.deal(left, leg)
            if leg.steps > self._deal.steps:
                raise ValueError(f"The state is damaged: it has taken {leg.steps:,} of {self._deal.steps:,} steps.")
            self._edges = edges_of(self._deal.rows(self._deal.steps))
            done = self._deal.rows(leg.steps)
            undealt = Spans.of(int(self._edges[-1]), len(self._units))
            left = self._units.select(Spans(self._edges[:-1] + done, self._edges[1:]) + undealt)
        self._left = left
        self.leg = legs[-1]
        self.steps = self._deal.steps

    def visits(self, rank: int, worker: int, steps: int | None = None) -> Iterator[Visit]:
        """The windows that one lane still has to read, in order: after the leg's steps, or else after these."""
        deal = self._deal
        lane = worker * self.leg.ranks + rank
        steps = self.leg.steps if steps is None else steps
        batches = int(deal.batches(deal.steps)[lane])
        batches_done = int(deal.batches(steps)[lane])
        if batches <= batches_done:
            return
        units = self._units.select(Spans.of(*(int(edge) for edge in self._edges[lane : lane + 2])))
        repeats = batches * deal.leg.batch_size - len(units) if self.leg.uneven == "pad" else 0
        for visit in self.layout.visits(units, deal, lane, int(deal.rows(steps)[lane]), repeats):
            first_batch = batches_done - int(np.count_nonzero(visit.ends <= visit.done))
            yield replace(visit, first_batch=first_batch)
            batches_done = first_batch + len(visit.ends)

    def left_over(self) -> tuple[list[StrandRows], Iterator[Visit]]:
        """What the legs have not taken: the rows of the windows that are untouched, and visits of the others."""
        edges = np.append(self.layout.window_edges, max(self._left.stops.max(initial=0), self.layout.units))
        windows, left = self._left.cut_at(edges)
        is_untouched = np.bincount(windows, left.stops - left.starts, len(edges) - 1) == np.diff(edges)
        is_untouched[-1] = False  # that is no window, but holds the parts of split batches
        begun = np.flatnonzero(~is_untouched[windows])
        begun = begun[np.argsort(left.starts[begun])]
        units = Spans(left.starts[begun], left.stops[begun])
        visits = self.layout.visits(units, self._deal, 0, 0, 0) if len(units) else iter(())
        return self.layout.rows_of(np.flatnonzero(is_untouched)), visits
