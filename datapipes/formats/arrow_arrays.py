"""Bring Arrow's many layouts down to the plain ones, and find what an array weighs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.chunk.convert import is_bytes, is_list, is_number, is_text
from datapipes.chunk.nested import children_of, with_children, without_views
from datapipes.kernels.arrays import bytes_of

_VIEWS = (pa.string_view().id, pa.binary_view().id)
_LIST_VIEWS = pa.ListViewType | pa.LargeListViewType
_INDIRECT = pa.DictionaryType | pa.RunEndEncodedType | _LIST_VIEWS


def is_plain(kind: pa.DataType) -> bool:
    """Whether a type holds no dictionary, view, run-end encoding or extension type.

    Tensors count as plain. Other extension types do not, since it depends on imports whether Arrow knows them.
    """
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
    if pa.types.is_dictionary(kind):
        return plain(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        runs = np.searchsorted(array.run_ends.to_numpy(), np.arange(len(array)) + array.offset, "right")
        return plain(array.values).take(runs)
    return without_views(with_children(array, [plain(child) for child in children_of(array)]))


def as_lists(array: pa.Array) -> pa.Array:
    """A map as lists of pairs, since Arrow's functions for lists do not take it."""
    return array.cast(pa.list_(array.type.field(0))) if pa.types.is_map(array.type) else array


def with_leaves(kind: pa.DataType, leaf: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """A type with the same lists and structs, around what `leaf` makes of each other type in it."""
    if is_list(kind):
        return pa.list_(with_leaves(kind.value_type, leaf))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, with_leaves(field.type, leaf)) for field in kind])
    return leaf(kind)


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
