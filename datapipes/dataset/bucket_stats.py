"""The report on a pipe's buckets."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from datapipes.dataset.bucketing import Buckets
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

    Rows and steps are those before `uneven` makes the ranks even.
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
            [*(f"{low}-{top}" for low, top in own.ranges), own.rows, own.batch_size, own.steps, own.padding]
            for own in self.buckets
        ]
        return (
            f"{table([*self.columns, 'rows', 'batch size', 'steps', 'padding'], lines)}\n"
            f"{self.rows:,} rows in {self.steps:,} steps over all ranks, {self.dropped_rows:,} rows dropped\n"
            f"{self.real_tokens:,} real tokens, "
            f"{self.padding:,} of padding to the buckets' maximum lengths ({self.padding_rate:.1%})"
        )


def stats_of(buckets: Buckets) -> BucketStats:
    census, sizes = buckets.census, buckets.batch_sizes()
    steps = buckets.pools.batches(np.array(sizes)).sum(axis=0).tolist()
    padding = (census.rows * census.max_lengths.sum(axis=0) - census.tokens).tolist()
    ranges = [
        tuple(zip(*pair, strict=True))
        for pair in zip(census.lows.T.tolist(), census.max_lengths.T.tolist(), strict=True)
    ]
    each = tuple(Bucket(*own) for own in zip(ranges, census.rows.tolist(), sizes, steps, padding, strict=True))
    real, rate = int(census.tokens.sum()), sum(padding) / max(int(census.tokens.sum()) + sum(padding), 1)
    return BucketStats(
        buckets.settings.columns, each, int(census.rows.sum()), buckets.dropped, sum(steps), real, sum(padding), rate
    )
