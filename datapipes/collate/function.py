"""A `collate_fn` of the user's."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from datapipes.chunk.columns import Column, concat, view_of
from datapipes.collate.collator import Axes, Collator, Parts, Widths
from datapipes.collate.group import BatchGroup, ByBatch, ByRow, Entries
from datapipes.errors import add_note
from datapipes.functions.portable import Portable

_BATCHES = "batches"


class FunctionCollator(Collator):
    def __init__(self, function: Callable[[list[dict[str, Any]]], Any]) -> None:
        self.function = Portable(function, "collate")
        self.name = f"collate({self.function.name})"

    def __repr__(self) -> str:
        return self.function.name

    def gather(self, parts: Parts, edges: np.ndarray, widths: Widths, axes: Axes) -> Entries:
        values = [_by_row(concat(name, parts[name])) for name in parts]
        rows = [dict(zip(parts, row, strict=True)) for row in zip(*values, strict=True)]
        try:
            return {_BATCHES: ByBatch([self.function(rows[start:stop]) for start, stop in pairwise(edges.tolist())])}
        except StopIteration as error:  # which would end, without a word, whatever loop lies above
            raise RuntimeError(f"{self.name} raised StopIteration.") from error
        except Exception as error:
            add_note(error, f"In {self.name}, which gets a list of dicts with the keys {list(parts)}.")
            raise

    def split(self, group: BatchGroup) -> list[Any]:
        return group.columns[_BATCHES].split(group.row_ranges())


def _by_row(column: Column) -> list[Any]:
    """Tensors for arrays, and Python's own values for all else but narrow numbers, which keep their dtype."""
    view = view_of(column)
    if len(view.dense_shape) == 1:
        is_narrow = view.dtype is not None and view.dtype.kind in "iuf" and view.dtype.itemsize < 8
        return list(np.asarray(column)) if is_narrow else view.to_python()
    (values,) = ByRow(column).split([(0, len(column))])
    return list(values)
