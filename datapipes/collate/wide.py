"""Gather wide rows of one shape straight from the chunks of a window."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from datapipes.chunk.convert import Column
from datapipes.chunk.stretches import MOST_BUFFER_BYTES, joined, views_of

_LEAST_ROW_BYTES = 512


class WideRows:
    """A part may have gaps between its rows, as one feature of several has."""

    def __init__(self, parts: Sequence[np.ndarray]) -> None:
        self._like, self.row_bytes = parts[0][:0], parts[0][0].nbytes
        spans = [np.lib.stride_tricks.as_strided(p[0].reshape(-1).view(np.uint8), (_span(p),), (1,)) for p in parts]
        self._buffers = [pa.py_buffer(span) for span in spans]
        self._views = np.concatenate(
            [
                views_of(span, number, np.arange(len(part)) * part.strides[0], np.full(len(part), self.row_bytes))
                for number, (part, span) in enumerate(zip(parts, spans, strict=True))
            ]
        )

    @staticmethod
    def suit(parts: Sequence[Column]) -> bool:
        if not all(isinstance(part, np.ndarray) and part.ndim > 1 and part.dtype != object for part in parts):
            return False
        plain = all(p[0].flags.c_contiguous and p.strides[0] >= 0 and _span(p) <= MOST_BUFFER_BYTES for p in parts)
        return plain and len({(p.dtype, p.shape[1:]) for p in parts}) == 1 and parts[0][0].nbytes >= _LEAST_ROW_BYTES

    def take(self, rows: np.ndarray) -> np.ndarray:
        return joined(self._views.take(rows), self._buffers, self._like)


def _span(part: np.ndarray) -> int:
    return (len(part) - 1) * part.strides[0] + part[0].nbytes
