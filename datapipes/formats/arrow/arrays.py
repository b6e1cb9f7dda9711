"""Bring Arrow's many layouts down to the plain ones, and find what an array holds and weighs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.chunk.convert import is_bytes, is_list, is_number, is_text
from datapipes.chunk.ragged import bytes_of
from datapipes.errors import DataError
from datapipes.files.file import File
from datapipes.formats.kinds import Kind, _huge, arrow_kind, merge
from datapipes.formats.parquet.columns import _beyond_float, _kind
from datapipes.plan.spans import edges_of

_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
_LIST_VIEWS = pa.ListViewType | pa.LargeListViewType
_INDIRECT = pa.DictionaryType | pa.RunEndEncodedType | _LIST_VIEWS


def is_plain(kind: pa.DataType) -> bool:
    """Whether an extension type is known depends on what has been imported, so only tensors stay."""
    if type(kind) is pa.DataType:  # one with no parameters
        return kind.id not in _VIEWS
    if isinstance(kind, pa.BaseExtensionType):
        return isinstance(kind, pa.FixedShapeTensorType) and is_number(kind.value_type)
    if isinstance(kind, _INDIRECT):
        return False
    return pa.types.is_union(kind) or all(is_plain(kind.field(number).type) for number in range(kind.num_fields))


def plain(array: pa.Array) -> pa.Array:
    """The same values with no dictionary, view, run-end encoding or extension type, at any depth."""
    kind = array.type
    if is_plain(kind):
        return array
    if isinstance(kind, pa.BaseExtensionType):
        return plain(array.storage)
    if pa.types.is_dictionary(kind):
        return plain(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        runs = np.searchsorted(array.run_ends.to_numpy(), np.arange(len(array)) + array.offset, "right")
        return plain(array.values).take(runs)
    if kind.id in _VIEWS:
        return array.cast(_VIEWS[kind.id])
    mask = array.is_null() if array.null_count else None
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(list(map(plain, array.flatten())), [each.name for each in kind], mask=mask)
    if pa.types.is_fixed_size_list(kind):
        items = array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size)
        return pa.FixedSizeListArray.from_arrays(plain(items), kind.list_size, mask=mask)
    lists = as_lists(array)
    offsets, items = edges_of(pc.list_value_length(lists).fill_null(0).to_numpy()), lists.flatten()
    if pa.types.is_map(kind):
        return pa.MapArray.from_arrays(offsets.astype(np.int32), *map(plain, items.flatten()), mask=mask)
    if pa.types.is_list(kind):
        return pa.ListArray.from_arrays(offsets.astype(np.int32), plain(items), mask=mask)
    return pa.LargeListArray.from_arrays(offsets, plain(items), mask=mask)


def as_lists(array: pa.Array) -> pa.Array:
    """A map as lists of pairs, since Arrow's functions for lists do not take it."""
    return array.cast(pa.list_(array.type.field(0))) if pa.types.is_map(array.type) else array


def joined(arrays: Sequence[pa.Array]) -> pa.Array:
    """One plain array, with memory of its own."""
    return pa.concat_arrays(arrays if is_plain(arrays[0].type) else list(map(plain, arrays)))


def weight(array: pa.Array) -> int:
    """The bytes of the plain values. Saved states rest on this measure, which ignores how Arrow lays them out."""
    kind = array.type
    if pa.types.is_primitive(kind) or isinstance(kind, pa.FixedSizeBinaryType):
        return len(array) * max(int(kind.bit_width) // 8, 1)
    if is_text(kind) or is_bytes(kind):
        return 8 * len(array) + len(bytes_of(array)[0])
    if isinstance(kind, pa.BaseExtensionType):
        return weight(array.storage)
    if pa.types.is_dictionary(kind) and len(array.dictionary) < len(array):  # decoded, it may be gigabytes
        values = plain(array.dictionary)
        if is_text(values.type) or is_bytes(values.type):
            return 8 * len(array) + (pc.sum(pc.binary_length(values).take(array.indices)).as_py() or 0)
    if pa.types.is_struct(kind):
        return sum(map(weight, array.flatten()))
    if is_list(kind) or isinstance(kind, pa.MapType | _LIST_VIEWS):
        return 8 * len(array) + weight(as_lists(array).flatten())
    return 8 * len(array) if is_plain(kind) else weight(plain(array))


def kind_with(found: Kind | None, array: pa.Array, file: File, name: str) -> Kind:
    """A column's kind so far, widened for more of its rows. Whole numbers beside nulls become floats, as in Parquet."""
    by_type, is_final = _kind_of_type(array.type if is_plain(array.type) else plain(array[:0]).type)
    if is_final:
        return by_type
    items = array = plain(array)
    while is_list(items.type) and not items.null_count:
        items = items.flatten()
    try:
        if is_number(items.type) and not items.null_count:
            kind = {**by_type, "huge": items.type.bit_width == 64 and _huge(items.to_numpy())}
        else:
            kind = _kind(array)
    except DataError:
        raise _beyond_float(file, name) from None
    merged = merge(found or kind, kind)
    if merged is None and found and (found.get("huge") or kind.get("huge")):
        raise _beyond_float(file, name)
    return merged or arrow_kind(array.type)  # nulls at an inner level, which only Arrow can hold


@lru_cache(256)
def _kind_of_type(stored: pa.DataType) -> tuple[Kind, bool]:
    """With it comes whether every array of that type has this kind."""
    kind = _kind(pa.nulls(0, stored))
    return kind, kind["form"] != "numbers" or (np.dtype(kind["dtype"]).kind == "f" and not kind["shape"])
