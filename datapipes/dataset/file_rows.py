"""The rows of files or of a store, as they are parsed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from datapipes.chunk.chunk import with_ids
from datapipes.chunk.gather import Gather
from datapipes.chunk.row_ids import RowIds
from datapipes.dataset.rows import Reader, Rows, Selection, Take
from datapipes.dataset.transforms import Taken, Transform
from datapipes.files.cache import digest
from datapipes.functions.fingerprint import fingerprint
from datapipes.index.build import format_key
from datapipes.index.source import Source
from datapipes.plan.order import Sizes

_WIDE_ROW_BYTES = 2048  # beyond this, a jump in memory costs less than copying the row once more
_COPY_BITS = 40  # of a row's variant. The others hold the number of its source.


def rows_key(source: Source, transforms: Sequence[Transform]) -> str:
    """Changes with the files, the way they are parsed, and the transforms. Stored caches rest on it."""
    index = source.index()
    paths = [file.path for file in index.files] if source.origin or "path" in index.columns else None
    return digest(
        format_key(source.format), index.fingerprint, index.blocks, index.columns, paths, fingerprint(transforms)
    )


class FileRows(Rows):
    def __init__(self, source: Source) -> None:
        self.source, self._index = source, source.index()

    def sizes(self, epoch: int) -> Sizes:
        return self._index.sizes

    def long_runs(self) -> np.ndarray:
        return self._index.long_runs

    def first_row_number(self, block: int) -> int:
        return int(self._index.row_edges[block])

    def identity(self) -> dict[str, Any]:
        return {"contents": self._index.fingerprint}

    def cache_key(self) -> str:
        return rows_key(self.source, ())

    def load(self, selection: Selection, reader: Reader) -> Take:
        arranger = _Arranger(selection, self._index.sizes)
        gather = Gather(reader.blocks.read(selection.blocks, arranger.choose))
        places, numbers = arranger.places(), self._index.row_numbers(selection.blocks)[selection.rows]
        copies = selection.copies
        if reader.source_number:
            copies = np.full(len(numbers), reader.source_number << _COPY_BITS) + (0 if copies is None else copies)
        ids = RowIds(numbers, None if copies is None else copies.astype(np.uint64))
        return lambda rows: Taken.of(with_ids(gather.take(places[rows]), ids.take(rows)))


class _Arranger:
    """Keeps the selected rows of each piece that is decoded, in the order in which they will be wanted.

    Gathering them then reads a few dozen stretches straight through, which is twice as fast as jumping about in memory
    that no cache holds.
    """

    def __init__(self, selection: Selection, sizes: Sizes) -> None:
        self._wanted, self._sizes = selection.rows, sizes
        self._shuffled = bool((selection.rows[1:] < selection.rows[:-1]).any())
        # When each row is wanted, or -1. Once its piece is through: its place among the kept rows.
        self._turns = np.full(sizes.rows[selection.blocks].sum(), -1, np.int64)
        self._turns[selection.rows] = np.arange(len(selection.rows))
        self._seen = self._kept = 0

    def choose(self, blocks: np.ndarray) -> np.ndarray | None:
        """The rows to keep of the next piece, or None for all as they stand."""
        count = int(self._sizes.rows[blocks].sum())
        turns = self._turns[self._seen : self._seen + count]
        rows = np.flatnonzero(turns >= 0)
        reorder = self._shuffled and self._sizes.nbytes[blocks].sum() < _WIDE_ROW_BYTES * count
        if reorder:
            bits = count.bit_length()
            rows = np.sort(turns[rows] << bits | rows) & ((1 << bits) - 1)  # quicker than argsort
        turns[rows] = np.arange(self._kept, self._kept + len(rows))
        self._seen, self._kept = self._seen + count, self._kept + len(rows)
        return rows if reorder or len(rows) < count else None

    def places(self) -> np.ndarray:
        """Where each row of the selection stands among the kept ones."""
        return self._turns[self._wanted]
