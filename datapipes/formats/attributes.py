"""Objects as records of their attributes. The loops over the objects run in C, except for `HeteroData`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, repeat
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from datapipes.chunk.chunk import Chunk, chunk_from_rows, chunk_of, values_by_key
from datapipes.chunk.columns import Column, view_of
from datapipes.chunk.convert import as_column, objects
from datapipes.errors import BadRowError
from datapipes.formats.pyg_names import GLOBAL_STORE, column_name
from datapipes.formats.pyg_rules import rule_columns

_EXACT_IN_FLOAT32 = 2**24


def chunk_of_attributes(rows: Sequence[Any]) -> Chunk:
    """A column for each attribute, null where an object lacks it. Dicts are records already."""
    form = _shared_form(rows)
    if form == "dict":
        return chunk_from_rows(rows)
    if isinstance(form, tuple):
        names = dict.fromkeys(chain(form, *map(getattr, rows, repeat("__dict__"), repeat(()))))
        values = {name: list(map(getattr, rows, repeat(name), repeat(None))) for name in names}
    elif form == "hetero":
        values = values_by_key(list(map(_of_all_stores, rows)))
    else:
        values = values_by_key(list(map(attrgetter("_store._mapping") if form == "pyg" else vars, rows)))
    columns = {name: _column(values[name]) for name in values}
    if form in ("pyg", "hetero"):
        columns = {name: _as_in_pyg(name, values[name], column) for name, column in columns.items()}
        columns |= rule_columns(rows, values, columns)
    return chunk_of(columns, len(rows))


def _of_all_stores(graph: Any) -> dict[str, Any]:
    stores = {GLOBAL_STORE: graph.stores[0], **dict(graph.node_items()), **dict(graph.edge_items())}
    return {column_name(key, name): value for key, store in stores.items() for name, value in store.items()}


def _column(values: list[Any]) -> Column:
    try:
        return as_column(values)
    except TypeError:  # tensors that NumPy cannot hold, such as sparse ones
        return objects(values)


def _as_in_pyg(name: str, values: list[Any], column: Any) -> Column:
    """PyG tells Python numbers from tensors of one number, which a column does not."""
    if not view_of(column).dense_shape:
        return column
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {torch.Tensor} and "batch" in name:  # it is shifted as an array is
        return column[:, None]
    if kinds == {float} or (kinds == {float, int} and not (np.abs(column) > _EXACT_IN_FLOAT32).any()):
        return column.astype(np.float32)  # as PyG's models expect
    return column


def _shared_form(rows: Sequence[Any]) -> str | tuple[str, ...]:
    """The first row of each class speaks for that class."""
    classes = list(map(type, rows))
    first, *others = sorted(map(classes.index, set(classes)))
    form = _form(rows[first], first)
    for place in others:
        if _form(rows[place], place) != form:
            raise BadRowError(
                place,
                f"its class is {classes[place].__name__}, whose attributes do not make the same columns as those of "
                f"{classes[first].__name__}. Give all rows one class, or make them dicts.",
            )
    return form


def _form(example: Any, place: int) -> str | tuple[str, ...]:
    """Where objects of this one's type keep their attributes, or else the names of its fields or slots."""
    kind = type(example)
    if issubclass(kind, dict):
        return "dict"
    attributes = getattr(example, "__dict__", {})
    if "_node_store_dict" in attributes:
        return "hetero"
    if hasattr(attributes.get("_store"), "_mapping"):
        return "pyg"
    if names := getattr(kind, "_fields", None) or _slots(kind):
        return tuple(names)
    if not attributes:
        raise BadRowError(place, f"it is {example!r:.40}, which has no attributes. Leave such rows out.")
    return "vars"


def _slots(kind: type) -> list[str]:
    declared = [vars(base).get("__slots__", ()) for base in reversed(kind.__mro__)]
    names = [name for slots in declared for name in ([slots] if isinstance(slots, str) else slots)]
    return [name for name in names if not name.startswith("__")]
