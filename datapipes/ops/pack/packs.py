"""Which pieces of a pool's rows go into which pack. Saved states rest on these results: they may never change.

The number of packs follows from the lengths alone. With a length of 8, the rows a, b, c and d of 4, 11, 5 and 2 give:

    "fit"      aaaadd..  bbbbbbbb  bbbccccc
    "concat"   aaaabbbb  bbbbbbbc  ccccdd..

In "fit", b is cut into a full pack and a rest of 3, which is packed like a row. "concat" cuts where a pack ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from datapipes.kernels import first_fit
from datapipes.plan.buckets import rounded_up
from datapipes.plan.hashing import key, permutation
from datapipes.plan.order import stable_order
from datapipes.plan.spans import edges_of, places_in, ranges

MODES = ("fit", "concat")
_KEPT_BITS = 8
_PACKS_FOR_A_SPARE = 200


class Packs(NamedTuple):
    """A piece is a stretch of one row's items."""

    edges: np.ndarray  # [packs + 1] among the pieces
    rows: np.ndarray  # [pieces]
    starts: np.ndarray  # [pieces] in the row
    sizes: np.ndarray  # [pieces]

    @staticmethod
    def concat(parts: Sequence[Packs]) -> Packs:
        edges, rows, starts, sizes = zip(*parts, strict=True)
        counts = np.concatenate(list(map(np.diff, edges)))
        return Packs(edges_of(counts), np.concatenate(rows), np.concatenate(starts), np.concatenate(sizes))

    def take(self, packs: np.ndarray) -> Packs:
        counts = np.diff(self.edges)[packs]
        pieces = ranges(self.edges[packs], counts)
        return Packs(edges_of(counts), self.rows[pieces], self.starts[pieces], self.sizes[pieces])


def count_packs(lengths: np.ndarray, length: int, mode: str) -> int:
    if mode == "concat":
        return int(-(-lengths.sum() // length))
    full, rests = np.divmod(lengths, length)
    return int(full.sum()) + _fitted(rests[rests > 0], length)[1]


def form_packs(lengths: np.ndarray, length: int, mode: str, seed: int | None) -> Packs:
    """With no seed, packs and their pieces are in the order of their rows."""
    order = np.arange(len(lengths)) if seed is None else permutation(len(lengths), seed)
    packs = (_concatenated if mode == "concat" else _fit)(lengths[order], length)
    packs = packs._replace(rows=order[packs.rows])
    return packs if seed is None else packs.take(permutation(len(packs.edges) - 1, key(seed)))


def _concatenated(lengths: np.ndarray, length: int) -> Packs:
    offsets = edges_of(lengths)
    pack_edges = np.append(np.arange(0, offsets[-1], length), offsets[-1])
    cuts = np.union1d(offsets, pack_edges)
    rows = np.searchsorted(offsets, cuts[:-1], "right") - 1
    return Packs(np.searchsorted(cuts, pack_edges), rows, cuts[:-1] - offsets[rows], np.diff(cuts))


def _fit(lengths: np.ndarray, length: int) -> Packs:
    counts = -(-lengths // length)
    rows = np.arange(len(lengths)).repeat(counts)
    starts = places_in(counts) * length
    sizes = np.minimum(lengths[rows] - starts, length)
    short = sizes < length
    pack_of = np.empty(len(sizes), np.int64)
    pack_of[short], count = _fitted(sizes[short], length)
    pack_of[~short] = count + np.arange(len(sizes) - np.count_nonzero(short))
    pieces = stable_order(pack_of)
    packs = Packs(edges_of(np.bincount(pack_of)), rows[pieces], starts[pieces], sizes[pieces])
    return packs.take(stable_order(pieces[packs.edges[:-1]]))


def _fitted(sizes: np.ndarray, length: int) -> tuple[np.ndarray, int]:
    """Each piece's pack, and the number of packs: first fit, by falling size.

    Pieces of one size change places from pass to pass. Long ones rarely share a size, so sizes are rounded up by
    under a percent, unless that costs more than one pack in 200.
    """
    coarse = np.minimum(rounded_up(sizes.astype(float), _KEPT_BITS), length).astype(np.int64)
    exact = _first_fit_falling(sizes, length)
    rounded = _first_fit_falling(coarse, length)
    return rounded if rounded[1] <= exact[1] + exact[1] // _PACKS_FOR_A_SPARE else exact


def _first_fit_falling(sizes: np.ndarray, length: int) -> tuple[np.ndarray, int]:
    falling = stable_order(length - sizes)
    pack_of = np.empty(len(sizes), np.int64)
    pack_of[falling] = first_fit(sizes[falling], length)
    return pack_of, int(pack_of.max(initial=-1)) + 1
