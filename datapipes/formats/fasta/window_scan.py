"""Count the windows of a FASTA file, a stretch at a time, however long its records and lines are."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from datapipes.formats import base
from datapipes.formats.base import JOINED, NBYTES, ROWS, START, STOP, Scan, block_table
from datapipes.formats.fasta.lines import FASTQ, NO_HEADER, Lines
from datapipes.formats.piece import is_utf8, line_ends
from datapipes.formats.scanner import MAX_ROW_BYTES, NOT_UTF8, Scanner
from datapipes.kernels.arrays import bytes_of

_MOST_BLOCK_ROWS = 4096
_LEAST_BLOCK_BYTES = 16
_NO_SEQUENCE = re.compile(rb"[\s\0\xef\xbb\xbf]*([>;#]|$)")  # at the start of a line


class Windows(NamedTuple):
    length: int
    stride: int

    def starting_before(self, position: Any) -> Any:
        return -(-position // self.stride)

    def count(self, letters: Any) -> Any:
        """The number of windows in a record: up to the first that reaches its end."""
        return np.minimum(1 + self.starting_before(np.maximum(letters - self.length, 0)), self.starting_before(letters))


def resumed(id: str, is_in_line: bool) -> bytes:
    """What makes a record of the bytes that go on with one. In a line, a filler keeps them from being a comment."""
    return f">{id}\n{'N' * is_in_line}".encode()


@dataclass
class _Record:
    """A record that may go on in the next stretch."""

    id: str | None  # None before the first header
    first_byte: int
    is_bad: bool = False
    shares: list[tuple[int, int, int]] = field(default_factory=list)  # a block, its letters of this record, its bytes
    letters: int = 0

    def add(self, block: int, letters: int, nbytes: int) -> None:
        self.shares.append((block, letters, nbytes))
        self.letters += letters


class WindowScan:
    def __init__(self, scanner: Scanner, windows: Windows, is_sequential: bool) -> None:
        self._scanner = scanner
        self._windows = windows
        self._is_sequential = is_sequential
        self._blocks: list[list[int]] = []  # as in a scan
        self._leads: list[tuple[str, int, bool]] = []  # of each: the id, the position and whether it starts in a line
        self._holes: list[int] = []
        self._skipped: list[int] = []
        self._rows = 0  # with the bad ones
        self._open = _Record(None, scanner.offset)

    def run(self) -> Scan:
        start = self._scanner.offset
        for data, is_in_line in self._stretches():
            self._add(data, start, is_in_line)
            start += len(data)
        self._close(self._open, start)
        blocks = block_table(self._blocks)
        filled = np.flatnonzero(blocks[:, ROWS])
        blocks = blocks[filled]
        blocks[:, NBYTES] = blocks[:, STOP] - blocks[:, START]
        blocks[1:, JOINED] = self._is_sequential
        leads = [self._leads[block] for block in filled.tolist()]
        numbers: dict[str, int] = {}
        facts = {
            "starts": blocks[:, START],
            "id_of": np.array([numbers.setdefault(id, len(numbers)) for id, _, _ in leads], np.int32),
            "ids": list(numbers),
            "positions": np.array([position for _, position, _ in leads], np.int64),
            "in_line": np.array([is_in_line for _, _, is_in_line in leads], bool),
        }
        holes = np.array(self._holes, np.int64)
        skipped = np.array(self._skipped, np.int64)
        return replace(self._scanner.finish(facts), blocks=blocks, holes=holes, skipped=skipped)

    def _stretches(self) -> Iterator[tuple[bytes, bool]]:
        """Each with whether it starts within a line. Only the lines of sequences are cut."""
        size = max(min(base.BLOCK_BYTES, _MOST_BLOCK_ROWS * self._windows.stride), _LEAST_BLOCK_BYTES)
        held = b""
        is_in_line = False
        for more in self._scanner.rest():
            held += more
            start = 0
            stop = size
            while stop < len(held):
                end = max(held.rfind(b"\n", start, stop), held.rfind(b"\r", start, stop - 1)) + 1
                if not end and not is_in_line and _NO_SEQUENCE.match(held, start, stop):
                    stop += stop - start
                    continue
                yield held[start : end or stop], is_in_line
                is_in_line = not end
                start = end or stop
                stop = start + size
            held = held[start:]
            if len(held) > MAX_ROW_BYTES:
                raise self._scanner.error(
                    self._scanner.line, f"the header is over {MAX_ROW_BYTES >> 20} MiB. Shorten it"
                )
        if held:
            yield held, is_in_line

    def _add(self, data: bytes, start: int, is_in_line: bool) -> None:
        prefix = resumed("", is_in_line)
        text = prefix + data
        ends = line_ends(text, True)
        lines = Lines(text, ends if ends[-1] == len(text) else np.append(ends, len(text)))
        letters = np.diff(bytes_of(lines.sequences())[1]).astype(np.int64)  # by record. The first is the open one
        letters[0] -= is_in_line
        edges = np.append(lines.edges[:-1][lines.header], len(text)) + start - len(prefix)
        edges[0] = start
        is_bad = self._bad_records(text, lines, bool(letters[0]))
        self._scanner.line += len(ends) - 1

        block = len(self._blocks)
        lead = self._open
        self._blocks.append([start, start + len(data), 0, 0, 0])
        lead_id = lead.id if lead.id and letters[0] else ""
        self._leads.append((lead_id, lead.letters, is_in_line))
        lead.add(block, int(letters[0]), int(edges[1] - start))
        lead.is_bad |= bool(is_bad[0])
        if len(letters) == 1:
            return
        self._close(lead, int(edges[1]))
        counts = self._windows.count(letters[1:-1])
        self._blocks[block][ROWS] += int(counts[~is_bad[1:-1]].sum())
        if is_bad[1:-1].any():
            for record, count in enumerate(counts.tolist(), 1):
                self._count(count, is_bad[record], *edges[record : record + 2].tolist())
        else:
            self._rows += int(counts.sum())
        last_id = "" if is_bad[-1] else lines.last_id()
        self._open = _Record(last_id, int(edges[-2]), bool(is_bad[-1]))
        self._open.add(block, int(letters[-1]), 0)

    def _bad_records(self, text: bytes, lines: Lines, has_lead: bool) -> np.ndarray:
        faults = list(lines.faults())
        if not is_utf8(text):
            faults.append((np.flatnonzero([not is_utf8(line) for line in text.splitlines()]), NOT_UTF8))
        if has_lead and self._open.id is None:
            first = np.flatnonzero(lines.body)[:1]
            if lines.first[first[0]] == ord("@"):
                raise self._scanner.error(self._scanner.line + int(first[0]) - 1, FASTQ)
            faults.insert(0, (first, NO_HEADER))
        record_of = np.cumsum(lines.header) - 1
        is_bad = np.zeros(record_of[-1] + 1, bool)
        for numbers, found in sorted((fault for fault in faults if len(fault[0])), key=lambda fault: fault[0][0]):
            self._scanner.reject(self._scanner.line + int(numbers[0]) - 1, found)
            is_bad[record_of[numbers]] = True
        return is_bad

    def _close(self, record: _Record, stop: int) -> None:
        """Give each of its blocks the windows that start there, and the bytes that they reach."""
        count = int(self._windows.count(record.letters))
        self._count(count, record.is_bad, record.first_byte, stop)
        if record.is_bad or not count:
            return
        blocks, letters, nbytes = np.array(record.shares).T
        ends = np.cumsum(letters)
        done = np.minimum(self._windows.starting_before(ends), count)
        reach = np.minimum((done - 1) * self._windows.stride + self._windows.length, record.letters)
        last = ends.searchsorted(reach)  # the share that holds a block's last letter
        bytes_needed = nbytes[last] - (ends[last] - reach)  # at most, since each later letter takes a byte
        found = zip(
            blocks.tolist(), np.diff(done, prepend=0).tolist(), blocks[last].tolist(), bytes_needed, strict=True
        )
        for block, rows, last_block, needed in found:
            self._blocks[block][ROWS] += rows
            if rows and last_block > block:
                self._blocks[block][STOP] = self._blocks[last_block][START] + int(needed)

    def _count(self, windows: int, is_bad: bool, start: int, stop: int) -> None:
        """Count the windows of a record. A bad one is cut out, and counts as one bad row at least."""
        if is_bad:
            windows = max(windows, 1)
            self._skipped += range(self._rows, self._rows + windows)
            self._holes += [start, stop]
        self._rows += windows
