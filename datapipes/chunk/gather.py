"""Take rows from many chunks as if they were one. Long values are copied once, straight from where they lie."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from datapipes.chunk.chunk import Chunk, chunk_of, ids_of, parts_by_name
from datapipes.chunk.columns import Column, View, concat, view_of
from datapipes.chunk.row_ids import RowIds
from datapipes.chunk.row_major import alike, by_column
from datapipes.kernels import gather
from datapipes.kernels.buffers import allocate
from datapipes.plan.spans import edges_of

_MANY_ROWS = 1 << 15  # fewer lie in the processor's cache, a column at a time


class Gather:
    """Many chunks, from which rows are taken by their place in the whole.

    With an `order`, row `i` is row `order[i]` of the chunks, and rows that follow each other are quick to take. For
    that, whatever is small is put in order at once. Later it would no longer be in the processor's cache.
    """

    def __init__(self, chunks: Sequence[Chunk], order: np.ndarray | None = None) -> None:
        chunks = [chunk for chunk in chunks if len(chunk)] or chunks[:1]
        if order is not None:
            chunks = alike(chunks, worth_joining=len(order) >= _MANY_ROWS)
        self._columns = {name: _taker(name, parts, order) for name, parts in parts_by_name(chunks).items()}
        ids = RowIds.concat([ids_of(chunk) for chunk in chunks])
        self._ids = ids if order is None else ids and ids.take(order)

    def take(self, rows: np.ndarray) -> Chunk:
        """A chunk that shares no numbers with the given ones."""
        columns = {name: take(rows) for name, take in self._columns.items()}
        return by_column(chunk_of(columns, len(rows), self._ids and self._ids.take(rows)))


class _LongRows:
    """The parts of a column, which stay apart, and a table of where each row's bytes lie."""

    def __init__(self, parts: Sequence[View], order: np.ndarray | None) -> None:
        self._like = parts[0]
        self._data, starts, sizes, shapes = zip(*(part.stretches() for part in parts), strict=True)
        edges = edges_of(list(map(len, starts)))
        narrow = max(map(len, self._data)) < 1 << 31
        table = allocate((edges[-1], 3), np.dtype(np.int32 if narrow else np.int64))  # part, start, size
        for number, (first, stop) in enumerate(pairwise(edges)):
            table[first:stop, 0] = number
            table[first:stop, 1] = starts[number]
            table[first:stop, 2] = sizes[number]
        self._table = _in_order(table, order)
        self._shapes = None if shapes[0] is None else _in_order(np.concatenate(shapes), order)

    def take(self, rows: np.ndarray) -> Column:
        stretches = self._table.take(rows, axis=0)
        shapes = None if self._shapes is None else self._shapes[rows]
        return self._like.from_stretches(gather(self._data, stretches), edges_of(stretches[:, 2]), shapes)


def _in_order(array: np.ndarray, order: np.ndarray | None) -> np.ndarray:
    if order is None:
        return array
    out = allocate((len(order), *array.shape[1:]), array.dtype)
    return array.take(order, axis=0, out=out, mode="clip")  # any other mode would go through a copy


def _taker(name: str, parts: Sequence[Column], order: np.ndarray | None) -> Callable[[np.ndarray], Column]:
    views = list(map(view_of, parts))
    if len(parts) > 1 and sum(view.nbytes for view in views) >= views[0].long_row_bytes * sum(map(len, parts)):
        layouts = {view.layout() for view in views}
        if len(layouts) == 1 and None not in layouts:
            return _LongRows(views, order).take
    joined = view_of(concat(name, parts))
    if joined.holds_objects or len(joined.dense_shape) == 1:
        return _in_order(joined.column, order).take
    return lambda rows: joined.gather(rows if order is None else order[rows])
