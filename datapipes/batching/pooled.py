"""What the batchers that go by length have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Self

from datapipes.batching.batcher import Batcher, Batching, MixtureOf
from datapipes.batching.length_axis import NO_ARRAY, length_axis
from datapipes.batching.lengths import LENGTHS, Lengths
from datapipes.batching.stats import BucketStats
from datapipes.collate.collator import Axes, usual_axis
from datapipes.mix.mixture import Mixture
from datapipes.ops.input import Input
from datapipes.plan.epoch import PlannedEpoch
from datapipes.plan.mixture import Share, strands_of
from datapipes.plan.order import Sizes
from datapipes.plan.pools import Pools, form_pools, interleaved_for_pools, pooled_order
from datapipes.rows.rows import Reader
from datapipes.survey.rows import surveyed


@dataclass
class ByLength(Batching):
    columns: tuple[str, ...]

    def lengths(self) -> Lengths:
        """The stage's op. It has the usual axes, until a survey finds others."""
        return Lengths(self.stage, self.columns, tuple(map(usual_axis, self.columns)))

    def along(self, inputs: Sequence[Input], axes: tuple[int, ...]) -> list[Input]:
        """The inputs, with their lengths taken along these axes."""
        usual = self.lengths()
        return [input.replacing(usual, replace(usual, axes=axes)) for input in inputs]

    def measure(self, inputs: Sequence[Input], mixture_of: MixtureOf) -> tuple[Mixture, Axes]:
        """The shapes of all sources decide the axes, and may call for a second survey."""
        mixture = mixture_of(inputs)
        summary = self.lengths().merged([surveyed(rows).survey.summaries[LENGTHS] for rows in mixture.sources])
        assert summary is not None
        shapes = dict(zip(self.columns, summary["shapes"], strict=True))
        axes = {name: length_axis(name, shapes[name]) for name in self.columns}
        if tuple(axes.values()) != self.lengths().axes:
            mixture = mixture_of(self.along(inputs, tuple(axes.values())))
        arrays = [name for name in self.columns if NO_ARRAY not in shapes[name]]
        return mixture, {name: axes[name] if shapes[name] else 0 for name in arrays}


class PooledBatcher(Batcher):
    """Forms each batch from the rows of one pool, by their surveyed lengths in `columns`."""

    def __init__(self, columns: tuple[str, ...], mixture: Mixture, axes: Axes) -> None:
        super().__init__(mixture, axes)
        self.columns = columns
        self.sources = list(map(surveyed, mixture.sources))  # with all their rows, whichever are drawn
        self._last_pools: dict[tuple[int, ...], Pools] = {}

    def over(self, mixture: Mixture) -> Self:
        changed = super().over(mixture)
        changed._last_pools = {}
        return changed

    def stats(self) -> BucketStats:
        """Of an epoch that has each row of the sources once."""
        whole = self.over(self.mixture.whole())
        return whole._stats(whole._form_pools(PlannedEpoch(), [Share(1)] * len(self.sources)))

    @abstractmethod
    def _stats(self, pools: Pools) -> BucketStats: ...

    def sizes(self, epoch: PlannedEpoch) -> list[Sizes]:
        return self.mixture.sizes(epoch.number, self.mixture.shuffle.pool_window_bytes())

    def window_bytes(self) -> int:
        return self.mixture.shuffle.pool_bytes()

    def steps_vary(self) -> bool:
        return self.mixture.rows_vary()

    def rows_a_batch(self, epoch: PlannedEpoch) -> int:
        return self.count_rows(epoch) // max(self.layout(epoch).units, 1)

    def shared_cycle_bytes(self, epoch: PlannedEpoch, source: int) -> float:
        for strand in self.pools(epoch).strands:
            if strand.source == source and strand.cycles is not None:
                nbytes = np.diff(strand.order.bytes_before(strand.cycles))
                return float(np.average(nbytes * (nbytes > self.mixture.shuffle.window_bytes), weights=nbytes))
        return 0

    def pools(self, epoch: PlannedEpoch) -> Pools:
        """The same object for as long as epochs have the same pools."""
        asked = (epoch.number if self.steps_vary() else 0, _first_ranks(epoch))
        pools = self._last_pools.get(asked)
        if pools is None:
            shares = [self.mixture.share(number, epoch) for number in range(len(self.mixture.sources))]
            pools = self._form_pools(epoch, shares)
            self._last_pools = {asked: pools}
        return pools

    def lengths(self, reads: Sequence[tuple[int, np.ndarray]], readers: Sequence[Reader]) -> np.ndarray:
        """[columns, rows] of the rows of some (source, blocks)."""
        sources = self.mixture.sources
        return np.concatenate([sources[n].fact(LENGTHS, blocks, readers[n]) for n, blocks in reads], axis=1)

    def _form_pools(self, epoch: PlannedEpoch, shares: Sequence[Share]) -> Pools:
        shuffle = self.mixture.shuffle
        strands = []
        for number, sizes in enumerate(self.sizes(epoch)):
            order = pooled_order(number, sizes, shuffle)
            strands += strands_of(number, sizes, order, shares[number], shuffle, epoch.number)
        return form_pools(interleaved_for_pools(strands, shuffle, _first_ranks(epoch)), shuffle)


def _first_ranks(epoch: PlannedEpoch) -> int:
    return epoch.legs[0].ranks if epoch.legs else 1
