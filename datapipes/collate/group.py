"""A group of batches in a few flat arrays, which is cheap to send, and its cutting into the user's batches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from datapipes.chunk.columns import Column, view_of

Batch = dict[str, Any]
RowRanges = list[tuple[int, int]]  # each batch's first row and the row after its last


class GroupColumn(ABC):
    """One entry of all the batches in a group."""

    @abstractmethod
    def split(self, row_ranges: RowRanges) -> list[Any]:
        """Its value in each batch. Make each tensor from its own NumPy slice, or a pickle takes the whole group."""

    def number_type(self) -> np.dtype | None:
        """The dtype of its tensors, if they hold any number."""
        return None


Entries = dict[str, GroupColumn]


@dataclass(frozen=True)
class BatchGroup:
    edges: list[int]  # [batches + 1] in rows
    steps: list[int]  # [batches] of the rank
    columns: Entries

    def row_ranges(self) -> RowRanges:
        return list(pairwise(self.edges))

    def split(self) -> list[Batch]:
        row_ranges = self.row_ranges()
        values = [column.split(row_ranges) for column in self.columns.values()]
        return [dict(zip(self.columns, batch, strict=False)) for batch in zip(*values, strict=True)]


class ByRow(GroupColumn):
    """A column as it is: a tensor for numbers and arrays of one shape, and otherwise a list."""

    def __init__(self, column: Column) -> None:
        self._column = view_of(column).sendable()

    def split(self, row_ranges: RowRanges) -> list[Any]:
        view = view_of(self._column)
        if view.dense_shape:
            return [torch.from_numpy(self._column[start:stop]) for start, stop in row_ranges]
        rows = view.to_python()
        if view.dtype is not None:  # ragged
            rows = [row if row is None else torch.from_numpy(row) for row in rows]
        return [rows[start:stop] for start, stop in row_ranges]

    def number_type(self) -> np.dtype | None:
        return view_of(self._column).number_type()


@dataclass(frozen=True)
class ByBatch(GroupColumn):
    """A Python value for each batch."""

    values: list[Any]

    def split(self, row_ranges: RowRanges) -> list[Any]:
        return self.values
