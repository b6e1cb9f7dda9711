"""Keep a column's form from chunk to chunk, where a few rows do not show it."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress

import numpy as np

from datapipes.chunk import columns as ops
from datapipes.chunk.chunk import Chunk, chunk_of, columns_of, ids_of
from datapipes.chunk.convert import Column
from datapipes.chunk.ragged import Ragged
from datapipes.errors import DataError, warn


class Widener:
    """Gives each chunk the forms that it would have if it were joined with those before it.

    A map's output for a few rows may be all None, all empty, or by chance all of one shape. `first` is a chunk that
    shows forms which are known beforehand.
    """

    def __init__(self, first: Chunk | None = None) -> None:
        self._examples: dict[str, Column] = {}  # one row of each column
        if first is not None:
            self.widen(first)

    def widen(self, chunk: Chunk) -> Chunk:
        if not len(chunk):
            return chunk
        columns = {name: self._widened(name, column) for name, column in columns_of(chunk).items()}
        return chunk_of(columns, len(chunk), ids_of(chunk))

    def _widened(self, name: str, column: Column) -> Column:
        if name in self._examples:
            example = self._examples[name]
            if _form(example) == _form(column):
                return column
            if isinstance(example, np.ndarray) and isinstance(column, np.ndarray) and _widths_differ(example, column):
                warn(
                    f"Column {name!r} has another width in each chunk, as when a map pads, so it is taken as ragged. "
                    "Let the map return a list of unpadded arrays, or pad to a fixed width."
                )
                example = Ragged.from_dense(example)
            with suppress(DataError):  # kinds that cannot be joined are refused where they meet in a batch
                column = ops.slice_rows(ops.concat(name, [example, column]), 1, len(column) + 1)
        longest = np.diff(column.offsets).argmax() if isinstance(column, Ragged) else 0
        self._examples[name] = ops.take_rows(column, np.array([longest]))
        return column


def _form(column: Column) -> Hashable:
    if isinstance(column, Ragged):
        return column.dtype, column.values.shape[1:], column.axes, column.shapes is None, not column.values.size
    return (column.dtype, column.shape[1:]) if isinstance(column, np.ndarray) else ops.describe(column)


def _widths_differ(first: np.ndarray, second: np.ndarray) -> bool:
    return first.ndim == second.ndim > 1 and first.shape[1:] != second.shape[1:]
