"""Windows of long records. A block is a stretch of the file, and holds the windows that start in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of
from datapipes.chunk.excerpts import Excerpts
from datapipes.files.file import File
from datapipes.formats.base import Advance, Scan, Schema, check_count, match_columns
from datapipes.formats.cursors import Cursors
from datapipes.formats.fasta.lines import Lines
from datapipes.formats.fasta.window_scan import Windows, WindowScan, resumed
from datapipes.formats.lines import LineFormat, join_lines
from datapipes.formats.part import Part
from datapipes.formats.piece import line_ends
from datapipes.kernels.arrays import bytes_of
from datapipes.plan.spans import ranges

_COLUMNS = ("id", "start", "sequence")


class WindowsFormat(LineFormat):
    """FASTA with `length`. A block's bytes go on as far as its last window does, and so overlap those of the next."""

    name = "fasta"

    def __init__(self, length: int, stride: int, encoding: str) -> None:
        super().__init__(encoding=encoding)
        self._windows = Windows(length, stride)
        self.overlaps = stride < length

    def identity(self) -> Any:
        return self.encoding, *self._windows

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        with self.scanning(file, strict, advance) as scanner:
            return WindowScan(scanner, self._windows, self.is_sequential(file)).run()

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        wanted = columns or _COLUMNS
        places = match_columns(wanted, _COLUMNS, files[0].path)
        named = {name: _COLUMNS[place] for name, place in zip(wanted, places, strict=True)}
        return Schema(named, [scan.facts for scan in scans])

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> bytes | Part:
        return super().fetch(replace(part, may_repeat=part.may_repeat or part.continues), columns, cursors)

    def decode(self, parts: Sequence[Part], fetched: Sequence[bytes], columns: dict[str, Any]) -> Chunk:
        """Each part is parsed under a header of its own, which stands for the record that it begins in."""
        pieces = []
        resumed_at = []  # for each part: its first letter's place in the record, less any filler
        positions = []
        for part, data in zip(parts, fetched, strict=True):
            facts = part.detail
            block = facts["starts"].searchsorted(part.start)
            record_id = facts["ids"][facts["id_of"][block]]
            position = int(facts["positions"][block])
            is_in_line = bool(facts["in_line"][block])
            pieces.append(resumed(record_id, is_in_line) + data)
            resumed_at.append(position - is_in_line)
            positions.append(position)
        text = join_lines(pieces).tobytes()
        lines = Lines(text, line_ends(text, True))
        letters, offsets = bytes_of(lines.sequences())
        piece_starts = np.cumsum([0, *(len(piece) + (not piece.endswith(b"\n")) for piece in pieces)])
        leads = lines.edges[:-1][lines.header].searchsorted(piece_starts)  # [parts + 1] among the records

        # By record: the place of its first letter here, and its windows that start from there on.
        shifts = np.zeros(len(offsets) - 1, np.int64)
        shifts[leads[:-1]] = resumed_at
        firsts = np.zeros_like(shifts)
        firsts[leads[:-1]] = self._windows.starting_before(np.array(positions))
        ends = shifts + np.diff(offsets)
        counts = np.maximum(self._windows.count(ends) - firsts, 0)
        counts[leads[:-1]] *= np.array(positions) < ends[leads[:-1]]
        excess = np.add.reduceat(counts, leads[:-1]) - [part.rows for part in parts]  # they start in the next block
        counts[leads[1:] - 1] -= np.clip(excess, 0, counts[leads[1:] - 1])
        check_count(int(counts.sum()), sum(part.rows for part in parts))

        records = np.arange(len(counts)).repeat(counts)
        starts = ranges(firsts, counts) * self._windows.stride
        sizes = np.minimum(ends[records] - starts, self._windows.length)
        found: dict[str, Any] = {"start": starts}
        found["sequence"] = Excerpts(letters, (offsets[:-1] - shifts)[records] + starts, sizes)
        if "id" in columns.values():
            found["id"] = pa.DictionaryArray.from_arrays(records.astype(np.int32), lines.titles()[0])
        return chunk_of({name: found[field] for name, field in columns.items()}, len(starts))
