"""The report on a pipe's buckets."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from datapipes.dataset.bucket_batcher import BucketBatcher
from datapipes.dataset.dataset import EpochSpec
from datapipes.errors import table


@dataclass(frozen=True)
class Bucket:
    ranges: tuple[tuple[int, int], ...]  # for each column, its shortest and its longest row
    rows: int
    batch_size: int
    steps: int  # batches in an epoch, over all ranks
    padding: int


@dataclass(frozen=True, repr=False)
class BucketStats:
    """Printable. Padding is counted to each bucket's maximum lengths: pad_to="batch" pads at most that much.

    Rows and steps are those before `uneven` makes the ranks even. For a mixture they are those of its sources, each
    taken once. Lengths and tokens are floats where a measured column holds fractions.
    """

    columns: tuple[str, ...]
    buckets: tuple[Bucket, ...]
    rows: int
    dropped_rows: int
    steps: int
    real_tokens: int
    padding: int
    padding_rate: float  # of all tokens, real and padding

    def __repr__(self) -> str:
        lines = [
            [
                *(f"{_shown(low, '')}-{_shown(high, '')}" for low, high in own.ranges),
                *(own.rows, own.batch_size, own.steps, _shown(own.padding)),
            ]
            for own in self.buckets
        ]
        return (
            f"{table([*self.columns, 'rows', 'batch size', 'steps', 'padding'], lines)}\n"
            f"{self.rows:,} rows in {self.steps:,} steps over all ranks, {self.dropped_rows:,} rows dropped\n"
            f"{_shown(self.real_tokens)} real tokens, "
            f"{_shown(self.padding)} of padding to the buckets' maximum lengths ({self.padding_rate:.1%})"
        )


def _shown(length: float, separator: str = ",") -> str:
    return f"{round(length, 3):{separator}}"


def stats_of(batcher: BucketBatcher) -> BucketStats:
    census, sizes = batcher.buckets.census, batcher.batch_sizes()
    steps = batcher.pools(EpochSpec(0, ()), batcher.mixture.source_rows()).batches(np.array(sizes)).sum(axis=0).tolist()
    padding = (census.rows * census.max_lengths.sum(axis=0) - census.tokens).tolist()
    ranges = [
        tuple(zip(*pair, strict=True))
        for pair in zip(census.lows.T.tolist(), census.max_lengths.T.tolist(), strict=True)
    ]
    each = tuple(Bucket(*own) for own in zip(ranges, census.rows.tolist(), sizes, steps, padding, strict=True))
    real = census.tokens.sum().item()
    rate, dropped = sum(padding) / (real + sum(padding) or 1), batcher.buckets.dropped
    return BucketStats(batcher.columns, each, int(census.rows.sum()), dropped, sum(steps), real, sum(padding), rate)
