"""One part of `split_rows`. Which part a row is in may never change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from datapipes.chunk.chunk import good_row_numbers
from datapipes.chunk.groups import group_hashes
from datapipes.chunk.numbering import OF_ROWS, Numbering, Record
from datapipes.errors import DataError
from datapipes.files.cache import digest
from datapipes.files.file import listed_paths
from datapipes.functions.reads import note_row_numbers
from datapipes.index.source import Source
from datapipes.ops.op import Op
from datapipes.ops.seeded import SeededOp
from datapipes.plan.hashing import Use, key, keys
from datapipes.rows.transform import Applied, MapContext

HASH_BITS = 53


@dataclass(frozen=True)
class Split(SeededOp):
    """Each row gets a hash below 2**53. The part has the rows from `low` up to `high`."""

    low: int
    high: int
    by: str | None
    seed: int
    splits_before: int  # with their hash, the rows of a part would all fall on one side
    runs_each_epoch: bool = True
    name = "split_rows"
    changes_rows = True
    if_no_rows = (
        "A part of split_rows gets none of the {rows}. Raise its fraction, or check the filters. To split a stored "
        "part again, pass another seed."
    )

    def numberings(self, sources: Sequence[Source]) -> list[Numbering]:
        return [RowNumbers(source) for source in sources if self.by is None]

    def key(self) -> tuple[Any, ...]:
        return self.name, self.low, self.high, self.by, self.seed, self.splits_before

    def after(self, earlier: Sequence[Op], first_place: int) -> SeededOp:
        """Right after the parser, its answers follow from the files alone."""
        follows_parser = all(isinstance(op, Split) for op in earlier)
        return replace(super().after(earlier, first_place), runs_each_epoch=not follows_parser)  # type: ignore[call-arg]

    def apply(self, applied: Applied, context: MapContext) -> None:
        if self.by is not None:
            names = group_hashes(applied.chunk, self.by, self.name, as_spelt=True)
        else:
            assert context.index is not None
            note_row_numbers()
            names = context.index.natural_numbers(good_row_numbers(applied.chunk))  # whatever the order of a list
        seed = key(self.seed, Use.SPLITS, self.splits_before)
        hashes = (keys(seed, names) >> np.uint64(64 - HASH_BITS)).view(np.int64)
        applied.keep(np.flatnonzero((hashes >= self.low) & (hashes < self.high)))


@dataclass(frozen=True)
class RowNumbers(Numbering):
    """They hold while the user's files of then are still the first ones, and give as many rows."""

    source: Source
    name = OF_ROWS

    def record(self) -> Record:
        files = self._files()
        return self.name, len(files), self._rows(files), *self._hashes(files)

    def keeps(self, record: Record) -> bool:
        _, count, rows, sizes, columns, contents = record
        files = self._files()[:count]
        sizes_now, columns_now, contents_now = self._hashes(files)
        is_edited = columns_now == columns and contents_now != contents  # a checksum may cover only the columns read
        return sizes_now == sizes and not is_edited and self._rows(files) == rows

    def moved(self) -> DataError:
        return DataError(
            f"The rows of {listed_paths(self.source.growing().files())} may have other numbers than when the state was "
            "saved. split_rows(by=None) goes by those, so rows that were trained on could join the other part. Keep "
            "the old files and filters as they were, and name new files so that they sort last. In a new run, split "
            "by a column. To go on with that leak, call set_epoch on a new loader, and load no state."
        )

    def _files(self) -> np.ndarray:
        """The numbers of those that have rows, in the order in which they count. A cache keeps that of its list."""
        index = self.source.growing().index()
        order = self.source.index().natural_order
        numbers = np.arange(len(index.files)) if order is None else order
        return numbers[index.file_rows[numbers] > 0]

    def _hashes(self, files: np.ndarray) -> list[str]:
        index = self.source.growing().index()
        sizes = [index.file_rows[files], [index.files[number].size for number in files.tolist()]]
        return [digest(part)[:6] for part in (sizes, list(index.columns), index.file_hashes[files])]

    def _rows(self, files: np.ndarray) -> int:
        growing = self.source.growing()
        if growing is self.source:
            return int(growing.index().file_rows[files].sum())
        locations = frozenset(growing.files()[number].location for number in files.tolist())
        cache = self.source if len(files) == len(self._files()) else self.source.with_only(locations)
        return int(cache.index().row_edges[-1])
