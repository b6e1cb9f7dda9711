"""Join stretches of bytes from many buffers in one call, so that a window's chunks need not be joined first.

Arrow's binary views name the stretches, and its cast to plain binary copies each with one memcpy, without the GIL.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from datapipes.chunk.convert import is_text
from datapipes.chunk.ragged import bytes_of

VIEW = np.dtype("V16")  # four int32: size, a prefix that only comparisons use, buffer, start
INLINE_BYTES = 12  # a view of at most so many holds them itself, after its size
MOST_BUFFER_BYTES = (1 << 31) - 1


def views_of(data: np.ndarray, buffer: int, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[n] views into the bytes `data`, which `joined` will find as its buffer number `buffer`."""
    if len(data) > MOST_BUFFER_BYTES:
        raise ValueError(f"A row of {len(data):,} bytes is past the limit of 2 GiB. Split it.")
    views = np.zeros((len(sizes), 4), np.int32)
    views[:, 0], views[:, 2], views[:, 3] = sizes, buffer, starts
    short = np.flatnonzero(sizes <= INLINE_BYTES)
    if len(short) and len(data):
        views[short, 1:] = data.take(starts[short, None] + np.arange(INLINE_BYTES), mode="clip").view(np.int32)
    return views.view(VIEW).reshape(-1)


def joined(views: np.ndarray, buffers: Sequence[pa.Buffer], like: np.ndarray) -> np.ndarray:
    """The stretches one after the other, as items of the dtype and shape of `like`'s."""
    array = pa.Array.from_buffers(pa.binary_view(), len(views), [None, pa.py_buffer(views), *buffers])
    data, _ = bytes_of(array.cast(pa.large_binary()))
    return data.view(like.dtype).reshape(-1, *like.shape[1:]) if len(data) else like[:0].copy()


def take_text(parts: Sequence[pa.Array], rows: np.ndarray) -> pa.Array:
    """These rows of text or binary arrays that have no nulls, as if the arrays were joined."""
    datas, offsets = zip(*map(bytes_of, parts), strict=True)
    views = [
        views_of(data, n, own[:-1], np.diff(own)) for n, (data, own) in enumerate(zip(datas, offsets, strict=True))
    ]
    buffers = [None, pa.py_buffer(np.concatenate(views).take(rows)), *map(pa.py_buffer, datas)]
    array = pa.Array.from_buffers(pa.binary_view(), len(rows), buffers).cast(pa.large_binary())
    return array.view(pa.large_string()) if is_text(parts[0].type) else array
