"""The op, and the rows after it.

A window belongs to the block of its first row. The rows are mapped and held once, and copied for each window only when
that is taken.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of, concat_chunks, ids_or_places, views_of
from datapipes.chunk.columns import Column, View, view_of
from datapipes.chunk.convert import as_column, objects
from datapipes.chunk.flat import stretches_of
from datapipes.chunk.widening import Widener
from datapipes.errors import DataError
from datapipes.files.file import listed_paths
from datapipes.ops.op import Op, OpRows
from datapipes.ops.sliding_windows.series import Series, SeriesKeys
from datapipes.plan.order import Sizes
from datapipes.plan.spans import change_edges, edges_of, ranges
from datapipes.rows.chunking import in_chunks
from datapipes.rows.rows import Reader, Rows, Selection, Take
from datapipes.rows.transform import Taken
from datapipes.survey.rows import surveyed, with_transform


@dataclass(frozen=True)
class SlidingWindows(Op):
    length: int
    stride: int
    by: str | None
    name = "sliding_windows"

    @property
    def overlaps(self) -> bool:  # type: ignore[override]
        return self.stride < self.length

    def __str__(self) -> str:
        return f"{self.name}({self.length}, stride={self.stride}, by={self.by!r})"

    def key(self) -> tuple[Any, ...]:
        return self.name, self.length, self.stride, self.by

    def wrap(self, rows: Rows) -> Rows:
        return WindowRows(with_transform(rows, SeriesKeys(self.by)), self)


class WindowRows(OpRows):
    _op: SlidingWindows

    @cached_property
    def _row_edges(self) -> np.ndarray:
        """[blocks + 1] among the inner rows."""
        return edges_of(self.inner.sizes(0).rows)

    @cached_property
    def _series(self) -> Series:
        rows = self._rows_by_file() if self._op.by is None else self._rows_by_value()
        if rows.max() < self._op.length:
            unit = "file" if self._op.by is None else f"value of {self._op.by!r}"
            raise DataError(
                f"{self._op} gives no window: no {unit} has more than {rows.max():,} row(s) in "
                f"{listed_paths(self.source.files())}. Pass a smaller length, or another by=."
            )
        return Series(rows, self._op.length, self._op.stride)

    @cached_property
    def _window_edges(self) -> np.ndarray:
        return self._series.windows_before(self._row_edges)

    @cached_property
    def _sizes(self) -> Sizes:
        """A block holds the first rows of the next ones too."""
        inner = self.inner.sizes(0)
        nbytes = np.maximum(inner.nbytes, surveyed(self.inner).survey.held_bytes)
        further = self._op.length - 1
        nbytes = nbytes + further * (nbytes.sum() // inner.rows_read.sum())
        return replace(inner, rows=np.diff(self._window_edges), nbytes=nbytes, unfiltered=inner.rows_read + further)

    def sizes(self, epoch: int) -> Sizes:
        return self._sizes

    def identity(self) -> dict[str, Any]:
        return self.identity_with(self._op.name, [self._op.length, self._op.stride, self._series.rows])

    def load(self, selection: Selection, reader: Reader) -> Take:
        reader.blocks.may_repeat = True  # a block that windows reach into has windows of its own
        windows = ranges(self._window_edges[selection.blocks], self._sizes.rows[selection.blocks])
        first_rows = self._series.first_rows(windows)
        is_wanted = np.zeros(len(windows), bool)
        is_wanted[selection.rows] = True
        rows = _covered(np.sort(first_rows[is_wanted]), self._op.length)
        held = self._mapped(rows, reader)
        places = rows.searchsorted(first_rows).take(selection.rows)
        views = {name: _contiguous(view) for name, view in views_of(held).items()}

        def take(taken: np.ndarray) -> Taken:
            starts = places.take(taken)
            ids = ids_or_places(held).take(starts)
            if selection.copies is not None:
                ids = replace(ids, variants=ids.all_variants() ^ selection.copies[taken].astype(np.uint64))
            columns = {
                name: view.take(starts) if name == self._op.by else _windows_of(view, starts, self._op.length)
                for name, view in views.items()
            }
            return Taken.of(chunk_of(columns, len(starts), ids), shared=True)

        return take

    def _mapped(self, rows: np.ndarray, reader: Reader) -> Chunk:
        """These inner rows, which rise."""
        in_blocks = np.diff(rows.searchsorted(self._row_edges))
        blocks = np.flatnonzero(in_blocks)
        shifts = edges_of(np.diff(self._row_edges)[blocks])[:-1] - self._row_edges[blocks]
        take = self.inner.load(Selection(blocks, rows + shifts.repeat(in_blocks[blocks])), reader)
        widener = Widener()
        return concat_chunks([widener.widen(taken.chunk) for _, taken in in_chunks(take, len(rows))])

    def _rows_by_file(self) -> np.ndarray:
        if not self.source.keeps_files:
            raise TypeError(
                "A store or cache does not know where its source's files ended, so sliding_windows needs by= there. "
                'Parse with origin=True and pass by="file", or put sliding_windows before the cache.'
            )
        first_rows = np.array(list(map(self.inner.first_row_number, range(len(self._row_edges) - 1))))
        files, _ = self.source.index().origins(first_rows)
        return np.diff(self._row_edges[change_edges(files)])

    def _rows_by_value(self) -> np.ndarray:
        inner = surveyed(self.inner)
        hashes, rows = inner.survey.summaries[SeriesKeys.label]
        _, firsts = np.unique(hashes, return_index=True)
        if len(firsts) < len(hashes):
            row = edges_of(rows)[np.setdiff1d(np.arange(len(hashes)), firsts)[0]]
            block = int(self._row_edges.searchsorted(row, "right")) - 1
            raise DataError(
                f"{inner.describe_row(block, row - self._row_edges[block])}: its value of {self._op.by!r} returns "
                f"after another, so the rows of a series do not follow each other. Sort the data by {self._op.by!r} "
                "and then by time, and save it again."
            )
        return rows


def _covered(starts: np.ndarray, length: int) -> np.ndarray:
    """The rows that lie in any of the windows with these rising starts."""
    return ranges(starts, np.minimum(np.diff(starts, append=starts[-1:] + length), length))


def _contiguous(view: View) -> View:
    return view_of(np.ascontiguousarray(view.column)) if view.dense_shape else view


def _windows_of(view: View, starts: np.ndarray, length: int) -> Column:
    if view.dense_shape:
        width = view.column[0].size
        values = stretches_of(view.column, starts * width, np.full(len(starts), length * width))
        return values.reshape(len(starts), length, *view.dense_shape[1:])
    items = view_of(view.take((starts[:, None] + np.arange(length)).reshape(-1)))
    if view.holds_objects:
        return objects(items.column.reshape(-1, length).tolist())
    return as_column(pa.LargeListArray.from_arrays(np.arange(len(starts) + 1) * length, items.to_arrow()))
