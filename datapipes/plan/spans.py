"""Sequences of positions, held as stretches so that no array has an entry per row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np


def edges_of(sizes: np.ndarray | Sequence[int]) -> np.ndarray:
    """[n] sizes to [n + 1] edges that start at 0."""
    edges = np.zeros(len(sizes) + 1, np.int64)
    edges[1:] = sizes
    return np.cumsum(edges, out=edges)


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, joined."""
    edges = edges_of(counts)
    return np.repeat(starts - edges[:-1], counts) + np.arange(edges[-1])


def places_in(counts: np.ndarray) -> np.ndarray:
    """`arange(count)` for each, joined: the counts 2 3 give 0 1 0 1 2."""
    return ranges(np.zeros_like(counts), counts)


def change_edges(numbers: np.ndarray) -> np.ndarray:
    """The edges between stretches of equal numbers, none of them negative: 7 7 4 4 4 give 0 2 5."""
    return np.flatnonzero(np.diff(numbers, prepend=-1, append=-1))


def split_evenly(counts: np.ndarray, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut each count into so many nearly equal parts. Gives each part's start within its count, and its size."""
    part = places_in(splits)
    whole = counts.repeat(splits)
    parts = splits.repeat(splits)
    starts = whole * part // parts
    return starts, whole * (part + 1) // parts - starts


def gapless(numbers: np.ndarray) -> list[tuple[int, int]]:
    """The start and stop of each stretch of rising numbers that has no gap."""
    starts = numbers[np.diff(numbers, prepend=-2) != 1]
    lasts = numbers[np.diff(numbers, append=-2) != 1]
    return list(zip(starts.tolist(), (lasts + 1).tolist(), strict=True))


@dataclass(frozen=True)
class Spans:
    """The positions `starts[0]..stops[0]`, then `starts[1]..stops[1]`, and so on."""

    starts: np.ndarray
    stops: np.ndarray

    @staticmethod
    def of(start: int, stop: int) -> Spans:
        return Spans(np.array([start], np.int64), np.array([stop], np.int64))

    @cached_property
    def edges(self) -> np.ndarray:
        return edges_of(self.stops - self.starts)

    def __len__(self) -> int:
        return int(self.edges[-1])

    def __add__(self, other: Spans) -> Spans:
        return Spans(np.concatenate([self.starts, other.starts]), np.concatenate([self.stops, other.stops]))

    def positions(self) -> np.ndarray:
        return ranges(self.starts, self.stops - self.starts)

    def indexes_of(self, positions: np.ndarray) -> np.ndarray:
        """Where each stands in this sequence, or -1. The sequence has none twice."""
        filled = np.flatnonzero(self.stops > self.starts)
        if not len(filled):
            return np.full(len(positions), -1)
        rising = filled[np.argsort(self.starts[filled])]
        span = rising[self.starts[rising].searchsorted(positions, "right") - 1]
        is_inside = (positions >= self.starts[span]) & (positions < self.stops[span])
        return np.where(is_inside, self.edges[span] + positions - self.starts[span], -1)

    def select(self, picks: Spans) -> Spans:
        """The entries of this sequence at the indices `picks`."""
        span, low, high = picks._split(self.edges)
        shift = self.starts[span] - self.edges[span]
        return Spans(low + shift, high + shift)

    def by_window(self, cuts: np.ndarray) -> Iterator[tuple[int, Spans]]:
        """Each stretch in one window between `cuts`, with its positions counted from the window's start."""
        window, low, high = self._split(cuts)
        for first, last in pairwise(change_edges(window)):
            start = cuts[window[first]]
            yield int(window[first]), Spans(low[first:last] - start, high[first:last] - start)

    def cut_at(self, cuts: np.ndarray) -> tuple[np.ndarray, Spans]:
        """In spans that each lie between two `cuts`, and the number of the first of those for each."""
        interval, low, high = self._split(cuts)
        return interval, Spans(low, high)

    def _split(self, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Cut the spans at `cuts`. Returns each piece's interval, start and stop, without empty pieces."""
        first = np.searchsorted(cuts, self.starts, "right") - 1
        counts = np.maximum(np.searchsorted(cuts, self.stops, "left") - first, 0)
        interval = ranges(first, counts)
        low = np.maximum(np.repeat(self.starts, counts), cuts[interval])
        high = np.minimum(np.repeat(self.stops, counts), cuts[interval + 1])
        filled = high > low
        return interval[filled], low[filled], high[filled]
