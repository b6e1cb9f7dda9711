"""Find times that Arrow can hold and Python cannot, such as those past the year 9999."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from datapipes.chunk.nested import holds, leaves_of

TIME_CURE = "Convert it in a map, as with chunk.arrow(name).cast(...), or leave it out with columns= or drop=."


def first_time_beyond_python(array: pa.Array) -> tuple[int, str] | None:
    """Its row, and what was found. Rows are tried one by one only if the earliest or the latest time fails."""
    if not holds(array.type, _is_time) or not any(_fault(_extremes(leaf)) for leaf in leaves_of(array)):
        return None
    return next(((row, fault) for row in range(len(array)) if (fault := _fault(array[row : row + 1]))), None)


def beyond_python(kind: pa.DataType, error: Exception) -> str:
    return f"holds {kind} values, of which Python cannot hold one ({error}). Python's dates span the years 1 to 9999"


def _is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))


def _extremes(leaf: pa.Array) -> pa.Array:
    if not _is_time(leaf.type) or leaf.null_count == len(leaf):
        return leaf[:0]
    counts = leaf.drop_null().view(f"int{leaf.type.bit_width}").to_numpy()
    return pa.array(np.array([counts.min(), counts.max()])).view(leaf.type)


def _fault(array: pa.Array) -> str | None:
    try:
        array.to_pylist()
    except (OverflowError, ValueError) as error:  # nanoseconds go through pandas, which raises the second
        return beyond_python(array.type, error)
    return None
