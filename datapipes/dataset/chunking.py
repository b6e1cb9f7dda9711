"""The one loop in which rows are mapped: a few MiB of output at a time, whatever the maps make of a row.

That size is found by trial. For rows that maps turn into 2 KB each, the chunks have 8, 256, 2048, 2048, ... rows.
Their bounds follow from the rows alone, and not from where a resume starts, so that `chunk.rng` repeats.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import numpy as np

from datapipes.threads import check_cancelled

CHUNK_BYTES = 4 << 20
MOST_ROWS = 1 << 15
_FIRST_ROWS, _GROWTH = 8, 32
_TRIAL_EVERY = 1 << 17  # rows, since sorted data changes its size along the way
_MOST_STRETCH = 4  # times its size that a chunk may grow, to end where a batch does
_NO_ENDS = np.zeros(0, np.int64)


class Weighed(Protocol):
    @property
    def peak_bytes(self) -> int: ...


T = TypeVar("T", bound=Weighed)


def in_chunks(
    make: Callable[[np.ndarray], T], count: int, ends: np.ndarray = _NO_ENDS, done: int = 0
) -> Iterator[tuple[np.ndarray, T]]:
    """Call `make` on stretches of the rows below `count`, and yield each stretch with its result.

    Chunks end at one of `ends` where they can. Those that lie wholly before `done` are left out.
    """
    for first in range(done - done % _TRIAL_EVERY, count, _TRIAL_EVERY):
        start, last = first, min(first + _TRIAL_EVERY, count)
        size, on_trial, nbytes = _FIRST_ROWS, True, 0
        while start < last:
            check_cancelled()
            stop = min(_stop(start, size, ends, 1 if on_trial else _MOST_STRETCH), last)
            if on_trial or stop > done:
                made = make(rows := np.arange(start, stop))
                if on_trial:
                    nbytes += made.peak_bytes
                    fitting = min(max(CHUNK_BYTES * (stop - first) // max(nbytes, 1), 1), MOST_ROWS)
                    size, on_trial = min(fitting, size * _GROWTH), fitting > size * _GROWTH
                if stop > done:
                    yield rows, made
            start = stop


def _stop(start: int, size: int, ends: np.ndarray, stretch: int) -> int:
    """The last end within `size` rows, or else the next one if it is near, or else just that many rows on."""
    after = int(np.searchsorted(ends, start + size, "right"))
    if after and ends[after - 1] > start:
        return int(ends[after - 1])
    return int(ends[after]) if after < len(ends) and ends[after] <= start + stretch * size else start + size
