"""Read many runs side by side, so that a window draws on many files even where each must be read from its start.

The runs that a reader has open together are a cycle. All of them advance at the same pace, each as a fraction of its
length. With room for three, the runs AAAA BB CCCC DD EEEE make the cycles ACABCACBAC and DEEEDE, or the like.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from datapipes.plan.order import Order, Sizes
from datapipes.plan.spans import change_edges, edges_of
from datapipes.plan.windows import Shuffle

MOST_TEXT_BYTES = 8 * 10**9  # of a cycle's runs. A resume goes through them again, up to where it stopped.
_WINDOWS_OF_MEMORY = 6
_LEAST_MEMORY = 64 << 20
_PROGRESS_BITS = 20
_CYCLES_AT_ONCE = 256  # which bounds the memory for a huge source
# For all virtual ranks together, and the least for each.
_ALL_RUNS = 1024
_LEAST_RUNS = 4
_LEAST_TEXT_BYTES = 128 * 10**6


@dataclass(frozen=True)
class Limits:
    """What the runs of one cycle may add up to. A single run may be larger."""

    runs: int
    memory: int
    text: int = MOST_TEXT_BYTES
    for_short_runs: float = math.inf  # a reader's memory for what it can cheaply read again. It changes no order

    @staticmethod
    def of(sizes: Sizes, shuffle: Shuffle) -> Limits:
        """Virtual ranks divide the limits among them, since one process may read them all."""
        memory = max(_WINDOWS_OF_MEMORY * shuffle.window_bytes, _LEAST_MEMORY)
        count = shuffle.virtual_ranks
        if count is None:
            return Limits(sizes.most_open, memory)
        return Limits(
            min(sizes.most_open, max(_ALL_RUNS // count, _LEAST_RUNS)),
            min(memory, shuffle.for_cursors.share(count)),
            max(MOST_TEXT_BYTES // count, _LEAST_TEXT_BYTES),
        )

    def shared_by(self, strands: int) -> Limits:
        """Those of each of several strands, which one reader has open at once."""
        return Limits(*(max(limit // strands, 1) for limit in (self.runs, self.memory, self.text)))


def interleave(
    sizes: Sizes, order: Order, edges: np.ndarray, limits: Limits, window_bytes: int
) -> tuple[Order, np.ndarray]:
    """The order with its runs interleaved, and the [cycles + 1] rows at which cycles start.

    No row moves across any of `edges`. So with those of the lanes, a run stays with the reader that it had.
    """
    assert sizes.cursor_bytes is not None
    blocks, skips, counts, share = order.cut_at(edges)
    block_edges, runs = _segments(sizes, blocks, share)
    firsts = block_edges[:-1]
    memory = sizes.cursor_bytes[blocks[firsts]]
    text = np.add.reduceat(sizes.nbytes, np.flatnonzero(~sizes.joined))[runs]
    loads = np.array([np.ones_like(text), memory, text]) * (memory > 0)
    cycle_edges = _cut_into_cycles(loads, change_edges(share[firsts]), limits)
    cycle_rows = edges_of(counts)[block_edges[cycle_edges]]
    for start in range(0, len(cycle_edges) - 1, _CYCLES_AT_ONCE):
        cycles = cycle_edges[start : start + _CYCLES_AT_ONCE + 1]
        segments = block_edges[cycles[0] : cycles[-1] + 1]
        these = slice(segments[0], segments[-1])
        is_seekable = memory[cycles[0] : cycles[-1]] == 0
        woven = _woven(
            sizes.nbytes[blocks[these]], segments - segments[0], cycles - cycles[0], is_seekable, window_bytes
        )
        for by_block in (blocks, skips, counts):
            by_block[these] = by_block[these][woven]
    return Order(sizes, blocks, skips, counts), cycle_rows


def _segments(sizes: Sizes, blocks: np.ndarray, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their edges among the blocks, and each one's run. A segment is the part of a run in one share: mostly all."""
    run = np.cumsum(~sizes.joined)[blocks] - 1
    firsts = np.flatnonzero(np.append(True, (np.diff(run) != 0) | (np.diff(share) != 0) | (np.diff(blocks) <= 0)))
    return np.append(firsts, len(blocks)), run[firsts]


def _woven(
    nbytes: np.ndarray, block_edges: np.ndarray, cycle_edges: np.ndarray, is_seekable: np.ndarray, window_bytes: int
) -> np.ndarray:
    """The order of some cycles' blocks, which have `nbytes`. `block_edges` and `is_seekable` go by segment."""
    segment = np.repeat(np.arange(len(is_seekable)), np.diff(block_edges))
    cycle = np.repeat(np.arange(len(cycle_edges) - 1), np.diff(cycle_edges))[segment]
    before = edges_of(nbytes)
    done = before[:-1] - before[block_edges[:-1]][segment]
    length = np.diff(before[block_edges])[segment]
    done = np.where(is_seekable[segment], 0, done)  # such blocks take their place as one
    nbytes = np.where(is_seekable[segment], length, nbytes)
    # Each segment is a little ahead of the next, so that blocks of one size take turns in the order of the runs.
    lag = ((2 * (segment - cycle_edges[cycle]) + 1) << _PROGRESS_BITS) // (2 * np.diff(cycle_edges)[cycle])
    progress = ((done << _PROGRESS_BITS) + lag * nbytes) // length
    fits_a_window = np.diff(before[block_edges[cycle_edges]]) <= window_bytes  # which mixes it anyway
    return np.argsort((cycle << _PROGRESS_BITS) + np.where(fits_a_window[cycle], 0, progress), kind="stable")


def _cut_into_cycles(loads: np.ndarray, edges: np.ndarray, limits: Limits) -> np.ndarray:
    """[cycles + 1] edges among the segments, which take in `edges`. `loads` is [3, segments], as in `Limits`.

    The cycles between two edges are about equally long: 300 runs make two of 150, and not 256 and 44.
    """
    most = np.array([limits.runs, limits.memory, limits.text])
    before = np.array([edges_of(load) for load in np.minimum(loads, most[:, None])])
    # [segments] where a cycle that starts at each must end, at the latest
    fitting = np.min(
        [sums.searchsorted(sums[:-1] + limit, "right") - 1 for sums, limit in zip(before, most, strict=True)], axis=0
    )
    cuts = [0]
    for _, end in pairwise(edges.tolist()):
        first = cuts[-1]
        cycles_left = np.maximum((-((before[:, first:end] - before[:, end, None]) // most[:, None])).max(axis=0), 1)
        starts = np.arange(first, end)
        stops = np.minimum(fitting[first:end], starts - (starts - end) // cycles_left).tolist()
        while cuts[-1] < end:
            cuts.append(stops[cuts[-1] - first])
    return np.array(cuts)
