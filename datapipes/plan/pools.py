"""Windows of whole batches: the layout of an epoch with buckets or a budget.

A pool is a window whose rows are batched together. Pools are the same on every topology, so the number of batches is
too. They are also the same in every epoch, unless a mixture draws other rows. Each epoch permutes the pools, the rows
of each, and its batches. Pools that lie in one cycle of runs stay in their order, since a run cannot be read backwards.
Those cycles, and so their pools, depend on the number of ranks that the epoch began with.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from datapipes.plan.dealing import Deal, Leg
from datapipes.plan.hashing import Use, key, keys, permutation
from datapipes.plan.order import Order, Sizes, shuffle_runs
from datapipes.plan.spans import Spans, change_edges, edges_of, gapless, places_in, ranges
from datapipes.plan.strands import Contents, Strand, StrandRows, interleaved
from datapipes.plan.windows import Picks, Shuffle, Visit
from datapipes.plan.work import Work, step_weights

# Pools cannot depend on workers, so a worker may begin within a cycle, and must then skip to its place. Many short
# cycles keep that cheap, and long ones mix well.
_SHARES_A_RANK = 8
LEAST_SHARE_BYTES = 256 << 20
_MOST_COMPARED = 1024  # batches, to find those that are best split


# Takes the facts of a pool's rows as [..., rows], its number of batches, and a seed. Orders the rows bucket by bucket.
Arrange = Callable[[np.ndarray, int, int | None], np.ndarray]


@dataclass(frozen=True)
class PoolBatches:
    """Each bucket of a pool is cut into batches. With a budget, a bucket is the batches that have equally many rows."""

    counts: np.ndarray  # [pools, buckets] rows
    batch_sizes: np.ndarray  # [buckets]

    @staticmethod
    def of_sizes(pools: Sequence[np.ndarray]) -> PoolBatches:
        """For each pool, [2, n]: the distinct sizes of its batches, and how many have each."""
        batch_sizes = np.unique(np.concatenate([sizes for sizes, _ in pools]))
        counts = np.zeros((len(pools), len(batch_sizes)), np.int64)
        for of_pool, (sizes, batches) in zip(counts, pools, strict=True):
            of_pool[np.searchsorted(batch_sizes, sizes)] = sizes * batches
        return PoolBatches(counts, batch_sizes)

    def batches(self) -> np.ndarray:
        """[pools, buckets]"""
        return -(-self.counts // self.batch_sizes)


def by_bucket(buckets: np.ndarray, batches: int, seed: int | None) -> np.ndarray:
    """An `Arrange` for rows whose facts are their buckets."""
    return np.argsort(buckets.astype(np.uint16), kind="stable")  # DROPPED wraps round to the end


@dataclass(frozen=True)
class Pools:
    strands: Sequence[Strand]
    cuts: np.ndarray  # [strands, pools + 1] among each strand's rows

    def __len__(self) -> int:
        return int(self.cuts.shape[1]) - 1

    def identity(self) -> list[Any]:
        """What decides the rows of each pool."""
        return [
            self.cuts,
            *([s.source, s.scatter, s.order.blocks, s.order.skips, s.order.row_edges] for s in self.strands),
        ]

    def rows_by_bucket(self, by_block: Sequence[np.ndarray]) -> np.ndarray:
        """[pools, buckets] from each strand's rows as [blocks of its order, buckets]."""
        before = sum(map(_rows_before, self.strands, self.cuts, by_block))
        return np.diff(before, axis=0)

    def joined(self) -> np.ndarray:
        """[pools] true where a pool must follow the one before it. The strand with the longest cycles decides."""
        by_strand = zip(self.strands, self.cuts, strict=True)
        begun = [_cycles_begun(strand, cuts[:-1]) for strand, cuts in by_strand if strand.cycles is not None]
        fewest = min(begun, key=lambda counts: counts[-1], default=np.arange(len(self)))
        return np.diff(fewest, prepend=-1) == 0

    def contents(self, pool: int) -> Contents:
        return Contents(self.strands, self.cuts[:, pool].tolist(), self.cuts[:, pool + 1].tolist())


def _cycles_begun(strand: Strand, rows: np.ndarray) -> np.ndarray:
    assert strand.cycles is not None
    rounds, rest = np.divmod(rows, strand.order.rows)
    return rounds * len(strand.cycles) + np.searchsorted(strand.cycles, rest, "right")


def pooled_order(source: int, sizes: Sizes, shuffle: Shuffle) -> Order:
    """The blocks of a source that have rows, in the same order for each epoch."""
    blocks = shuffle.spread(sizes, shuffle.key(Use.POOLED_BLOCKS, source) if source else shuffle.key(Use.POOLS))
    return Order(sizes, blocks[sizes.rows[blocks] > 0])


