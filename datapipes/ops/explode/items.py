"""`explode` on one chunk: a row for each item of some list columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from datapipes.chunk import columns as ops
from datapipes.chunk.chunk import (
    Chunk,
    chunk_of,
    column_of,
    columns_of,
    concat_chunks,
    detached,
    ids_or_places,
    slice_chunk,
    take_chunk,
)
from datapipes.chunk.convert import Column
from datapipes.chunk.memory import row_weights
from datapipes.chunk.widening import Widener
from datapipes.plan.spans import edges_of, places_in
from datapipes.rows.transform import Fact, Measured


@dataclass(frozen=True)
class Items:
    """Exploded rows. The other columns are held once, and repeated only for the rows that are taken."""

    names: tuple[str, ...]  # of all the columns, in order
    others: Chunk
    items: Chunk
    parents: np.ndarray  # [items] each one's row in `others`
    places: np.ndarray  # [items] each one's place in its list

    @staticmethod
    def concat(parts: Sequence[Items]) -> Items:
        if len(parts) == 1:
            return parts[0]
        firsts = edges_of([len(part.others) for part in parts])
        return Items(
            parts[0].names,
            concat_chunks(list(map(Widener().widen, (part.others for part in parts)))),
            concat_chunks(list(map(Widener().widen, (part.items for part in parts)))),
            np.concatenate([part.parents + first for part, first in zip(parts, firsts, strict=False)]),
            np.concatenate([part.places for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.items)

    def only(self, rows: np.ndarray) -> Items:
        return replace(self, items=take_chunk(self.items, rows), parents=self.parents[rows], places=self.places[rows])

    def cut(self, start: int, stop: int) -> Items:
        """These items and their parents, which hold on to no other rows."""
        parents = self.parents[start:stop]
        others = detached(slice_chunk(self.others, parents[0], parents[-1] + 1))
        items = detached(slice_chunk(self.items, start, stop))
        return Items(self.names, others, items, parents - parents[0], self.places[start:stop].copy())

    def take(self, rows: np.ndarray) -> Chunk:
        others = take_chunk(self.others, self.parents[rows])
        columns = columns_of(others) | columns_of(take_chunk(self.items, rows))
        ids = ids_or_places(others).of_items(self.places[rows])
        return chunk_of({name: columns[name] for name in self.names}, len(rows), ids)


@dataclass(frozen=True)
class ItemCounts(Fact):
    """How many items each row has."""

    columns: tuple[str, ...]
    label = "items"
    dtype = "<u4"
    absent = 0
    covers_filters = True

    def __str__(self) -> str:
        return f"explode({list(self.columns)})"

    def key(self) -> tuple[Any, ...]:
        return "explode", self.columns

    def measure(self, chunk: Chunk) -> np.ndarray:
        for name in self.columns:
            _items_of(name, column_of(chunk, name)[:1])  # text has a length too, but no items
        return ops.equal_lengths("explode needs lists", self.columns, map(chunk.lengths, self.columns))[None]

    def held_bytes(self, chunk: Chunk) -> np.ndarray:
        items = self.items(chunk)
        nbytes = np.array(row_weights(items.others), np.int64)
        np.add.at(nbytes, items.parents, row_weights(items.items))
        return nbytes

    def summary(self, measured: Measured) -> int:
        """The bytes of the other columns."""
        return int(np.sum(row_weights(self.items(measured.chunk).others)))

    def merged(self, summaries: Sequence[int]) -> int:
        return sum(summaries)

    def items(self, chunk: Chunk) -> Items:
        (counts,) = self.measure(chunk)
        items = {name: _items_of(name, column_of(chunk, name)) for name in self.columns}
        others = {name: column for name, column in columns_of(chunk).items() if name not in items}
        return Items(
            tuple(chunk),
            chunk_of(others, len(chunk), ids_or_places(chunk)),
            chunk_of(items, int(counts.sum())),
            np.repeat(np.arange(len(chunk)), counts),
            places_in(counts),
        )


def _items_of(name: str, column: Column) -> Column:
    """The items of all rows, one after the other."""
    items = ops.items_of(column)
    if items is None:
        found = f"column {name!r} holds {ops.describe(column)}"
        raise TypeError(f"explode needs lists or arrays, but {found}. Make lists of it in a map.")
    return items
