"""Turn what a dataset holds into a column."""

from __future__ import annotations

from functools import cache
from io import BytesIO
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.convert import NUMERIC, Column
from datapipes.chunk.ragged import Ragged
from datapipes.formats.hdf5.datasets import library
from datapipes.plan.spans import edges_of


def picked(array: np.ndarray, pick: str | int | None) -> np.ndarray:
    return array if pick is None else array[pick] if isinstance(pick, str) else array[:, pick]


def as_values(array: np.ndarray, dtype: np.dtype | None, encoding: str) -> Column:
    """`dtype` is that of the items of variable-length arrays. Raises UnicodeError for text in another encoding."""
    if array.dtype.kind in NUMERIC:
        return array
    if dtype is not None:
        values = np.concatenate([row for row in array if len(row)] or [np.zeros(0, dtype)])
        if not dtype.isnative and _forgets_byte_order():
            values = np.concatenate([np.frombuffer(row, dtype) for row in array])
        native = dtype.newbyteorder("=")
        return Ragged(values.astype(native, copy=False), edges_of(list(map(len, array))), native)
    cells = pa.array(array.reshape(-1).tolist(), pa.large_binary())  # from NumPy, Arrow would cut at a zero byte
    if array.dtype.kind == "V":
        return cells
    try:
        text = cells.cast(pa.large_string()) if encoding == "utf-8" else None
    except pa.ArrowInvalid:
        text = None
    if text is None:
        text = pa.array([cell.decode(encoding) for cell in cells.to_pylist()], pa.large_string())
    for size in reversed(array.shape[1:]):
        text = pa.FixedSizeListArray.from_arrays(text, size)
    return text


def undecodable(array: np.ndarray, encoding: str) -> list[int]:
    rows = []
    for number, row in enumerate(array.reshape(len(array), -1).tolist()):
        try:
            for cell in row:
                cell.decode(encoding)
        except UnicodeError:
            rows.append(number)
    return rows


def item_dtype(dtype: np.dtype) -> Any:
    """The type of the items, by its name, if the rows are variable-length arrays."""
    inner = library().check_vlen_dtype(dtype)
    return None if inner in (None, str, bytes) else np.dtype(inner).str


@cache
def _forgets_byte_order() -> bool:
    """Whether this h5py hands out variable-length arrays of the other byte order unswapped, yet marked as native."""
    h5py, swapped = library(), np.dtype("i4").newbyteorder()
    with h5py.File(BytesIO(), "w") as root:
        dataset = root.create_dataset("probe", (1,), h5py.vlen_dtype(swapped))
        dataset[0] = np.array([1, 1], swapped)
        return bool(dataset[:][0][0] != 1)
