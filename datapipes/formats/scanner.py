"""One pass over a text file, which cuts it into blocks where rows end."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np

from datapipes.errors import DataError
from datapipes.files.compression import MAGIC
from datapipes.files.file import File
from datapipes.formats import base
from datapipes.formats.base import Advance, Scan, bad_row, block_table
from datapipes.formats.piece import Piece, is_utf8
from datapipes.kernels import crc32

RowEnds = Callable[[Piece], np.ndarray]  # picks the ends of rows out of a piece whose rows are its lines
SCAN_BYTES = 4 << 20
_LEAST_HEAD_BYTES = 1 << 16
_HEAD_BYTES = 2 << 20
MAX_ROW_BYTES = 256 << 20
MAX_ROW_LINES = 5_500_000  # as many as a FASTA record of that size has at 50 letters a line
NOT_UTF8 = 'the text is not UTF-8. Pass its encoding, such as encoding="latin-1" or "cp1252"'
_WIDE_TEXT = (
    'the text is not UTF-8. Pass encoding="utf-16", or "utf-32" if it has four bytes a character. '
    'If it has no byte order mark, name the order too, as in "utf-16-le" or "utf-16-be"'
)
_NOT_TEXT = {
    b"PK\x03\x04": "the file is a zip archive or an Excel workbook. Unpack it, or save it as text",
    b"PAR1\x15": "the file is Parquet, which this parser does not read",
    b"version https://git-lfs": "the file is a Git LFS pointer, and not the data. Run git lfs pull",
}


@dataclass
class Block:
    starts: list[int]  # in each of the files that are read side by side
    stops: list[int]
    rows: int = 0  # the good ones


class Blocks:
    """Gathers the blocks and the bad rows of one file, or of several that are read side by side."""

    def __init__(self, sides: int = 1) -> None:
        self.rows_seen = 0  # with the bad ones
        self.by_number: dict[int, Block] = {}
        self.holes = [np.zeros((sides, 0), np.int64)]  # each [sides, 2 * holes], as in a scan
        self.skipped = [np.zeros(0, np.int64)]

    def add(self, edges: np.ndarray, empty: np.ndarray, bad: np.ndarray, holes: np.ndarray) -> None:
        """Count the next rows. `edges` is [sides, rows + 1], and the masks are [rows]."""
        if bad.any():
            self.skipped.append(self.rows_seen + np.flatnonzero(bad[~empty]))
        if holes.any():
            self.holes.append(edges[:, np.flatnonzero(np.diff(holes, prepend=False, append=False))])
        self.rows_seen += len(empty) - int(np.count_nonzero(empty))
        # A row belongs to the block in which it starts, with the bytes of all sides counted.
        starts = reduce(np.add, edges[:, :-1])
        good = ~(empty | bad)
        numbers = range(starts[0] // base.BLOCK_BYTES, starts[-1] // base.BLOCK_BYTES + 2)
        first_rows = np.searchsorted(starts, np.array(numbers) * base.BLOCK_BYTES).tolist()
        for number, (first, stop) in zip(numbers, pairwise(first_rows), strict=False):
            if stop > first:
                block = self.by_number.setdefault(number, Block(edges[:, first].tolist(), []))
                block.stops = edges[:, stop].tolist()
                block.rows += int(np.count_nonzero(good[first:stop]))


class Scanner:
    """One pass over a text file. `encoding_note` is added to the advice to pass another encoding."""

    def __init__(
        self, file: File, stream: BinaryIO, strict: bool, sequential: bool, advance: Advance, encoding_note: str
    ) -> None:
        self.file = file
        self.strict = strict
        self.encoding_note = encoding_note
        self.line = 1
        self._stream = stream
        self._sequential = sequential
        self._advance = advance
        self._fault: str | None = None
        self.offset = 0
        self._checksum = 0
        self.head = self._read(min(max(SCAN_BYTES, _LEAST_HEAD_BYTES), _HEAD_BYTES))  # the bytes not yet handed out
        for magic, found in _NOT_TEXT.items():
            if self.head.startswith(magic):
                raise self.error(1, found)
        if self.head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or self.head[:4].count(0) > 1:
            raise self.error(1, _WIDE_TEXT + encoding_note)
        for suffix, magic in MAGIC.items():
            if self.head.startswith(magic) and not is_utf8(self.head[:32]):
                raise self.error(1, f"the file is compressed. Add {suffix} to its name")
        if self.head.startswith(codecs.BOM_UTF8):
            self.skip(len(codecs.BOM_UTF8))

    @cached_property
    def blocks(self) -> Blocks:
        """Tiny files that are scanned together need none."""
        return Blocks()

    def error(self, line: int, found: str) -> DataError:
        return DataError(f"{self.file.path}, line {line:,}: {found}.")

    def skip(self, count: int) -> None:
        """Skip the start of `head`, which holds no rows."""
        skipped = self.head[:count]
        self.line += skipped.count(b"\n") + skipped.count(b"\r") - skipped.count(b"\r\n")
        self.head = self.head[count:]
        self.offset += count

    def has_more(self, header_bytes: int) -> bool:
        """Whether anything is left. Raises if the header fills `head` and the file goes on, since it may be cut off."""
        if header_bytes == len(self.head) and self._read(1):
            raise self.error(self.line, f"the header does not end in the first {_HEAD_BYTES >> 20} MiB. Shorten it")
        return bool(self.head)

    def rest(self) -> Iterator[bytes]:
        """The rest of the file, cut anywhere."""
        yield self.head
        yield from iter(lambda: self._read(SCAN_BYTES), b"")

    def pieces(self, row_ends: RowEnds | None = None, columns: int = 1, closer: bytes = b"") -> Iterator[Piece]:
        """The rest of the file. By default its rows are its lines.

        A row that goes on past a line's end cannot end before the next `closer`, such as a quote.
        """
        size = base.bytes_a_call(SCAN_BYTES, columns)
        data = self._read(size, self.head) if size > SCAN_BYTES else self.head
        final = False
        while True:
            piece = Piece(data, final, self.offset, self.line)
            if row_ends is not None:
                piece.end_rows_at(row_ends(piece))
            if final and len(data) > piece.edges[-1]:
                piece.end_rows_at(np.append(piece.edges[1:], len(data)))
            used = int(piece.edges[-1])
            if len(data) > MAX_ROW_BYTES:
                sizes = np.diff(piece.edges, append=len(data))
                if sizes.max() > MAX_ROW_BYTES:
                    row = int(sizes.argmax())
                    raise self._too_long(piece.line_of(row), data, int(piece.edges[row]))
            if used:
                yield piece
            if final:
                return
            self.offset += used
            self.line = piece.line_at(used)
            rest = len(data) - used
            if rest <= size:
                data = self._read(size, data[used:])
            else:
                lines = piece.line_at(len(data)) - self.line
                awaits_closer = closer and lines and data.find(closer, int(piece.breaks[-1])) < 0
                data = self._extended(data[used:], lines, size, [closer] if awaits_closer else [b"\n", b"\r"])
            final = len(data) == rest

    def _extended(self, start: bytes, lines: int, size: int, ends: Sequence[bytes]) -> bytes:
        """More of a long row, of which `start` has so many `lines`. It cannot end before one of `ends`."""
        parts = [start]
        total = len(start)
        may_end = start.endswith(b"\r")
        if lines > MAX_ROW_LINES:
            raise self._too_long(self.line, start, 0)
        while more := self._read(size):
            parts.append(more)
            total += len(more)
            lines += more.count(b"\n") or more.count(b"\r")
            may_end = may_end or any(end in more for end in ends)
            is_past_limit = total > MAX_ROW_BYTES or lines > MAX_ROW_LINES
            if may_end and (is_past_limit or total >= 2 * len(start)):
                break
            if is_past_limit:
                raise self._too_long(self.line, start, 0)
        return b"".join(parts)

    def _too_long(self, line: int, data: bytes, start: int) -> DataError:
        found = f"the row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB, or of {MAX_ROW_LINES:,} lines"
        cure = "Split it, or close the quote that it opens" if data.find(b'"', start) >= 0 else "Split it"
        return self.error(line, f"{found}. {cure}")

    def reject(self, line: int, found: str) -> None:
        """Note a bad row. The first one is kept for the message."""
        self._fault = self._fault or f"line {line:,}: {found}"
        if self.strict:
            raise bad_row(self.file, self._fault)

    def add(self, piece: Piece, holes: np.ndarray) -> None:
        """Count a piece's rows. `holes` is true for those that are cut out before a block is parsed."""
        if piece.faults:
            self.reject(*min(piece.faults))
        self.blocks.add(piece.edges[None] + piece.offset, piece.empty, piece.bad, holes)

    def finish(self, facts: Any) -> Scan:
        self.file.check()
        filled = [(*block.starts, *block.stops, block.rows) for block in self.blocks.by_number.values() if block.rows]
        table = block_table([(start, stop, rows, stop - start, self._sequential) for start, stop, rows in filled])
        table[:1, base.JOINED] = False
        (holes,) = np.concatenate(self.blocks.holes, axis=1)
        return Scan(table, self._checksum, facts, holes, np.concatenate(self.blocks.skipped), self._fault)

    def is_one_block(self) -> bool:
        """Whether `head` is all the rest of the file, and lies in its first block."""
        return bool(self.head) and self.offset + len(self.head) < min(base.BLOCK_BYTES, _LEAST_HEAD_BYTES)

    def as_one_block(self, rows: int, facts: Any) -> Scan:
        """What `finish` gives for such a file, if it has this many rows and nothing to leave out."""
        self.file.check()
        block = (self.offset, self.offset + len(self.head), rows, len(self.head), False)
        return Scan(block_table([block] if rows else []), self._checksum, facts)

    def _read(self, count: int, rest: bytes = b"") -> bytes:
        """`rest`, which the last read ended with, and up to `count` more bytes."""
        if self._sequential or self.file.remote:
            data = rest + self._stream.read(count)
        else:  # reading the rest again is cheaper than joining it on
            self._stream.seek(-len(rest), os.SEEK_CUR)
            data = self._stream.read(min(len(rest) + count, self.file.size))  # Python allocates all that is asked for
        self._checksum = crc32(memoryview(data)[len(rest) :], self._checksum)
        self._advance(len(data) - len(rest))
        return data
