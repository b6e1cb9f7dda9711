"""Entries whose rows are joined into one tensor a batch."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np
import torch

from datapipes.chunk.flat import Flat
from datapipes.collate.group import GroupColumn, RowRanges
from datapipes.kernels.buffers import allocate
from datapipes.plan.spans import edges_of, ranges


class Joined(GroupColumn):
    """One tensor a batch. Narrow values are widened only when the group is split, so that a worker sends less."""

    def __init__(self, flat: Flat, edges: np.ndarray) -> None:
        """`edges` are those of the batches, in rows."""
        self.dtype = flat.dtype
        self._before = flat.before
        self._values = np.require(flat.values, requirements=["C", "W"])
        self._offsets = edges_of(flat.lengths)[edges]

    def split(self, row_ranges: RowRanges) -> list[torch.Tensor]:
        values = self._values
        if values.dtype != self.dtype:
            values = allocate(values.shape, self.dtype)
            values[:] = self._values
        bounds = pairwise(self._offsets.tolist())
        if not self._before:
            return [torch.from_numpy(values[start:stop]) for start, stop in bounds]
        lines = math.prod(self._before)
        batches = (values[start * lines : stop * lines].reshape(*self._before, stop - start) for start, stop in bounds)
        return list(map(torch.from_numpy, batches))

    def number_type(self) -> np.dtype | None:
        return self.dtype if self._values.size else None


def starts_in_batch(lengths: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """[rows] where each row starts, among the joined rows of its batch."""
    offsets = edges_of(lengths)
    return offsets[:-1] - offsets[edges[:-1]].repeat(np.diff(edges))


def offsets_entry(lengths: np.ndarray, edges: np.ndarray, dtype: type[np.integer]) -> Joined:
    """For each batch, [rows + 1] offsets from 0."""
    offsets = edges_of(lengths)
    counts = np.diff(edges) + 1
    in_batch = offsets[ranges(edges[:-1], counts)] - offsets[edges[:-1]].repeat(counts)
    if (most := in_batch.max()) > np.iinfo(dtype).max:
        raise ValueError(f"A batch has {most:,} items in a column, more than its offsets can count. Use smaller ones.")
    return Joined(Flat(in_batch.astype(dtype), counts, np.dtype(dtype)), np.arange(len(edges)))
