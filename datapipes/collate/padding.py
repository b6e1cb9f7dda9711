"""Gather ragged rows and pad them, with one call for many batches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.ragged import Ragged, items_of
from datapipes.chunk.stretches import INLINE_BYTES, MOST_BUFFER_BYTES, VIEW, concat_views, views_of


class Padder:
    """Picks row, padding, row, padding, from parts whose items have one shape. Buffer 0 holds the padding."""

    def __init__(self, name: str, parts: Sequence[Ragged], pad_value: Any) -> None:
        filled = [part for part in parts if len(part.values)] or parts[:1]
        self.dtype = np.result_type(*{part.dtype for part in filled})
        narrow = _holding(name, np.result_type(*{part.values.dtype for part in filled}), self.dtype, pad_value)
        self._like = np.zeros((0, *filled[0].values.shape[1:]), narrow)
        self._item_bytes = narrow.itemsize * math.prod(self._like.shape[1:])
        self._padding = np.full(INLINE_BYTES, pad_value, narrow)
        self._buffers: list[pa.Buffer] = []
        views, lengths = [], []
        for part in _small_enough(parts, self._item_bytes):
            data = np.ascontiguousarray(part.values, narrow).reshape(-1).view(np.uint8)
            self._buffers.append(pa.py_buffer(data))
            lengths.append(part.lengths())
            views.append(
                views_of(data, len(self._buffers), part.offsets[:-1] * self._item_bytes, lengths[-1] * self._item_bytes)
            )
        self._views, self.lengths = np.concatenate(views), np.concatenate(lengths)

    def pad(self, rows: np.ndarray, padding: np.ndarray) -> np.ndarray:
        """The rows, each followed by its number of padding items."""
        sizes = padding * self._item_bytes
        if (most := int(sizes.max())) > self._padding.nbytes:
            self._padding = np.full(most // self._padding.itemsize, self._padding[0])
        views = np.empty((len(rows), 2), VIEW)
        views[:, 0], views[:, 1] = self._views.take(rows), views_of(self._padding.view(np.uint8), 0, sizes * 0, sizes)
        return items_of(concat_views(views.reshape(-1), [pa.py_buffer(self._padding), *self._buffers]), self._like)


def _small_enough(parts: Sequence[Ragged], item_bytes: int) -> Iterator[Ragged]:
    for part in parts:
        if len(part.values) * item_bytes <= MOST_BUFFER_BYTES or len(part) == 1:
            yield part
        else:
            yield from _small_enough([part.slice(0, len(part) // 2), part.slice(len(part) // 2, len(part))], item_bytes)


def _holding(name: str, narrow: np.dtype, dtype: np.dtype, pad_value: Any) -> np.dtype:
    """The narrowest type for the values and the padding."""
    if dtype.kind in "fc":
        fits = not math.isfinite(pad_value) or abs(pad_value) <= float(np.finfo(dtype).max)
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fits = low <= pad_value <= high and pad_value == int(pad_value)
    if not fits:
        raise ValueError(
            f"pad_value {pad_value!r} does not fit column {name!r}, which holds {dtype}. "
            f"Give the column a wider type, or pass one value per column: pad_value={{{name!r}: 0}}."
        )
    if narrow == dtype or dtype.kind in "fc":
        return dtype
    return np.promote_types(narrow, np.min_scalar_type(int(pad_value)))