def interleaved_for_pools(strands: Sequence[Strand], shuffle: Shuffle, ranks: int) -> list[Strand]:
    """Runs are interleaved within equal shares of each strand, which end where runs do."""
    shares = min(max(sum(strand.nbytes for strand in strands) // LEAST_SHARE_BYTES, 1), _SHARES_A_RANK * ranks)

    def edges(strand: Strand) -> np.ndarray:
        order = strand.order
        runs = np.flatnonzero(np.append(~strand.sizes.joined[order.blocks], True))
        even_bytes = np.arange(shares) * (order.nbytes // shares)
        first_blocks = runs[np.searchsorted(order.byte_edges[runs], even_bytes)]
        return order.row_edges[first_blocks]

    return interleaved(strands, list(map(edges, strands)), shuffle)


def form_pools(strands: Sequence[Strand], shuffle: Shuffle) -> Pools:
    """Give each pool an equal part of each strand, in whole blocks."""
    pool_bytes = shuffle.pool_bytes()
    count = -(-sum(strand.nbytes for strand in strands) // pool_bytes)
    cuts = np.array([_cut_at_blocks(strand, count) for strand in strands])
    return Pools(strands, cuts[:, np.flatnonzero(np.diff(cuts.sum(axis=0), prepend=-1))])  # no empty pool


def _cut_at_blocks(strand: Strand, count: int) -> np.ndarray:
    """[count + 1] rows of the strand at which blocks start, about equally many bytes apart."""
    order = strand.order
    rounds, rest = np.divmod(np.arange(count + 1) * -(-strand.nbytes // count), order.nbytes)
    return np.minimum(rounds * order.rows + order.row_edges[np.searchsorted(order.byte_edges, rest)], strand.rows)


def _rows_before(strand: Strand, cuts: np.ndarray, by_block: np.ndarray) -> np.ndarray:
    """[cuts, buckets] the strand's rows before each cut."""
    rounds, rest = np.divmod(cuts, strand.order.rows)
    firsts, which = np.unique(np.searchsorted(strand.order.row_edges, rest), return_inverse=True)
    between = np.add.reduceat(by_block, firsts, axis=0, dtype=np.int64)
    return rounds[:, None] * between.sum(axis=0) + (np.cumsum(between, axis=0) - between)[which]


class PoolLayout:
    """A unit is the place of a batch. Those from `units` on hold parts of batches that were split to make ranks even.

    With `work`, each leg on several ranks moves a pool's batches among its places, as `plan/work.py` says.
    """

    def __init__(
        self,
        pools: Pools,
        batches: PoolBatches,
        arrange: Arrange,
        shuffle: Shuffle,
        epoch: int,
        work: Work | None = None,
    ) -> None:
        self._pools = pools
        self._arrange = arrange
        self._shuffle = shuffle
        self._work = work if shuffle.balances_work else None
        self._counts = batches.counts
        self._batch_sizes = batches.batch_sizes
        self._epoch = epoch if shuffle.on else 0
        self._order = shuffle_runs(pools.joined(), shuffle.key(Use.POOLS, epoch))
        self._cuts = edges_of(batches.batches().sum(axis=1)[self._order])
        self.units = int(self._cuts[-1])
        self._parts = np.zeros((4, 0), np.int64)  # as `_batches` gives them, before any are moved
        self._balanced: list[tuple[Spans, Deal]] = []  # the legs that move batches

    def deal(self, left: Spans, leg: Leg) -> tuple[Spans, Deal]:
        balances = self._work is not None and leg.ranks > 1
        if leg.uneven == "exact" and (more := -len(left) % leg.ranks):
            left = self._split(self._costliest_last(left, more) if balances else left, leg.ranks)
        deal = Deal(len(left), leg)
        if balances:
            self._balanced.append((left, deal))
        return left, deal

    def visits(self, units: Spans, deal: Deal, lane: int, done: int, repeats: int) -> Iterator[Visit]:
        if repeats:  # the lane's last batch again, or the epoch's if it has none
            source = units if len(units) else Spans.of(0, self.units)
            units += source.select(Spans.of(len(source) - 1, len(source)))
        left = len(units)
        for window, stretches in groupby(self._by_window(units), lambda batches: int(batches[0, 0])):
            batches = np.concatenate(list(stretches), axis=1)
            _, buckets, _, rows = batches
            left -= len(rows)
            if done < len(rows):
                contents = self._pools.contents(int(self._order[window]))
                pick = partial(self._pick, window, contents, batches)
                repeated = int(rows[-1]) if repeats and not left else 0
                yield Visit(window, contents.reads, pick, np.cumsum(rows), int(rows[:done].sum()), repeated, buckets)
            done = max(done - len(rows), 0)

    @property
    def window_edges(self) -> np.ndarray:
        return self._cuts

    def rows_of(self, windows: np.ndarray) -> list[StrandRows]:
        ends = (self._pools.cuts[:, edges].T.tolist() for edges in gapless(np.sort(self._order[windows])))
        return [rows for lows, highs in ends for rows in zip(self._pools.strands, lows, highs, strict=True)]

    def _batches(self, window: int) -> np.ndarray:
        """[4, batches] in a random order: window, bucket, first row among those of the bucket, and rows."""
        counts = self._counts[self._order[window]]
        batches = -(-counts // self._batch_sizes)
        buckets = np.repeat(np.arange(len(counts)), batches)
        firsts = places_in(batches) * self._batch_sizes[buckets]
        rows = np.minimum(counts[buckets] - firsts, self._batch_sizes[buckets])
        order = permutation(len(rows), key(self._shuffle.seed, Use.BATCHES, self._epoch, window))
        return np.array([np.full(len(rows), window), buckets, firsts, rows])[:, order]

    def _placed(self, window: int) -> tuple[np.ndarray, np.ndarray]:
        """The units of a window, rising, and the batches that they hold after all moves."""
        parts = np.flatnonzero(self._parts[0] == window)
        units = np.concatenate([np.arange(self._cuts[window], self._cuts[window + 1]), self.units + parts])
        batches = np.concatenate([self._batches(window), self._parts[:, parts]], axis=1)
        for number, (dealt, deal) in enumerate(self._balanced):
            lane_edges = edges_of(deal.rows(deal.steps))
            indexes = dealt.indexes_of(units)
            places = np.flatnonzero((indexes >= 0) & (indexes < lane_edges[-1]))
            lanes = lane_edges.searchsorted(indexes[places], "right") - 1
            seed = key(self._shuffle.seed, Use.STEPS, self._epoch, number)
            weights = step_weights(seed, lanes // deal.leg.ranks, indexes[places] - lane_edges[lanes])
            by_weight = np.lexsort([keys(seed, units[places]), weights])
            batches[:, places[by_weight]] = batches[:, places[self._cheapest_first(batches[:, places])]]
        return units, batches

    def _cheapest_first(self, batches: np.ndarray) -> np.ndarray:
        """Within a bucket, `_pick` puts the rows of the cheaper batches first."""
        assert self._work is not None
        _, buckets, firsts, rows = batches
        return np.lexsort([firsts, buckets, self._work.expected(buckets, rows, self._batch_sizes[buckets])])

    def _by_window(self, units: Spans) -> Iterator[np.ndarray]:
        """The units as batches, in stretches that each lie in one window."""
        for window, spans in units.by_window(np.append(self._cuts, self.units + self._parts.shape[1])):
            wanted = spans.positions() + self._cuts[window]
            windows = np.full(len(wanted), window) if window < len(self._order) else self._parts[0, wanted - self.units]
            for start, stop in pairwise(change_edges(windows).tolist()):
                of_window, batches = self._placed(int(windows[start]))
                yield batches[:, of_window.searchsorted(wanted[start:stop])]

    def _costliest_last(self, left: Spans, count: int) -> Spans:
        """So that these are the ones to be split. They come from the last window."""
        tail = left.select(Spans.of(max(len(left) - _MOST_COMPARED, 0), len(left)))
        *_, batches = self._by_window(tail)
        first = len(left) - batches.shape[1]
        order = self._cheapest_first(batches)
        indexes = first + np.concatenate([np.sort(order[:-count]), order[-count:]])
        return left.select(Spans.of(0, first) + Spans(indexes, indexes + 1))

    def _split(self, left: Spans, ranks: int) -> Spans:
        """Cut some of the last batches into parts, until every rank can have equally many."""
        more = -len(left) % ranks
        count = min(more, len(left))
        while True:
            last = np.concatenate(list(self._by_window(left.select(Spans.of(len(left) - count, len(left))))), axis=1)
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
        parts = np.repeat(last, pieces, axis=1)
        _, _, firsts, rows = parts  # of the batch that each part comes from
        piece = places_in(pieces)
        out_of = np.repeat(pieces, pieces)
        low = rows * piece // out_of
        high = rows * (piece + 1) // out_of
        parts[2] = firsts + low
        parts[3] = high - low
        first = self.units + self._parts.shape[1]
        self._parts = np.concatenate([self._parts, parts], axis=1)
        return left.select(Spans.of(0, len(left) - count)) + Spans.of(first, first + count + more)

    def _pick(self, window: int, contents: Contents, batches: np.ndarray, facts: np.ndarray | None) -> Picks:
        assert facts is not None
        _, bucket, first, rows = batches
        picks = contents.picks(self._shuffle.key(Use.ROWS, self._epoch, window))
        in_pool = int(self._cuts[window + 1] - self._cuts[window])
        arranged = self._arrange(facts[..., picks.rows], in_pool, self._shuffle.key(Use.SWAPS, self._epoch, window))
        if self._work is not None:
            arranged = self._by_cost(arranged, facts[:, picks.rows], self._counts[self._order[window]], self._work)
        starts = edges_of(self._counts[self._order[window]])[bucket] + first
        return picks.take(arranged[ranges(starts, rows)])

    def _by_cost(self, arranged: np.ndarray, lengths: np.ndarray, counts: np.ndarray, work: Work) -> np.ndarray:
        """With the full batches of each bucket in rising order of cost."""
        by_cost = arranged.copy()
        for bucket in np.flatnonzero(counts >= 2 * self._batch_sizes).tolist():
            start = counts[:bucket].sum()
            size = self._batch_sizes[bucket]
            full = by_cost[start : start + counts[bucket] // size * size].reshape(-1, size)
            full[:] = full[np.argsort(work.measured(lengths[:, full]), kind="stable")]
        return by_cost
