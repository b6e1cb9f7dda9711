"""Many numeric columns as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from datapipes.chunk.built_in_map import BuiltInMap
from datapipes.chunk.chunk import Chunk, column_of
from datapipes.chunk.columns import view_of
from datapipes.chunk.convert import as_dtype
from datapipes.errors import BadRowError, column_names
from datapipes.kernels.buffers import allocate


@dataclass(frozen=True)
class StackColumns(BuiltInMap):
    """The map function that `stack_columns` returns."""

    columns: tuple[str, ...]
    into: str
    dtype: np.dtype
    name = "stack_columns"

    @property
    def replaced(self) -> set[str]:
        return set(self.columns) - {self.into}

    def __call__(self, chunk: Chunk) -> dict[str, Any]:
        views = [view_of(column_of(chunk, name)) for name in self.columns]
        for name, view in zip(self.columns, views, strict=True):
            if not view.is_one_number():
                raise TypeError(
                    f"stack_columns needs one number a row, but column {name!r} holds {view.describe()}. "
                    f"Leave it out, or make it a number: in a map, or for CSV with types={{{name!r}: float}}."
                )
        if (matrix := _as_they_lie([view.column for view in views], self.dtype)) is not None:
            return {self.into: matrix.copy()}
        # Columns that lie a multiple of 1 KiB apart would push each other out of the cache while they are transposed.
        stride = len(chunk) | 16  # at least the rows, and never a multiple of 32
        by_column = allocate((len(self.columns), stride), self.dtype)[:, : len(chunk)]
        with np.errstate(over="ignore", invalid="ignore"):
            for stacked, view in zip(by_column, views, strict=True):
                stacked[:] = view.column
        is_converted = any(view.dtype != self.dtype for view in views)
        if is_converted and (self.dtype.kind != "f" or np.isinf(by_column).any()):
            for name, view, stacked in zip(self.columns, views, by_column, strict=True):
                _check_converted(name, view.column, stacked)
        return {self.into: by_column.T}


def _as_they_lie(columns: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray | None:
    """[rows, columns] if they lie side by side in one matrix already, as a window holds them."""
    first = columns[0]
    if first.base is None or first.strides[0] < len(columns) * dtype.itemsize:
        return None
    start = first.ctypes.data
    for place, column in enumerate(columns):
        is_alike = column.base is first.base and column.dtype == dtype and column.strides == first.strides
        if not is_alike or column.ctypes.data != start + place * dtype.itemsize:
            return None
    return np.lib.stride_tricks.as_strided(first, (len(first), len(columns)), (first.strides[0], dtype.itemsize))


def _check_converted(name: str, values: np.ndarray, converted: np.ndarray) -> None:
    """A float type may round the values. Any other change is refused."""
    dtype = converted.dtype
    changed = np.isinf(converted) != np.isinf(values) if dtype.kind == "f" else converted != values
    if changed.any():
        raise BadRowError(
            int(changed.argmax()),
            f"column {name!r} holds {values[changed.argmax()]}, which {dtype} cannot hold. "
            'Pass stack_columns a dtype that can, such as "float64".',
        )


def stack_columns(columns: Sequence[str], *, into: str, dtype: Any = "float32") -> StackColumns:
    """A map function that turns numeric columns into one `[rows, n]` column, which replaces them.

    If a map of your own calls it, name those columns in that map's `drop`.

    Args:
        columns: The columns, in the order that they get in each row.
        into: The name of the result.
        dtype: Its type. A float type rounds, and keeps a missing value as NaN. A value that it cannot hold is an error.

    Example:
        >>> stack = dp.stack_columns(["x", "y"], into="point")
        >>> stack(dp.Chunk({"x": [1, 2], "y": [0.5, 1.5]}))["point"].tolist()
        [[1.0, 0.5], [2.0, 1.5]]
    """
    if isinstance(columns, set | frozenset):
        raise TypeError("stack_columns got a set, whose order differs from process to process. Pass sorted(columns).")
    names = column_names("columns", columns)
    kind = as_dtype(dtype)
    if not names:
        raise ValueError("stack_columns needs at least one column.")
    if not isinstance(into, str):
        raise TypeError(f"into must be the name of a column, got {into!r:.80}.")
    if kind.kind not in "biuf":
        raise ValueError(f'dtype must be a type of real numbers, such as "float32", got {kind}.')
    return StackColumns(names, into, kind)
