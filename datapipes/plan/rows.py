"""Windows of rows: the layout of an epoch whose batches have a fixed size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from datapipes.plan.dealing import Deal, Leg
from datapipes.plan.hashing import Use
from datapipes.plan.spans import Spans, edges_of, gapless, places_in
from datapipes.plan.strands import Contents, Strand, StrandRows, interleaved
from datapipes.plan.windows import Picks, Shuffle, Visit, shared_edges


@dataclass(frozen=True)
class RowPick:
    """A lane's rows of one window, by their positions in its permutation."""

    shuffle: Shuffle
    epoch: int
    window: int
    contents: Contents
    positions: np.ndarray

    def __call__(self, _: np.ndarray | None) -> Picks:
        return self.contents.picks(self.shuffle.key(Use.ROWS, self.epoch, self.window), self.positions)


class RowLayout:
    """Position p of the epoch is a row of the window that holds p, picked by that window's permutation."""

    def __init__(self, strands: Sequence[Strand], shuffle: Shuffle, epoch: int) -> None:
        self._strands = strands
        self._shuffle = shuffle
        self._epoch = epoch
        self.units = sum(strand.rows for strand in strands)
        self.cuts = np.zeros(0, np.int64)  # [windows + 1]

    def deal(self, left: Spans, leg: Leg) -> tuple[Spans, Deal]:
        deal = Deal(len(left), leg)
        if not len(self.cuts):
            self.cuts = self._cut(deal) if self.units else np.zeros(1, np.int64)
        return left, deal

    def visits(self, units: Spans, deal: Deal, lane: int, done: int, repeats: int) -> Iterator[Visit]:
        for window, positions, taken, again in _positions_by_window(units, self.cuts, done, repeats):
            first = done - taken  # among the lane's rows
            done = first + len(positions)
            lows, highs = (self._apportion(int(cut)) for cut in self.cuts[window : window + 2])
            contents = Contents(self._strands, lows, highs)
            pick = RowPick(self._shuffle, self._epoch, window, contents, positions)
            yield Visit(window, contents.reads, pick, deal.ends(lane, first, done) - first, taken, again)

    @property
    def window_edges(self) -> np.ndarray:
        return self.cuts

    def rows_of(self, windows: np.ndarray) -> list[StrandRows]:
        ends = ([self._apportion(int(self.cuts[edge])) for edge in edges] for edges in gapless(windows))
        return [rows for lows, highs in ends for rows in zip(self._strands, lows, highs, strict=True)]

    def _cut(self, deal: Deal) -> np.ndarray:
        """Fix the order within each lane's share, and cut that into windows."""
        lane_edges = edges_of(deal.rows(deal.steps))
        lane_edges[-1] = self.units  # rows that sit out belong to the last window
        nbytes = sum(strand.nbytes for strand in self._strands)
        edges = shared_edges(lane_edges, nbytes, self._shuffle)
        if any(strand.sizes.cursor_bytes is not None for strand in self._strands):
            by_strand = np.array([self._apportion(edge) for edge in edges.tolist()]).T
            self._strands = interleaved(self._strands, list(by_strand), self._shuffle)
        order = self._strands[0].order
        by_bytes = len(self._strands) == 1 and order.rows == self.units
        if by_bytes:
            places = order.bytes_before(edges)
            window = self._shuffle.window_bytes
        else:  # strands are spread evenly, so any stretch of rows is about as heavy as any other
            places = edges
            window = max(self._shuffle.window_bytes * self.units // max(nbytes, 1), 1)
        widths = np.diff(places)
        counts = np.clip(-(-widths // window), 1, np.maximum(np.diff(edges), 1))
        group = np.repeat(np.arange(len(counts)), counts)
        inner = places[group] + places_in(counts) * widths[group] // counts[group]
        rows = np.clip(order.rows_before(inner) if by_bytes else inner, edges[group], edges[group + 1])
        rows -= (rows - edges[group]) % deal.leg.batch_size  # so that no batch needs two windows
        return np.unique(np.concatenate([rows, edges]))

    def _apportion(self, position: int) -> list[int]:
        """How many of the first `position` rows each strand gives. No count falls as `position` grows."""
        counts = []
        total = self.units
        for strand in self._strands:
            counts.append(position * strand.rows // total)
            position = position - counts[-1]
            total = total - strand.rows
        return counts


def _positions_by_window(
    units: Spans, cuts: np.ndarray, done: int, repeats: int
) -> Iterator[tuple[int, np.ndarray, int, int]]:
    """Each window that a lane enters from its unit `done` on, and all its positions there.

    With them comes how many of the first ones are done, and how many of the last ones are repeats.
    """
    if not len(units):
        yield len(cuts) - 2, np.arange(repeats) % (cuts[-1] - cuts[-2]), 0, repeats
        return
    unit = min(done, len(units) - 1)
    cut = cuts[np.searchsorted(cuts, units.select(Spans.of(unit, unit + 1)).starts[0], "right") - 1]
    before = int(np.clip(cut - units.starts, 0, units.stops - units.starts).sum())
    for window, spans in units.select(Spans.of(before, len(units))).by_window(cuts):
        positions = spans.positions()
        taken = max(done - before, 0)
        before += len(positions)
        if before < len(units) or not repeats:
            yield window, positions, taken, 0
        else:  # repeats come from the window at hand, so they cost no reading
            again = (positions[-1] + 1 + np.arange(repeats)) % (cuts[window + 1] - cuts[window])
            yield window, np.concatenate([positions, again]), taken, repeats
