"""The index of a data set: its blocks, and its columns."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import starmap
from typing import Any

import numpy as np

from datapipes.errors import listed
from datapipes.files.cache import digest, pack
from datapipes.files.file import File
from datapipes.formats import base
from datapipes.formats.base import JOINED, NBYTES, ROWS, START, STOP, Format, Scan, Schema
from datapipes.formats.part import Part
from datapipes.plan.order import Sizes
from datapipes.plan.spans import edges_of, ranges
from datapipes.threads import ordered_map

LONG_RUN_BYTES = 1 << 20
_MOST_NAMED = 8  # files in a message, and rows of each
_NONE = np.zeros(0, np.int64)


@dataclass(eq=False)
class Index:
    """Everything but `files` is plain data, for the cache."""

    files: Sequence[File]
    blocks: np.ndarray  # [5, blocks] as in a scan, over all files
    file_edges: np.ndarray  # [files + 1] each file's first block
    columns: dict[str, Any]
    details: list[Any]  # the distinct ones
    detail_of: np.ndarray  # [files]
    holes: dict[str, np.ndarray]  # by file number, for the files that have any
    skipped: dict[str, np.ndarray]  # likewise
    faults: dict[str, str]  # likewise
    edge_checksums: dict[str, np.ndarray]  # likewise
    fingerprint: str  # of the contents: the same for a copy elsewhere
    file_hashes: np.ndarray  # [files] likewise
    spread_checksums: np.ndarray  # [files] -1 where a scan has none
    merged_to: int | None  # as in a scan
    cursor_bytes: np.ndarray | None = None  # [blocks] as in `Sizes`, if there are runs
    most_open: int = 0
    natural_order: np.ndarray | None = None  # [files] as in `Source`
    stored_columns: dict[str, Any] = field(default_factory=dict)  # those that the format reads, if folders give others
    keys: dict[str, Any] = field(default_factory=dict)  # those others, for `partitions.key_columns`
    entries: dict[str, Any] = field(default_factory=dict)  # by file number, as in `Entered`

    @staticmethod
    def of(files: Sequence[File], scans: Sequence[Scan], schema: Schema) -> Index:
        """`schema` covers the files that have rows."""
        filled = [number for number, scan in enumerate(scans) if len(scan.blocks)]
        distinct: dict[bytes, tuple[int, Any]] = {}
        detail_of = np.zeros(len(files), np.int64)
        for number, detail in zip(filled, schema.details, strict=True):
            detail_of[number] = distinct.setdefault(pack(detail), (len(distinct), detail))[0]
        contents = [(files[number].size, scans[number].checksum) for number in filled]
        return Index(
            files,
            np.ascontiguousarray(np.concatenate([scan.blocks for scan in scans]).T),
            edges_of(np.array([len(scan.blocks) for scan in scans])),
            schema.columns,
            [detail for _, detail in distinct.values()],
            detail_of,
            _by_number(scan.holes for scan in scans),
            _by_number(scan.skipped for scan in scans),
            _by_number(scan.fault or "" for scan in scans),
            _by_number(scan.edge_checksums for scan in scans),
            digest(contents) if schema.from_paths is None else digest(contents, schema.from_paths),
            _file_hashes(files, scans),
            np.array([-1 if scan.spread_checksum is None else scan.spread_checksum for scan in scans], np.int64),
            scans[filled[0]].merged_to,
        )

    @property
    def block_bytes(self) -> int:
        return self.merged_to or base.BLOCK_BYTES

    @cached_property
    def sizes(self) -> Sizes:
        joined = self.blocks[JOINED].astype(bool)
        return Sizes(self.blocks[ROWS], self.blocks[NBYTES], joined, None, self.cursor_bytes, self.most_open)

    @cached_property
    def row_edges(self) -> np.ndarray:
        return edges_of(self.blocks[ROWS])

    @cached_property
    def _first_rows(self) -> np.ndarray:
        """[files + 1] the number of each file's first good row."""
        return self.row_edges[self.file_edges]

    def filled_files(self) -> np.ndarray:
        """The numbers of the files that have blocks."""
        return np.flatnonzero(np.diff(self.file_edges))

    @cached_property
    def file_rows(self) -> np.ndarray:
        return np.diff(self._first_rows)

    @cached_property
    def _run_edges(self) -> np.ndarray:
        return np.append(np.flatnonzero(~self.sizes.joined), len(self.sizes.joined))

    @cached_property
    def _run_bytes(self) -> np.ndarray:
        return np.add.reduceat(self.blocks[NBYTES], self._run_edges[:-1])

    @cached_property
    def remote(self) -> bool:
        return any(file.remote for file in self.files)

    @cached_property
    def long_runs(self) -> np.ndarray:
        """`joined`, with the blocks of files that are seekable joined too, so that requests are fewer."""
        joined = self.sizes.joined
        before = edges_of(self.sizes.nbytes)[:-1]
        numbers = self.file_numbers(np.arange(len(joined)))
        middle_in_file = before - before[self.file_edges[numbers]] + self.sizes.nbytes // 2
        same_file = np.diff(numbers, prepend=-1) == 0
        same_stretch = np.diff(middle_in_file // LONG_RUN_BYTES, prepend=-1) == 0
        file_has_runs = np.bincount(numbers, joined)[numbers] > 0
        return np.where(file_has_runs, joined, same_file & same_stretch)

    def with_cursor_bytes(self, format: Format, threads: int) -> Index:
        """The format may have to look into the start of each file that has runs."""
        starts = self._run_edges[:-1]
        lengths = np.diff(self._run_edges)
        if not len(runs := np.flatnonzero(lengths > 1)):
            return self

        file_numbers = self.file_numbers(starts)

        def cursor_bytes(run: int) -> int:
            number = file_numbers[run]
            detail = self.details[self.detail_of[number]]
            return format.cursor_bytes(self.files[number], detail, int(self._run_bytes[run]))

        by_run = np.zeros(len(starts), np.int64)
        by_run[runs] = list(ordered_map(cursor_bytes, runs.tolist(), threads))
        return replace(self, cursor_bytes=np.repeat(by_run, lengths), most_open=format.most_open)

    def file_numbers(self, blocks: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.file_edges, blocks, "right") - 1

    def check_files(self, blocks: np.ndarray) -> None:
        """For rows that come from elsewhere. Raise if one of the blocks' files has changed."""
        for number in set(self.file_numbers(blocks).tolist()):
            self.files[number].check()

    def parts(self, blocks: np.ndarray, joined: np.ndarray, may_repeat: np.ndarray) -> list[Part]:
        """The blocks as parts. Those that follow each other and are `joined` make one. `may_repeat` is by block."""
        continues_part = joined[blocks] & (np.diff(blocks, prepend=-2) == 1)
        edges = np.append(np.flatnonzero(~continues_part), len(blocks))
        firsts = blocks[edges[:-1]]
        lasts = blocks[edges[1:] - 1]
        runs = np.searchsorted(self._run_edges, lasts, "right") - 1
        fields = (
            self.file_numbers(firsts),
            self.blocks[START, firsts],
            self.blocks[STOP, lasts],
            np.add.reduceat(self.blocks[ROWS, blocks], edges[:-1]),
            runs,
            self._run_edges[runs + 1] > lasts + 1,
            may_repeat[edges[1:] - 1],
            np.zeros_like(lasts) if self.cursor_bytes is None else self.cursor_bytes[lasts],
            self._run_bytes[runs],
        )
        by_part = zip(*(values.tolist() for values in fields), strict=True)
        return list(starmap(self._part, by_part))

    def _part(self, number: int, start: int, stop: int, rows: int, *of_run: Any) -> Part:
        """Of the file with that number."""
        run, continues, repeats, cursor_bytes, run_bytes = of_run
        file = self.files[number]
        detail = self.details[self.detail_of[number]]
        holes = self.holes.get(str(number), _NONE)
        edge_checksums = self.edge_checksums.get(str(number))
        entries = self.entries.get(str(number))
        return Part(
            file,
            detail,
            start,
            stop,
            rows,
            holes,
            run,
            continues,
            repeats,
            cursor_bytes,
            edge_checksums,
            entries,
            run_bytes,
        )

    def row_numbers(self, blocks: np.ndarray) -> np.ndarray:
        """The number of each row of the blocks, among the good rows of the source."""
        return ranges(self.row_edges[blocks], self.blocks[ROWS, blocks])

    def numbering(self, blocks: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """`row_numbers(blocks).take`, with a table that is small enough for the processor's cache."""
        counts = self.blocks[ROWS, blocks]
        shifts = self.row_edges[blocks] - edges_of(counts)[:-1]
        owners = np.arange(len(blocks), dtype=np.min_scalar_type(len(blocks))).repeat(counts)
        return lambda rows: rows + shifts.take(owners.take(rows))

    def natural_numbers(self, row_numbers: np.ndarray) -> np.ndarray:
        """The numbers that these good rows would have if the files were sorted."""
        if self.natural_order is None:
            return row_numbers
        firsts = self._first_rows
        natural_firsts = np.empty_like(self.natural_order)
        natural_firsts[self.natural_order] = edges_of(np.diff(firsts)[self.natural_order])[:-1]
        files = np.searchsorted(firsts, row_numbers, "right") - 1
        return row_numbers - firsts[files] + natural_firsts[files]

    @cached_property
    def good_rows_before_bad(self) -> np.ndarray:
        """[bad rows] how many good rows of the source come before each."""
        by_file = [self._first_rows[int(file)] + rows - np.arange(len(rows)) for file, rows in self.skipped.items()]
        return np.sort(np.concatenate([_NONE, *by_file]))

    def bad_rows_before(self, row_numbers: np.ndarray) -> np.ndarray | None:
        """For each of these good rows. None if the source has no bad row."""
        return np.searchsorted(self.good_rows_before_bad, row_numbers, "right") if self.skipped else None

    def origins(self, row_numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row: its file's number, and its number in that file, bad rows counted."""
        files = np.searchsorted(self._first_rows, row_numbers, "right") - 1
        rows = row_numbers - self._first_rows[files]
        if (bad_rows := self.bad_rows_before(row_numbers)) is not None:
            rows += bad_rows - self._bad_row_edges[files]
        return files, rows

    @cached_property
    def _bad_row_edges(self) -> np.ndarray:
        """[files + 1] how many bad rows the files before each have."""
        return edges_of(np.array([len(self.skipped.get(str(number), ())) for number in range(len(self.files))]))

    def path_of_row(self, row_number: int) -> str:
        return self.files[int(self.origins(np.array([row_number]))[0][0])].path

    def describe_rows(self, row_numbers: np.ndarray) -> str:
        """For messages, as in "a.csv, rows 3, 8; b.csv, row 0"."""
        files, rows = self.origins(np.unique(row_numbers))
        places = []
        distinct = np.unique(files)
        for file in distinct[:_MOST_NAMED]:
            named = rows[files == file]
            noun = "rows" if len(named) > 1 else "row"
            places.append(f"{self.files[file].path}, {noun} {listed(named, _MOST_NAMED)}")
        if len(distinct) > _MOST_NAMED:
            places.append(f"and {len(distinct) - _MOST_NAMED:,} more files")
        return "; ".join(places)


def _file_hashes(files: Sequence[File], scans: Sequence[Scan]) -> np.ndarray:
    texts = (f"{file.size} {scan.checksum}".encode() for file, scan in zip(files, scans, strict=True))
    return np.array([int.from_bytes(hashlib.sha256(text).digest()[:8], "little") >> 1 for text in texts], np.int64)


def _by_number(values: Iterable[Any]) -> dict[str, Any]:
    """Those that are not empty. JSON's keys must be text."""
    return {str(number): value for number, value in enumerate(values) if len(value)}
