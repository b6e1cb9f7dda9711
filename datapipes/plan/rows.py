"""Windows of rows: the layout of an epoch without buckets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from datapipes.plan.dealing import Deal, Leg
from datapipes.plan.hashing import Use, permutation
from datapipes.plan.order import Order, Sizes, shuffle_runs
from datapipes.plan.spans import Spans, edges_of, ranges
from datapipes.plan.windows import Picks, Shuffle, Visit, shared_edges, stays


@dataclass(frozen=True)
class Strand:
    """Rows of one source, which are spread evenly over the epoch. Past its end the order starts again."""

    source: int
    sizes: Sizes
    order: Order
    rows: int


def whole_strand(source: int, sizes: Sizes, shuffle: Shuffle, epoch: int, times: int = 1) -> Strand:
    """Every row of a source, `times` times."""
    order = Order(sizes, shuffle_runs(sizes.joined, shuffle.key(Use.BLOCKS, epoch, source)))
    return Strand(source, sizes, order, order.rows * times)


class RowLayout:
    """Position p of the epoch is a row of the window that holds p, picked by that window's permutation."""

    def __init__(self, strands: Sequence[Strand], shuffle: Shuffle, epoch: int) -> None:
        self._strands = [strand for strand in strands if strand.rows]
        self._shuffle, self._epoch = shuffle, epoch
        self.units = sum(strand.rows for strand in strands)
        self.cuts = np.zeros(0, np.int64)  # [windows + 1]

    def deal(self, left: Spans, leg: Leg) -> tuple[Spans, Deal]:
        deal = Deal(len(left), leg)
        if not len(self.cuts):
            self.cuts = self._cut(deal) if self.units else np.zeros(1, np.int64)
        return left, deal

    def visits(self, units: Spans, deal: Deal, lane: int, done: int, repeats: int) -> Iterator[Visit]:
        for window, positions, taken, again in stays(units, self.cuts, done, repeats):
            count = len(positions) - taken
            ends = deal.ends(lane, done, done + count) - done
            real = np.arange(count) < count - again if deal.leg.uneven == "pad" else None
            reads, stretches = self._contents(window)
            yield Visit(window, reads, partial(self._pick, window, stretches, Picks(positions, ends, real), taken))
            done += count

    def _cut(self, deal: Deal) -> np.ndarray:
        lane_edges = edges_of(deal.rows(deal.steps))
        lane_edges[-1] = self.units  # rows that sit out belong to the last window
        nbytes = sum(strand.order.nbytes * strand.rows // strand.order.rows for strand in self._strands)
        edges = shared_edges(lane_edges, nbytes, self._shuffle)
        order = self._strands[0].order
        by_bytes = len(self._strands) == 1 and order.rows == self.units
        if by_bytes:
            marks, window = order.bytes_before(edges), self._shuffle.window_bytes
        else:  # strands are spread evenly, so any stretch of rows is about as heavy as any other
            marks, window = edges, max(self._shuffle.window_bytes * self.units // max(nbytes, 1), 1)
        widths = np.diff(marks)
        counts = np.clip(-(-widths // window), 1, np.maximum(np.diff(edges), 1))
        group = np.repeat(np.arange(len(counts)), counts)
        inner = marks[group] + ranges(np.zeros_like(counts), counts) * widths[group] // counts[group]
        rows = np.clip(order.rows_before(inner) if by_bytes else inner, edges[group], edges[group + 1])
        rows -= (rows - edges[group]) % deal.leg.batch_size  # so that no batch needs two windows
        return np.unique(np.concatenate([rows, edges]))

    def _apportion(self, position: int) -> list[int]:
        """How many of the first `position` rows each strand gives. No count falls as `position` grows."""
        counts, total = [], self.units
        for strand in self._strands:
            counts.append(position * strand.rows // total)
            position, total = position - counts[-1], total - strand.rows
        return counts

    def _contents(self, window: int) -> tuple[list[tuple[int, np.ndarray]], list[tuple[Spans, int]]]:
        """The blocks to read, and for each strand its rows among theirs and how many it gives."""
        reads, stretches, before = [], [], 0
        lows, highs = (self._apportion(int(cut)) for cut in self.cuts[window : window + 2])
        for strand, low, high in zip(self._strands, lows, highs, strict=True):
            if high == low:
                continue
            order = strand.order
            start, count = low % order.rows, min(high - low, order.rows)
            ahead = order.stretches(start, min(start + count, order.rows))
            wrapped = order.stretches(0, max(start + count - order.rows, 0))
            blocks, skips, counts = (np.concatenate(pair) for pair in zip(ahead, wrapped, strict=True))
            edges = before + edges_of(strand.sizes.rows[blocks])
            reads.append((strand.source, blocks))
            stretches.append((Spans(edges[:-1] + skips, edges[:-1] + skips + counts), high - low))
            before = int(edges[-1])
        return reads, stretches

    def _pick(
        self, window: int, stretches: list[tuple[Spans, int]], picks: Picks, taken: int, _: np.ndarray | None
    ) -> Picks:
        strands = [np.resize(spans.positions(), count) for spans, count in stretches]
        rows = np.concatenate(strands)
        seed = self._shuffle.key(Use.ROWS, self._epoch, window)
        if seed is not None:
            rows = rows[permutation(len(rows), seed)[picks.rows]]
        elif len(strands) > 1:
            progress = np.concatenate([(np.arange(len(strand)) + 0.5) / len(strand) for strand in strands])
            rows = rows[np.argsort(progress, kind="stable")[picks.rows]]
        else:
            rows = rows[picks.rows]
        return Picks(rows[taken:], picks.ends, picks.real, earlier=rows[:taken])
