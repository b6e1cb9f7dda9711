"""Keep the parsed rows of a small source in memory, so that further epochs need not parse them."""

from __future__ import annotations

from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np

from datapipes.chunk.chunk import concat_chunks
from datapipes.chunk.gather import Gather
from datapipes.chunk.objects import object_columns
from datapipes.chunk.row_major import by_row
from datapipes.index.index import Index
from datapipes.index.reader import BlockReader, Loaded
from datapipes.index.source import Source
from datapipes.plan.interleaving import Limits


class Kept:
    """The rows are loaded once as many have been asked for as there are, so a single pass or a look pays nothing."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._rows_until_load = int(source.index().row_edges[-1])

    def rows(self, asked: int) -> Gather | None:
        """All of them, or None if they are to be read from the files."""
        is_due = self._rows_until_load <= 0
        self._rows_until_load -= asked
        return self._loaded if is_due else None

    @cached_property
    def _loaded(self) -> Gather | None:
        """Python objects are not kept, since a map may change them."""
        index = self._source.index()
        with closing(BlockReader(self._source, index, 0)) as reader:
            chunks = reader.read(np.arange(index.blocks.shape[1]), np.ones(index.row_edges[-1], bool))
        return None if any(map(object_columns, chunks)) else Gather([by_row(concat_chunks(chunks))])

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, (self._source,)


class KeptReader(BlockReader):
    def __init__(self, kept: Kept, source: Source, index: Index, threads: int, limits: Limits | None) -> None:
        super().__init__(source, index, threads, limits)
        self._kept = kept

    def load(self, blocks: np.ndarray, rows: np.ndarray) -> Loaded:
        kept = self._kept.rows(int(self._index.sizes.rows[blocks].sum()))
        if kept is None:
            return super().load(blocks, rows)
        self._index.check_files(blocks)
        row_numbers = self._index.row_numbers(blocks).take(rows)
        return lambda places: kept.take(row_numbers.take(places))
