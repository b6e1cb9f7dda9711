"""Find a Parquet column's kind, from the footer where it tells, and give decoded values that kind."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.convert import EXACT_IN_FLOAT, Column, as_column, is_list, is_number
from datapipes.chunk.ragged import Ragged
from datapipes.errors import DataError
from datapipes.files.file import File
from datapipes.formats.kinds import Kind, arrow_kind, conform, kind_of, merge, numbers
from datapipes.formats.parquet.footer import Footer
from datapipes.formats.parquet.groups import stream_group


def column_kind(file: File, footer: Footer, name: str) -> Kind:
    """Types alone do not tell: whole numbers beside nulls become floats, and arrays beside nulls ragged."""
    if values := footer.counted.get(name):
        return kind_of(np.array([values[0], values[-1]], np.int64))
    stored_type = footer.schema.field(name).type
    empty = _unwrapped(pa.nulls(0, stored_type))
    clean = _kind(empty)
    if clean["form"] != "numbers":
        return clean
    clean["empty"] = False
    whole = np.dtype(clean["dtype"]).kind != "f"
    if not whole and clean["shape"] in ([], [None]):
        return clean
    leaves, groups = footer.leaves([name]), range(len(footer.groups))
    known = [stored.statistics for stored in footer.stored(groups, leaves)]
    if all(each is not None and each.has_null_count for each in known) and not _untyped(empty.type):
        nulls = any(each.null_count for each in known)
        huge = _huge(known) if clean["dtype"] in ("int64", "uint64") else False
        if huge is not None and not nulls:
            return {**clean, "huge": huge}
        if huge is False and not clean["shape"]:  # in a list, the count takes in empty and null lists too
            return numbers("float64")
    found = None
    for array in _arrays(file, footer, name):
        try:
            kind = _kind(array)
        except DataError:
            raise _beyond_float(file, name) from None
        merged = merge(found or kind, kind)
        if merged is None and found and (found.get("huge") or kind.get("huge")):
            raise _beyond_float(file, name)
        found = merged or arrow_kind(array.type)  # nulls at an inner level, which only Arrow can hold
    return found or clean


def as_kind(array: pa.Array, kind: Kind) -> Column:
    if isinstance(array, pa.DictionaryArray) and kind["form"] in ("text", "bytes"):
        return pa.DictionaryArray.from_arrays(array.indices, as_kind(array.dictionary, kind), safe=False)
    array = _unwrapped(array)
    return conform(array if kind["form"] == "arrow" else _column(array), kind)


def _arrays(file: File, footer: Footer, name: str) -> Iterator[pa.Array]:
    for group, metadata in enumerate(footer.groups):
        for table in stream_group(file, footer, group, footer.leaves([name])) if metadata.num_rows else ():
            yield from map(_unwrapped, table.column(0).chunks)


def _huge(known: list[Any]) -> bool | None:
    """Whether a float would round some value, or None where the statistics do not say."""
    filled = [each for each in known if each.num_values]
    if not all(each.has_min_max for each in filled):
        return None
    return any(each.max > EXACT_IN_FLOAT or each.min < -EXACT_IN_FLOAT for each in filled)


def _untyped(kind: pa.DataType) -> bool:
    """Lists that were all empty are saved with items of no type."""
    return _untyped(kind.value_type) if is_list(kind) else bool(pa.types.is_null(kind))


def _beyond_float(file: File, name: str) -> DataError:
    return DataError(
        f"{file.path}: column {name!r} has nulls beside whole numbers that a float cannot hold. "
        "Fill the nulls, save it as text, or leave it out with columns=."
    )


def _kind(array: pa.Array) -> Kind:
    column = _column(array)
    kind = kind_of(column)
    if isinstance(column, Ragged) and is_list(array.type) and not pa.types.is_fixed_size_list(array.type):
        kind["shape"] = [None, *column.values.shape[1:]]
    if kind.get("empty") and not _untyped(array.type):
        kind["empty"] = False
    return kind


def _unwrapped(array: pa.Array) -> pa.Array:
    """Whether an extension type is known depends on what has been imported, so only tensors count."""
    if pa.types.is_dictionary(array.type):
        return array.dictionary_decode()
    tensor = isinstance(array.type, pa.FixedShapeTensorType) and is_number(array.type.value_type)
    return array.storage if isinstance(array, pa.ExtensionArray) and not tensor else array


def _column(array: pa.Array) -> Column:
    if not isinstance(array.type, pa.FixedShapeTensorType):
        return as_column(array)
    flat, shape = as_column(array.storage), array.type.shape
    order = [0, *(axis + 1 for axis in array.type.permutation or range(len(shape)))]
    if not isinstance(flat, Ragged):
        return np.ascontiguousarray(flat.reshape(len(flat), *shape).transpose(order))
    present = Ragged.from_dense(flat.values.reshape(-1, *shape).transpose(order))
    offsets = flat.offsets // math.prod(shape) * shape[order[1] - 1]
    return Ragged(present.values, offsets, flat.dtype, None, flat.missing)
