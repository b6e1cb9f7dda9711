"""`Batcher`: what decides which rows form a batch."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from typing_extensions import Self

from datapipes.chunk.chunk import Chunk
from datapipes.collate.collator import Axes, Widths
from datapipes.mix.mixture import Mixture
from datapipes.ops.input import Input
from datapipes.plan.epoch import Choices, EpochPlan, Layout, PlannedEpoch
from datapipes.plan.order import Sizes
from datapipes.plan.windows import Picks, Visit
from datapipes.ranks.topology import Ranks
from datapipes.rows.rows import Reader

MixtureOf = Callable[[Sequence[Input]], Mixture]


@dataclass(frozen=True)
class Picked:
    """A lane's rows of one window."""

    picks: Picks
    lengths: np.ndarray | None = None  # [columns, picks] as they were measured

    def take(self, places: np.ndarray | slice) -> Picked:
        return Picked(self.picks.take(places), None if self.lengths is None else self.lengths[:, places])


class Batching(ABC):
    """The arguments of a stage that forms batches."""

    stage: str  # its name

    @abstractmethod
    def batcher(self, inputs: Sequence[Input], mixture_of: MixtureOf) -> Batcher:
        """Survey the inputs."""

    def settle(self, ranks: Ranks, saved: Choices, batcher: Callable[[], Any]) -> None:  # noqa: B027
        """Find what the ranks must find together, before an epoch. All of them call it."""


class Batcher(ABC):
    def __init__(self, mixture: Mixture, axes: Axes) -> None:
        self.mixture = mixture
        self.axes = axes  # for each column of arrays that was measured, the one that is its length

    @abstractmethod
    def choices(self, kept: Choices | None, lanes: int) -> Choices:
        """Those of an epoch. If it has begun, `kept` has those that it began with."""

    @abstractmethod
    def sizes(self, epoch: PlannedEpoch) -> list[Sizes]:
        """Each source's, as the epoch is planned with them."""

    @abstractmethod
    def window_bytes(self) -> int:
        """Of the rows that are shuffled together."""

    @abstractmethod
    def layout(self, epoch: PlannedEpoch) -> Layout:
        """The epoch as windows, before it is dealt to lanes."""

    @abstractmethod
    def pick(self, visit: Visit, readers: Sequence[Reader]) -> Picked:
        """Find a lane's rows of one window, from their facts alone."""

    def over(self, mixture: Mixture) -> Self:
        """For other rows of the same sources."""
        changed = copy.copy(self)
        changed.mixture = mixture
        return changed

    def count_rows(self, epoch: PlannedEpoch) -> int:
        """The rows of the epoch, before ranks are made even."""
        return sum(self.mixture.shares(epoch.number))

    def plan(self, epoch: PlannedEpoch) -> EpochPlan:
        return EpochPlan(self.layout(epoch), epoch.legs)

    def steps(self, epoch: PlannedEpoch) -> int:
        return self.plan(epoch).steps

    def rows_a_batch(self, epoch: PlannedEpoch) -> int:
        """On average."""
        return epoch.legs[-1].batch_size

    def shared_cycle_bytes(self, epoch: PlannedEpoch, source: int) -> float:
        """Of a typical cycle of the source's runs that a lane may begin inside. It is 0 if each has its own."""
        return 0

    def get_ready(self) -> None:  # noqa: B027
        """Run the cached passes that the first epoch's plan needs."""

    def steps_vary(self) -> bool:
        """Whether epochs may differ in their number of steps."""
        return False

    def identity(self) -> dict[str, Any]:
        """What it adds to that of the mixture."""
        return {}

    def widths(self, chunks: Sequence[Chunk], picked: Picked, visit: Visit, which: slice, kept: np.ndarray) -> Widths:
        """Of the columns that are padded to a set width. The chunks hold the `kept` rows of the batches `which`."""
        return {}
