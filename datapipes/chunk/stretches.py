"""Join stretches of bytes from many buffers in one call, so that a window's chunks need not be joined first.

Arrow's binary views name the stretches, and its cast to plain binary copies each with one memcpy, without the GIL.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from datapipes.chunk.ragged import items_of

VIEW = np.dtype("V16")  # four int32: size, a prefix that only comparisons use, buffer, start
INLINE_BYTES = 12  # a view of at most so many holds them itself, after its size
MOST_BUFFER_BYTES = (1 << 31) - 1


def views_of(data: np.ndarray, buffer: int, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[n] views into the bytes `data`, which `concat_views` will find as its buffer number `buffer`."""
    if len(data) > MOST_BUFFER_BYTES:
        raise ValueError(f"A row of {len(data):,} bytes is past the limit of 2 GiB. Split it.")
    views = np.zeros((len(sizes), 4), np.int32)
    views[:, 0], views[:, 2], views[:, 3] = sizes, buffer, starts
    short = np.flatnonzero(sizes <= INLINE_BYTES)
    if len(short) and len(data):
        views[short, 1:] = data.take(starts[short, None] + np.arange(INLINE_BYTES), mode="clip").view(np.int32)
    return views.view(VIEW).reshape(-1)


def concat_views(views: np.ndarray, buffers: Sequence[pa.Buffer]) -> pa.Array:
    """The stretches as binary values, which lie one after the other."""
    array = pa.Array.from_buffers(pa.binary_view(), len(views), [None, pa.py_buffer(views), *buffers])
    return array.cast(pa.large_binary())


class Stretches:
    """Numbered straight through the parts, each of which is (bytes, starts, sizes)."""

    def __init__(self, parts: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> None:
        self._buffers: list[pa.Buffer] = []
        views = []
        for data, starts, sizes in parts:
            views.append(views_of(data, len(self._buffers), starts, sizes))
            self._buffers.append(pa.py_buffer(data))
        self._views = np.concatenate(views)

    def take(self, numbers: np.ndarray) -> pa.Array:
        return concat_views(self._views.take(numbers), self._buffers)

    def take_items(self, numbers: np.ndarray, like: np.ndarray) -> np.ndarray:
        return items_of(self.take(numbers), like)
