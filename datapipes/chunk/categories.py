"""Values to ids, a whole chunk at a time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import repeat
from numbers import Integral, Number
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.built_in_map import BuiltInMap
from datapipes.chunk.chunk import Chunk, column_of
from datapipes.chunk.columns import Column, items_of, view_of
from datapipes.chunk.convert import as_column
from datapipes.chunk.numbering import Numbering, Vocabulary
from datapipes.chunk.ragged import Ragged
from datapipes.chunk.views.arrow import null_mask
from datapipes.plan.spans import edges_of

_KINDS = (str, bytes, (Number, np.bool_))  # a value of one equals none of another


def category_values(name: str, column: Column) -> tuple[pa.Array, np.ndarray | None]:
    """Each row's value, with NaN as null. For a column of lists, all their items, and [rows] how many each has."""
    view = view_of(column)
    if view.holds_objects:
        view = view_of(as_column(view.to_python()))
    items = None if view.all_null else items_of(view.column)
    values = view if items is None else view_of(items)
    lengths = None if items is None else view.lengths()
    if values.is_one_number():
        return pa.array(values.column + 0 if values.is_one_number("f") else values.column, from_pandas=True), lengths
    if not isinstance(values.column, pa.Array) or pa.types.is_nested(values.column.type):
        raise TypeError(
            f"Categories are single values or the items of lists, but column {name!r} holds {view.describe()}. "
            "Make such a column in a map."
        )
    return values.column, lengths


@dataclass(frozen=True, eq=False)
class EncodeCategories(BuiltInMap):
    """The map function that `encode_categories` returns."""

    column: str
    categories: dict[Any, int]
    into: str
    name = "encode_categories"

    def __call__(self, chunk: Chunk) -> dict[str, Any]:
        column = column_of(chunk, self.column)
        values, lengths = category_values(self.column, column)
        ids = np.zeros(len(values), np.int64)
        if values.null_count < len(values):
            encoded = values.dictionary_encode()
            distinct = self._as_keys(encoded.dictionary)
            by_value = np.array([*map(self.categories.get, distinct, repeat(0)), 0], np.int64)
            ids = by_value.take(encoded.indices.fill_null(len(distinct)).to_numpy())
        if lengths is None:
            return {self.into: ids}
        if shape := view_of(column).dense_shape:
            return {self.into: ids.reshape(shape)}
        missing = column.missing if isinstance(column, Ragged) else None
        missing = null_mask(column) if isinstance(column, pa.Array) else missing
        return {self.into: Ragged(ids, edges_of(lengths), ids.dtype, None, missing)}

    def numberings(self) -> list[Numbering]:
        return [Vocabulary(self.column, self.categories)]

    def _as_keys(self, distinct: pa.Array) -> list[Any]:
        """The values in the form of the dict's keys. Those of another kind are refused, or all rows would get 0."""
        values = view_of(distinct).to_python()
        known = next(iter(self.categories), values[0])
        if isinstance(known, np.datetime64 | np.timedelta64):  # which need not hash as Python's times do
            values = list(view_of(distinct).to_numpy())
        if any(isinstance(values[0], kind) != isinstance(known, kind) for kind in _KINDS):
            raise TypeError(
                f"Column {self.column!r} holds values such as {values[0]!r:.40}, but the categories are such as "
                f"{known!r:.40}. Read it with one type in all files, as with types={{{self.column!r}: str}}."
            )
        return values


def encode_categories(column: str, categories: Mapping[Any, int], *, into: str | None = None) -> EncodeCategories:
    """A map function that turns a column's values into `int64` ids, with 0 for all other values and for nulls.

    Args:
        column: A column of single values, or of lists of them.
        categories: A dict from value to id, as `rows.categories(column)` gives it.
        into: The name of the result. By default it replaces the column.

    Example:
        >>> encode = dp.encode_categories("city", {"Oslo": 1, "Lima": 2})
        >>> encode(dp.Chunk({"city": ["Lima", "Pune", None]}))["city"].tolist()
        [2, 0, 0]
    """
    for role, name in ("column", column), ("into", into or column):
        if not isinstance(name, str):
            raise TypeError(f"{role} must be the name of a column, got {name!r:.80}.")
    if not _maps_to_ids(categories):
        raise TypeError(
            f"categories must be a dict from value to whole number, got {categories!r:.80}. For a list, pass "
            "{value: id for id, value in enumerate(values, 1)}."
        )
    return EncodeCategories(column, dict(categories), into or column)


def _maps_to_ids(categories: Any) -> bool:
    if not isinstance(categories, Mapping):
        return False
    return all(issubclass(kind, Integral) for kind in set(map(type, categories.values())))
