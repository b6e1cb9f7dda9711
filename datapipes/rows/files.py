"""The rows of files or of a store, as they are parsed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from datapipes.chunk.chunk import with_ids
from datapipes.chunk.memory import estimated_bytes
from datapipes.chunk.objects import object_columns
from datapipes.chunk.row_ids import COPY_BITS, RowIds
from datapipes.files.cache import digest
from datapipes.functions.fingerprint import fingerprint
from datapipes.index.build import format_key
from datapipes.index.checks import checks_of
from datapipes.index.source import Source
from datapipes.plan.interleaving import Limits
from datapipes.plan.order import Sizes
from datapipes.plan.windows import Shuffle
from datapipes.rows.rows import Origin, Reader, Rows, Selection, Take
from datapipes.rows.stretches import Stretch, stretches_of_files
from datapipes.rows.transform import Taken


def rows_key(source: Source, op_keys: Sequence[Any] = ()) -> str:
    """A hash that changes with the files, the way they are parsed, and the ops on them. Stored caches rest on it."""
    index = source.index()
    shows_paths = source.origin or "path" in index.columns
    paths = [file.exact_path for file in index.files] if shows_paths else None
    ops = fingerprint(tuple(op_keys))
    key = digest(format_key(source.format), index.fingerprint, index.blocks, index.columns, paths, ops)
    return key if index.natural_order is None else digest(key, index.natural_order)  # which decides splits


class FileRows(Rows):
    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self._index = origin.access.index

    def sizes(self, epoch: int) -> Sizes:
        return self._index.sizes

    def identity(self) -> dict[str, Any]:
        return {"contents": self._index.fingerprint}

    def cache_key(self) -> str:
        return digest(rows_key(self.source), checks_of([self.source]))

    def stretches(self, nbytes: int) -> list[Stretch]:
        return stretches_of_files(self.source, self._index, nbytes)

    def long_runs(self) -> np.ndarray:
        return self.origin.access.long_runs()

    def first_row_number(self, block: int) -> int:
        return int(self._index.row_edges[block])

    def limits(self, shuffle: Shuffle) -> Limits:
        return Limits.of(self._index.sizes, shuffle)

    def sizes_as_read(self, planned: Sizes) -> Sizes:
        return planned

    def load(self, selection: Selection, reader: Reader) -> Take:
        take_rows = reader.blocks.load(selection.blocks, selection.rows)
        row_numbers = self._index.numbering(selection.blocks)
        shared = cache(partial(_repeated, selection.rows))
        is_fetched = self.source.format.fetches_rows  # so the user's data set may hold the same objects
        copies = selection.copies
        source_variant = self.origin.number << COPY_BITS

        def take(rows: np.ndarray) -> Taken:
            variants = None
            if source_variant or copies is not None:
                row_copies = np.zeros(len(rows), np.int64) if copies is None else copies[rows]
                variants = (source_variant + row_copies).astype(np.uint64)
            numbers = row_numbers(selection.rows.take(rows))
            ids = RowIds(numbers, variants, skipped=self._index.bad_rows_before(numbers))
            chunk = self.source.format.finished(take_rows(rows))
            nbytes = max(estimated_bytes(chunk), len(rows) * self.source.format.row_cost)
            return Taken(with_ids(chunk, ids), nbytes, bool(object_columns(chunk)) and (is_fetched or shared()[rows]))

        return take


def _repeated(rows: np.ndarray) -> np.ndarray:
    """[rows] whether each stands there several times."""
    return (np.bincount(rows) > 1)[rows]
