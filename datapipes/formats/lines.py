"""What the text formats share: blocks are stretches of bytes that end where a row ends."""

from __future__ import annotations

import codecs
import os
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from datapipes.chunk.ragged import allocate
from datapipes.errors import DataError
from datapipes.formats import base
from datapipes.formats.base import SKIP_HINT, Format, Part, Scan, block_table
from datapipes.formats.cursors import Cursor, Cursors
from datapipes.formats.file import File
from datapipes.formats.streams import MAGIC, checked_encoding, compression_of, open_stream

SCAN_BYTES = 4 << 20
_HEAD_BYTES = 2 << 20
MAX_ROW_BYTES = 256 << 20
LF, CR, QUOTE, TOP_MARK = b'\n\r",'
SAMPLE_BYTES, BYTES_A_MARK = 1 << 13, 12
_SLAB = 1 << 20
NOT_UTF8 = 'the text is not UTF-8. Pass its encoding, such as encoding="latin-1", "cp1252" or "utf-16"'
_NOT_TEXT = {
    b"PK\x03\x04": "the file is a zip archive or an Excel workbook. Unpack it, or save it as text",
    b"PAR1\x15": "the file is Parquet, which this parser does not read",
    b"version https://git-lfs": "the file is a Git LFS pointer, and not the data. Run git lfs pull",
}


def positions_of(array: np.ndarray, members: bytes) -> np.ndarray:
    """Where any of a few bytes stand. Slabs keep the masks in the cache."""
    found = [np.zeros(0, np.int64)]
    mask, other = np.empty((2, min(len(array), _SLAB)), bool)
    for start in range(0, len(array), _SLAB):
        slab = array[start : start + _SLAB]
        hits = np.equal(slab, members[0], out=mask[: len(slab)])
        for member in members[1:]:
            hits |= np.equal(slab, member, out=other[: len(slab)])
        found.append(hits.nonzero()[0] + start)
    return np.concatenate(found)


class Marks(NamedTuple):
    """Where the bytes up to the comma stand, and what they are. They take in line ends, quotes, tabs and commas."""

    places: np.ndarray
    values: np.ndarray


def marks_of(array: np.ndarray) -> Marks | None:
    """One comparison finds them all. None where they are too many for that to pay, as between words."""
    sample = array[:SAMPLE_BYTES]
    if np.count_nonzero(sample <= TOP_MARK) * BYTES_A_MARK > len(sample):
        return None
    mask = allocate((min(len(array), _SLAB),), np.dtype(bool))
    slabs = [(start, array[start : start + _SLAB]) for start in range(0, len(array), _SLAB)]
    found = [np.less_equal(slab, TOP_MARK, out=mask[: len(slab)]).nonzero()[0] + start for start, slab in slabs]
    places = np.concatenate(found or [np.zeros(0, np.int64)])
    return Marks(places, array.take(places))


def join_lines(pieces: Sequence[bytes | Part]) -> np.ndarray:
    """Stretches of whole rows as one, with a line end after each. A part is read straight into its place."""
    sizes = [piece.stop - piece.start if isinstance(piece, Part) else len(piece) for piece in pieces]
    joined, position = allocate((sum(sizes) + len(sizes),), np.dtype(np.uint8)), 0
    out = joined.data
    for piece, size in zip(pieces, sizes, strict=True):
        if isinstance(piece, Part):
            piece.file.read_into(piece.start, [out[position : position + size]])
        else:
            out[position : position + size] = piece
        position += size
        if out[position - 1] != LF:
            out[position], position = LF, position + 1
    return joined[:position]


def as_text(array: np.ndarray, edges: np.ndarray) -> pa.Array:
    """View the stretches between `edges` as Arrow text, with no check that they are UTF-8."""
    buffers = [None, pa.py_buffer(edges.astype(np.int32)), pa.py_buffer(array)]
    return pa.Array.from_buffers(pa.string(), len(edges) - 1, buffers)


def line_ends(data: bytes, final: bool) -> np.ndarray:
    """The position after each LF, CRLF or lone CR."""
    array = np.frombuffer(data, np.uint8)
    ends = positions_of(array, b"\n") + 1
    if b"\r" not in data:
        return ends
    after = positions_of(array[: len(data) - (not final)], b"\r") + 1  # a last CR may be half of a CRLF
    lone = after[array[np.minimum(after, len(data) - 1)] != LF]
    return np.sort(np.concatenate([ends, lone])) if len(lone) else ends


