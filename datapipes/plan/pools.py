"""Windows of whole batches: the layout of an epoch with buckets.

A pool is a set of blocks whose rows are batched together. Pools are the same in every epoch and on every topology, so
the number of batches is too. Each epoch permutes the pools, the rows of each, and its batches.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from datapipes.plan.dealing import Deal, Leg
from datapipes.plan.hashing import Use, key, permutation
from datapipes.plan.order import Sizes, shuffle_runs
from datapipes.plan.spans import Spans, edges_of, ranges
from datapipes.plan.windows import WINDOW_BYTES, Picks, Shuffle, Visit


@dataclass(frozen=True)
class Pools:
    blocks: np.ndarray  # in the order of the pools
    edges: np.ndarray  # [pools + 1] among `blocks`
    counts: np.ndarray  # [pools, buckets] rows

    def batches(self, sizes: np.ndarray) -> np.ndarray:
        """[pools, buckets]"""
        return -(-self.counts // sizes)


def cut_pools(sizes: Sizes, shuffle: Shuffle) -> tuple[np.ndarray, np.ndarray]:
    """The blocks and edges of the pools. They take half a window, since each lane that enters one reads all of it."""
    blocks = shuffle_runs(sizes.joined, shuffle.key(Use.POOLS))
    blocks = blocks[sizes.rows[blocks] > 0]
    before = edges_of(sizes.nbytes[blocks])
    most = max((shuffle.window_bytes if shuffle.on else WINDOW_BYTES) // 2, 1)
    count = -(-int(before[-1]) // most)
    pool = before[:-1] // max(-(-int(before[-1]) // max(count, 1)), 1)
    return blocks, np.flatnonzero(np.diff(pool, prepend=-1, append=-1))


class PoolLayout:
    """A unit is a batch. Units from `units` on stand for parts of batches that were split to make ranks even."""

    def __init__(self, pools: Pools, sizes: np.ndarray, shuffle: Shuffle, epoch: int) -> None:
        self._pools, self._sizes, self._shuffle = pools, sizes, shuffle
        self._epoch = epoch if shuffle.on else 0
        self._order = shuffle_runs(np.zeros(len(pools.counts), bool), shuffle.key(Use.POOLS, epoch))
        self._cuts = edges_of(pools.batches(sizes).sum(axis=1)[self._order])
        self.units = int(self._cuts[-1])
        self._parts = np.zeros((4, 0), np.int64)  # as `_batches` gives them

    def deal(self, left: Spans, leg: Leg) -> tuple[Spans, Deal]:
        if leg.uneven == "exact" and len(left) % leg.ranks:
            left = self._split(left, leg.ranks)
        return left, Deal(len(left), leg)

    def visits(self, units: Spans, deal: Deal, lane: int, done: int, repeats: int) -> Iterator[Visit]:
        last = (
            units.select(Spans.of(len(units) - 1, len(units))) if len(units) else Spans.of(self.units - 1, self.units)
        )
        units = units.select(Spans.of(done, len(units))) + (last if repeats else Spans.of(0, 0))
        left = len(units)
        for window, stays in groupby(self._stays(units), lambda batches: int(batches[0, 0])):
            batches = np.concatenate(list(stays), axis=1)
            left -= batches.shape[1]
            real = np.arange(batches.shape[1]) < batches.shape[1] - (0 if left else repeats)
            pool = int(self._order[window])
            blocks = self._pools.blocks[self._pools.edges[pool] : self._pools.edges[pool + 1]]
            yield Visit(
                window, [(0, blocks)], partial(self._pick, window, batches, real if deal.leg.uneven == "pad" else None)
            )

    def _batches(self, window: int) -> np.ndarray:
        """[4, batches] in the epoch's order: window, bucket, first row among those of the bucket, and rows."""
        counts = self._pools.counts[self._order[window]]
        batches = -(-counts // self._sizes)
        buckets = np.repeat(np.arange(len(counts)), batches)
        firsts = ranges(np.zeros_like(batches), batches) * self._sizes[buckets]
        rows = np.minimum(counts[buckets] - firsts, self._sizes[buckets])
        order = permutation(len(rows), key(self._shuffle.seed, Use.BATCHES, self._epoch, window))
        return np.array([np.full(len(rows), window), buckets, firsts, rows])[:, order]

    def _stays(self, units: Spans) -> Iterator[np.ndarray]:
        """The units as batches, in stretches that each lie in one window."""
        for window, spans in units.by_window(np.append(self._cuts, self.units + self._parts.shape[1])):
            if window < len(self._order):
                yield self._batches(window)[:, spans.positions()]
            else:
                parts = self._parts[:, spans.positions()]
                yield from np.split(parts, np.flatnonzero(np.diff(parts[0])) + 1, axis=1)

    def _split(self, left: Spans, ranks: int) -> Spans:
        """Cut some of the last batches into parts, until every rank can have equally many."""
        more = -len(left) % ranks
        count = min(more, len(left))
        while True:
            last = np.concatenate(list(self._stays(left.select(Spans.of(len(left) - count, len(left))))), axis=1)
            if last[3].sum() - count >= more:
                break
            if count == len(left):
                raise ValueError(
                    f"{last[3].sum():,} rows in {count:,} batches cannot be dealt to {ranks} ranks with equal steps "
                    'and no empty batch. Pass uneven="drop" to leave batches out, or uneven="pad" to repeat some.'
                )
            count = min(2 * count, len(left))
        pieces = np.ones(count, np.int64)
        for _ in range(more):
            pieces[(last[3] // (pieces + 1)).argmax()] += 1
        parts, piece, of = (
            np.repeat(last, pieces, axis=1),
            ranges(np.zeros_like(pieces), pieces),
            np.repeat(pieces, pieces),
        )
        low, high = parts[3] * piece // of, parts[3] * (piece + 1) // of
        parts[2], parts[3] = parts[2] + low, high - low
        first = self.units + self._parts.shape[1]
        self._parts = np.concatenate([self._parts, parts], axis=1)
        return left.select(Spans.of(0, len(left) - count)) + Spans.of(first, first + count + more)

    def _pick(self, window: int, batches: np.ndarray, real: np.ndarray | None, buckets: np.ndarray | None) -> Picks:
        assert buckets is not None
        seed = self._shuffle.key(Use.ROWS, self._epoch, window)
        order = np.arange(len(buckets)) if seed is None else permutation(len(buckets), seed)
        order = order[np.argsort(buckets[order].astype(np.uint16), kind="stable")]  # DROPPED wraps round to the end
        starts = edges_of(self._pools.counts[self._order[window]])[batches[1]] + batches[2]
        real = None if real is None else np.repeat(real, batches[3])
        return Picks(order[ranges(starts, batches[3])], np.cumsum(batches[3]), real, batches[1])
