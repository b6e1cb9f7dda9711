"""Turn whole CSV rows into Arrow columns."""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

from datapipes.formats.csv.cells import FALSE, MISSING, TRUE, with_nulls
from datapipes.formats.lines import LF, positions_of

_SAMPLE_BYTES = 1 << 13
_LONG_CELL_BYTES = 12  # on average. Below that, Arrow's reader is the faster one.


@dataclass(frozen=True)
class Layout:
    delimiter: str
    width: int
    decimal: str


def split_rows(
    data: np.ndarray, made_from: Sequence[bytes], layout: Layout, types: dict[int, pa.DataType], check_utf8: bool
) -> dict[int, pa.Array]:
    """The columns at the places in `types`. Raises `ArrowInvalid` for a row that does not fit.

    `made_from` holds the bytes of `data`, in the form that is quickest to search.
    """
    sample = data[:_SAMPLE_BYTES].tobytes()
    long_cells = (sample.count(layout.delimiter.encode()) + sample.count(b"\n")) * _LONG_CELL_BYTES <= len(sample)
    if long_cells and layout.width <= 32 and layout.decimal == "." and not any(b'"' in each for each in made_from):
        cells = _cut_cells(data, layout, crlf=any(b"\r" in each for each in made_from))
        if cells is not None:
            return {place: _column(*cells, place, kind, check_utf8) for place, kind in types.items()}
    if sample.startswith(codecs.BOM_UTF8):  # Arrow would drop it, but here it is part of a cell
        data = np.insert(data, 0, LF)
    return _read_with_arrow(data, layout, types, check_utf8)


def _cut_cells(data: np.ndarray, layout: Layout, crlf: bool) -> tuple[pa.Array, int] | None:
    """View rows without quotes as cell, separator, cell, separator, and say how many of these make a row.

    Arrow's reader looks at each byte in turn, while this searches many at a time. Returns None for irregular rows.
    """
    line_end = b"\r\n" if crlf else b"\n"
    pattern = np.frombuffer(layout.delimiter.encode() * (layout.width - 1) + line_end, np.uint8)
    marks = positions_of(data, layout.delimiter.encode() + line_end)
    if not len(marks) or len(marks) % len(pattern) or marks[-1] != len(data) - 1:
        return None
    rows = marks.reshape(-1, len(pattern))
    if (data[rows] != pattern).any() or (crlf and (rows[:, -1] - rows[:, -2] != 1).any()):
        return None
    if layout.width == 1 and (np.diff(rows[:, -1], prepend=-1) == len(line_end)).any():  # blank lines
        return None
    offsets = np.zeros(2 * len(marks) + 1, np.int32)
    offsets[1::2], offsets[2::2] = marks, marks + 1
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), 2 * len(marks), buffers), 2 * len(pattern)


def _column(cells: pa.Array, per_row: int, place: int, kind: pa.DataType, check_utf8: bool) -> pa.Array:
    column = cells.take(np.arange(2 * place, len(cells), per_row))
    if check_utf8:
        column.validate(full=True)
    if kind == pa.string():
        return column
    return (column if pa.types.is_integer(kind) else with_nulls(column)).cast(kind)


def _read_with_arrow(
    data: np.ndarray, layout: Layout, types: dict[int, pa.DataType], check_utf8: bool
) -> dict[int, pa.Array]:
    names = [*map(str, range(layout.width))]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(data)),
        # One block: Arrow's own cutting can lose a byte of a quoted line break.
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True),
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
    columns = zip(types, table.columns, strict=True)
    return {place: c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for place, c in columns}
