"""Count what stands at each place in the rows, and settle one type for it over all files."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.chunk.convert import EXACT_IN_FLOAT
from datapipes.errors import DataError
from datapipes.formats.jsonl.values import MAX_LEVELS, Number, shown

# For one place in one file: {"seen": {label: [count, first line, first value]}, "slots": items of its lists,
# "items": Tally, "fields": {key: Tally}}. "huge" is a whole number that a float would round, and "code" is a number
# that 64 bits cannot hold. Nulls are what the counts leave over.
Tally = dict[str, Any]
_NUMBERS = ("int", "huge", "float", "code")


def new_tally() -> Tally:
    return {"seen": {}, "slots": 0, "items": None, "fields": {}}


def field_of(tally: Tally, key: str) -> Tally:
    return tally["fields"].get(key) or tally["fields"].setdefault(key, new_tally())


def _items_of(tally: Tally, count: int) -> Tally:
    tally["slots"] += count
    tally["items"] = tally["items"] or new_tally()
    return tally["items"]


def _label(value: Any) -> str:
    if not isinstance(value, Number):
        return {bool: "bool", str: "text", list: "list", dict: "object"}[type(value)]
    if not value.lstrip("-").isdigit():
        return "code" if math.isinf(float(value)) and not value.endswith("Infinity") else "float"
    if len(value) > 20 or not -(2**63) <= (number := int(value)) < 2**63:
        return "code"
    return "int" if abs(number) <= EXACT_IN_FLOAT else "huge"


def count_value(tally: Tally, value: Any, line: int) -> None:
    if value is None:
        return
    label = _label(value)
    if label not in tally["seen"]:
        tally["seen"][label] = [0, line, {"list": "a list", "object": "an object"}.get(label) or shown(value)]
    tally["seen"][label][0] += 1
    if label == "list":
        items = _items_of(tally, len(value))
        for item in value:
            count_value(items, item, line)
    elif label == "object":
        for key, item in value.items():
            count_value(field_of(tally, key), item, line)


def is_exact(array: pa.Array, levels: int = MAX_LEVELS) -> bool:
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


def count_array(tally: Tally, array: pa.Array, lines: np.ndarray) -> None:
    """As `count_value`, for values that Arrow has parsed. `lines` has each one's line."""
    kind, count = array.type, len(array) - array.null_count
    if not count:
        return

    def note(label: str, where: pa.Array, count: int, value: str | None = None) -> None:
        if label not in tally["seen"]:
            first = pc.index(where, True).as_py()
            tally["seen"][label] = [0, int(lines[first]), value or shown(array[first].as_py())]
        tally["seen"][label][0] += count

    if pa.types.is_list(kind):
        note("list", array.is_valid(), count, "a list")
        items, lengths = array.flatten(), pc.list_value_length(array).fill_null(0).to_numpy()
        count_array(_items_of(tally, len(items)), items, np.repeat(lines, lengths))
    elif pa.types.is_struct(kind):
        note("object", array.is_valid(), count, "an object")
        for field, values in zip(kind, array.flatten(), strict=True):
            count_array(field_of(tally, field.name), values, lines)
    elif pa.types.is_integer(kind):
        huge = pc.or_(pc.greater(array, EXACT_IN_FLOAT), pc.less(array, -EXACT_IN_FLOAT))
        for label, where in (("int", pc.invert(huge)), ("huge", huge)):
            if where.true_count:
                note(label, where, where.true_count)
    elif pa.types.is_timestamp(kind):
        note("text", array.is_valid(), count, "a date")
    else:
        note({pa.float64(): "float", pa.bool_(): "bool", pa.string(): "text"}[kind], array.is_valid(), count)


def settle_type(
    column: str, tallies: Sequence[tuple[str, Tally]], slots: int, notices: list[str], place: str = ""
) -> tuple[pa.DataType, bool]:
    """The type at a place that occurs `slots` times, and whether its numbers or booleans must become floats."""
    counts: dict[str, int] = {}
    firsts: dict[str, str] = {}  # in the order of the files
    for path, tally in tallies:
        for label, (count, line, value) in sorted(tally["seen"].items(), key=lambda each: each[1][1]):
            counts[label] = counts.get(label, 0) + count
            firsts.setdefault(
                label, f"{path}, line {line:,}: column {column!r} holds {value}{place and ' at ' + place}"
            )
    families = ["number" if label in _NUMBERS else label for label in counts]
    as_text = f"types={{{column!r}: str}}"
    if len(set(families)) > 1:
        odd = next(first for first, family in zip(firsts.values(), families, strict=True) if family != families[0])
        before = {"text": "text", "bool": "booleans"}.get(families[0], f"{families[0]}s")
        numeric = "number" in families and not place
        skip = f', or types={{{column!r}: float}} with on_error="skip" to keep just the numbers' * numeric
        notices.append(
            f"{odd}, after {before}, so all values there are read as text. Pass {as_text} if so meant{skip}."
        )
        return pa.string(), False
    if "code" in counts:
        notices.append(
            f"{firsts['code']}, which is too large for int64, so all values there are read as text. "
            f"Pass {as_text} if so meant, or a type that fits, such as float."
        )
        return pa.string(), False
    if "list" in counts:
        inner = [(path, tally["items"]) for path, tally in tallies if tally["items"]]
        kind, floats = settle_type(column, inner, sum(tally["slots"] for _, tally in tallies), notices, f"{place}[]")
        return pa.list_(kind), floats
    if "object" in counts:
        fields: dict[str, list[tuple[str, Tally]]] = {}
        for path, tally in tallies:
            for key, field in tally["fields"].items():
                fields.setdefault(key, []).append((path, field))
        # Objects stay in Arrow, which holds nulls of any type.
        types = [(key, settle_type(column, own, 0, notices, f"{place}.{key}")[0]) for key, own in fields.items()]
        return pa.struct(types), False
    if "text" in counts or not (counts or place.endswith("[]")):
        return pa.string(), False
    nulls = sum(counts.values()) < slots and "." not in place
    if "huge" in counts and (nulls or "float" in counts):
        cause = firsts.get("float", "some of its values are null or missing")
        raise DataError(
            f"{firsts['huge']}, which a float cannot hold, but the column must be one of floats ({cause}). "
            f"Pass {as_text}, or a float type to accept the rounding."
        )
    return pa.bool_() if "bool" in counts else pa.float64() if "float" in counts else pa.int64(), nulls
