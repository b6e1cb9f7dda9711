"""The rows that a source gives to an epoch, and the part of them that one window holds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from datapipes.plan.hashing import permutation
from datapipes.plan.interleaving import Limits, interleave
from datapipes.plan.order import Order, Sizes
from datapipes.plan.rotation import scattered
from datapipes.plan.spans import edges_of, ranges
from datapipes.plan.windows import Picks, Shuffle


@dataclass(frozen=True)
class Strand:
    """Rows of one source, which are spread evenly over the epoch. Past its end the order starts again."""

    source: int
    sizes: Sizes
    order: Order
    rows: int
    first_copy: int = 0  # a row that an epoch repeats comes as copies 0, 1, 2, ...
    cycles: np.ndarray | None = None  # [cycles + 1] rows of the order, once its runs are interleaved
    scatter: int | None = None  # set where the order's skips and counts go by a permutation of each block's rows

    @property
    def nbytes(self) -> int:
        return self.order.nbytes * self.rows // self.order.rows

    def rows_in(self, blocks: np.ndarray, skips: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The rows in stretches of the order, among all rows of their blocks."""
        sizes = self.sizes.rows[blocks]
        firsts = edges_of(sizes)[:-1]
        if self.scatter is None:
            return ranges(firsts + skips, counts)
        owners = np.arange(len(blocks)).repeat(counts)
        return np.sort(firsts[owners] + scattered(ranges(skips, counts), owners, sizes, blocks, self.scatter))


StrandRows = tuple[Strand, int, int]  # from a start to a stop


def interleaved(strands: Sequence[Strand], edges: Sequence[np.ndarray], shuffle: Shuffle) -> list[Strand]:
    """The strands with their runs interleaved. No row moves across a strand's `edges`."""
    sharing = sum(strand.sizes.cursor_bytes is not None for strand in strands)

    def one(strand: Strand, edges: np.ndarray) -> Strand:
        if strand.sizes.cursor_bytes is None:
            return strand
        limits = Limits.of(strand.sizes, shuffle).shared_by(sharing)
        own_window = shuffle.window_bytes * strand.nbytes // sum(other.nbytes for other in strands)
        order, cycles = interleave(strand.sizes, strand.order, np.unique(edges % strand.order.rows), limits, own_window)
        return replace(strand, order=order, cycles=cycles)

    return list(map(one, strands, edges))


class Contents:
    """What a window holds: of each strand, the rows from `lows[i]` up to `highs[i]`.

    A strand of 12 rows that goes round blocks A and B, of 3 and 2 rows, is AAABB AAABB AA. Its rows 4 to 11 need the
    blocks B, A, B, and are B1, then A0 A1 A2 B0 B1 as copy 1, then A0 as copy 2.
    """

    def __init__(self, strands: Sequence[Strand], lows: Sequence[int], highs: Sequence[int]) -> None:
        self.reads: list[tuple[int, np.ndarray]] = []  # (source, blocks)
        self._ranges: list[tuple[Strand, int, int]] = []
        self._stretches: list[tuple[int, np.ndarray, np.ndarray, np.ndarray]] = []  # the rows before, and `round_from`
        before = 0
        for strand, low, high in zip(strands, lows, highs, strict=True):
            if high == low:
                continue
            blocks, skips, counts = strand.order.round_from(low % strand.order.rows, high - low)
            self.reads.append((strand.source, blocks))
            self._ranges.append((strand, low, high))
            self._stretches.append((before, blocks, skips, counts))
            before += int(strand.sizes.rows[blocks].sum())

    def picks(self, seed: int | None, positions: np.ndarray | slice = slice(None)) -> Picks:
        """The rows at these positions of the window: shuffled, or with no seed its strands interleaved evenly."""
        counts = [high - low for _, low, high in self._ranges]
        if seed is not None and (first := self._first_of_one_stretch()) is not None:
            return Picks(permutation(counts[0], seed)[positions] + first)  # as below, with fewer passes
        pairs = zip(self._ranges, self._stretches, strict=True)
        rows = [before + strand.rows_in(*stretches) for (strand, _, _), (before, *stretches) in pairs]
        rows = [
            part if len(part) == count else np.resize(part, count) for part, count in zip(rows, counts, strict=True)
        ]
        picks = Picks(np.concatenate(rows), self._copies())
        if seed is not None:
            return picks.take(permutation(sum(counts), seed)[positions])
        if len(counts) == 1:
            return picks.take(positions)
        progress = np.concatenate([(np.arange(count) + 0.5) / count for count in counts])
        return picks.take(np.argsort(progress, kind="stable")[positions])

    def _first_of_one_stretch(self) -> int | None:
        """The first row, if all lie together among those of the blocks, and none is a copy."""
        if len(self._ranges) != 1 or self._ranges[0][0].scatter is not None or self._copies() is not None:
            return None
        _, blocks, skips, counts = self._stretches[0]
        starts = edges_of(self._ranges[0][0].sizes.rows[blocks])[:-1] + skips
        return int(starts[0]) if np.array_equal(starts[1:], (starts + counts)[:-1]) else None

    def _copies(self) -> np.ndarray | None:
        if not any(strand.first_copy or high > strand.order.rows for strand, _, high in self._ranges):
            return None
        return np.concatenate(
            [strand.first_copy + np.arange(low, high) // strand.order.rows for strand, low, high in self._ranges]
        )
