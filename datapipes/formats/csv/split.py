"""Turn whole CSV rows into Arrow columns."""

from __future__ import annotations

import codecs
from typing import Any

import pyarrow as pa
import pyarrow.csv

from datapipes.formats.csv.cells import FALSE, MISSING, TRUE


def split_rows(
    data: Any, delimiter: str, width: int, types: dict[int, pa.DataType], decimal: str, check_utf8: bool
) -> dict[int, pa.Array]:
    """The columns at the places in `types`. Raises `ArrowInvalid` for a row that does not fit."""
    if data[:3] == codecs.BOM_UTF8:  # Arrow would drop it, but here it is part of a cell
        data = b"\n" + data
    names = {place: str(place) for place in types}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        # One block: Arrow's own cutting can lose a byte of a quoted line break.
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=[*map(str, range(width))]),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            include_columns=list(names.values()),
            column_types={names[place]: kind for place, kind in types.items()},
            check_utf8=check_utf8,
            null_values=MISSING,
            true_values=TRUE,
            false_values=FALSE,
            decimal_point=decimal,
        ),
    )
    columns = zip(types, table.columns, strict=True)
    return {place: c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for place, c in columns}
