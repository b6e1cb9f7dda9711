"""The arrays of a column joined into one, along their first axis or their last, and the way back."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from datapipes.chunk.columns import Column, describe, view_of
from datapipes.chunk.convert import as_column
from datapipes.chunk.ragged import Ragged
from datapipes.chunk.view import as_bytes
from datapipes.chunk.views.arrow import Lists, null_mask
from datapipes.errors import BadRowError
from datapipes.kernels import gather
from datapipes.plan.spans import edges_of, ranges

_OTHER_AXIS = {0: "If only their last axis differs, pass axis=-1", -1: "If only their first axis differs, pass axis=0"}


class Flat(NamedTuple):
    """Rows of the shape `(*before, length, *after)`."""

    values: np.ndarray  # [items, *after], possibly narrower than dtype
    lengths: np.ndarray  # [rows]
    dtype: np.dtype
    before: tuple[int, ...] = ()


def is_index_name(name: str) -> bool:
    """PyG's convention for the columns that hold node numbers, and have their length in the last axis."""
    return "index" in name or name == "face"


def as_ragged(column: Column) -> Ragged | None:
    """None unless each row is an array of numbers. Lists of lists count if they are rectangular."""
    view = view_of(column)
    if view.holds_objects and set(map(type, column)) <= {list, type(None)}:
        with suppress(pa.ArrowException, OverflowError):
            return as_ragged(as_column(pa.array(view.to_python())))
    if isinstance(view, Lists):
        return _rectangular(view)
    return Ragged.of(column) if view.dtype is not None and len(view.dense_shape) != 1 else None


def _rectangular(lists: Lists) -> Ragged | None:
    """Lists of arrays, if the arrays within each list have one shape."""
    if (items := as_ragged(as_column(lists.list_items()))) is None:
        return None
    counts = lists.lengths()
    item_shapes = items.all_shapes()
    shapes = np.zeros((len(counts), 1 + items.axes), np.int64)
    shapes[:, 0] = counts
    shapes[counts > 0, 1:] = item_shapes[edges_of(counts)[:-1][counts > 0]]
    if (shapes[:, 1:].repeat(counts, axis=0) != item_shapes).any():
        return None
    return Ragged(items.values.reshape(-1), edges_of(shapes.prod(axis=1)), items.dtype, shapes, null_mask(lists.column))


def checked_ids(stage: str, name: str, column: Column) -> Ragged:
    """Rows that must each be a list of whole numbers."""
    rows = as_ragged(column)
    if rows is None or rows.axes != 1 or rows.dtype.kind not in "iu":
        raise TypeError(
            f"{stage} needs a list of ids in each row, but column {name!r} holds {describe(column)}. "
            "Turn text into ids first, with dp.encode_chars or a tokenizer in a map."
        )
    return rows


def lengths_along(name: str, column: Column, axis: int) -> np.ndarray:
    """`axis` is 0, or counts from the end. Past the first, an empty array has the length 0 whatever its shape."""
    arrays = None if axis == 0 else as_ragged(column)
    if arrays is not None and arrays.axes >= -axis:
        shapes = arrays.all_shapes()
        return np.where(shapes.all(axis=1), shapes[:, axis], 0)
    if (lengths := view_of(column).lengths()) is not None:
        return lengths
    raise TypeError(f"Column {name!r} holds {describe(column)}, which have no length. Name a text or ragged column.")


def along_first_axis(name: str, rows: Ragged, cure: str) -> Flat:
    if rows.shapes is None:
        return Flat(rows.values, rows.lengths(), rows.dtype)
    lengths, after = _lengths_and_other_axes(name, rows.shapes, 0, cure)
    return Flat(rows.values.reshape(lengths.sum(), *after), lengths, rows.dtype)


def along_last_axis(name: str, rows: Ragged, edges: np.ndarray, cure: str) -> Flat:
    """The rows between each two `edges` are joined into one array, and those arrays follow each other.

    [[a b] [c d]] and [[e] [f]] lie as a b c d e f. Joined, they are [[a b e] [c d f]], which lies as a b e c d f.
    """
    lengths, before = _lengths_and_other_axes(name, rows.all_shapes(), -1, cure)
    row, line = lines_by_batch(edges, math.prod(before))
    starts = edges_of(lengths)[row] * math.prod(before) + line * lengths[row]
    return Flat(stretches_of(rows.values, starts, lengths[row]), lengths, rows.dtype, before)


def along_axis(name: str, rows: Ragged, axis: int, edges: np.ndarray, cures: Mapping[int, str]) -> Flat:
    """`cures` say for the axes 0 and -1 what to do if the rows' other axes differ."""
    return along_last_axis(name, rows, edges, cures[axis]) if axis else along_first_axis(name, rows, cures[axis])


