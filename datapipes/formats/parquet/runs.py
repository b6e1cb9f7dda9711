"""Cut a row group into runs that start at pages, so that starting each costs little beside reading it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from datapipes.formats import base
from datapipes.formats.parquet.footer import Footer
from datapipes.formats.parquet.groups import stream_bytes
from datapipes.formats.parquet.pages import Pages

_MOST_EXTRA = 0.3  # of a run's weight, for starting it
_BLOCKS_A_START = 1 / 4  # what the calls cost
_BLOCKS_A_LEAF = 1 / 16
_NUMBERS_DISCOUNT = 2  # a dictionary of numbers is only decompressed and copied


class Run(NamedTuple):
    """Rows that are decoded from the first one on."""

    start: int
    stop: int
    nbytes: int
    cursor_bytes: int


class _Leaf:
    """About how many decoded bytes the pages of a leaf hold."""

    def __init__(self, footer: Footer, group: int, leaf: int, pages: Pages) -> None:
        self.pages = pages
        self.weight = footer.weight(group, [leaf])
        self.is_numbers = footer.has_width(leaf)
        share = pages.rows / pages.rows[-1]
        if footer.list_depth(leaf) or not self.is_numbers:
            # Rows mislead where lengths vary, and stored bytes where compression does.
            stored_before = pages.offsets - pages.offsets[0]
            share = (share + stored_before / stored_before[-1]) / 2
        self._before = share * self.weight  # [pages + 1]
        stored = footer.groups[group].column(leaf)
        ((start, stop),) = footer.ranges([group], [leaf])
        self._dictionary = (pages.data_start - start) * stored.total_uncompressed_size // (stop - start)

    def before(self, rows: np.ndarray) -> np.ndarray:
        """The weight of all that precedes each of these rows. `np.interp` does not round alike on all machines."""
        edges = self.pages.rows
        page = np.minimum(self.pages.holding(rows), len(edges) - 2)
        within = (rows - edges[page]) / np.diff(edges)[page]
        return self._before[page] + within * np.diff(self._before)[page]

    def decoded(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """The weight of the pages that these ranges of rows touch. For an empty range, of the page that it parts."""
        return self._before[self.pages.after(stops)] - self._before[self.pages.holding(starts)]

    def dictionary(self, starts: np.ndarray) -> np.ndarray:
        """Its size, for each of these rows from which on it is needed."""
        offsets = self.pages.offsets[self.pages.holding(starts)]
        return np.where(offsets < self.pages.plain_start, self._dictionary, 0)

    def largest_page(self) -> float:
        return float(np.diff(self._before).max())


def runs_of(footer: Footer, group: int, leaves: Sequence[int], pages: Sequence[Pages], nbytes: int) -> list[Run] | None:
    """The runs of a group that weighs `nbytes`, counted from its start. None if its pages are too large to help."""
    weighed = [_Leaf(footer, group, *pair) for pair in zip(leaves, pages, strict=True)]
    weight = sum(leaf.weight for leaf in weighed)
    page_bytes = _total([np.array(leaf.largest_page()) for leaf in weighed])
    if page_bytes > 0.75 * weight:
        return None
    rows = max(weighed, key=lambda leaf: leaf.weight).pages.rows
    before = _total([leaf.before(rows) for leaf in weighed])
    cuts = _cuts(before.tolist(), _start_costs(weighed, rows).tolist())
    starts = rows[cuts[:-1]]
    stops = rows[cuts[1:]]
    run_bytes = np.diff((before[cuts] / before[-1] * nbytes).astype(np.int64))
    # Text that stays encoded keeps its dictionary. A stream keeps each one twice: as a page, and decoded.
    held = _total([leaf.decoded(starts, stops) + leaf.dictionary(starts) * (not leaf.is_numbers) for leaf in weighed])
    streamed = stream_bytes(len(leaves)) + page_bytes + 2 * _total([leaf.dictionary(starts) for leaf in weighed])
    # A short run is decoded at once. Its rows then take less memory than the pages and buffers of a stream.
    cursor_bytes = np.where(base.is_short_run(run_bytes), held, streamed) * 3 // 2  # with the allocator's slack
    return list(map(Run, starts.tolist(), stops.tolist(), run_bytes.tolist(), cursor_bytes.tolist()))


def _total(weights: Sequence[np.ndarray]) -> np.ndarray:
    """In whole numbers, whose sum does not depend on how it is taken."""
    return np.asarray(sum(weight.astype(np.int64) for weight in weights))


def _start_costs(leaves: Sequence[_Leaf], rows: np.ndarray) -> np.ndarray:
    """For a run that starts at each of these rows: the calls, the dictionaries, and the pages that are read twice."""
    calls = int((_BLOCKS_A_START + _BLOCKS_A_LEAF * len(leaves)) * base.BLOCK_BYTES)
    dictionaries = [leaf.dictionary(rows) // (_NUMBERS_DISCOUNT if leaf.is_numbers else 1) for leaf in leaves]
    return calls + _total(dictionaries) + _total([leaf.decoded(rows, rows) for leaf in leaves])


def _cuts(before: Sequence[int], costs: Sequence[int]) -> list[int]:
    """The first and the last place, and each between them whose cost is small beside the runs on both sides."""
    cuts = [0]
    for place in range(1, len(before) - 1):
        shorter_run = min(before[place] - before[cuts[-1]], before[-1] - before[place])
        if costs[place] <= _MOST_EXTRA * shorter_run:
            cuts.append(place)
    return [*cuts, len(before) - 1]


def blocks_of(run: Run, first_row: int) -> list[list[int]]:
    """A run's blocks as a scan lists them, with `cursor_bytes` in a last column. A single block needs no cursor."""
    rows = run.stop - run.start
    cuts = base.even_cuts(0, rows, round(run.nbytes / base.BLOCK_BYTES))
    weights = pairwise([0, *(run.nbytes * stop // rows for _, stop in cuts)])
    cursor_bytes = run.cursor_bytes if len(cuts) > 1 else 0
    first = first_row + run.start
    return [
        [first + start, first + stop, stop - start, max(after - before, 1), start > 0, cursor_bytes]
        for (start, stop), (before, after) in zip(cuts, weights, strict=True)
    ]
