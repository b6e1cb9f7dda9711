"""Gather ragged rows and pad them, with one Arrow `take` for many batches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from datapipes.chunk.ragged import Ragged, as_binary, gather, offsets_of

_LONGEST_RUN_BYTES = 4096


class Padder:
    """Holds the rows followed by a run of padding of each length, and picks row, padding, row, padding."""

    def __init__(self, name: str, parts: Sequence[Ragged], pad_value: Any) -> None:
        like = next((part for part in parts if len(part.values)), parts[0])
        item_bytes = like.values.itemsize * math.prod(like.values.shape[1:])
        # The runs take room that grows with the square of the longest, so longer padding is made of several.
        items = sum(len(part.values) for part in parts)
        self._longest = max(min(_LONGEST_RUN_BYTES // item_bytes, math.isqrt(items) // 2), 1)
        runs = offsets_of(np.arange(self._longest + 1))
        column = Ragged.concat(parts, spare=int(runs[-1]))
        values = column.values.astype(_holding(name, column, pad_value), copy=False)
        values[items:] = pad_value
        self.dtype, self.lengths = column.dtype, column.lengths()
        self.row_bytes = 2 * items // len(column) * item_bytes * column.dtype.itemsize // like.values.itemsize
        self._like = values[:0]
        self._binary = as_binary(values, np.concatenate([column.offsets, items + runs[1:]]))

    def pad(self, rows: np.ndarray, padding: np.ndarray) -> np.ndarray:
        """The rows, each followed by its number of padding items."""
        no_padding = len(self.lengths)
        if padding.max() <= self._longest:
            picks = np.empty(2 * len(rows), np.int64)
            picks[0::2], picks[1::2] = rows, no_padding + padding
        else:
            whole, rest = np.divmod(padding, self._longest)
            starts = offsets_of(whole + 2)
            picks = np.full(starts[-1], no_padding + self._longest)
            picks[starts[:-1]], picks[starts[:-1] + 1] = rows, no_padding + rest
        return gather(self._binary, picks, self._like)


def _holding(name: str, column: Ragged, pad_value: Any) -> np.dtype:
    """The narrowest type for the values and the padding."""
    if column.dtype.kind in "fc":
        fits = not math.isfinite(pad_value) or abs(pad_value) <= float(np.finfo(column.dtype).max)
    else:
        low, high = (0, 1) if column.dtype.kind == "b" else (np.iinfo(column.dtype).min, np.iinfo(column.dtype).max)
        fits = low <= pad_value <= high and pad_value == int(pad_value)
    if not fits:
        raise ValueError(
            f"pad_value {pad_value!r} does not fit column {name!r}, which holds {column.dtype}. "
            f"Give the column a wider type, or pass one value per column: pad_value={{{name!r}: 0}}."
        )
    if column.values.dtype == column.dtype or column.dtype.kind in "fc":
        return column.dtype
    return np.promote_types(column.values.dtype, np.min_scalar_type(int(pad_value)))
