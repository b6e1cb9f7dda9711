"""Count what stands at each place in the rows of one file."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.chunk.ragged import EXACT_IN_FLOAT
from datapipes.formats.jsonl.second_look import Path, SecondLook
from datapipes.formats.jsonl.values import Number

# For one place in one file: {"seen": {label: count}, "slots": items of its lists, "items": Tally, "fields":
# {key: Tally}}. "huge" is a whole number that a float would round. Nulls are what the counts leave over.
Tally = dict[str, Any]
# The label for what no Arrow type holds: objects with differing keys, a number beyond 64 bits, or deep nesting.
IRREGULAR = "irregular"
_ARROW_LEVELS = 50  # Arrow cannot store a type much deeper
_LABELS = {bool: "bool", str: "text", list: "list", dict: "object"}
_ARROW_LABELS = {pa.float64(): "float", pa.bool_(): "bool"}


def new_tally() -> Tally:
    return {"seen": {}, "slots": 0, "items": None, "fields": {}}


def field_of(tally: Tally, key: str) -> Tally:
    return tally["fields"].get(key) or tally["fields"].setdefault(key, new_tally())


def upgraded_tally(old: Tally) -> Tally | None:
    """From a portable index up to version 2. None if there are objects, of which it knows too little."""
    items = old["items"] and upgraded_tally(old["items"])
    if "object" in old["seen"] or (old["items"] and not items):
        return None
    seen = {IRREGULAR if label == "code" else label: entry[0] for label, entry in old["seen"].items()}
    return old | {"seen": seen, "items": items}


def _note(tally: Tally, label: str, count: int = 1) -> None:
    tally["seen"][label] = tally["seen"].get(label, 0) + count


def _items_of(tally: Tally, count: int) -> Tally:
    tally["slots"] += count
    tally["items"] = tally["items"] or new_tally()
    return tally["items"]


def _label(value: Any) -> str:
    if not isinstance(value, Number):
        return _LABELS[type(value)]
    if not value.lstrip("-").isdigit():
        return IRREGULAR if math.isinf(float(value)) and not value.endswith("Infinity") else "float"
    if len(value) > 20 or not -(2**63) <= (number := int(value)) < 2**63:
        return IRREGULAR
    return "int" if abs(number) <= EXACT_IN_FLOAT else "huge"


def _note_objects(tally: Tally, example: dict[str, Any], count: int = 1) -> None:
    if "object" in tally["seen"] and tally["fields"].keys() != example.keys():
        _note(tally, IRREGULAR)
    _note(tally, "object", count)


def count_value(tally: Tally, value: Any, levels: int = _ARROW_LEVELS) -> None:
    if value is None:
        return
    label = _label(value)
    if label not in ("list", "object"):
        _note(tally, label)
    elif not levels:
        _note(tally, IRREGULAR)
    elif label == "list":
        _note(tally, label)
        items = _items_of(tally, len(value))
        for item in value:
            count_value(items, item, levels - 1)
    else:
        _note_objects(tally, value)
        for key, item in value.items():
            count_value(field_of(tally, key), item, levels - 1)


def is_exact(array: pa.Array, levels: int = _ARROW_LEVELS) -> bool:
    """Whether Arrow's inference cannot have rounded a whole number, and met no deep nesting."""
    if not levels:
        return False
    if pa.types.is_list(array.type):
        return is_exact(array.flatten(), levels - 1)
    if pa.types.is_struct(array.type):
        return all(is_exact(field, levels - 1) for field in array.flatten())
    if pa.types.is_floating(array.type):
        return (pc.max(pc.abs(array)).as_py() or 0) < EXACT_IN_FLOAT
    return not (pa.types.is_unsigned_integer(array.type) or pa.types.is_decimal(array.type))


def count_array(tally: Tally, array: pa.Array, rows: np.ndarray, path: Path, second_look: SecondLook) -> None:
    """Add values that Arrow has parsed to the tally of their place. `rows` has the row of each value."""
    kind = array.type
    count = len(array) - array.null_count
    if not count:
        return
    if pa.types.is_list(kind):
        _note(tally, "list", count)
        items = array.flatten()
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        count_array(_items_of(tally, len(items)), items, np.repeat(rows, lengths), (*path, None), second_look)
    elif pa.types.is_struct(kind):
        fields = {field.name: values for field, values in zip(kind, array.flatten(), strict=True)}
        _note_objects(tally, fields, count)
        if IRREGULAR not in tally["seen"] and second_look.lacks_key(_rows_with_nulls(array, rows), path, len(fields)):
            _note(tally, IRREGULAR)
        for key, values in fields.items():
            count_array(field_of(tally, key), values, rows, (*path, key), second_look)
    elif pa.types.is_integer(kind):
        huge = pc.or_(pc.greater(array, EXACT_IN_FLOAT), pc.less(array, -EXACT_IN_FLOAT)).true_count
        _note(tally, "huge" if huge else "int", count)
    else:
        _note(tally, _ARROW_LABELS.get(kind, "text"), count)  # Arrow takes some text for times
        in_object = any(key is not None for key in path[1:])
        if kind == pa.float64() and in_object and "int" not in tally["seen"]:
            numbers = array.to_numpy(zero_copy_only=False)
            if second_look.has_integer(rows[np.floor(numbers) == numbers], path):
                _note(tally, "int", 0)  # they are counted among the floats


def _rows_with_nulls(objects: pa.Array, rows: np.ndarray) -> np.ndarray:
    """The rows with an object in which some key is null or absent."""
    doubtful = np.zeros(len(objects), bool)
    for values in objects.flatten():
        if values.null_count > objects.null_count:
            doubtful |= pc.and_(values.is_null(), objects.is_valid()).to_numpy(zero_copy_only=False)
    return rows[doubtful]
