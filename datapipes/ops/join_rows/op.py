"""`join_rows` on one chunk."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from datapipes.chunk.chunk import chunk_of, columns_of, ids_of
from datapipes.chunk.columns import concat, take_rows, view_of
from datapipes.chunk.groups import spelt_keys
from datapipes.chunk.memory import estimated_bytes
from datapipes.errors import BadRowError, listed
from datapipes.index.source import Source
from datapipes.ops.join_rows.table import Table, shown_key
from datapipes.ops.op import TransformOp
from datapipes.rows.transform import Applied, MapContext


@dataclass(frozen=True)
class Join(TransformOp):
    table: Table
    missing: str
    name = "join_rows"
    if_no_rows = "join_rows finds a key for none of the {rows}. Check that both sides spell their keys alike."

    @property
    def changes_rows(self) -> bool:  # type: ignore[override]
        """So a key that is missing shows in the survey, before the first step."""
        return self.missing != "null"

    def __str__(self) -> str:
        return f"{self.name}({self.table.shown}, {list(self.table.on)}, missing={self.missing!r})"

    def key(self) -> tuple[Any, ...]:
        return self.name, self.table.key(), self.missing

    def sources(self) -> list[Source]:
        return self.table.sources()

    def fill(self) -> None:
        self.table.opened()

    def apply(self, applied: Applied, context: MapContext) -> None:
        keys = spelt_keys(applied.chunk, self.table.on, self.name)
        matched, found = self.table.look_up(keys)
        if both := [name for name in found if name in applied.chunk]:
            raise ValueError(
                f"Both sides of join_rows have the column(s) {listed(both)}. Leave them out of one with columns=, "
                "rename them in a map, or add them to on=."
            )
        columns = columns_of(found)
        if self.missing == "null":  # with one null in any case, so that all chunks get the same types
            places = np.full(len(keys), len(matched))
            places[matched] = np.arange(len(matched))
            for name, column in columns.items():
                columns[name] = take_rows(concat(name, [column, view_of(column).nulls(1)]), places)
        elif self.missing == "skip":
            applied.keep(matched)
        elif len(matched) < len(keys):
            row = int(np.setdiff1d(np.arange(len(keys)), matched)[0])
            raise BadRowError(
                row,
                f"{self.table.shown} has no row with {shown_key(self.table.on, keys[row].as_py())}. To leave such rows "
                'out, pass missing="skip" to join_rows. To keep them, pass missing="null".',
            )
        applied.chunk = chunk_of(columns_of(applied.chunk) | columns, len(applied.chunk), ids_of(applied.chunk))
        applied.peak_bytes = max(applied.peak_bytes, estimated_bytes(applied.chunk))
