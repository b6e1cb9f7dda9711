"""Turn the cells of CSV rows into columns of their settled types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from datapipes.chunk.convert import Column, as_column
from datapipes.formats.csv.cells import FLOATS, convert, with_nulls
from datapipes.kernels import parse_numbers
from datapipes.kernels.arrays import Cells, Spelling


class Wanted(NamedTuple):
    place: int  # among the cells of a row
    kind: pa.DataType
    decimal: str
    has_nulls: bool  # of booleans, which then become floats


def wanted_column(place: int, settled: Sequence[Any], declared: pa.DataType | None, decimal: str) -> Wanted:
    """How to read a column, from what `Inference.settled` gave. `decimal` is the mark of those that set none."""
    label = settled[0]
    options = settled[2] if len(settled) > 2 else {}
    kind = declared if label == "declared" else pa.type_for_alias(label.rstrip("?"))
    return Wanted(place, kind, options.get("decimal", decimal), label == "bool?")


def typed_columns(cells: Cells, wanted: dict[str, Wanted]) -> dict[str, Column]:
    """The wanted columns of some rows. Raises `ArrowInvalid` if a cell does not fit its type."""
    alike: dict[tuple[pa.DataType, str], list[str]] = {}
    for name, column in wanted.items():
        alike.setdefault((column.kind, column.decimal), []).append(name)
    found: dict[str, Column] = {}
    for (kind, decimal), names in alike.items():
        if pa.types.is_integer(kind) or kind in FLOATS:
            places = [wanted[name].place for name in names]
            found.update(zip(names, _numbers(cells, places, kind, decimal), strict=True))
        else:
            found.update({name: _other(cells, wanted[name]) for name in names})
    return {name: found[name] for name in wanted}


def _numbers(cells: Cells, places: Sequence[int], kind: pa.DataType, decimal: str) -> np.ndarray:
    """[columns, rows] The kernel reads the plain numbers. Arrow converts what it leaves, such as "NA" or "+1"."""
    dtype = np.dtype(f"f{kind.byte_width}" if kind in FLOATS else np.int64)
    values, spellings = parse_numbers(cells, places, decimal, dtype)
    left = np.zeros(0, np.int64) if spellings.all() else np.flatnonzero(spellings == Spelling.OTHER)
    if kind not in (*FLOATS, pa.int64()):
        values.flat[left] = 0
        values = np.array(pa.array(values.reshape(-1)).cast(kind)).reshape(values.shape)
    if len(left):
        columns, rows = np.divmod(left, cells.rows)
        values.flat[left] = convert(cells.take(rows, np.take(places, columns)), kind, decimal)
    return values


def _other(cells: Cells, wanted: Wanted) -> Column:
    view = cells.view(np.arange(cells.rows), wanted.place)
    if wanted.kind == pa.string() and 2 * cells.sizes(wanted.place).sum() > len(cells.text):
        return view  # it is most of the text, so it is copied only once, when its rows are gathered
    text = view.dictionary_decode()
    if wanted.has_nulls:
        return as_column(with_nulls(text).cast(wanted.kind).cast(pa.float64()))
    return as_column(convert(text, wanted.kind, wanted.decimal))
