"""Ranges of lengths with the least padding, and the buckets that their grid gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datapipes.plan.spans import edges_of, ranges

DROPPED = -1


def rounded_up(values: np.ndarray, bits: int) -> np.ndarray:
    """Floats with so many significant bits, which leaves few distinct ones."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.ceil(np.ldexp(fractions, bits)), exponents - bits)


def summed_histograms(parts: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Each part has a histogram for each column, as [2, n]: distinct lengths, and their rows."""
    return [_summed(of_column) for of_column in zip(*parts, strict=True)]


def _summed(histograms: Sequence[np.ndarray]) -> np.ndarray:
    lengths, rows = np.concatenate(histograms, axis=1)
    distinct, which = np.unique(lengths, return_inverse=True)
    return np.array([distinct, np.bincount(which, rows, len(distinct))])


def best_edges(lengths: np.ndarray, counts: np.ndarray, buckets: int) -> np.ndarray:
    """The maximum lengths of the ranges that need the least padding. `lengths` ascend, each with its row count."""
    if len(lengths) <= buckets:
        return lengths
    below = edges_of(counts)
    tokens = np.concatenate([[0], lengths * below[1:]])  # [lengths + 1] the least, padded, for the first so many
    choices = []
    for _ in range(buckets - 1):
        tokens, starts = _with_one_more_range(tokens, lengths, below)
        choices.append(starts)
    stops = [len(lengths)]
    for starts in reversed(choices):
        stops.append(int(starts[stops[-1]]))
    return lengths[np.unique([stop - 1 for stop in stops if stop])]


def _with_one_more_range(tokens: np.ndarray, lengths: np.ndarray, below: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best start of the last range never falls as its stop grows. So halve the stops, a whole level at a time."""
    best = np.zeros_like(tokens)
    starts = np.zeros(len(tokens), np.int64)
    first, last, low, high = (np.array([value]) for value in (1, len(lengths), 0, len(lengths) - 1))
    while len(first):
        stop = (first + last) // 2
        counts = np.minimum(high, stop - 1) - low + 1
        edges = edges_of(counts)
        start = ranges(low, counts)
        each_stop = np.repeat(stop, counts)
        costs = tokens[start] + lengths[each_stop - 1] * (below[each_stop] - below[start])
        best[stop] = np.minimum.reduceat(costs, edges[:-1])
        hits = np.flatnonzero(costs == best[each_stop])
        starts[stop] = chosen = start[hits[np.searchsorted(hits, edges[:-1])]]
        halves = np.concatenate([[first, stop - 1, low, chosen], [stop + 1, last, chosen, high]], axis=1)
        first, last, low, high = halves[:, halves[0] <= halves[1]]
    return best, starts


def cells_of(edges: Sequence[np.ndarray], lengths: np.ndarray) -> np.ndarray:
    """Each row's cell in the grid of the columns' ranges. `lengths` is [columns, rows]."""
    cells = np.zeros(lengths.shape[1], np.int64)
    for max_lengths, of_column in zip(edges, lengths, strict=True):
        cells = cells * len(max_lengths) + np.searchsorted(max_lengths[:-1], of_column)
    return cells


@dataclass(frozen=True)
class Census:
    """The rows of each cell, or of each bucket. Lengths are floats where a column holds fractions, as of seconds."""

    rows: np.ndarray  # [n]
    tokens: np.ndarray  # [n] over all columns
    widest: np.ndarray  # [n] the most tokens of one row
    lows: np.ndarray  # [columns, n]
    max_lengths: np.ndarray  # [columns, n]

    @staticmethod
    def of_rows(lengths: np.ndarray) -> Census:
        tokens = lengths.sum(axis=0)
        return Census(np.ones(len(tokens), np.int64), tokens, tokens, lengths, lengths)

    @staticmethod
    def concat(parts: Sequence[Census]) -> Census:
        """Parts that have the same n, entry by entry."""
        by_field = zip(*(vars(part).values() for part in parts), strict=True)
        fields = (np.concatenate(arrays, axis=-1) for arrays in by_field)
        count = len(parts[0].rows)
        return Census(*fields).grouped(np.tile(np.arange(count), len(parts)), count)

    def grouped(self, groups: np.ndarray, count: int) -> Census:
        """Entries whose group is DROPPED are left out."""

        def gathered(how: np.ufunc, values: np.ndarray, start: int = 0) -> np.ndarray:
            result = np.full(count + 1, start, values.dtype)  # DROPPED indexes the spare last entry
            how.at(result, groups, values)
            return result[:count]

        return Census(
            gathered(np.add, self.rows),
            gathered(np.add, self.tokens),
            gathered(np.maximum, self.widest),
            np.array([gathered(np.minimum, lows, np.iinfo(np.int64).max) for lows in self.lows]),
            np.array([gathered(np.maximum, max_lengths) for max_lengths in self.max_lengths]),
        )


def bucket_of_cells(cells: Census, shape: Sequence[int], min_samples: int, merge: bool) -> np.ndarray:
    """[cells] each cell's bucket. A sparse one joins the neighbour where it adds least padding, or is DROPPED."""
    leaders = np.where(cells.rows >= (1 if merge else min_samples), np.arange(len(cells.rows)), DROPPED)
    # Of the bucket that a cell leads:
    rows = np.where(leaders == DROPPED, 0, cells.rows)
    max_lengths = cells.max_lengths.copy()
    places = np.array(np.unravel_index(np.arange(len(rows)), shape))
    while len(live := np.flatnonzero(rows)) > 1 and rows[live].min() < min_samples:
        sparse = live[rows[live].argmin()]
        in_sparse = leaders == sparse
        others = np.flatnonzero((leaders != sparse) & (leaders != DROPPED))
        distances = np.abs(places[:, in_sparse, None] - places[:, None, others]).max(axis=0).min(axis=0)
        near = np.unique(leaders[others[distances == distances.min()]])
        joint = np.maximum(max_lengths[:, near], max_lengths[:, [sparse]])
        added = (joint - max_lengths[:, near]).sum(0) * rows[near]
        added += (joint - max_lengths[:, [sparse]]).sum(0) * rows[sparse]
        into = near[added.argmin()]
        leaders[in_sparse] = into
        max_lengths[:, into] = joint[:, added.argmin()]
        rows[into] = rows[into] + rows[sparse]
        rows[sparse] = 0
    return np.where(leaders == DROPPED, DROPPED, np.searchsorted(np.flatnonzero(rows), leaders))
