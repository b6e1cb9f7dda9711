"""Line-aligned text files, read side by side: row n holds line n of each."""

from __future__ import annotations

import zlib
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, chunk_of
from datapipes.errors import DataError
from datapipes.files.file import File
from datapipes.files.zipped import sides_of
from datapipes.formats import base
from datapipes.formats.base import JOINED, Advance, Format, Scan, Schema, block_table, check_count
from datapipes.formats.cursors import Cursors
from datapipes.formats.part import Part
from datapipes.formats.piece import Piece
from datapipes.formats.scanner import NOT_UTF8, Block, Blocks
from datapipes.formats.text import Lines, TextFormat, split_lines

_SMALL_BYTES = 64 << 10
# Passing the encoding of one side would garble those that are UTF-8.
_ENCODING_NOTE = ". encoding= holds for all sides, so save them in the same one"


class ZipFormat(Format):
    """Each side is read as text. START and STOP count a scan's `edges`, which say where blocks lie on each side.

    With edges [[0, 0], [90, 120], [150, 200]], the block from START 1 to STOP 2 is the bytes 90 to 150 of the first
    side, and 120 to 200 of the second.

    Sides may differ in line ends, byte order marks and compression. A compressed file and its partners are read from
    their start. A folder's files are sorted without the ending that they share. A change on any side, swapped sides or
    other keywords make other data: a resume is refused, and `cache_chunks` writes again.
    """

    name = "zip_lines"
    suffixes = TextFormat.suffixes

    def __init__(self, names: Sequence[str], encoding: str) -> None:
        self.names = list(names)
        self.text = TextFormat(encoding=encoding)
        self.text.encoding_note = _ENCODING_NOTE

    def identity(self) -> Any:
        return [self.names, self.text.identity()]

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        blocks = Blocks(len(self.names))
        with ExitStack() as stack:
            sides = [stack.enter_context(closing(_Side(side, self.text, strict, advance))) for side in sides_of(file)]
            while count := min(side.waiting() for side in sides):
                edges, bad_lines = zip(*(side.take(count) for side in sides), strict=True)
                bad = np.any(bad_lines, axis=0)
                blocks.add(np.array(edges), np.zeros(count, bool), bad, bad)
            _check_surplus_lines(sides)
        return self._joined(file, [side.scan for side in sides], blocks)

    def scan_many(self, files: Sequence[File], strict: bool, advance: Advance) -> list[Scan]:
        """The sides of small files are scanned as text, which can share its fixed costs among them."""
        small = [file for file in files if file.size < _SMALL_BYTES]
        scans: dict[File, Scan | None] = {}
        with suppress(DataError):  # `scan` raises the first fault
            found = iter(self.text.scan_many([side for file in small for side in sides_of(file)], strict, advance))
            scans = {file: self._one_block(file, [next(found) for _ in self.names]) for file in small}
        return [scans.get(file) or self.scan(file, strict, advance) for file in files]

    def _one_block(self, file: File, sides: Sequence[Scan]) -> Scan | None:
        """What `scan` gives, from the sides' own scans. None unless they are sound, and fit into one block."""
        if any(side.fault or len(side.blocks) != 1 for side in sides):
            return None
        starts, stops, rows, *_ = np.concatenate([side.blocks for side in sides]).T.tolist()
        if len(set(rows)) > 1 or sum(stops) > base.BLOCK_BYTES:
            return None
        blocks = Blocks(len(sides))
        blocks.by_number[0] = Block(starts, stops, rows[0])
        return self._joined(file, sides, blocks)

    def _joined(self, file: File, sides: Sequence[Scan], gathered: Blocks) -> Scan:
        """The scan of all sides, from the scan of each and the blocks that they share."""
        files = sides_of(file)
        blocks = list(gathered.by_number.values())
        end = blocks[-1].stops if blocks else [0] * len(sides)
        facts = {
            "edges": np.array([*(block.starts for block in blocks), end], np.int64),
            "holes": np.concatenate(gathered.holes, axis=1),
            "by_cr": [side.facts["by_cr"] for side in sides],
            "stray": [side.facts["stray"] for side in sides],
        }
        filled = [(number, block) for number, block in enumerate(blocks) if block.rows]
        table = block_table([(n, n + 1, block.rows, sum(block.stops) - sum(block.starts), 0) for n, block in filled])
        table[1:, JOINED] = any(map(self.text.is_sequential, files))
        # By name, so that swapping the files counts as a change, and the order of the keywords does not.
        contents = zip(self.names, [side.size for side in files], [side.checksum for side in sides], strict=True)
        checksum = zlib.crc32(ascii(sorted(contents)).encode())
        scan = Scan(table, checksum, facts, skipped=np.concatenate(gathered.skipped))
        if first_bad_rows := [(side.skipped[0], number) for number, side in enumerate(sides) if side.fault]:
            row, number = min(first_bad_rows)
            scan.fault = f"line {row + 1:,} of {self.names[number]} ({files[number].name}): {NOT_UTF8}{_ENCODING_NOTE}"
        return scan

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        """A CR inside a line is text: the sides have equally many lines, so it ends none."""
        return Schema(dict.fromkeys(self.names, "text"), [scan.facts for scan in scans])

    def cursor_bytes(self, file: File, detail: Any, nbytes: int) -> int:
        return sum(self.text.cursor_bytes(side, None, nbytes) for side in sides_of(file))

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> list[bytes]:
        facts = part.detail
        fetched = []
        for side, file in enumerate(sides_of(part.file)):
            start, stop = facts["edges"][[part.start, part.stop], side].tolist()
            holes = facts["holes"][side]
            side_part = replace(part, file=file, detail=facts["by_cr"][side], start=start, stop=stop, holes=holes)
            fetched.append(self.text.fetch(side_part, columns, cursors.of_side(side)))
        return fetched

    def decode(self, parts: Sequence[Part], fetched: Sequence[list[bytes]], columns: dict[str, Any]) -> Chunk:
        rows = sum(part.rows for part in parts)
        sides = [split_lines(side) for side in zip(*fetched, strict=True)]
        for lines in sides:
            check_count(len(lines), rows)
        return chunk_of(dict(zip(columns, sides, strict=True)), rows)


