"""Turn whole CSV rows into Arrow columns."""

from __future__ import annotations

import codecs
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

from datapipes.chunk.ragged import bytes_of
from datapipes.formats.base import check_count
from datapipes.formats.csv.cells import FALSE, MISSING, TRUE, with_nulls
from datapipes.formats.csv.escapes import strictly_escaped
from datapipes.formats.csv.quotes import Dialect
from datapipes.formats.marks import BYTES_A_MARK, CR, LF, QUOTE, SAMPLE_BYTES, TOP_MARK, Marks, marks_of, positions_of

_MOST_CUT_COLUMNS = 32
_BRIEF_BYTES = 64


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    width: int
    decimal: str
    escapes_are_text: bool = False  # outside quotes


def split_rows(
    data: np.ndarray,
    layout: Layout,
    types: dict[int, pa.DataType],
    expected: int,
    rows: np.ndarray | None = None,
    *,
    check_utf8: bool = False,
    scanned: Marks | None = None,
    in_place: Collection[int] = (),
) -> dict[int, pa.Array]:
    """The columns at the places in `types`, of all rows or of some.

    Raises `ArrowInvalid` or `UnlikeIndexError` unless `expected` rows fit.
    A scan passes the marks that it has found. It gets only the start of long words, which tells what they are.
    A text column `in_place` that makes up most of `data` is not copied: it comes as a dictionary array into that.
    """
    dialect = layout.dialect
    usual = layout.decimal == "." and dialect.quote in ('"', None) and dialect.escape is None
    cuts = usual and layout.width <= _MOST_CUT_COLUMNS
    marks = _marks(data, dialect.delimiter.encode(), scanned) if cuts else None
    cells = _cut_cells(data, marks, layout, scanned is not None and not check_utf8) if marks else None
    if cells is not None:
        array, per_row = cells
        check_count(len(array) // per_row, expected)
        firsts = (np.arange(expected) if rows is None else rows) * per_row
        edges, found = bytes_of(array)[1], {}
        for place, kind in types.items():
            own = firsts + 2 * place
            if place in in_place and 2 * (edges[own + 1] - edges[own]).sum() > len(data):
                found[place] = pa.DictionaryArray.from_arrays(own, array, safe=False)
            else:
                found[place] = _typed(array.take(own), kind, check_utf8)
        return found
    data = strictly_escaped(data, dialect, layout.escapes_are_text)
    if data[:3].tobytes() == codecs.BOM_UTF8:  # Arrow would drop it, but here it is part of a cell
        data = np.insert(data, 0, LF)
    table = _read_with_arrow(data, layout, types, check_utf8)
    check_count(len(table), expected)
    columns = zip(types, (table if rows is None else table.take(rows)).columns, strict=True)
    return {place: c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for place, c in columns}


def _marks(data: np.ndarray, delimiter: bytes, scanned: Marks | None) -> Marks | None:
    """Every separator, quote and line end at least. None where cells are so short that Arrow's reader is faster."""
    if delimiter[0] <= TOP_MARK and (marks := scanned or marks_of(data)):
        return marks
    sample = data[:SAMPLE_BYTES].tobytes()
    if b'"' in sample or (sample.count(delimiter) + sample.count(b"\n")) * BYTES_A_MARK > len(sample):
        return None
    places = positions_of(data, delimiter + b'\n\r"')
    return Marks(places, data.take(places))


def _cut_cells(data: np.ndarray, marks: Marks, layout: Layout, brief: bool) -> tuple[pa.Array, int] | None:
    """View rows without quotes as cell, separator, cell, separator, and say how many of these make a row.

    Arrow's reader looks at each byte in turn, while marks are found many at a time. Returns None for irregular rows.
    """
    count = marks.places.searchsorted(len(data))
    places, values = marks.places[:count], marks.values[:count].tobytes()
    if QUOTE in values and layout.dialect.quote:
        return None
    line_end = b"\r\n" if CR in values else b"\n"
    pattern = layout.dialect.delimiter.encode() * (layout.width - 1) + line_end
    if values.translate(None, pattern):  # spaces and the like
        separates = np.isin(marks.values[:count], list(pattern))
        places, values = places[separates], marks.values[:count][separates].tobytes()
    if not values or values != pattern * (len(values) // len(pattern)) or places[-1] != len(data) - 1:
        return None
    rows = places.reshape(-1, len(pattern))
    if len(line_end) > 1 and (rows[:, -1] - rows[:, -2] != 1).any():
        return None
    if layout.width == 1 and (np.diff(rows[:, -1], prepend=-1) == len(line_end)).any():  # blank lines
        return None
    offsets = np.zeros(2 * len(places) + 1, np.int32)
    offsets[1::2], offsets[2::2] = places, places + 1
    if brief:
        starts = offsets[:-1:2]
        words = (data.take(starts) | 32) - np.uint8(ord("a")) < 26
        np.minimum(offsets[1::2], starts + _BRIEF_BYTES, out=offsets[1::2], where=words)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), 2 * len(places), buffers), 2 * len(pattern)


def _typed(column: pa.Array, kind: pa.DataType, check_utf8: bool) -> pa.Array:
    if check_utf8:
        column.validate(full=True)
    if kind == pa.string():
        return column
    return (column if pa.types.is_integer(kind) else with_nulls(column)).cast(kind)


def _read_with_arrow(data: np.ndarray, layout: Layout, types: dict[int, pa.DataType], check_utf8: bool) -> pa.Table:
    names = [*map(str, range(layout.width))]
    return pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(data)),
        # One block: Arrow's own cutting can lose a byte of a quoted line break.
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=layout.dialect.delimiter,
            quote_char=layout.dialect.quote or False,
            escape_char=layout.dialect.escape or False,
            newlines_in_values=True,
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=[names[place] for place in types],
            column_types={names[place]: kind for place, kind in types.items()},
            check_utf8=check_utf8,
            null_values=MISSING,
            true_values=TRUE,
            false_values=FALSE,
            decimal_point=layout.decimal,
        ),
    )
