"""The report on a pipe's buckets or budget."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from datapipes.errors import plain_number
from datapipes.plan.buckets import Census
from datapipes.plan.pools import PoolBatches
from datapipes.text_table import table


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
    budget: dict[str, float] = field(default_factory=dict)  # by column. A budget has no buckets, and counts no padding.
    fill: dict[str, float] = field(default_factory=dict)  # by column, the share of its budget that a mean batch uses

    @staticmethod
    def of_budget(budget: dict[str, float], batches: PoolBatches, totals: Sequence[float]) -> BucketStats:
        """`totals` has the lengths of all rows, for each column."""
        rows = int(batches.counts.sum())
        steps = int(batches.batches().sum())
        fill = {name: total / (steps * budget[name]) for name, total in zip(budget, totals, strict=True)}
        return BucketStats(tuple(budget), (), rows, 0, steps, plain_number(sum(totals)), 0, 0.0, budget, fill)

    @staticmethod
    def of_buckets(
        columns: tuple[str, ...], census: Census, sizes: Sequence[int], steps: Sequence[int], dropped: int
    ) -> BucketStats:
        padding = (census.rows * census.max_lengths.sum(axis=0) - census.tokens).tolist()
        bounds = zip(census.lows.T.tolist(), census.max_lengths.T.tolist(), strict=True)
        ranges = [tuple(zip(lows, highs, strict=True)) for lows, highs in bounds]
        buckets = tuple(map(Bucket, ranges, census.rows.tolist(), sizes, steps, padding))
        real = census.tokens.sum().item()
        rate = sum(padding) / (real + sum(padding) or 1)
        return BucketStats(columns, buckets, int(census.rows.sum()), dropped, sum(steps), real, sum(padding), rate)

    def __repr__(self) -> str:
        if self.budget:
            used = [[name, _shown(most), f"{self.fill[name]:.1%}"] for name, most in self.budget.items()]
            return (
                f"{table(['column', 'budget', 'full'], used)}\n"
                f"{self.rows:,} rows in {self.steps:,} steps over all ranks, {self.rows / self.steps:,.1f} rows a batch"
            )
        lines = []
        for bucket in self.buckets:
            ranges = [f"{_shown(low, '')}-{_shown(high, '')}" for low, high in bucket.ranges]
            lines.append([*ranges, bucket.rows, bucket.batch_size, bucket.steps, _shown(bucket.padding)])
        return (
            f"{table([*self.columns, 'rows', 'batch size', 'steps', 'padding'], lines)}\n"
            f"{self.rows:,} rows in {self.steps:,} steps over all ranks, {self.dropped_rows:,} rows dropped\n"
            f"{_shown(self.real_tokens)} real tokens, "
            f"{_shown(self.padding)} of padding to the buckets' maximum lengths ({self.padding_rate:.1%})"
        )


def _shown(length: float, separator: str = ",") -> str:
    return f"{round(length, 3):{separator}}"
