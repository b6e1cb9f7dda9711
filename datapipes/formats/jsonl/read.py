"""Turn whole rows into columns of given types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Final, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from datapipes.chunk.convert import is_list, is_number, objects
from datapipes.formats.arrow_arrays import with_leaves
from datapipes.formats.csv.cells import checked_floats, convert
from datapipes.formats.jsonl.layout import Layout
from datapipes.formats.jsonl.values import as_json, exact_value, spelt_value
from datapipes.formats.spellings import respelt

JSON: Final = "json"  # the type of a column of Python objects
ColumnType: TypeAlias = pa.DataType | str


def arrow_table(data: np.ndarray, schema: pa.Schema | None = None, other_keys: str = "ignore") -> pa.Table:
    """Without a schema Arrow infers one, and checks every value."""
    return pyarrow.json.read_json(
        pa.BufferReader(pa.py_buffer(data)),
        # One block, so that a row may have any length and a column is one array.
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        None if schema is None else pyarrow.json.ParseOptions(schema, unexpected_field_behavior=other_keys),
    )


def whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def read_objects(
    layout: Layout, stretches: Sequence[bytes], keys: Sequence[str], renames: Mapping[str, str]
) -> dict[str, np.ndarray]:
    """The columns whose type is `JSON`."""
    if not keys:
        return {}
    values: dict[str, list[Any]] = {key: [] for key in keys}
    for stretch in stretches:
        rows = respelt(exact_value(layout.as_array(stretch)), renames)
        for key, column in values.items():
            column += [row.get(key) for row in rows]
    return {key: objects(column) for key, column in values.items()}


def read_columns(
    layout: Layout, stretches: Sequence[bytes], types: Mapping[str, pa.DataType], renames: Mapping[str, str]
) -> dict[str, pa.Array]:
    """The columns that have Arrow types. Raises `ArrowInvalid` for a value that does not fit.

    `renames` is for keys with several spellings.
    """
    if not types:
        return {}
    if not renames and (table := _with_arrow(layout, stretches, types)) is not None:
        return {key: _converted(whole(table[key]), kind) for key, kind in types.items()}
    if len(stretches) > 1:  # so that one odd row slows only its own block
        by_stretch = [read_columns(layout, [stretch], types, renames) for stretch in stretches]
        return {key: pa.concat_arrays([found[key] for found in by_stretch]) for key in types}
    rows = respelt(spelt_value(layout.as_array(stretches[0])), renames)
    return {key: _from_values([row.get(key) for row in rows], kind) for key, kind in types.items()}


def _with_arrow(layout: Layout, stretches: Sequence[bytes], types: Mapping[str, pa.DataType]) -> pa.Table | None:
    schema = pa.schema([(key, with_leaves(kind, _parsed_as)) for key, kind in types.items()])
    try:
        return arrow_table(layout.joined_for_arrow(stretches), schema)
    except pa.ArrowInvalid:
        return None


def _parsed_as(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_floating(kind):
        return pa.float64()
    return kind if is_number(kind) else pa.string()


def _from_values(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    spelt = pa.array([_spelt(value, kind) for value in values], with_leaves(kind, lambda _: pa.string()))
    return _converted(spelt, kind)


def _spelt(value: Any, kind: pa.DataType) -> Any:
    """The value with text at the leaves of `kind`."""
    if value is None:
        return None
    if not kind.num_fields and not pa.types.is_struct(kind):
        return value if isinstance(value, str) else as_json(value)
    if is_list(kind) and isinstance(value, list):
        inner = kind.value_type
        return [_spelt(item, inner) for item in value]
    if pa.types.is_struct(kind) and isinstance(value, dict):
        return {field.name: _spelt(value.get(field.name), field.type) for field in kind}
    raise pa.ArrowInvalid(f"not {kind}")


def _converted(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if is_list(kind):
        items = _converted(array.values, kind.value_type)
        return pa.ListArray.from_arrays(array.offsets, items, mask=array.is_null()).cast(kind)
    if pa.types.is_struct(kind):
        # Unlike `field`, `flatten` gives null where the whole object is, and not an empty text.
        fields = [_converted(values, field.type) for values, field in zip(array.flatten(), kind, strict=True)]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=array.is_null())
    if array.type == pa.string():
        if not pa.types.is_floating(kind):
            return convert(array, kind, ".")
        array = pc.if_else(pc.equal(array, "NaN"), np.nan, convert(array, pa.float64(), "."))
    return checked_floats(array.cast(kind), array)
