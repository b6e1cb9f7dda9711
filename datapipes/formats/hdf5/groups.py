"""HDF5 files with one row for each group or dataset at their top."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of
from datapipes.chunk.convert import Column, as_column, objects
from datapipes.errors import DataError, listed
from datapipes.files.file import File
from datapipes.formats import base
from datapipes.formats.base import (
    Advance,
    ColumnFormat,
    Scan,
    Schema,
    asks_for,
    bad_row,
    block_table,
    checksum_with_blocks,
)
from datapipes.formats.cursors import Cursors
from datapipes.formats.hdf5.cells import Cell, cells_of
from datapipes.formats.hdf5.datasets import file_by_file, library, opened
from datapipes.formats.hdf5.scan import sampled_checksum
from datapipes.formats.hdf5.values import not_encoded
from datapipes.formats.hdf5.walk import MOST_ROW_BYTES, Walk, member, member_names
from datapipes.formats.kinds import NULL, OBJECTS, Kind, Kinds, conform, is_huge, merge, settle_kinds, would_be_rounded
from datapipes.formats.part import Part
from datapipes.formats.row_blocks import GrowingBlocks
from datapipes.threads import check_cancelled

_CELL_BYTES = 256  # counted for each cell, so that a block of tiny rows does not take seconds to read
_MOST_COLUMNS = 10_000


class _RowFaultError(Exception):
    """Why a row cannot be read."""


class GroupsFormat(ColumnFormat):
    """Reads HDF5 files with rows="groups". A block's START and STOP count the members of the file's root."""

    name = "hdf5"
    partial_checksum = True
    holds_gil = True

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding

    def identity(self) -> Any:
        return "groups", self._encoding, self._columns

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        if not file.size:
            return Scan(block_table([]), 0)
        tally = _Tally(file)
        faults: dict[int, str] = {}  # by row
        left_out: list[int] = []  # the places of the bad rows and of named types, which are no rows
        wanted = cache(partial(asks_for, self._columns)) if self._columns else lambda name: True
        walk = Walk(file)
        with opened(file) as root:
            for place, key in enumerate(member_names(root)):
                check_cancelled()
                item = member(root, key)
                if isinstance(item, library().Datatype):
                    left_out.append(place)
                    continue
                try:
                    if isinstance(item, str):
                        raise _RowFaultError(f"it is {item}")
                    cells = cells_of(root, key, item, walk)
                    asked_for = {name: cell for name, cell in cells.items() if wanted(name)}
                    tally.add(place, cells, self._measured(asked_for))
                except _RowFaultError as error:
                    row = tally.rows + len(faults)
                    faults[row] = f"row {row:,} ({key.decode(errors='backslashreplace')!r}): {error}"
                    left_out.append(place)
                    if strict:
                        raise bad_row(file, faults[row]) from None
        advance(file.size)
        blocks = block_table(tally.growing.blocks)
        facts = {"kinds": tally.kinds(), "left_out": left_out}
        checksum = checksum_with_blocks(blocks, sampled_checksum(file))
        skipped = np.array(list(faults), np.int64)
        return Scan(blocks, checksum, facts, skipped=skipped, fault=next(iter(faults.values()), None))

    def _measured(self, cells: dict[str, Cell]) -> dict[str, tuple[Kind, int]]:
        if flaws := [f"{name} ({cell.flaw})" for name, cell in cells.items() if cell.flaw]:
            raise _RowFaultError(f"cannot read {listed(flaws)}. To read the other columns, name them with columns=")
        if (nbytes := sum(cell.declared_bytes for cell in cells.values())) > MOST_ROW_BYTES:
            raise _RowFaultError(f"it has {nbytes:,} bytes, and the limit is {MOST_ROW_BYTES:,}")
        try:
            return {name: cell.measure(self._encoding) for name, cell in cells.items()}
        except UnicodeError:
            raise _RowFaultError(f"its text is {not_encoded(self._encoding)}") from None

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        kinds = [scan.facts["kinds"] for scan in scans]
        schema = settle_kinds(files, kinds, columns, may_lack=True, may_mix=True)
        details = []
        for names, scan in zip(schema.details, scans, strict=True):
            details.append({"names": names, "left_out": scan.facts["left_out"]})
        return Schema(schema.columns, details)

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> None:
        """`decode` reads, so that a file is opened once for all its parts."""

    def decode(self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any]) -> Chunk:
        by_part = file_by_file(parts, partial(self._read, columns))
        rows = [row for of_part in by_part for row in of_part]  # [rows, columns]
        found = map(_column, zip(*rows, strict=True), columns.values())
        return chunk_of(dict(zip(columns, found, strict=True)), len(rows))

    def _read(self, columns: dict[str, Any], file: File, parts: Sequence[Part]) -> Iterator[list[list[Any]]]:
        """The rows of each part."""
        with opened(file) as root:
            for part in parts:
                places = np.setdiff1d(np.arange(part.start, part.stop), part.detail["left_out"])
                yield [self._row(root, key, part, columns) for key in _keys(file).take(places).to_pylist()]

    def _row(self, root: Any, key: bytes, part: Part, columns: dict[str, Any]) -> list[Any]:
        check_cancelled()
        cells = cells_of(root, key, root[key], Walk(part.file))
        row = [cells[name].value(self._encoding) if name in cells else None for name in part.detail["names"]]
        for (name, kind), value in zip(columns.items(), row, strict=True):
            if isinstance(value, np.ndarray) and kind.get("dtype", value.dtype) != value.dtype and is_huge(value):
                raise would_be_rounded(part.file, name)
        return row


@lru_cache(maxsize=1024)
def _keys(file: File) -> pa.Array:
    """The names at the top of a file. A reader lists them once, since HDF5 is slow to find the name at a place."""
    with opened(file) as root:
        return pa.array(member_names(root), pa.large_binary())


def _column(values: Sequence[Any], kind: Kind) -> Column:
    if kind != OBJECTS:
        return conform(as_column(values), kind)
    return objects([value.item() if getattr(value, "shape", None) == () else value for value in values])


class _Tally:
    """The blocks and the kinds of a file's good rows so far."""

    def __init__(self, file: File) -> None:
        self.rows = 0
        self.growing = GrowingBlocks(base.BLOCK_BYTES)
        self._file = file
        self._kinds: Kinds = {}
        self._counts: dict[str, int] = {}  # the rows that have each column, or 0 if it was not asked for

    def add(self, place: int, names: Iterable[str], measured: dict[str, tuple[Kind, int]]) -> None:
        nbytes = _CELL_BYTES + sum(_CELL_BYTES + size for _, size in measured.values())
        self.growing.add(place, place + 1, nbytes, nbytes)
        self.rows += 1
        for name in names:
            self._counts[name] = self._counts.get(name, 0) + (name in measured)
        for name, (kind, _) in measured.items():
            self._kinds[name] = merge(self._kinds.get(name, kind), kind) or OBJECTS
        if len(self._kinds) > _MOST_COLUMNS:
            raise DataError(
                f"{self._file.path}: its groups hold more than {_MOST_COLUMNS:,} different names, such as "
                f"{listed(self._kinds, 5)}. Choose among them with columns=. If those are the rows, copy them to the "
                "top of a file."
            )

    def kinds(self) -> Kinds:
        """A column is null in the rows that lack it."""
        kinds = dict.fromkeys(self._counts, NULL) | self._kinds
        lacking = [name for name, count in self._counts.items() if count < self.rows]
        return kinds | {name: merge(kinds[name], NULL) or OBJECTS for name in lacking}