def lines_by_batch(edges: np.ndarray, lines: int) -> tuple[np.ndarray, np.ndarray]:
    """The order in which `along_last_axis` lays out rows of so many lines: each stretch's row, and its line."""
    counts = np.diff(edges).repeat(lines)
    return ranges(edges[:-1].repeat(lines), counts), np.tile(np.arange(lines), len(edges) - 1).repeat(counts)


def values_and_offsets(name: str, column: Column, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """A copy of all rows' arrays, joined along this axis, and the rows' offsets in it."""
    if view_of(column).all_null:
        return np.zeros(0, np.int64), np.zeros(len(column) + 1, np.int64)
    if (rows := as_ragged(column)) is None:
        raise TypeError(
            f"Column {name!r} holds {describe(column)}, but flat needs an array of numbers in each row. "
            "For text, use chunk.arrow(name) or dp.encode_chars."
        )
    flat = along_axis(name, rows, checked_axis(axis), np.array([0, len(rows)]), _OTHER_AXIS)
    offsets = edges_of(flat.lengths)
    return flat.values.astype(flat.dtype).reshape(*flat.before, offsets[-1], *flat.values.shape[1:]), offsets


def ragged(values: Any, offsets: Any, *, axis: int = 0) -> Ragged:
    """A column whose row `i` is `values[offsets[i]:offsets[i + 1]]`, for a map or a parser to return.

    It is the way back from `chunk.flat`, with no Python work per row. The values are copied.

    Args:
        values: An array or tensor of numbers.
        offsets: One more than there are rows. They rise from 0 to the length of `values`.
        axis: The one that the offsets cut: 0, or -1 for an `edge_index` of [2, edges].

    Example:
        >>> values, offsets = dp.Chunk({"ids": [[1, 2], [3]]}).flat("ids")
        >>> dp.Chunk({"ids": dp.ragged(values * 10, offsets)}).arrow("ids").to_pylist()
        [[10, 20], [30]]
    """
    values = _numbers("values", values)
    offsets = _numbers("offsets", offsets)
    if offsets.ndim != 1 or offsets.dtype.kind not in "iu" or not len(offsets):
        raise TypeError(f"offsets must be whole numbers, one more than there are rows, got {describe(offsets)}.")
    offsets = offsets.astype(np.int64)
    length = values.shape[checked_axis(axis)]
    lengths = np.diff(offsets)
    if offsets[0] != 0 or offsets[-1] != length or (lengths < 0).any():
        falls = f", and fall after place {(lengths < 0).argmax():,}" if (lengths < 0).any() else ""
        raise ValueError(
            f"offsets must rise from 0 to the length of values, which is {length:,}. "
            f"They go from {offsets[0]:,} to {offsets[-1]:,}{falls}."
        )
    if axis == 0 or values.ndim == 1:
        return Ragged(np.array(values, order="C"), offsets, values.dtype)
    lines = math.prod(values.shape[:-1])
    starts = (offsets[:-1, None] + np.arange(lines) * length).reshape(-1)
    shapes = np.column_stack([np.tile(values.shape[:-1], (len(lengths), 1)), lengths])
    return Ragged(stretches_of(values, starts, lengths.repeat(lines)), offsets * lines, values.dtype, shapes)


def _numbers(name: str, given: Any) -> np.ndarray:
    array = as_column(np.asarray(given) if isinstance(given, list | tuple | range) else given)
    if not view_of(array).dense_shape:
        raise TypeError(f"{name} must be an array of numbers, got {describe(array)}.")
    return np.asarray(array)


def checked_axis(axis: int) -> int:
    if axis not in (0, -1):
        raise ValueError(f"axis must be 0 or -1, got {axis!r}.")
    return axis


def _lengths_and_other_axes(name: str, shapes: np.ndarray, axis: int, cure: str) -> tuple[np.ndarray, tuple[int, ...]]:
    """The other axes must agree, except in empty rows."""
    others = shapes[:, :-1] if axis else shapes[:, 1:]
    if len(others) and others[0].all() and (others == others[0]).all():  # as is usual, and far quicker to tell
        return shapes[:, axis], tuple(others[0].tolist())
    filled = shapes.all(axis=1)
    like = filled.argmax() if filled.any() else others.prod(axis=1).argmax()
    if (unlike := filled & (others != others[like]).any(axis=1)).any():
        raise BadRowError(
            int(unlike.argmax()),
            f"column {name!r} has the shape {shapes[unlike.argmax()].tolist()}, and {shapes[like].tolist()} in another "
            f"row, so they cannot be joined along their {'last' if axis else 'first'} axis. {cure}.",
        )
    return np.where(filled, shapes[:, axis], 0), tuple(others[like].tolist())


def stretches_of(values: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """These stretches of the flattened values, joined."""
    stretches = np.column_stack([np.zeros_like(starts), starts, sizes]) * values.itemsize
    return gather((as_bytes(values),), stretches).view(values.dtype)
