"""The default collator, which pads ragged columns and adds their lengths."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from datapipes.chunk.columns import Column, concat
from datapipes.chunk.pad_values import padding_of
from datapipes.chunk.ragged import Ragged, common_item_shape
from datapipes.collate.collator import Axes, Collator, Parts, Widths, name_taken
from datapipes.collate.group import ByRow, Entries, GroupColumn, RowRanges
from datapipes.errors import listed
from datapipes.kernels import pad_rows
from datapipes.kernels.buffers import allocate
from datapipes.plan.spans import edges_of


@dataclass(frozen=True)
class PadCollator(Collator):
    pad_value: Any  # one value, one for each column, or None for lists of tensors

    def gather(self, parts: Parts, edges: np.ndarray, widths: Widths, axes: Axes) -> Entries:
        """A column that is not in `widths` is padded to each batch's longest row."""
        by_name = self.pad_value if isinstance(self.pad_value, Mapping) else dict.fromkeys(parts, self.pad_value)
        if unknown := by_name.keys() - parts.keys():
            raise ValueError(f"pad_value names {listed(sorted(unknown))}, but the columns are {listed(parts)}.")
        columns: Entries = {}
        for name, column_parts in parts.items():
            is_padded = by_name.get(name, 0) is not None
            ragged = _paddable(column_parts) if is_padded else []
            if not ragged:
                joined = concat(name, column_parts)  # parts of mixed kinds may join as ragged rows
                ragged = _paddable([joined]) if is_padded else []
                if not ragged:
                    columns[name] = ByRow(joined)
                    continue
            if f"{name}_length" in parts:
                raise name_taken(f"{name}_length", f"Padding {name!r}")
            lengths = np.concatenate([part.lengths() for part in ragged])
            width = widths[name] if name in widths else np.maximum.reduceat(lengths, edges[:-1])
            columns[name] = Padded(name, ragged, width, self.pad_value)
            columns[f"{name}_length"] = ByRow(lengths)
        return columns


def _paddable(parts: Sequence[Column]) -> list[Ragged]:
    """The parts, if their rows differ in the first axis alone."""
    ragged = [part for part in parts if isinstance(part, Ragged)]
    return ragged if len(ragged) == len(parts) and common_item_shape(ragged) is not None else []


class Padded(GroupColumn):
    """Ragged rows that are padded only when their group is split.

    So a worker sends neither padding nor wide ids, and each batch is written once.
    """

    def __init__(self, name: str, parts: Sequence[Ragged], widths: np.ndarray, pad_value: Any) -> None:
        """The parts' items have one shape. `widths` has each batch's, and `pad_value` is the user's."""
        self._parts = parts
        self._widths = widths
        self._pad_value, self._dtype = padding_of(name, parts, pad_value)

    def split(self, row_ranges: RowRanges) -> list[torch.Tensor]:
        item_shape = self._parts[0].values.shape[1:]
        rows = [stop - start for start, stop in row_ranges]
        padded = self._padded(np.repeat(self._widths, rows), math.prod(item_shape))
        tensors = []
        position = 0
        for count, width in zip(rows, self._widths.tolist(), strict=True):
            batch = np.ndarray((count, width, *item_shape), self._dtype, padded, position)
            tensors.append(torch.from_numpy(batch))
            position += batch.nbytes
        return tensors

    def number_type(self) -> np.dtype | None:
        return self._dtype if any(len(part.values) for part in self._parts) else None

    def _padded(self, widths: np.ndarray, item_size: int) -> np.ndarray:
        """All rows at these widths, flat."""
        sizes = widths * item_size
        offsets = edges_of(sizes)
        padded = allocate((int(offsets[-1]),), self._dtype)
        for part, (first, stop) in zip(self._parts, pairwise(edges_of(list(map(len, self._parts)))), strict=True):
            out = padded[offsets[first] : offsets[stop]]
            pad_rows(part.values.reshape(-1), part.offsets * item_size, sizes[first:stop], self._pad_value, out)
        return padded
