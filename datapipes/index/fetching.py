"""Fetch rows only when they are taken, from a source that can give any row by its number."""

from __future__ import annotations

import numpy as np

from datapipes.chunk.chunk import Chunk
from datapipes.errors import BadRowError, DataError
from datapipes.index.reader import BlockReader, Loaded


class FetchingReader(BlockReader):
    def load(self, blocks: np.ndarray, rows: np.ndarray) -> Loaded:
        row_numbers = self._index.numbering(blocks)

        def fetch(places: np.ndarray) -> Chunk:
            numbers = row_numbers(rows.take(places))
            try:
                with self.timing():
                    return self._source.format.rows_at(numbers)
            except BadRowError as error:
                raise DataError(f"{self._index.describe_rows(numbers[[error.row]])}: {error}") from None

        return fetch
