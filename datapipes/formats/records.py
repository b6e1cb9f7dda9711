"""Rows of any kind, as a data set gives them or a file of `torch.save` holds them, as columns."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from itertools import repeat
from operator import is_
from typing import Any

from datapipes.chunk.chunk import Chunk, chunk_from_rows, chunk_of, columns_of, convert_columns, own_columns
from datapipes.errors import BadRowError, DataError, listed
from datapipes.formats.ase import ase_fields, is_ase_row
from datapipes.formats.attributes import chunk_of_attributes
from datapipes.formats.pyg_rules import is_pyg, rule_name


def chunk_of_records(records: Any, count: int, names: Sequence[str] | None) -> Chunk:
    """`records` is a list of `count` rows, or a dict of their columns. `names` is the argument `columns`."""
    lengths = set(map(len, records.values())) if isinstance(records, Mapping) else {len(records)}
    if lengths != {count}:
        raise DataError(f"__getitems__ gave {listed(sorted(lengths))} rows for {count:,} numbers. Give one for each.")
    if isinstance(records, Mapping):
        return _selected(chunk_of(own_columns(records), count), names)
    records = list(records)
    forms = {kind: _form(kind) for kind in set(map(type, records)) - {type(None)}}
    form = next((forms[type(record)] for record in records if record is not None), "object")
    has_stray_none = form != "object" and any(map(is_, records, repeat(None)))
    if has_stray_none or set(forms.values()) - {form}:
        row = next(place for place, found in enumerate(records) if forms.get(type(found)) != form)
        raise BadRowError(row, f"it is {records[row]!r:.60}, unlike the other rows. Leave it out of the data set.")
    if form == "tuple":
        return _of_tuples(records, names)
    if form == "object":
        return _of_tuples(list(zip(records)), names or ["item"])
    if form == "attributes":
        return _selected(chunk_of_attributes(records), names)
    if form == "ase":
        return _of_dicts(list(map(ase_fields, records)), names)
    return _of_dicts(records if forms.keys() == {dict} else list(map(dict, records)), names)


def _form(kind: type) -> str:
    if is_ase_row(kind):
        return "ase"
    if is_pyg(kind) or dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        return "attributes"
    if issubclass(kind, Mapping):
        return "mapping"
    return "tuple" if issubclass(kind, tuple | list) else "object"


def _of_tuples(records: Sequence[Any], names: Sequence[str] | None) -> Chunk:
    cure = "Give columns= a name for each" if names else "Give all rows equally many"
    names = names or [f"item_{place}" for place in range(len(records[0]))]
    if set(map(len, records)) != {len(names)}:
        row = next(place for place, record in enumerate(records) if len(record) != len(names))
        raise BadRowError(
            row,
            f"it has {len(records[row]):,} member(s), for the column(s) {listed(names)}. {cure}. "
            "If a row is one list of values, let the data set give it as an array or in a dict.",
        )
    members = zip(*records, strict=True)  # [columns, rows]
    values = dict(zip(names, members, strict=True))
    return chunk_of(convert_columns(values), len(records))


def _of_dicts(records: Sequence[dict[str, Any]], names: Sequence[str] | None) -> Chunk:
    """Fields that are not named are not converted, so they may hold anything."""
    if names is None:
        return chunk_from_rows(records)
    present = set().union(*records)
    values = {name: [record.get(name) for record in records] for name in names if name in present}
    return chunk_of(convert_columns(values), len(records))


def _selected(chunk: Chunk, names: Sequence[str] | None) -> Chunk:
    if names is None:
        return chunk
    found = columns_of(chunk)
    return chunk_of({name: found[name] for name in [*names, *map(rule_name, names)] if name in found}, len(chunk))