@dataclass
class Piece:
    """Whole rows of a file that is being scanned."""

    data: bytes  # may go on past the last row
    edges: np.ndarray  # [rows + 1]
    breaks: np.ndarray  # the ends of lines, which may lie inside rows
    offset: int  # of `data` in the file
    first_line: int
    marks: Marks | None = None  # of all of `data`

    @property
    def array(self) -> np.ndarray:
        return np.frombuffer(self.data, np.uint8, self.edges[-1])

    def __len__(self) -> int:
        return len(self.edges) - 1

    def row(self, row: int) -> bytes:
        return self.data[self.edges[row] : self.edges[row + 1]]

    def line_at(self, position: int) -> int:
        return self.first_line + int(np.searchsorted(self.breaks, position, "right"))

    def line_of(self, row: int) -> int:
        return self.line_at(self.edges[row])

    def without(self, dropped: np.ndarray) -> np.ndarray:
        """The bytes of the other rows."""
        return self.array[np.repeat(~dropped, np.diff(self.edges))] if dropped.any() else self.array

    def made_of(self, filler: bytes) -> np.ndarray:
        """[rows] true where a row holds nothing but these bytes."""
        table = np.zeros(256, bool)
        table[list(filler)] = True
        array, starts, stops = self.array, self.edges[:-1], self.edges[1:]
        found = table[array[starts]]
        for probe in (stops - 1, (starts + stops) // 2) if found.any() else ():
            found &= table[array[probe]]
        for row in np.flatnonzero(found & (stops - starts > 2)).tolist() if found.any() else ():
            found[row] = not self.row(int(row)).strip(filler)
        return found

    def undecodable(self) -> np.ndarray:
        """[rows] true where a row is not UTF-8."""
        found = np.zeros(len(self), bool)
        if not self.data.isascii() and not _is_utf8(self.data[: self.edges[-1]]):
            found[:] = [not _is_utf8(self.row(row)) for row in range(len(self))]
        return found


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


class Scanner:
    """One pass over a text file, which gathers its blocks and bad rows."""

    def __init__(
        self, file: File, stream: BinaryIO, strict: bool, sequential: bool, tell: Callable[[int], None]
    ) -> None:
        self.file, self._tell = file, tell
        self._stream, self.strict, self._sequential = stream, strict, sequential
        self._blocks: dict[int, list[int]] = {}
        self._holes: list[np.ndarray] = [np.zeros(0, np.int64)]
        self._skipped: list[np.ndarray] = [np.zeros(0, np.int64)]
        self._fault: str | None = None
        self._offset = self._checksum = self.rows_seen = 0
        self.line = 1
        self.head = self._read(min(max(SCAN_BYTES, 1 << 16), _HEAD_BYTES))  # the bytes not yet handed out
        for magic, found in _NOT_TEXT.items():
            if self.head.startswith(magic):
                raise self.error(1, found)
        if self.head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or self.head[:4].count(0) > 1:
            raise self.error(1, NOT_UTF8)
        for suffix, magic in MAGIC.items():
            if self.head.startswith(magic) and not _is_utf8(self.head[:32]):
                raise self.error(1, f"the file is compressed. Add {suffix} to its name")
        if self.head.startswith(codecs.BOM_UTF8):
            self.advance(len(codecs.BOM_UTF8))

    def error(self, line: int, found: str) -> DataError:
        return DataError(f"{self.file.path}, line {line:,}: {found}.")

    def advance(self, count: int) -> None:
        """Pass over the start of `head`, which holds no rows."""
        self.line += len(line_ends(self.head[:count], True))
        self.head, self._offset = self.head[count:], self._offset + count

    def more(self, needed: int) -> bool:
        """Whether anything is left. The next `needed` bytes must end before the first read of the file does."""
        if needed == len(self.head) and self._read(1):
            raise self.error(self.line, f"the header does not end in the first {_HEAD_BYTES >> 20} MiB. Shorten it")
        return bool(self.head)

    def pieces(self, row_ends: Callable[[Piece, bool], np.ndarray] | None = None) -> Iterator[Piece]:
        """The rest of the file. `row_ends` picks the rows out of a piece whose rows are its lines."""
        data, final = self.head, False
        while True:
            marks = marks_of(np.frombuffer(data, np.uint8))
            plain = marks is not None and CR not in marks.values.tobytes()
            breaks = marks.places[marks.values == LF] + 1 if marks and plain else line_ends(data, final)
            piece = Piece(data, np.concatenate([[0], breaks]), breaks, self._offset, self.line, marks)
            ends = breaks if row_ends is None else row_ends(piece, final)
            if final and len(data) > (ends[-1] if len(ends) else 0):
                ends = np.append(ends, len(data))
            piece.edges = np.concatenate([[0], ends])
            used = int(piece.edges[-1])
            if len(data) > MAX_ROW_BYTES:
                sizes = np.diff(piece.edges, append=len(data))
                if sizes.max() > MAX_ROW_BYTES:
                    row = int(sizes.argmax())
                    found = f"the row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB. Split it"
                    quoted = data.find(b'"', int(piece.edges[row])) >= 0
                    raise self.error(piece.line_of(row), found + ", or close the quote that it opens" * quoted)
            if used:
                yield piece
            if final:
                return
            self._offset, self.line = self._offset + used, piece.line_at(used)
            rest = len(data) - used
            data = self._read(max(SCAN_BYTES, min(rest, MAX_ROW_BYTES // 4)), data[used:])
            final = len(data) == rest

    def reject(self, line: int, found: str) -> None:
        """Note a bad row. The first one is kept for the message."""
        self._fault = self._fault or f"line {line:,}: {found}"
        if self.strict:
            raise bad_row(self.file, self._fault)

    def add(self, piece: Piece, empty: np.ndarray, bad: np.ndarray, holes: np.ndarray) -> None:
        """Count a piece's rows. Empty rows are no rows, and `holes` are cut out before a block is parsed."""
        edges = piece.edges + piece.offset
        if bad.any():
            self._skipped.append(self.rows_seen + np.flatnonzero(bad[~empty]))
        if holes.any():
            self._holes.append(edges[np.flatnonzero(np.diff(holes, prepend=False, append=False))])
        self.rows_seen += len(piece) - int(np.count_nonzero(empty))
        # A row belongs to the block in which it starts.
        kept, size = ~(empty | bad), base.BLOCK_BYTES
        numbers = range(edges[0] // size, edges[-2] // size + 2)
        firsts = np.searchsorted(edges[:-1], np.array(numbers) * size).tolist()
        for number, (first, last) in zip(numbers, pairwise(firsts), strict=False):
            if last > first:
                block = self._blocks.setdefault(number, [int(edges[first]), 0, 0])
                block[1:] = int(edges[last]), block[2] + int(np.count_nonzero(kept[first:last]))

    def finish(self, facts: Any) -> Scan:
        self.file.check()
        filled = [block for block in self._blocks.values() if block[2]]
        blocks = block_table([(start, stop, rows, stop - start, self._sequential) for start, stop, rows in filled])
        blocks[:1, base.JOINED] = False
        holes, skipped = np.concatenate(self._holes), np.concatenate(self._skipped)
        return Scan(blocks, self._checksum, facts, holes, skipped, self._fault)

    def _read(self, count: int, rest: bytes = b"") -> bytes:
        """`rest`, which the last read ended with, and up to `count` more bytes."""
        if self._sequential or self.file.remote:
            data = rest + self._stream.read(count)
        else:  # reading the rest again is cheaper than joining it on
            self._stream.seek(-len(rest), os.SEEK_CUR)
            data = self._stream.read(len(rest) + count)
        self._checksum = zlib.crc32(memoryview(data)[len(rest) :], self._checksum)
        self._tell(len(data) - len(rest))
        return data


def bad_row(file: File, fault: str) -> DataError:
    return DataError(f"{file.path}, {fault}.\n{SKIP_HINT}")


class LineFormat(Format):
    """A text format. Subclasses say where rows end, and parse them."""

    reads_in_place = False  # whether `decode` hands all that was fetched to `join_lines`

    def __init__(self, encoding: str) -> None:
        self.encoding = checked_encoding(encoding)

    def survey(self, scanner: Scanner) -> Any:
        """Feed the scanner every piece, and return the facts for `settle`."""
        raise NotImplementedError

    def scan(self, file: File, strict: bool, advance: Callable[[int], None]) -> Scan:
        with file.blamed(self.name), open_stream(file, self.encoding) as stream:
            scanner = Scanner(file, stream, strict, self._sequential(file), advance)
            return scanner.finish(self.survey(scanner))

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> bytes | Part:
        """For `join_lines`."""
        file = part.file
        if self.reads_in_place and not (file.remote or len(part.holes) or self._sequential(file)):
            return part
        if self._sequential(file):
            with file.blamed(self.name):
                found = cursors.read(part.run, part.start, part.stop, part.continues, lambda: self._cursor(file))
            file.check()
            data = b"".join(found)
        else:
            data = file.read(part.start, part.stop)
        if len(data) != part.stop - part.start:
            raise file.changed()
        first, last = np.searchsorted(part.holes, [part.start, part.stop], "right") if len(part.holes) else (0, 0)
        if first % 2 == 0 and first == last:
            return data
        edges = [0, *(part.holes[first:last] - part.start).tolist(), len(data)]
        return b"".join([data[start:stop] for start, stop in pairwise(edges)][first % 2 :: 2])

    def _sequential(self, file: File) -> bool:
        return bool(compression_of(file.name)) or self.encoding != "utf-8"

    def _cursor(self, file: File) -> Cursor:
        def slices() -> Generator[memoryview, None, None]:
            with open_stream(file, self.encoding) as stream:
                while data := stream.read(1 << 18):
                    yield memoryview(data)

        return Cursor(slices(), lambda data, start, stop: data[start:stop])
