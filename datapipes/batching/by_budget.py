"""Batches of mixed lengths, filled to a budget."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from datapipes.batching.batcher import MixtureOf, Picked
from datapipes.batching.lengths import LENGTHS
from datapipes.batching.pooled import ByLength, PooledBatcher
from datapipes.batching.stats import BucketStats
from datapipes.collate.collator import Axes
from datapipes.errors import DataError, plain_number, warn
from datapipes.files.cache import digest
from datapipes.mix.mixture import Mixture
from datapipes.ops.input import Input
from datapipes.plan.budget import arrange, batch_sizes
from datapipes.plan.epoch import Choices, Layout, PlannedEpoch
from datapipes.plan.hashing import keys
from datapipes.plan.pools import PoolBatches, PoolLayout, Pools
from datapipes.plan.windows import Visit
from datapipes.plan.work import Work
from datapipes.rows.rows import Reader
from datapipes.survey.facts import Facts
from datapipes.survey.pool_counts import count_by_pool
from datapipes.survey.rows import TransformedRows

_POOLS_A_TASK = 8


@dataclass
class BudgetSettings(ByLength):
    """The argument of `batch_by_budget`."""

    budget: tuple[float, ...]
    stage = "batch_by_budget"

    def batcher(self, inputs: Sequence[Input], mixture_of: MixtureOf) -> BudgetBatcher:
        return BudgetBatcher(self, *self.measure(inputs, mixture_of))

    def by_column(self, budget: Sequence[float]) -> dict[str, float]:
        return dict(zip(self.columns, map(plain_number, budget), strict=True))


class BudgetBatcher(PooledBatcher):
    def __init__(self, settings: BudgetSettings, mixture: Mixture, axes: Axes) -> None:
        super().__init__(settings.columns, mixture, axes)
        self._settings = settings
        self._counted: tuple[Pools, tuple[float, ...], PoolBatches] | None = None
        parts = []
        for rows in self.sources:
            of_source = rows.survey.over_facts("budget", _summarize)
            self._check_rows_fit(rows, np.concatenate([part["longest"] for part in of_source]))
            parts += of_source
        self._totals = np.sum([part["totals"] for part in parts], axis=0)  # [columns] the lengths of all rows
        self._hash = digest(np.concatenate([part["hashes"] for part in parts]))  # of the rows and their lengths

    def identity(self) -> dict[str, Any]:
        return {"lengths": self._hash}

    def choices(self, kept: Choices | None, lanes: int) -> Choices:
        wanted = self._settings.budget
        budget = wanted if kept is None else kept.budget
        if any(old > new for old, new in zip(budget, wanted, strict=True)):
            raise ValueError(
                "The state was saved with a larger budget in batch_by_budget, and an epoch keeps the batches that it "
                f"began with. Finish it with {self._settings.by_column(budget)}, or start the next one with set_epoch."
            )
        if budget != wanted:
            warn("The restored epoch keeps its budget. The larger one of batch_by_budget applies from the next.")
        return Choices(budget=budget)

    def layout(self, epoch: PlannedEpoch) -> Layout:
        pools = self.pools(epoch)
        budget = epoch.choices.budget
        if self._counted is None or self._counted[0] is not pools or self._counted[1] != budget:
            self._counted = pools, budget, self._count_batches(pools, budget, epoch)
        fill = partial(arrange, np.array(budget), in_bulk=self.mixture.shuffle.deals_in_bulk)
        return PoolLayout(pools, self._counted[2], fill, self.mixture.shuffle, epoch.number, Work())

    def get_ready(self) -> None:
        self.layout(PlannedEpoch(choices=self.choices(None, 1)))

    def pick(self, visit: Visit, readers: Sequence[Reader]) -> Picked:
        return Picked(visit.pick(self.lengths(visit.reads, readers)))

    def _stats(self, pools: Pools) -> BucketStats:
        budget = self._settings.budget
        batches = self._count_batches(pools, budget, PlannedEpoch())
        return BucketStats.of_budget(self._settings.by_column(budget), batches, self._totals.tolist())

    def _count_batches(self, pools: Pools, budget: tuple[float, ...], epoch: PlannedEpoch) -> PoolBatches:
        """A cached pass over the facts, which ranks share."""
        in_bulk = self.mixture.shuffle.deals_in_bulk

        def count(numbers: range) -> Generator[np.ndarray, None, None]:
            with self.mixture.readers(epoch) as readers:
                for contents in map(pools.contents, numbers):
                    lengths = self.lengths(contents.reads, readers)[:, contents.picks(None).rows]
                    sizes = batch_sizes(lengths, np.array(budget), in_bulk)
                    yield np.array(np.unique(sizes, return_counts=True))

        is_drawn = any(rows.varies for rows in self.mixture.sources)
        draw = [epoch.number, self.mixture.identity()] if is_drawn else None
        key = digest("batches", self._hash, budget, pools.identity(), draw, in_bulk)
        pool_bytes = [self.window_bytes()] * len(pools)
        counted = count_by_pool(
            count,
            pool_bytes,
            self.sources[0].source.usage,
            key=(key,),
            pools_a_task=_POOLS_A_TASK,
            title="Counting batches",
        )
        return PoolBatches.of_sizes(counted)

    def _check_rows_fit(self, rows: TransformedRows, longest: np.ndarray) -> None:
        """`longest` is [blocks, columns]. The error names the longest row, so that one cure does for all."""
        for column, (name, most) in enumerate(zip(self.columns, self._settings.budget, strict=True)):
            block = int(longest[:, column].argmax())
            length = longest[block, column]
            if length <= most:
                continue
            row = int(rows.survey.facts_of_block(block).values[LENGTHS][column].argmax())
            place = rows.describe_row(block, row)
            rows.survey.discard()
            axis = ", axis=-1" if self.axes.get(name) == -1 else ""
            hint = f", by chunk.lengths({name!r}{axis})" if name in self.axes else ""
            raise DataError(
                f"{place}: column {name!r} has a length of "
                f"{plain_number(length):,}, more than its budget of {plain_number(most):,}. It is the longest row. "
                f"Raise the budget, cut long rows short in a map, or leave them out with vectorized_filter{hint}."
            )


def _summarize(pieces: Iterable[Facts]) -> dict[str, Any]:
    """For each block a hash and its longest lengths, and the total lengths of them all."""
    parts = []
    for facts in pieces:
        lengths = facts.values[LENGTHS]
        row_hashes = np.zeros(lengths.shape[1], np.uint64)
        for column in lengths:
            row_hashes = keys(row_hashes, np.ascontiguousarray(column).view(np.uint64))
        parts.append((facts.hashes(row_hashes.view(np.int64)), facts.largest(LENGTHS), lengths.sum(axis=1)))
    hashes, longest, totals = zip(*parts, strict=True)
    return {"hashes": np.concatenate(hashes), "longest": np.concatenate(longest), "totals": np.sum(totals, axis=0)}
