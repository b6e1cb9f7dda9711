"""Batches of the sink's `batch_size`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from datapipes.batching.batcher import Batcher, Picked
from datapipes.plan.dealing import Leg, batch_sizes
from datapipes.plan.epoch import Choices, EpochPlan, PlannedEpoch
from datapipes.plan.mixture import epoch_order, strands_of
from datapipes.plan.order import Sizes
from datapipes.plan.repeated import RepeatedPlan
from datapipes.plan.rows import RowLayout
from datapipes.plan.windows import Visit
from datapipes.rows.rows import Reader, Rows

_ENOUGH_LANES = 4  # their windows hold as many long runs as one holds blocks
_FEW_ROWS = 1 << 16  # saved states rest on it


class FixedBatcher(Batcher):
    _repeated: tuple[tuple[tuple[Leg, ...], Choices], RepeatedPlan] | None = None  # the latest, by what decides it

    def choices(self, kept: Choices | None, lanes: int) -> Choices:
        if kept is not None:
            return Choices(long_runs=kept.long_runs)
        sources = enumerate(self.mixture.sources)
        return Choices(long_runs=tuple(number for number, rows in sources if _saves_requests(rows, lanes)))

    def sizes(self, epoch: PlannedEpoch) -> list[Sizes]:
        sizes = self.mixture.sizes(epoch.number, self.window_bytes())
        for number in epoch.choices.long_runs:
            sizes[number] = replace(sizes[number], joined=self.mixture.sources[number].long_runs())
        return sizes

    def window_bytes(self) -> int:
        return self.mixture.shuffle.window_bytes

    def layout(self, epoch: PlannedEpoch) -> RowLayout:
        shuffle = self.mixture.shuffle
        strands = []
        for number, sizes in enumerate(self.sizes(epoch)):
            order = epoch_order(number, sizes, shuffle, epoch.number)
            share = self.mixture.share(number, epoch)
            strands += strands_of(number, sizes, order, share, shuffle, epoch.number)
        return RowLayout(strands, shuffle, epoch.number)

    def plan(self, epoch: PlannedEpoch) -> EpochPlan:
        if not self._may_repeat:
            return super().plan(epoch)
        deciding = epoch.legs, epoch.choices
        decided, plan = self._repeated or (None, None)
        if plan is None or decided != deciding:
            plan = RepeatedPlan(self.layout(replace(epoch, number=0)), epoch.legs)
            self._repeated = deciding, plan
        return plan.in_epoch(epoch.number) if plan.is_one_window else super().plan(epoch)

    @cached_property
    def _may_repeat(self) -> bool:
        """Whether all epochs have the same rows, and so few that planning them costs much of their time.

        The order rests on this. So no mixture counts, since a resume may give it other weights for later epochs.
        """
        mixture = self.mixture
        is_steady = not mixture.is_mix and not mixture.rows_vary()
        return mixture.shuffle.repeats_plans and is_steady and sum(mixture.shares(0)) <= _FEW_ROWS

    def pick(self, visit: Visit, readers: Sequence[Reader]) -> Picked:
        return Picked(visit.pick(None))

    def steps(self, epoch: PlannedEpoch) -> int:
        leg = epoch.legs[-1]
        if len(epoch.legs) > 1 or leg.steps:
            return super().steps(epoch)
        return batch_sizes(self.count_rows(epoch), leg.ranks, leg.batch_size, leg.uneven).steps  # with no plan


def _saves_requests(rows: Rows, lanes: int) -> bool:
    """Whether remote blocks are to come a few at a time. That needs enough readers, unless it does no harm."""
    origin = rows.origin
    if not origin.source.index().remote or origin.access.is_copied:
        return False
    is_small = origin.room is None or origin.access.index.sizes.nbytes.sum() <= origin.shuffle.window_bytes
    return is_small or origin.source.shuffled or lanes >= _ENOUGH_LANES
