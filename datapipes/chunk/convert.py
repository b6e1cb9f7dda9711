"""Turn what users and libraries hand us into columns."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.json_text import JsonType, from_json_text
from datapipes.chunk.nested import without_views
from datapipes.chunk.ragged import Ragged, without_none
from datapipes.chunk.view import objects
from datapipes.chunk.views import Column, view_of
from datapipes.chunk.views.arrow import Arrow, Lists, null_mask
from datapipes.errors import DataError
from datapipes.kernels.buffers import allocate
from datapipes.plan.spans import edges_of

NUMERIC = "biufc"
_TO_NUMPY = methodcaller("numpy", force=True)
_NO_BFLOAT16 = "bfloat16, which NumPy cannot hold: use float32 here and cast after distribute_even"


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def as_column(values: Any) -> Column:
    """A column from NumPy, Arrow, torch, pandas or a sequence, with one value a row."""
    if isinstance(values, Ragged):
        return values
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if isinstance(values, pa.Array):
        return _from_arrow(values)
    if getattr(values, "is_nested", False):
        values = values.unbind()
    if isinstance(values, list | tuple | range):
        return _from_sequence(values)
    if hasattr(values, "isna") and values.ndim == 1:
        if not isinstance(values.dtype, np.dtype):
            held = getattr(values.dtype, "categories", values).dtype
            if not held.name.startswith("period"):  # of which Arrow would keep only the ordinals
                return as_column(pa.array(values))  # pandas' own types, whose nulls NumPy cannot hold
            return objects([None if gone else value for value, gone in zip(values, values.isna(), strict=True)])
        if values.dtype == object:  # where NaN stands for any missing value
            return _from_sequence(values.astype(object).where(values.notna(), None).tolist())
    array = _as_array(values) if hasattr(values, "__array__") else None
    if array is None or array.ndim == 0:
        raise TypeError(f"expected one value a row, as an array or a list, found one {type(values).__name__}")
    mask = np.ma.getmaskarray(values) if isinstance(values, np.ma.MaskedArray) and values.mask.any() else None
    if array.dtype.kind in NUMERIC:
        check_precision(array.dtype)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        return array if mask is None else _masked(array, mask)
    if array.dtype.kind in "Mm":
        array = _in_plain_unit(array)
        if array.ndim == 1:
            return pa.array(array, mask=mask)
    return _from_sequence((array if mask is None else values).tolist())


def as_dtype(given: Any) -> np.dtype:
    """From a NumPy or torch dtype, or its name."""
    if str(given).endswith("bfloat16"):
        raise TypeError(f"dtype is {_NO_BFLOAT16}.")
    return np.dtype(str(given).removeprefix("torch.") if type(given).__module__ == "torch" else given)


def check_precision(dtype: np.dtype) -> None:
    if dtype.char in "gG":
        raise TypeError("found longdouble, which torch cannot hold: use float64 or complex128")


def _in_plain_unit(times: Any) -> Any:
    """Arrow would read a unit such as 10s as 1s."""
    unit, count = np.datetime_data(times.dtype)
    return times if count == 1 else times.astype(f"{times.dtype.kind}8[{unit}]")


def _masked(array: np.ndarray, mask: np.ndarray) -> np.ndarray:
    if array.dtype.kind in "fc":
        return np.where(mask, np.nan, array)
    return _numbers(pa.array(array.ravel(), mask=mask.ravel())).reshape(array.shape)


def _as_array(values: Any) -> np.ndarray:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor):
        if values.dtype == torch.bfloat16:
            raise TypeError(f"found {_NO_BFLOAT16}")
        return values.numpy(force=True)
    return np.asarray(values)


def _as_arrays(values: Sequence[Any], kinds: set[type]) -> Sequence[Any]:
    """Arrays, tensors and None. For plain tensors, the loop runs in C."""
    if kinds == {getattr(sys.modules.get("torch"), "Tensor", None)}:
        with suppress(TypeError):  # a kind that NumPy lacks, of which the slow way tells
            present, missing = without_none(values)
            arrays = np.full(len(values), None)
            arrays[slice(None) if missing is None else ~missing] = objects(list(map(_TO_NUMPY, present)))
            return list(arrays)
    return [value if value is None else _as_array(value) for value in values]


def _stacked(tensors: Sequence[Any]) -> np.ndarray | None:
    """Tensors that are all alike, with no array made for each."""
    with suppress(AttributeError, RuntimeError, TypeError):  # a None, other shapes, or a kind that NumPy lacks
        if len(set(map(attrgetter("dtype"), tensors))) == 1 and tensors[0].numel():
            stacked = allocate((len(tensors), *tensors[0].shape), tensors[0].numpy().dtype)
            sys.modules["torch"].stack(tensors, out=sys.modules["torch"].from_numpy(stacked))
            return stacked
    return None


def _from_sequence(values: Sequence[Any]) -> Column:
    kinds = set(map(type, values)) - {type(None)}
    torch = sys.modules.get("torch")
    array_kinds = (np.ndarray,) if torch is None else (np.ndarray, torch.Tensor)
    if torch is not None and kinds == {torch.Tensor} and (stacked := _stacked(values)) is not None:
        return stacked if stacked.ndim == 1 else Ragged.from_dense(stacked)
    if kinds and all(issubclass(kind, array_kinds) for kind in kinds):
        return _from_arrays(values if kinds == {np.ndarray} else _as_arrays(values, kinds))
    if any(issubclass(kind, array_kinds) for kind in kinds) and kinds & {list, tuple}:  # such as [] for an empty row
        rows = [np.asarray(row) if type(row) in (list, tuple) and _all_numbers(row) else row for row in values]
        if not {list, tuple} & set(map(type, rows)):
            return _from_sequence(rows)
    families = ((str,), (bytes,), (numbers.Real, np.bool_), (list, tuple, np.ndarray))
    if not any(all(issubclass(kind, family) for kind in kinds) for family in families):
        return objects(values)
    if np.timedelta64 in kinds:
        values = [_in_plain_unit(value) if isinstance(value, np.timedelta64) else value for value in values]
    try:
        array = pa.array(values)
    except (pa.ArrowException, OverflowError):
        return objects(values)
    if is_list(array.type):
        inner = array.type.value_type
        if not (is_number(inner) or is_text(inner) or pa.types.is_null(inner)):
            return objects(values)
    return as_column(array)


def _all_numbers(values: Sequence[Any]) -> bool:
    return all(issubclass(kind, numbers.Real) for kind in set(map(type, values)))


def _from_arrays(arrays: Sequence[Any]) -> Column:
    present, missing = without_none(arrays)
    dtypes = set(map(attrgetter("dtype"), present))
    all_axes = set(map(attrgetter("ndim"), present))
    forms = {(axes, dtype.kind in NUMERIC) for axes in all_axes for dtype in dtypes}
    axes, numeric = max(forms)
    if axes > 1 and (1, True) in forms:  # an empty row, written as [], has too few axes
        full = [array for array in present if array.ndim == axes]
        varying = np.ptp([array.shape for array in full], axis=0) > 0
        empty = np.take(full[0], [], axis=int(varying.argmax()))
        arrays = [empty if array is not None and array.shape == (0,) else array for array in arrays]
        forms = {(array.ndim, array.dtype.kind in NUMERIC) for array in arrays if array is not None}
    if len(forms) > 1 or not numeric:
        return objects(arrays)
    if axes == 0 and len(dtypes) == 1 and missing is None:
        return as_column(np.array(arrays))
    if axes == 0:
        return _from_sequence([array if array is None else array[()] for array in arrays])
    ragged = Ragged.from_arrays(arrays)
    check_precision(ragged.values.dtype)
    return ragged


def _from_arrow(array: pa.Array) -> Column:
    if is_number(array.type):
        return _numbers(array)
    if isinstance(array.type, JsonType):
        return from_json_text(array.storage)
    array = without_views(array)
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _from_arrow(array.dictionary_decode())
    if isinstance(kind, pa.FixedShapeTensorType):
        return array.to_numpy_ndarray()
    if not is_list(kind):
        return array
    inner = array.flatten()
    items = np.zeros(0, np.int64) if pa.types.is_null(inner.type) and not len(inner) else _from_arrow(inner)
    if not isinstance(items, np.ndarray):
        return array
    if pa.types.is_fixed_size_list(kind) and not array.null_count:
        return items.reshape(len(array), kind.list_size, *items.shape[1:])
    return Ragged(items, edges_of(Lists(array).lengths()), items.dtype, None, null_mask(array))


def _numbers(array: pa.Array) -> np.ndarray:
    if array.null_count and not pa.types.is_floating(array.type):
        try:
            array = array.cast(pa.float64())
        except pa.ArrowInvalid as error:
            raise DataError(
                f"whole numbers stand beside missing values, and a float cannot hold them all ({error}). "
                "Fill the missing values"
            ) from None
    return array.to_numpy(zero_copy_only=False)


def to_numpy(column: Column) -> np.ndarray:
    return view_of(column).to_numpy()


def to_python(array: pa.Array) -> list[Any]:
    return Arrow(array).to_python()


def to_arrow(column: Column) -> pa.Array:
    return view_of(column).to_arrow()
