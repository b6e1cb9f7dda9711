"""Which rows each source of a mixture gives to an epoch."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from datapipes.plan.hashing import Use
from datapipes.plan.order import Order, Sizes, joined_within, shuffle_runs
from datapipes.plan.rows import Strand, whole_strand
from datapipes.plan.windows import Shuffle


def shares_of(rows: Sequence[int], weights: Sequence[float] | None, epoch_rows: int | None) -> list[int]:
    """Each source's rows in an epoch. The rows that rounding down leaves go to the largest remainders."""
    total, parts = epoch_rows or sum(rows), [Fraction(str(part)) for part in weights or rows]
    exact = [total * part / sum(parts) for part in parts]
    rounded_up = sorted(range(len(exact)), key=lambda source: -(exact[source] % 1))[: total - sum(map(int, exact))]
    return [int(share) + (source in rounded_up) for source, share in enumerate(exact)]


def strands_of(source: int, sizes: Sizes, share: int, shuffle: Shuffle, epoch: int) -> list[Strand]:
    """All rows as often as they fit, and for the rest a stretch that moves on with each epoch, round a fixed order."""
    total = int(sizes.rows.sum())
    times, rest = divmod(share, total)
    strands = [whole_strand(source, sizes, shuffle, epoch, times)]
    if rest:
        circle, start = (
            Order(sizes, shuffle_runs(sizes.joined, shuffle.key(Use.ROTATION, source))),
            epoch * rest % total,
        )
        pieces = circle.stretches(start, min(start + rest, total)), circle.stretches(0, max(start + rest - total, 0))
        blocks, skips, counts = (np.concatenate(pair) for pair in zip(*pieces, strict=True))
        order = shuffle_runs(joined_within(sizes, blocks), shuffle.key(Use.ROTATION, source, epoch))
        strands.append(Strand(source, sizes, Order(sizes, blocks[order], skips[order], counts[order]), rest))
    return strands
