"""Turn whole lines into Arrow columns of given types."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from datapipes.chunk.convert import is_list, is_number
from datapipes.formats.csv.cells import convert
from datapipes.formats.jsonl.values import as_json, parse_line
from datapipes.formats.lines import join_lines


def arrow_table(data: np.ndarray, schema: pa.Schema | None = None) -> pa.Table:
    """Without a schema Arrow infers one, and checks every value."""
    return pyarrow.json.read_json(
        pa.BufferReader(pa.py_buffer(data)),
        # One block, so that a row may have any length and a column is one array.
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        None if schema is None else pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
    )


def whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def with_leaves(kind: pa.DataType, leaf: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The same lists and objects, around other types."""
    if is_list(kind):
        return pa.list_(with_leaves(kind.value_type, leaf))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, with_leaves(field.type, leaf)) for field in kind])
    return leaf(kind)


def read_columns(pieces: Sequence[bytes], types: Mapping[str, pa.DataType]) -> dict[str, pa.Array]:
    """Raises `ArrowInvalid` for a value that does not fit its type."""
    schema = pa.schema([(key, with_leaves(kind, _parsed_as)) for key, kind in types.items()])
    try:
        table = arrow_table(join_lines(pieces), schema)
    except pa.ArrowInvalid:
        if len(pieces) > 1:  # so that one odd row slows only its own block
            each = [read_columns([piece], types) for piece in pieces]
            return {key: pa.concat_arrays([found[key] for found in each]) for key in types}
        rows = [parse_line(line) for line in pieces[0].splitlines() if line.strip()]
        return {key: _from_values([row.get(key) for row in rows], kind) for key, kind in types.items()}
    return {key: _converted(whole(table[key]), kind) for key, kind in types.items()}


def _parsed_as(kind: pa.DataType) -> pa.DataType:
    return pa.float64() if pa.types.is_floating(kind) else kind if is_number(kind) else pa.string()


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
        fields = [_converted(array.field(field.name), field.type) for field in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=array.is_null())
    if array.type == pa.string():
        if not pa.types.is_floating(kind):
            return convert(array, kind, ".")
        array = pc.if_else(pc.equal(array, "NaN"), np.nan, convert(array, pa.float64(), "."))
    narrow = array.cast(kind)
    if not pc.is_inf(narrow.cast(array.type)).equals(pc.is_inf(array)):
        raise pa.ArrowInvalid("too large for the type")
    return narrow
