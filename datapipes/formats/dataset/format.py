"""A map-style data set as the one file of a source. Its rows are fetched one by one, when they are taken."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk
from datapipes.errors import BadRowError, DataError, add_note
from datapipes.files.cache import digest
from datapipes.files.file import File, NamedOnly
from datapipes.formats.ase import is_ase_row, with_rules
from datapipes.formats.base import Advance, Format, Scan, Schema, no_column
from datapipes.formats.cursors import Cursors
from datapipes.formats.dataset.held import Held
from datapipes.formats.dataset.sample import Sample, as_sampled, take_sample
from datapipes.formats.part import Part
from datapipes.formats.records import chunk_of_records
from datapipes.formats.row_blocks import even_blocks
from datapipes.functions.fingerprint import fingerprint

_BLOCK_ROWS = 256
_SEARCHED_ROWS = 10_000
_ROW_BYTES = 16  # a window holds only the numbers of its rows


class DatasetFormat(Format):
    """START and STOP count rows."""

    name = "dataset"
    thread_safe = False
    fetches_rows = True
    row_cost = 8 << 10

    def __init__(self, dataset: Any, columns: Sequence[str] | None, version: Any) -> None:
        self.held = Held(dataset)
        self._columns = columns
        self._version = version
        self._sample: Sample | None = None

    def file(self) -> File:
        return NamedOnly(f"the data set {self.held.name}", "", "", self.held.length, "")

    def identity(self) -> Any:
        """For caches, which may tell more data sets apart than states may: a state outlives an augmentation."""
        return self.held.name, self.held.marks, self._sample and self._sample.seeded_hashes

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        self._sample = take_sample(self._fetch_sample, file.size)
        if lacking := [name for name in self._columns or self.held.known_fields if name not in self._sample.shapes]:
            self._check_found([name for name in lacking if name not in self.held.known_fields])
            self._sample = replace(self._sample, shapes=self._sample.shapes | dict.fromkeys(lacking))
        checksum = digest(fingerprint(self._version), self._sample.hashes)
        return Scan(even_blocks(file.size, _BLOCK_ROWS, _ROW_BYTES), int(checksum, 16))

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        assert self._sample is not None
        return Schema(dict.fromkeys(self._sample.shapes), [None])

    def rows_at(self, numbers: np.ndarray) -> Chunk:
        assert self._sample is not None
        records = self.held.fetch(numbers.tolist())
        chunk = as_sampled(chunk_of_records(records, len(numbers), self._columns), self._sample)
        return (
            with_rules(chunk) if isinstance(records, list) and any(map(is_ase_row, map(type, records[:1]))) else chunk
        )

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> np.ndarray:
        return np.arange(part.start, part.stop)

    def decode(self, parts: Sequence[Part], fetched: Sequence[np.ndarray], columns: dict[str, Any]) -> Chunk:
        return self.rows_at(np.concatenate(fetched))

    def _fetch_sample(self, numbers: np.ndarray) -> Chunk:
        try:
            return chunk_of_records(self.held.fetch(numbers.tolist()), len(numbers), self._columns)
        except BadRowError as error:
            raise DataError(f"{self.file().path}, row {numbers[error.row]}: {error}") from None

    def _check_found(self, names: Sequence[str]) -> None:
        """Few rows may have a field that the user has named. A name that looks like a slip gets a short search."""
        fields = list(chunk_of_records(self.held.fetch([0]), 1, None))
        is_slip = any(get_close_matches(name.lower(), list(map(str.lower, fields)), cutoff=0.75) for name in names)
        searched = np.arange(0, self.held.length, -(-self.held.length // (_BLOCK_ROWS if is_slip else _SEARCHED_ROWS)))
        lacking = set(names)
        for start in range(0, len(searched), _BLOCK_ROWS):
            if lacking:
                lacking -= set(self._fetch_sample(searched[start : start + _BLOCK_ROWS]))
        if lacking:
            error = no_column(min(lacking), fields, self.file().path)
            if len(searched) < self.held.length:
                add_note(error, f"{len(searched):,} rows were searched. Give so rare a field as None where it lacks.")
            raise error
