"""Deal the rows of a pool into as few batches as fit a budget.

Rows are dealt like cards, the longest first. In each round every batch gets one row, and the emptiest gets the longest.
So each batch has long and short rows, and the short ones level the batches at the end. With a budget of 12:

    rows       7 6 5 4 4 3 2 2 1
    round 1    7      6      5
    round 2    7 3    6 4    5 4
    round 3    7 3 2  6 4 1  5 4 2

That depends on the lengths alone, so the number of batches and their numbers of rows are the same in each epoch. For
new companions, an epoch lets random pairs of like rows in each round change places, where both batches stay in budget.

Batches of very many rows would take as many rounds. With `in_bulk`, most of their rounds are dealt at once, to and fro.

Saved states rest on these results.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from datapipes.plan.hashing import keys, permutation
from datapipes.plan.order import stable_order
from datapipes.plan.spans import edges_of

_UNIT_BITS = 31
_MOST_SINGLE_ROUNDS = 128
_FEWEST_BULK_ROUNDS = 8


def batch_sizes(lengths: np.ndarray, budget: np.ndarray, in_bulk: bool = True) -> np.ndarray:
    """[batches] the rows of each, for [columns, rows] lengths of which none exceeds its column's budget."""
    rows = _LongestFirst.of(lengths, budget)
    return np.bincount(np.concatenate([round_.batches for round_ in _deal_to_fewest(rows, in_bulk).rounds]))


def arrange(
    budget: np.ndarray, lengths: np.ndarray, batches: int, seed: int | None, in_bulk: bool = True
) -> np.ndarray:
    """[rows] batch after batch, those with the fewest rows first. `batches` is how many `batch_sizes` found."""
    rows = _LongestFirst.of(lengths, budget)
    deal = _deal(rows, batches, in_bulk)
    assert deal is not None
    dealt = np.concatenate([round_.rows for round_ in deal.rounds])
    if seed is not None:
        dealt = _swapped(rows, deal, dealt, seed)
    batch_of = np.empty(len(rows), np.int64)
    batch_of[rows.places[dealt]] = np.concatenate([round_.batches for round_ in deal.rounds])
    rank_by_size = np.argsort(stable_order(np.bincount(batch_of)))
    return stable_order(rank_by_size[batch_of])


@dataclass(frozen=True)
class _LongestFirst:
    """Lengths in whole units, whose sums are exact. A fraction is rounded up to about a billionth of the budget."""

    units: np.ndarray  # [columns, rows]
    sizes: np.ndarray  # [rows] their mean share of the budgets
    budget: np.ndarray  # [columns, 1]
    places: np.ndarray  # [rows] among those that were given

    @staticmethod
    def of(lengths: np.ndarray, budget: np.ndarray) -> _LongestFirst:
        shift = _UNIT_BITS - np.frexp(budget[:, None])[1]
        most = np.floor(np.ldexp(budget[:, None], shift)).astype(np.int64)
        units = np.minimum(np.ceil(np.ldexp(lengths, shift)).astype(np.int64), most)
        places = np.arange(units.shape[1])
        sizes = _shares(units, most).sum(axis=0) // len(units)
        for sort_key in (*units, sizes) if len(units) > 1 else units:  # so that only equal rows tie
            places = places[stable_order((1 << _UNIT_BITS) - sort_key[places])]
        return _LongestFirst(units.take(places, axis=1), sizes[places], most, places)

    def __len__(self) -> int:
        return len(self.places)

    def fit(self, loads: np.ndarray) -> np.ndarray:
        """[n] for [columns, n] loads."""
        return np.logical_and.reduce(loads <= self.budget)


class _Round(NamedTuple):
    rows: np.ndarray  # [n]
    batches: np.ndarray  # [n] the one that each row went to. They all differ, unless it is a bulk of rounds.
    is_bulk: bool = False


class _Deal(NamedTuple):
    rounds: list[_Round]
    loads: np.ndarray  # [columns, batches]


def _deal(rows: _LongestFirst, count: int, in_bulk: bool) -> _Deal | None:
    """None if `count` batches are too few. A row that does not fit its batch waits for the next round."""
    rounds = []
    loads = np.zeros((len(rows.units), count), np.int64)
    waiting = np.arange(count)
    drawn = count
    longest_from = np.maximum.accumulate(rows.units[:, ::-1], axis=1)[:, ::-1]  # [columns, rows]
    while len(waiting):
        spare = len(rows) - drawn - _MOST_SINGLE_ROUNDS * count
        batches = _bulk(rows.budget - loads, longest_from[:, waiting[:1]], spare) if in_bulk and spare > 0 else ()
        if len(batches):
            queue = np.concatenate([waiting, np.arange(drawn, drawn + len(batches))])
            rounds.append(dealt := _Round(queue[: len(batches)], np.asarray(batches), is_bulk=True))
            loads += _by_batch(rows.units.take(dealt.rows, axis=1), dealt.batches, count)
            waiting = queue[len(batches) :]
            drawn += len(batches)
            continue
        emptiest = np.argsort(np.maximum.reduce(loads / rows.budget), kind="stable")[: len(waiting)]
        after = loads.take(emptiest, axis=1) + rows.units.take(waiting, axis=1)
        fits = rows.fit(after)
        if not fits[0]:
            return None
        rounds.append(dealt := _Round(waiting[fits], emptiest[fits]))
        loads[:, dealt.batches] = after.compress(fits, axis=1)
        fresh = np.arange(drawn, min(drawn + len(dealt.rows), len(rows)))
        waiting = np.concatenate([waiting[~fits], fresh])
        drawn = drawn + len(fresh)
    return _Deal(rounds, loads)


