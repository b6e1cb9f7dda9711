"""Plan many epochs at once. Those that are a single window of the same rows differ only by its permutation."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace

from datapipes.plan.dealing import Leg
from datapipes.plan.epoch import EpochPlan
from datapipes.plan.rows import RowLayout, RowPick
from datapipes.plan.windows import Visit


class RepeatedPlan(EpochPlan):
    """The plan of epoch 0, which keeps its visits."""

    def __init__(self, layout: RowLayout, legs: Sequence[Leg]) -> None:
        super().__init__(layout, legs)
        self.is_one_window = len(layout.cuts) == 2
        self._epoch = 0
        self._visits: dict[tuple[int, int, int | None], list[Visit]] = {}

    def in_epoch(self, number: int) -> RepeatedPlan:
        plan = copy.copy(self)
        plan._epoch = number
        return plan

    def visits(self, rank: int, worker: int, steps: int | None = None) -> Iterator[Visit]:
        lane = rank, worker, steps
        if lane not in self._visits:
            self._visits[lane] = list(super().visits(*lane))
        for visit in self._visits[lane]:
            assert isinstance(visit.pick, RowPick)
            yield replace(visit, pick=replace(visit.pick, epoch=self._epoch))
