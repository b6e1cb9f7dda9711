"""A source and the ops on it."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from datapipes.chunk.chunk import Chunk
from datapipes.chunk.numbering import Numbering
from datapipes.index.source import Source
from datapipes.ops.op import Op
from datapipes.plan.windows import Shuffle
from datapipes.ranks.topology import reading_threads
from datapipes.rows.access import Room
from datapipes.rows.files import FileRows, rows_key
from datapipes.rows.in_order import cut_pieces, load_pieces, transformed
from datapipes.rows.rows import Origin, Reader, Rows
from datapipes.rows.transform import MapContext, Transform


@dataclass(frozen=True)
class Input:
    source: Source
    ops: tuple[Op, ...] = ()
    first_place: int = 0  # the maps and filters before a cache, whose seeds the later ones must not share
    rebuild: bool = False  # whether cached surveys are to be ignored

    def then(self, op: Op) -> Input:
        self.check_next(op.name)
        return replace(self, ops=(*self.ops, op.after(self.ops, self.first_place)))

    def check_next(self, stage: str) -> None:
        """Raise unless the stage of this name may follow."""
        for op in self.ops:
            op.check_next(stage)

    def replacing(self, old: Op, new: Op) -> Input:
        return replace(self, ops=tuple(new if op == old else op for op in self.ops))

    def key(self) -> str:
        """A hash that changes with the rows."""
        return rows_key(self.source, [op.key() for op in self.ops])

    def rows(self, shuffle: Shuffle | None = None, number: int = 0, room: Room | None = None) -> Rows:
        """`number` is the source's, in a mixture."""
        rows: Rows = FileRows(Origin(self.source, shuffle or Shuffle(), number, self.rebuild, room))
        for op in self.ops:
            rows = op.wrap(rows)
        return rows

    def counted(self) -> Input:
        """With counts that hold, even where a map skips rows."""
        return replace(self, ops=tuple(op.counted() for op in self.ops))

    def sources(self) -> list[Source]:
        """Its own, and those that its ops read."""
        return [self.source, *(source for op in self.ops for source in op.sources())]

    def numberings(self) -> list[Numbering]:
        return [
            *self.source.numberings(),
            *(numbering for op in self.ops for numbering in op.numberings([self.source])),
        ]

    def transforms(self) -> list[Transform]:
        """The ops that can work on one chunk at a time."""
        return [transform for op in self.ops if (transform := op.as_transform())]

    def in_order(self) -> tuple[Rows, list[Transform]]:
        """For reading in file order: rows, and the transforms that are left to run. It avoids a survey if it can."""
        transforms = self.transforms()
        if len(transforms) < len(self.ops):
            return self.counted().rows(), []
        return FileRows(Origin(self.source)), transforms

    def chunks(
        self, blocks: range | None = None, seed: int = 0, advance: Callable[[int], None] = lambda _: None
    ) -> Generator[Chunk, None, None]:
        """The rows of epoch 0 in file order: all, or those of some of the blocks that `in_order` has."""
        rows, transforms = self.in_order()
        sizes = rows.sizes(0)
        with (
            closing(Reader(rows.origin, reading_threads(0), MapContext(seed))) as reader,
            closing(load_pieces(rows, cut_pieces(sizes, np.array(blocks or range(len(sizes.rows)))), reader)) as pieces,
        ):
            for piece in pieces:
                yield from transformed(piece.take, piece.rows, transforms, reader.context)
                advance(int(sizes.nbytes[piece.blocks].sum()))
