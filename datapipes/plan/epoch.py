"""One epoch's plan: what earlier legs left over, dealt to the lanes of the current one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from datapipes.plan.dealing import Leg
from datapipes.plan.spans import Spans, edges_of
from datapipes.plan.windows import Layout, Visit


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
            self._done = self._deal.rows(leg.steps)
            undealt = Spans.of(int(self._edges[-1]), len(self._units))
            left = self._units.select(Spans(self._edges[:-1] + self._done, self._edges[1:]) + undealt)
        self.leg = legs[-1]
        self.steps = self._deal.steps

    def visits(self, rank: int, worker: int) -> Iterator[Visit]:
        """The windows that one worker still has to read, in order."""
        deal, lane = self._deal, worker * self.leg.ranks + rank
        batches = int(deal.batches(deal.steps)[lane])
        if batches == deal.batches(self.leg.steps)[lane]:
            return iter(())
        units = self._units.select(Spans.of(*(int(edge) for edge in self._edges[lane : lane + 2])))
        repeats = batches * deal.leg.batch_size - len(units) if self.leg.uneven == "pad" else 0
        return self.layout.visits(units, deal, lane, int(self._done[lane]), repeats)
