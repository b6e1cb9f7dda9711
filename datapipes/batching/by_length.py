"""Batches of rows of like length."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from datapipes.batching.batcher import MixtureOf, Picked
from datapipes.batching.buckets import Buckets, Grid
from datapipes.batching.pooled import ByLength, PooledBatcher
from datapipes.batching.probe import Probe
from datapipes.batching.stats import BucketStats
from datapipes.chunk.chunk import Chunk, columns_of
from datapipes.chunk.ragged import Ragged
from datapipes.collate.collator import Axes, Widths
from datapipes.errors import DataError, warn
from datapipes.mix.mixture import Mixture
from datapipes.ops.input import Input
from datapipes.plan.buckets import DROPPED
from datapipes.plan.epoch import Choices, Layout, PlannedEpoch
from datapipes.plan.order import cut_by_bytes
from datapipes.plan.pools import PoolBatches, PoolLayout, Pools, by_bucket
from datapipes.plan.strands import Strand
from datapipes.plan.windows import Visit
from datapipes.plan.work import Work
from datapipes.ranks.topology import Ranks
from datapipes.rows.rows import Reader

_ROWS_AT_ONCE = 1 << 20


@dataclass
class BucketSettings(ByLength):
    """The arguments of `bucket_by_length`."""

    grid: Grid
    max_tokens: int | None
    batch_size: int | None
    probe: Probe | None
    safety_factor: float
    pad_to_bucket: bool
    rebuild: bool  # cleared once the rows have been measured anew
    stage = "bucket_by_length"

    def batcher(self, inputs: Sequence[Input], mixture_of: MixtureOf) -> BucketBatcher:
        inputs = [replace(input, rebuild=self.rebuild) for input in inputs]
        batcher = BucketBatcher(self, *self.measure(inputs, mixture_of))
        self.rebuild = False
        return batcher

    def settle(self, ranks: Ranks, saved: Choices, batcher: Callable[[], BucketBatcher]) -> None:
        if self.probe is not None:
            self.probe.settle(ranks, saved, lambda: batcher().max_lengths)


class BucketBatcher(PooledBatcher):
    def __init__(self, settings: BucketSettings, mixture: Mixture, axes: Axes) -> None:
        super().__init__(settings.columns, mixture, axes)
        self._settings = settings
        self._counted: tuple[Pools, np.ndarray] | None = None
        try:
            self.buckets = Buckets(settings.grid, settings.lengths(), self.sources)
            self.max_lengths = self.buckets.census.max_lengths  # [columns, buckets]
            self._check_budget()
        except DataError:
            for rows in self.sources:
                rows.survey.discard()
            raise
        self.buckets.warn_of_dropped()

    def identity(self) -> dict[str, Any]:
        return {"buckets": self.buckets.hash}

    def choices(self, kept: Choices | None, lanes: int) -> Choices:
        probe = self._settings.probe
        wanted = self.batch_sizes()
        sizes = wanted if kept is None else kept.sizes
        if probe is not None:
            if sizes != wanted:
                warn(
                    "The restored epoch keeps its batch sizes, and the probe's new ones apply from the next. To have "
                    "them at once, start that epoch with set_epoch."
                )
            return replace(probe.choices(self.max_lengths), sizes=sizes)
        if any(old > new for old, new in zip(sizes, wanted, strict=True)):
            raise ValueError(
                "The state was saved with larger batches in bucket_by_length, and an epoch keeps the batches that it "
                "began with. Finish it with the old max_tokens or batch_size, or start the next one with set_epoch."
            )
        if sizes != wanted:
            warn("The restored epoch keeps its batch sizes. The larger ones of bucket_by_length apply from the next.")
        return Choices(sizes=sizes)

    def batch_sizes(self) -> tuple[int, ...]:
        """A probe must have answered by now."""
        settings = self._settings
        tokens = self.max_lengths.sum(axis=0)
        if settings.probe is not None:
            sizes = settings.probe.choices(self.max_lengths).answers
        elif settings.max_tokens is not None:
            sizes = (settings.max_tokens // np.where(tokens > 0, tokens, 1)).tolist()
        else:
            sizes = (settings.batch_size or 1,) * len(tokens)
        return tuple(max(math.floor(size * settings.safety_factor + 1e-9), 1) for size in sizes)

    def layout(self, epoch: PlannedEpoch) -> Layout:
        pools = self.pools(epoch)
        batches = PoolBatches(self._rows_by_bucket(pools, epoch), np.array(epoch.choices.sizes))
        return PoolLayout(pools, batches, self._arrange, self.mixture.shuffle, epoch.number, Work(self.max_lengths))

    def _arrange(self, lengths: np.ndarray, batches: int, seed: int | None) -> np.ndarray:
        return by_bucket(self.buckets.of_rows(lengths), batches, seed)

    def pick(self, visit: Visit, readers: Sequence[Reader]) -> Picked:
        lengths = self.lengths(visit.reads, readers)
        picks = visit.pick(lengths)
        return Picked(picks, lengths[:, picks.rows] if self._settings.pad_to_bucket else None)

    def widths(self, chunks: Sequence[Chunk], picked: Picked, visit: Visit, which: slice, kept: np.ndarray) -> Widths:
        """Ragged columns that run parallel to a measured one, as its ids or its labels do, get its width."""
        if picked.lengths is None or visit.buckets is None or not chunks:
            return {}
        stop = visit.ends[which][-1]
        measured = picked.lengths[:, stop - len(kept) : stop][:, kept]
        max_lengths = self.max_lengths[:, visit.buckets[which]].astype(np.int64)
        widths = {}
        ragged = [name for name, column in columns_of(chunks[-1]).items() if isinstance(column, Ragged)]
        for name in ragged:
            lengths = np.concatenate([chunk.lengths(name) for chunk in chunks])
            for width, measured_lengths in zip(max_lengths, measured, strict=True):
                if np.array_equal(measured_lengths, lengths):
                    widths[name] = width
        for name, width in zip(self.columns, max_lengths, strict=True):
            if self.axes.get(name, 0) == 0:  # only the first axis is padded
                widths[name] = width
        return widths

    def count_rows(self, epoch: PlannedEpoch) -> int:
        return int(self._rows_by_bucket(self.pools(epoch), epoch).sum())

    def _stats(self, pools: Pools) -> BucketStats:
        sizes = self.batch_sizes()
        batches = PoolBatches(self._rows_by_bucket(pools, PlannedEpoch()), np.array(sizes))
        steps = batches.batches().sum(axis=0).tolist()
        return BucketStats.of_buckets(self.columns, self.buckets.census, sizes, steps, self.buckets.dropped)

    def _rows_by_bucket(self, pools: Pools, epoch: PlannedEpoch) -> np.ndarray:
        """[pools, buckets]"""
        if self._counted is None or self._counted[0] is not pools:
            with self.mixture.readers(epoch) as readers:
                by_block = [self._by_block(strand, readers) for strand in pools.strands]
            self._counted = pools, pools.rows_by_bucket(by_block)
        return self._counted[1]

    def _by_block(self, strand: Strand, readers: Sequence[Reader]) -> np.ndarray:
        """[blocks of the strand, buckets] rows. The survey has counted those of its own blocks, if they come whole."""
        order = strand.order
        buckets = self.max_lengths.shape[1]
        taken = np.diff(order.row_edges)
        if self.mixture.sources[strand.source].varies:
            counts = np.zeros((len(taken), buckets), np.int32)
            uncounted = np.arange(len(taken))
        else:
            counts = self.buckets.by_block[strand.source][order.blocks]
            uncounted = np.flatnonzero(taken < strand.sizes.rows[order.blocks])
        uncounted = uncounted[np.argsort(order.blocks[uncounted], kind="stable")]  # runs are read in order
        for places in cut_by_bytes(uncounted, strand.sizes.rows_read[order.blocks[uncounted]], _ROWS_AT_ONCE):
            blocks = order.blocks[places]
            skips = np.zeros_like(places) if order.skips is None else order.skips[places]
            rows = strand.rows_in(blocks, skips, taken[places])
            bucket_of = self.buckets.of_rows(self.lengths([(strand.source, blocks)], readers)[:, rows])
            block_of = np.arange(len(places)).repeat(taken[places])
            cells = (block_of * buckets + bucket_of)[bucket_of != DROPPED]
            counts[places] = np.bincount(cells, minlength=len(places) * buckets).reshape(-1, buckets)
        return counts

    def _check_budget(self) -> None:
        budget = self._settings.max_tokens
        if budget is None:
            return
        self.buckets.check_budget(self.columns, budget)
        padded = self.max_lengths.sum(axis=0).max()
        if self._settings.pad_to_bucket and padded > budget:
            raise DataError(
                f"A row that is padded to its bucket's maximum lengths has {padded:,} tokens, more than "
                f'max_tokens={budget:,}. Raise max_tokens, or pass pad_to="batch".'
            )