class _Side:
    """One file of a scan, whose lines are taken in step with those of the others."""

    scan: Scan  # once the file has ended

    def __init__(self, file: File, text: TextFormat, strict: bool, advance: Advance) -> None:
        self.file = file
        self.count = 0  # of the lines read so far
        self.last_filled = 0  # the last of them that is not blank
        self._pieces = self._scan(text, strict, advance)
        self._piece = Piece(b"", final=False)
        self._taken = 0  # of the piece's lines

    def waiting(self) -> int:
        """How many lines can be taken now. It is 0 once the file has ended."""
        if self._taken == len(self._piece) and (piece := next(self._pieces, None)):
            self._piece = piece
            self._taken = 0
        return len(self._piece) - self._taken

    def take(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The [count + 1] edges of the next lines in the file, and [count] true where one is bad."""
        first = self._taken
        self._taken += count
        return self._piece.edges[first : self._taken + 1] + self._piece.offset, self._piece.bad[first : self._taken]

    def read_to_end(self) -> None:
        for _ in self._pieces:
            pass

    def close(self) -> None:
        self._pieces.close()

    def _scan(self, text: TextFormat, strict: bool, advance: Advance) -> Generator[Piece, None, None]:
        with text.scanning(self.file, strict, advance) as scanner:
            lines = Lines(scanner)
            for piece in lines:
                if filled_bytes := len(piece.data[: piece.edges[-1]].rstrip()):
                    self.last_filled = self.count + int(piece.edges.searchsorted(filled_bytes))
                self.count += len(piece)
                yield piece
            self.scan = scanner.finish(lines.facts)


def _check_surplus_lines(sides: Sequence[_Side]) -> None:
    """For sides of which one has ended. The others may go on with blank lines, if the text of all ends in one row."""
    short = next(side for side in sides if not side.waiting())
    for side in filter(_Side.waiting, sides):
        side.read_to_end()
        if side.last_filled != short.last_filled:
            raise _unequal(short, side)


def _unequal(short: _Side, long: _Side) -> DataError:
    if long.last_filled < short.last_filled:
        cure = f"After line {short.count:,}, {long.file.path} has only empty lines. Remove those trailing empty lines"
    elif stray := short.scan.facts["stray"]:
        cure = (
            f"Line {stray:,} of {short.file.path} holds a carriage return, which ends no line. If it "
            "should, save the file with one kind of line end"
        )
    else:
        cure = (
            "Each side needs one line a row. Look for a file that is cut off, or for a line break inside a sentence. "
            "If the two do not belong together, pass each side as a list of files"
        )
    return DataError(
        f"{long.file.path} has {long.count:,} line{'s' * (long.count != 1)}, but {short.file.path} has "
        f"{short.count:,}. {cure}."
    )