def _bulk(room: np.ndarray, longest: np.ndarray, most_rows: int) -> np.ndarray:
    """The batches for as many rounds as take at most half their `room`, which is [columns, batches]. Perhaps none."""
    fitting = (room // np.maximum(2 * longest, 1)).min(axis=0)
    roomy = np.flatnonzero(fitting >= _FEWEST_BULK_ROUNDS)
    if not len(roomy):
        return roomy
    roomy = roomy[np.argsort(-fitting[roomy], kind="stable")]
    rounds = min(int(fitting[roomy[-1]]), most_rows // len(roomy))
    return np.tile(np.concatenate([roomy, roomy[::-1]]), rounds // 2)


def _by_batch(units: np.ndarray, batches: np.ndarray, count: int) -> np.ndarray:
    """[columns, count] the sums of [columns, n] units. Floats hold them exactly."""
    return np.array([np.bincount(batches, column, count) for column in units], np.int64)


def _deal_to_fewest(rows: _LongestFirst, in_bulk: bool) -> _Deal:
    """Search upwards from the number that the sums need, and then back, to within a thousandth."""
    needed = max(int((-(-rows.units.sum(axis=1) // rows.budget[:, 0])).max()), 1)
    too_few = needed - 1
    count = needed
    step = precision = max(needed // 1000, 1)
    while (deal := _deal(rows, count, in_bulk)) is None:
        too_few = count
        count = min(count + step, len(rows))
        step = 2 * step
    while count - too_few > precision:
        middle = (too_few + count) // 2
        if (better := _deal(rows, middle, in_bulk)) is None:
            too_few = middle
        else:
            count = middle
            deal = better
    return deal


def _swapped(rows: _LongestFirst, deal: _Deal, dealt: np.ndarray, seed: int) -> np.ndarray:
    """`dealt` holds the rows of all rounds. Returns them after the swaps."""
    edges = edges_of([len(round_.rows) for round_ in deal.rounds])
    loads = deal.loads.copy()
    room = _shares(rows.budget - loads, rows.budget).min(axis=0)
    partners = _partners(rows.sizes[dealt] // max(np.sort(room)[len(room) // 2], 1), edges, seed)
    units = rows.units.take(dealt, axis=1)
    changes = units.take(partners, axis=1) - units
    swaps = np.empty(len(dealt), bool)
    for (start, stop), (_, batches, is_bulk) in zip(pairwise(edges.tolist()), deal.rounds, strict=True):
        if is_bulk:
            own_changes = changes[:, start:stop]
            swaps[start:stop] = _fitting_swaps(rows.budget - loads, own_changes, batches, partners[start:stop] - start)
            loads += _by_batch(own_changes * swaps[start:stop], batches, len(room))
            continue
        before = loads.take(batches, axis=1)
        fits = rows.fit(before + changes[:, start:stop])
        swaps[start:stop] = fits & fits[partners[start:stop] - start]
        loads[:, batches] = before + changes[:, start:stop] * swaps[start:stop]
    return np.where(swaps, dealt[partners], dealt)


def _fitting_swaps(room: np.ndarray, changes: np.ndarray, batches: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """[n] which places of a bulk swap. Batches that would overflow take back just enough swaps, until none does.

    `room` is [columns, batches], and `changes` is [columns, n]: what each swap adds to the batch of that place.
    """
    swaps = np.ones(len(batches), bool)
    excess = _by_batch(changes, batches, room.shape[1]) - room
    gaining = [np.flatnonzero(column > 0) for column in changes]
    gaining = [places[stable_order(batches[places])] for places in gaining]  # batch after batch
    while (excess > 0).any():
        column = int(np.argmax((excess > 0).any(axis=1)))
        places = gaining[column]
        places = places[swaps[places] & (excess[column, batches[places]] > 0)]
        gains_before = edges_of(changes[column, places])[:-1]
        gains_before -= gains_before[np.searchsorted(batches[places], batches[places])]
        places = places[gains_before < excess[column, batches[places]]]
        undone = np.union1d(places, partners[places])
        swaps[undone] = False
        excess -= _by_batch(changes[:, undone], batches[undone], room.shape[1])
    return swaps


def _partners(kinds: np.ndarray, edges: np.ndarray, seed: int) -> np.ndarray:
    """[n] pair places at random within the rounds between `edges`, mostly with their own kind. Some stay alone."""
    round_of = np.arange(len(edges) - 1).repeat(np.diff(edges))
    groups = np.cumsum(np.diff(kinds, prepend=-1) | np.diff(round_of, prepend=-1) != 0)
    order = permutation(len(kinds), seed)
    order = order[stable_order(groups[order])]
    # Half of the rounds skip their first place, or two batches would swap all their rows, and so change nothing.
    starts = edges[:-1] + (keys(seed, edges[:-1]) & np.uint64(1)).astype(np.int64)
    leads = np.flatnonzero(((np.arange(len(kinds)) - starts[round_of]) % 2 == 0)[:-1] & (np.diff(round_of) == 0))
    partners = np.arange(len(kinds))
    partners[order[leads]] = order[leads + 1]
    partners[order[leads + 1]] = order[leads]
    return partners


def _shares(units: np.ndarray, budget: np.ndarray) -> np.ndarray:
    """As whole numbers, where 2**31 is the budget."""
    return (units << _UNIT_BITS) // budget
