"""Find a Parquet column's kind, from the footer where it tells, and otherwise from its values."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import pyarrow as pa

from datapipes.chunk.nested import holds, is_view
from datapipes.chunk.ragged import EXACT_IN_FLOAT
from datapipes.files.file import File
from datapipes.formats.arrow_arrays import is_plain
from datapipes.formats.columnar import FileColumns
from datapipes.formats.kinds import Kind, Kinds, arrow_kind, numbers, type_from_hex
from datapipes.formats.parquet.footer import Footer
from datapipes.formats.parquet.groups import stream_groups, stream_twice
from datapipes.formats.parquet.int96 import FAR, findings
from datapipes.formats.typed_arrays import is_untyped, kind_of_type, unwrapped


def column_kinds(footer: Footer, columns: FileColumns) -> Kinds:
    """The kinds of a file's columns.

    Those that the footer leaves open are read together, since opening a reader costs time for every column.
    """
    types = columns.types
    stored = [name for name in columns.wanted if name in footer.types]
    times = _int96_findings(columns.file, footer, footer.int96_names.intersection(stored))
    far = [name for name in times if FAR in times[name] and name in types]  # they may not fit that type
    unknown = []
    for name in stored:
        is_converted = name in types and type_from_hex(types[name]) != footer.types[name]
        if not is_converted and name not in far and (kind := _footer_kind(footer, name)):
            columns.found[name] = kind
        else:
            unknown.append(name)
    groups = footer.filled_groups if unknown else []
    for batch in stream_groups(columns.file, footer, groups, footer.leaves(unknown), far):
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            columns.add(name, array)
    for name, found in times.items():
        columns.found[name] = columns.found[name] | dict.fromkeys(sorted(found), True)
    return columns.kinds()


def _footer_kind(footer: Footer, name: str) -> Kind | None:
    """None where the values must be read: whole numbers beside nulls become floats, and arrays beside nulls ragged."""
    stored_type = footer.types[name]
    if not is_plain(stored_type):
        stored_type = unwrapped(pa.nulls(0, stored_type)).type
        if pa.types.is_nested(stored_type) and holds(stored_type, is_view):  # list views stay in Arrow, even of numbers
            return arrow_kind(stored_type)
    clean = kind_of_type(stored_type)
    if clean["form"] != "numbers" or (clean["dtype"].startswith("float") and clean["shape"] in ([], [None])):
        return clean
    leaf = footer.leaves([name])[0]  # numbers have only one
    by_group = [footer.statistics(stored, leaf) for stored in footer.stored(footer.filled_groups, [leaf])]
    if is_untyped(stored_type) or not all(group is not None and group.has_null_count for group in by_group):
        return None
    has_nulls = any(group.null_count for group in by_group)
    huge = _huge(by_group, clean["dtype"]) if clean["dtype"] in ("int64", "uint64") else False
    if huge is not None and not has_nulls:
        return {**clean, "huge": huge}
    if huge is False and not clean["shape"]:  # in a list, the count takes in empty and null lists too
        return numbers("float64")
    return None


def _int96_findings(file: File, footer: Footer, int96: Collection[str]) -> dict[str, set[str]]:
    """INT96 has no statistics, so the values are read."""
    if not int96:
        return {}
    found: dict[str, set[str]] = {name: set() for name in int96}
    for group in footer.filled_groups:
        for fine, coarse in stream_twice(file, footer, group, footer.leaves(int96), int96):
            for name in int96:
                found[name] |= findings(fine[name], coarse[name], footer.by_arrow)
    return found


def _huge(statistics: list[Any], dtype: str) -> bool | None:
    """Whether a float would round some value, or None where the statistics do not say."""
    filled = [group for group in statistics if group.num_values]
    if not all(group.has_min_max for group in filled):
        return None
    if dtype == "uint64":  # raw values are far quicker to get, but signed
        return any(not 0 <= group.max_raw <= EXACT_IN_FLOAT for group in filled)
    return any(group.max_raw > EXACT_IN_FLOAT or group.min_raw < -EXACT_IN_FLOAT for group in filled)
