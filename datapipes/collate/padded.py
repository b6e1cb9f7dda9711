"""A window's rows, joined and ready to be gathered into batches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from datapipes.chunk import columns as ops
from datapipes.chunk.chunk import Chunk, parts_by_name
from datapipes.chunk.convert import Column
from datapipes.chunk.ragged import Ragged
from datapipes.collate.group import BatchGroup, Padded
from datapipes.collate.padding import Padder
from datapipes.collate.wide import WideRows
from datapipes.errors import listed

MASK = "row_mask"


class PadCollator:
    """`pad_value` is the sink's: one value, one per column, or None."""

    def __init__(self, chunks: Sequence[Chunk], pad_value: Any) -> None:
        parts = parts_by_name(chunks)
        rows = sum(map(len, chunks))
        values = pad_value if isinstance(pad_value, Mapping) else dict.fromkeys(parts, pad_value)
        if unknown := values.keys() - parts.keys():
            raise ValueError(f"pad_value names {listed(sorted(unknown))}, but the columns are {listed(parts)}.")
        self._columns = {name: _joined(name, each, values.get(name, 0)) for name, each in parts.items()}
        self.row_bytes = 8
        for name, column in self._columns.items():
            self.row_bytes += (
                column.row_bytes if isinstance(column, Padder | WideRows) else ops.size_in_bytes(column) // rows
            )
            if isinstance(column, Padder) and f"{name}_length" in parts:
                raise _collision(f"{name}_length", f"Padding {name!r}")

    def group(
        self, rows: np.ndarray, edges: np.ndarray, real: np.ndarray | None, widths: Mapping[str, np.ndarray]
    ) -> BatchGroup:
        """The batches `rows[edges[i]:edges[i + 1]]`. A column not in `widths` is padded to each batch's longest row."""
        columns: dict[str, Column | Padded] = {}
        for name, column in self._columns.items():
            if isinstance(column, Padder):
                lengths = column.lengths[rows]
                width = widths[name] if name in widths else np.maximum.reduceat(lengths, edges[:-1])
                values = column.pad(rows, np.repeat(width, np.diff(edges)) - lengths)
                columns[name], columns[f"{name}_length"] = Padded(values, width.tolist(), column.dtype), lengths
            else:
                columns[name] = ops.take_rows(column, rows)
        if real is not None:
            if MASK in columns:
                raise _collision(MASK, 'uneven="pad"')
            columns[MASK] = real.copy()
        return BatchGroup(edges.tolist(), columns)


def _joined(name: str, parts: Sequence[Column], pad_value: Any) -> Column | Padder | WideRows:
    if WideRows.suit(parts):
        return WideRows(parts)
    regular = all(isinstance(part, Ragged) and part.shapes is None for part in parts)
    if not regular or len({part.values.shape[1:] for part in parts}) > 1 or pad_value is None:
        parts = [ops.concat(name, parts)]
        if not isinstance(parts[0], Ragged) or parts[0].shapes is not None or pad_value is None:
            return parts[0]
    return Padder(name, parts, pad_value)


def _collision(name: str, cause: str) -> ValueError:
    return ValueError(f"{cause} adds the column {name!r}, but there is one already. Rename or drop it in a map.")
