"""`Epoch`: all that a worker needs to know, besides the pipe."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from datapipes.plan.epoch import PlannedEpoch
from datapipes.plan.workload import Workload
from datapipes.run.revision import AS_IT_IS, Revision
from datapipes.timing import Clock


@dataclass(frozen=True)
class Epoch(PlannedEpoch):
    rank: int = 0
    revision: Revision = AS_IT_IS
    turn: int = 0  # with virtual ranks, the batches of a lane that are mapped together
    read_ahead: bool = True
    clock: Clock = field(default_factory=Clock, compare=False, repr=False)

    @property
    def workload(self) -> Workload:
        leg = self.legs[-1]
        virtual_ranks = self.choices.virtual_ranks
        lanes = virtual_ranks // leg.ranks if virtual_ranks else leg.workers
        return Workload(lanes, leg.workers, self.turn)

    def as_planned(self) -> PlannedEpoch:
        """As a batcher needs it: with virtual ranks in place of the real ones, and since the last new weights."""
        count = self.choices.virtual_ranks
        legs = self.legs[self.choices.blend.earlier_legs :] if self.choices.blend else self.legs
        return replace(self, legs=tuple(leg.as_planned(count) for leg in legs) if count else legs)

    def no_step_error(self) -> ValueError:
        count = self.choices.virtual_ranks
        ranks = f"{count} virtual ranks" if count else f"{self.legs[-1].ranks} rank(s)"
        return ValueError(
            f'uneven="drop" leaves no step: the rows do not fill one batch on each of {ranks}. Use a smaller batch '
            "size, or another uneven."
        )
