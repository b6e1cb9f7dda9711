"""Large arrays in memory that is used again. New memory costs a page fault for every 4 KiB, and is in no cache.

An array holds a lease on its buffer. When the array and all its views are gone, the buffer is idle. There is no lock,
since that can happen on any thread at any time: each change to `_idle` is one atomic step.
"""

from __future__ import annotations

import math
import mmap
import os
import weakref
from contextlib import suppress

import numpy as np

# Between these sizes. malloc serves the others well.
_LEAST_BYTES = 256 << 10
_MOST_BYTES = 24 << 20
_MOST_IDLE_BYTES = 160 << 20  # what a reader lets go of when a window of the default size ends, and some more
_idle: dict[int, mmap.mmap] = {}  # by id, the oldest first
os.register_at_fork(after_in_child=_idle.clear)

# glibc returns freed memory to the system, except for twice the largest block that the program has freed so far: see
# M_MMAP_THRESHOLD in mallopt(3). Freeing this array, whose pages are never touched, makes it keep 24 MiB for the bytes
# that Python reads and for NumPy's temporaries.
np.empty(12 << 20, np.uint8)


def allocate(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """As `np.empty`."""
    size = math.prod(shape) * dtype.itemsize
    if not _LEAST_BYTES <= size < _MOST_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    buffer = _take_idle(size) or _new_buffer(size + size // 8)
    lease = np.frombuffer(buffer, np.uint8, size)
    weakref.finalize(lease, _give_back, buffer).atexit = False
    return lease.view(dtype).reshape(shape)


def _take_idle(size: int) -> mmap.mmap | None:
    """The latest that fits, which is the likeliest to be in the cache."""
    for key, buffer in reversed(_idle.copy().items()):
        if size <= len(buffer) <= size + size // 2 and _idle.pop(key, None) is not None:
            return buffer
    return None


def _new_buffer(size: int) -> mmap.mmap:
    buffer = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # only Linux has huge pages, and not always
        buffer.madvise(mmap.MADV_HUGEPAGE)
    return buffer


def _give_back(buffer: mmap.mmap) -> None:
    _idle[id(buffer)] = buffer
    idle = _idle.copy()
    excess = sum(map(len, idle.values())) - _MOST_IDLE_BYTES
    for key, oldest in idle.items():
        if excess <= 0:
            break
        _idle.pop(key, None)
        excess -= len(oldest)
