"""A table in memory as the one file of a source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, concat_chunks, slice_chunk, take_chunk
from datapipes.files.file import File, NamedOnly
from datapipes.formats.base import NBYTES, Advance, Format, Scan, Schema
from datapipes.formats.cursors import Cursors
from datapipes.formats.memory.convert import columns_from
from datapipes.formats.memory.snapshot import Snapshot
from datapipes.formats.part import Part


class TableFormat(Format):
    """Holds a copy of `data`.

    A `datasets.Dataset` gives its stored values, with its selection and order. Forked workers and DataLoader2's copies
    of the pipe share the copy, though DataLoader2 briefly needs two more while it pickles the pipe.

    Python objects are pickled, which costs Python work for each row. Their classes need not be importable. The table is
    known by a hash of its column names, types and values. An object counts by its pickled state and its class's name,
    and one that refers to itself also by its class's code and library versions.
    """

    name = "table"

    def __init__(self, data: Any) -> None:
        self.snapshot = Snapshot.of(columns_from(data))

    def file(self) -> File:
        return NamedOnly("the table in memory", "", "", int(self.snapshot.blocks[:, NBYTES].sum()), "")

    def identity(self) -> Any:
        return None

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        return Scan(self.snapshot.blocks, int(self.snapshot.fingerprint, 16))

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        return Schema(dict.fromkeys(self.snapshot.chunk), [None])

    def reads_any_rows(self, detail: Any) -> bool:
        return True

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> Chunk:
        return slice_chunk(self.snapshot.chunk, part.start, part.stop)

    def decode(self, parts: Sequence[Part], fetched: Sequence[Chunk], columns: dict[str, Any]) -> Chunk:
        return self.decode_rows(parts, fetched, columns, None)

    def decode_rows(
        self, parts: Sequence[Part], fetched: Sequence[Chunk], columns: dict[str, Any], rows: np.ndarray | None
    ) -> Chunk:
        """Only the objects of the wanted rows are unpickled."""
        chunk = concat_chunks(fetched)
        return self.snapshot.with_objects(chunk if rows is None else take_chunk(chunk, rows))
