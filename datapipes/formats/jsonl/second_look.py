"""Find in the text what Arrow's inference hides: whether a null was an absent key, and whether 1.0 was written 1."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.formats.jsonl.read import whole
from datapipes.formats.jsonl.values import exact_object
from datapipes.kernels.arrays import as_text

Path = tuple[str | None, ...]  # the keys that lead to a place, with None for the items of a list
_AFTER_KEY = r'[^\\]"\s*:\s*{}\s*[,}}]'  # a quote inside a string follows a backslash
_ITEM = r"[\[,]\s*-?\d+"  # the start of a number in a list


class SecondLook:
    """Tells how the rows of one piece were written.

    Counting in its bytes clears clean data, and only otherwise are the doubtful rows parsed.
    """

    def __init__(self, data: np.ndarray, table: pa.Table, text_of: Callable[[int], bytes]) -> None:
        self._text = as_text(data, np.array([0, len(data)]))
        self._table = table
        self._row = cache(lambda row: exact_object(text_of(row)))

    def lacks_key(self, rows: np.ndarray, path: Path, keys: int) -> bool:
        """Whether any of these rows has an object at `path` with fewer than so many keys."""
        if not len(rows) or self._nulls_are_written:
            return False
        return any(len(value) < keys for value in self._values(rows, path))

    def has_integer(self, rows: np.ndarray, path: Path) -> bool:
        """Whether any of these rows has a number at `path` that is written as an integer."""
        if not len(rows) or (self._integer_items_are_kept if path[-1] is None else self._integers_are_kept):
            return False
        return any(isinstance(value, int) for value in self._values(rows, path))

    @cached_property
    def _nulls_are_written(self) -> bool:
        nulls = sum(values.null_count - absent for values, absent in self._fields())
        return self._count(_AFTER_KEY.format("null")) == nulls

    @cached_property
    def _integers_are_kept(self) -> bool:
        integers = [values for values, _ in self._fields() if pa.types.is_integer(values.type)]
        return self._count(_AFTER_KEY.format(r"-?\d+")) == sum(len(values) - values.null_count for values in integers)

    @cached_property
    def _integer_items_are_kept(self) -> bool:
        items = [_innermost(values) for values, _ in self._fields() if pa.types.is_list(values.type)]
        kept = sum(len(values) - values.null_count for values in items if pa.types.is_integer(values.type))
        if not kept:  # counting all the floats would take longer than parsing them
            return not self._count(_ITEM + r"\s*[,\]]")
        return self._count(_ITEM) - self._count(_ITEM + "[.eE]") == kept

    def _count(self, pattern: str) -> int:
        return int(pc.count_substring_regex(self._text, pattern)[0].as_py())

    def _fields(self) -> Iterator[tuple[pa.Array, int]]:
        """The values of every key at every depth, with how many are null because the whole object is."""
        pending = [(whole(column), 0) for column in self._table.columns]
        while pending:
            yield (field := pending.pop())
            array = _innermost(field[0])
            if pa.types.is_struct(array.type):
                pending += [(values, array.null_count) for values in array.flatten()]

    def _values(self, rows: np.ndarray, path: Path) -> Iterator[Any]:
        """What these rows hold at a place, other than null."""
        for row in np.unique(rows).tolist():
            values: list[Any] = [self._row(row)]
            for key in path:
                inner = chain.from_iterable(values) if key is None else [value.get(key) for value in values]
                values = [value for value in inner if value is not None]
            yield from values


def _innermost(array: pa.Array) -> pa.Array:
    while pa.types.is_list(array.type):
        array = array.flatten()
    return array
