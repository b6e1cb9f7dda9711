"""Which rows each source of a mixture gives to an epoch. One source is a mixture of one."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from datapipes.plan.hashing import Use
from datapipes.plan.order import Order, Sizes
from datapipes.plan.rotation import Rotation
from datapipes.plan.strands import Strand
from datapipes.plan.windows import Shuffle

Schedule = Sequence[tuple[int, Sequence[int]]]  # each source's share, by the first epoch that has it


def shares_of(rows: Sequence[int], weights: Sequence[float] | None, epoch_rows: int | None) -> list[int]:
    """Each source's rows in an epoch. The rows that rounding down leaves go to the largest remainders."""
    total = epoch_rows or sum(rows)
    parts = [Fraction(str(part)) for part in weights or rows]
    exact = [total * part / sum(parts) for part in parts]
    rounded_up = sorted(range(len(exact)), key=lambda source: -(exact[source] % 1))[: total - sum(map(int, exact))]
    return [int(share) + (source in rounded_up) for source, share in enumerate(exact)]


def shares_in(schedule: Schedule, epoch: int) -> list[int]:
    return list(schedule[bisect_right(schedule, epoch, key=lambda entry: entry[0]) - 1][1])


@dataclass(frozen=True)
class Share:
    """What a source gives to an epoch: whole copies, and for the rest a stretch of its rotation.

    A source of 1,000 rows with a share of 2,400 gives two copies. Its stretch is rows 0 to 400 of the rotation in epoch
    0, rows 400 to 800 in epoch 1, and so on round. A pass has each row once: it is a copy, or a round of the rotation.
    """

    copies: int
    rest: int = 0
    copies_before: int = 0  # this and the next in all earlier epochs
    rest_before: int = 0
    rotation: Rotation | None = None  # if there is a rest

    @staticmethod
    def of(schedule: Schedule, source: int, rows: int, epoch: int) -> Share:
        """With no rotation yet."""
        firsts = [min(first, epoch) for first, _ in schedule]
        epochs = np.diff([*firsts, epoch]).tolist()
        shares = [by_source[source] for _, by_source in schedule]
        copies_before = sum(count * (share // rows) for count, share in zip(epochs, shares, strict=True))
        rest_before = sum(count * (share % rows) for count, share in zip(epochs, shares, strict=True))
        return Share(*divmod(shares_in(schedule, epoch)[source], rows), copies_before, rest_before)

    def passes(self, blocks: np.ndarray, places: np.ndarray, copies: np.ndarray) -> np.ndarray:
        """A number for each row's pass: an even one for a copy, and an odd one for a round.

        A row's place is that in its block, which the rotation must not scatter.
        """
        whole = 2 * (self.copies_before + copies)
        if self.rotation is None:
            return whole
        order = self.rotation.order
        rounds, start = divmod(self.rest_before, order.rows)
        taken = np.zeros(order.blocks.max() + 1, np.int64)
        taken[order.blocks] = self.rotation.taken(start)
        return np.where(copies < self.copies, whole, 2 * (rounds + (places < taken[blocks])) + 1)

    def copy_numbers(self, passes: np.ndarray, copies: np.ndarray) -> np.ndarray:
        """An epoch may end one round and begin the next. Their packs can hold the same row, as two copies of it."""
        if self.rotation is None:
            return copies
        first_round = self.rest_before // self.rotation.order.rows
        return np.where(copies < self.copies, copies, copies + passes // 2 - first_round)


def epoch_order(source: int, sizes: Sizes, shuffle: Shuffle, epoch: int) -> Order:
    """All the blocks of a source, in a new order for each epoch."""
    return Order(sizes, shuffle.spread(sizes, shuffle.key(Use.BLOCKS, epoch, source)))


def strands_of(source: int, sizes: Sizes, order: Order, share: Share, shuffle: Shuffle, epoch: int) -> list[Strand]:
    """One for the whole copies, in `order`, and one for the rest."""
    strands = [Strand(source, sizes, order, order.rows * share.copies)] if share.copies else []
    if rotation := share.rotation:
        blocks, skips, counts = rotation.stretch(share.rest_before % order.rows, share.rest)
        places = shuffle.spread(sizes, shuffle.key(Use.ROTATION, source, epoch), blocks)
        if not shuffle.on and rotation.seed:  # the rotation is drawn, but its rows come in the files' order
            places = np.argsort(blocks, kind="stable")
        stretch = Order(sizes, blocks[places], skips[places], counts[places])
        strands.append(Strand(source, sizes, stretch, share.rest, share.copies, scatter=rotation.scatter))
    return strands
