"""The kinds of Arrow arrays, and their values as columns: what Parquet, Arrow files and tables in memory share."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
import pyarrow as pa

from datapipes.chunk.convert import Column, as_column, is_list, is_number
from datapipes.chunk.nested import without_views
from datapipes.chunk.ragged import Ragged
from datapipes.errors import DataError
from datapipes.files.file import File
from datapipes.formats.arrow_arrays import is_plain, plain
from datapipes.formats.kinds import Kind, arrow_kind, as_text_option, conform, is_huge, kind_of, merge


def as_kind(array: pa.Array, kind: Kind) -> Column:
    if isinstance(array, pa.DictionaryArray) and kind["form"] in ("text", "bytes"):
        return pa.DictionaryArray.from_arrays(array.indices, as_kind(array.dictionary, kind), safe=False)
    array = unwrapped(array)
    return conform(array if kind["form"] == "arrow" else column_of_array(array), kind)


def widened(found: Kind | None, array: pa.Array, file: File, name: str) -> Kind:
    """A column's kind so far, widened for more of its rows. Whole numbers beside nulls become floats."""
    plain_type = array.type if is_plain(array.type) else plain(array[:0]).type
    clean = kind_of_type(plain_type)
    if clean["form"] != "numbers" or (clean["dtype"].startswith("float") and not clean["shape"]):
        return clean  # whatever the values are
    try:
        kind = _kind_of_numbers(plain(array), clean)
    except DataError:
        raise _beyond_float(file, name) from None
    merged = merge(found or kind, kind)
    if merged is None and found and (found.get("huge") or kind.get("huge")):
        raise _beyond_float(file, name)
    return merged or arrow_kind(plain_type)  # nulls at an inner level, which only Arrow can hold


def _kind_of_numbers(array: pa.Array, clean: Kind) -> Kind:
    """Only an array with nulls needs to be converted. Others have the `clean` kind of their type."""
    items = array
    while is_list(items.type) and not items.null_count:
        items = items.flatten()
    if items.null_count or not is_number(items.type):
        return kind_of_array(array)
    return {**clean, "huge": items.type.bit_width == 64 and is_huge(items.to_numpy())}


def kind_of_type(stored: pa.DataType) -> Kind:
    """The kind of a column of this type that has no nulls."""
    kind = _kind_of_equal_types(stored)  # which may differ in the names of their fields
    return arrow_kind(stored) if kind["form"] == "arrow" else kind


@lru_cache(256)
def _kind_of_equal_types(stored: pa.DataType) -> Kind:
    return kind_of_array(pa.nulls(0, stored))


def is_untyped(kind: pa.DataType) -> bool:
    """Lists that were all empty are saved with items of no type."""
    return is_untyped(kind.value_type) if is_list(kind) else bool(pa.types.is_null(kind))


def _beyond_float(file: File, name: str) -> DataError:
    return DataError(
        f"{file.path}: column {name!r} has nulls beside whole numbers that a float cannot hold. "
        f"Pass {as_text_option(name)} to keep their digits, or types={{{name!r}: float}} to accept the rounding."
    )


def kind_of_array(array: pa.Array) -> Kind:
    column = column_of_array(array)
    kind = kind_of(column)
    if isinstance(column, Ragged) and is_list(array.type) and not pa.types.is_fixed_size_list(array.type):
        kind["shape"] = [None, *column.values.shape[1:]]
    if kind.get("empty") and not is_untyped(array.type):
        kind["empty"] = False
    return kind


def unwrapped(array: pa.Array) -> pa.Array:
    """The values of a dictionary, or the storage of an extension type other than tensors. Only at the top level."""
    if pa.types.is_dictionary(array.type):
        return without_views(array).dictionary_decode()
    return array.storage if isinstance(array, pa.ExtensionArray) and not is_plain(array.type) else array


def column_of_array(array: pa.Array) -> Column:
    if not isinstance(array.type, pa.FixedShapeTensorType):
        return as_column(array)
    flat = as_column(array.storage)
    shape = array.type.shape
    order = [0, *(axis + 1 for axis in array.type.permutation or range(len(shape)))]
    if not isinstance(flat, Ragged):
        return np.ascontiguousarray(flat.reshape(len(flat), *shape).transpose(order))
    present = Ragged.from_dense(flat.values.reshape(-1, *shape).transpose(order))
    offsets = flat.offsets // math.prod(shape) * shape[order[1] - 1]
    return Ragged(present.values, offsets, flat.dtype, None, flat.missing)
