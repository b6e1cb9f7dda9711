"""The option `types=` of Parquet and Arrow, whose files store types of their own."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.chunk.convert import is_list
from datapipes.chunk.nested import holds, leaves_of
from datapipes.errors import DataError
from datapipes.files.file import File
from datapipes.formats.arrow_arrays import plain, with_leaves
from datapipes.formats.kinds import Kind, type_from_hex, type_to_hex
from datapipes.formats.type_option import TypeOption
from datapipes.formats.typed_arrays import kind_of_array

FileTypes = dict[str, str]  # plain data: a type in hex for some columns, by one file's names for them


class DeclaredTypes(TypeOption):
    """A type for some columns, or one for all."""

    def added_to(self, identity: Any) -> Any:
        """A format's identity, which stays as it is where no type is declared."""
        return (identity, *self.identity()) if self else identity

    def for_file(self, names: Iterable[str]) -> FileTypes:
        """`names` are all the columns of the file."""
        if self.for_all is not None:
            return dict.fromkeys(names, type_to_hex(self.for_all))
        return {name: type_to_hex(kind) for name, kind in self.of_columns(names).items()}


def as_declared(array: pa.Array, types: FileTypes, file: File, name: str) -> pa.Array:
    """A column's values in the type that the user gave it, if any.

    Only a float type and a timestamp type may round. A plain type for a column of lists is that of their items.
    """
    if name not in types:
        return array
    declared = type_from_hex(types[name])
    array = plain(array)
    if isinstance(array, pa.ExtensionArray) and array.type.value_type == declared:  # tensors
        return array
    wanted = declared if pa.types.is_nested(declared) else _with_items(array.type, declared)
    try:
        options = pc.CastOptions.unsafe(wanted) if pa.types.is_floating(declared) else pc.CastOptions.safe(wanted)
        options.allow_time_truncate = declares_times(types, name)
        converted = array.cast(options=options)
        _check_range(array, converted)
        return converted
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise DataError(
            f"{file.path}: column {name!r} holds {array.type} values that cannot be read as {declared} ({error}). "
            "Pass another type in types=, or convert the column in a map."
        ) from None


def _check_range(array: pa.Array, converted: pa.Array) -> None:
    """Raise `ArrowInvalid` if a cast made an infinity of a finite number, which even Arrow's safe cast does."""
    if converted.type == array.type or not (infinities := _count_infinities(converted)):
        return
    wide = with_leaves(converted.type, lambda leaf: pa.float64() if pa.types.is_floating(leaf) else leaf)
    if infinities > _count_infinities(array.cast(wide, safe=False)):
        raise pa.ArrowInvalid("a value is too large for that type")


def _count_infinities(array: pa.Array) -> int:
    floats = [leaf.to_numpy(zero_copy_only=False) for leaf in leaves_of(array) if pa.types.is_floating(leaf.type)]
    return sum(int(np.count_nonzero(np.isinf(values))) for values in floats)


def declares_times(types: FileTypes, name: str) -> bool:
    """Whether the user has chosen the unit of a column's times."""
    return name in types and holds(type_from_hex(types[name]), pa.types.is_timestamp)


def kind_of_range(values: range, types: FileTypes, file: File, name: str) -> Kind:
    """The kind of a pandas index that is not stored."""
    return kind_of_array(as_declared(pa.array([values[0], values[-1]]), types, file, name))


def _with_items(stored: pa.DataType, items: pa.DataType) -> pa.DataType:
    """The same lists, around another type."""
    if not is_list(stored):
        return items
    inner = _with_items(stored.value_type, items)
    return pa.list_(inner, stored.list_size) if pa.types.is_fixed_size_list(stored) else pa.large_list(inner)
