"""FASTA: a row a record, which runs from one header line to the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, chunk_of
from datapipes.errors import whole_number
from datapipes.files.file import File
from datapipes.formats.base import Format, Scan, Schema, match_columns
from datapipes.formats.fasta.lines import FASTQ, NO_HEADER, Lines
from datapipes.formats.fasta.windows import WindowsFormat
from datapipes.formats.lines import LineFormat, join_lines
from datapipes.formats.part import Part
from datapipes.formats.piece import Piece, line_ends
from datapipes.formats.scanner import NOT_UTF8, Scanner

_COLUMNS = ("id", "description", "sequence")


class FastaFormat(LineFormat):
    """Parse FASTA files into chunks with the columns `id`, `description` and `sequence`.

    `id` is the header's first word, and `description` the rest of it.

    Lines may end in LF, CRLF or CR. Blank lines and byte order marks are skipped. A record is bad if it is not UTF-8,
    or if its sequence has a ">", numbers set off by spaces, a line that starts with "@", or a character that is not
    printable ASCII. Text before the first header counts as one bad row.

    With `length`, a row is a window of a record, in the columns `id`, `start` (from 0) and `sequence`. Windows go on
    until one reaches the record's end, so the last may be short. A record may then have any size.

    Args:
        length: The letters in a window.
        stride: From the start of one window to that of the next. By default `length`.
        encoding: The files' encoding.

    Example:
        >>> dp.shard_files("uniref50.fasta").batched_parse_fasta(columns=["id", "sequence"])
    """

    name = "fasta"
    suffixes = (".fasta", ".fa", ".faa", ".fna", ".ffn", ".frn", ".fas", ".fsa", ".mpfa", ".a2m", ".a3m")
    scans_together = True

    def __init__(self, *, length: int | None = None, stride: int | None = None, encoding: str = "utf-8") -> None:
        super().__init__(encoding=encoding)
        if length is None and stride is not None:
            raise TypeError("stride= is that of windows, and needs their length=.")
        self._length = None if length is None else whole_number("length", length)
        self._stride = None if stride is None else whole_number("stride", stride)
        self.overlaps = bool(length and stride and stride < length)

    def for_files(self, files: Sequence[File]) -> Format:
        if self._length is None:
            return super().for_files(files)
        return WindowsFormat(self._length, self._stride or self._length, self.encoding).for_files(files)

    def scan_rows(self, scanner: Scanner) -> None:
        """What stands before the first header is a row of its own, either empty or bad."""
        lines: Lines

        def record_ends(piece: Piece) -> np.ndarray:
            nonlocal lines
            unended = piece.final and len(piece.data) > piece.edges[-1]
            ends = np.append(piece.breaks, len(piece.data)) if unended else piece.breaks
            lines = Lines(piece.data, ends)
            _check_start(scanner, piece, lines)
            return lines.edges[1:-1][lines.header[1:]]

        for piece in scanner.pieces(record_ends, closer=b">"):
            _mark_rows(piece, lines)
            scanner.add(piece, holes=piece.empty | piece.bad)

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        wanted = columns or _COLUMNS
        places = match_columns(wanted, _COLUMNS, files[0].path)
        return Schema({name: _COLUMNS[place] for name, place in zip(wanted, places, strict=True)}, [None] * len(files))

    def decode(self, parts: Sequence[Part], fetched: Sequence[bytes], columns: dict[str, Any]) -> Chunk:
        data = join_lines(fetched).tobytes()
        lines = Lines(data, line_ends(data, True))
        found = {"sequence": lines.sequences()} if "sequence" in columns.values() else {}
        if set(columns.values()) != {"sequence"}:
            found["id"], found["description"] = lines.titles()
        return chunk_of({name: found[field] for name, field in columns.items()}, int(np.count_nonzero(lines.header)))


def _check_start(scanner: Scanner, piece: Piece, lines: Lines) -> None:
    """The first line that is neither blank nor a comment must be a header."""
    filled = np.flatnonzero(lines.header | lines.body)
    if not len(filled):
        return
    number = int(filled[0])
    if lines.first[number] == ord("@"):  # no row can be saved: a line of qualities may start with ">"
        raise scanner.error(piece.first_line + number, FASTQ)
    if lines.body[number]:
        scanner.reject(piece.first_line + number, NO_HEADER)


def _mark_rows(piece: Piece, lines: Lines) -> None:
    if not lines.header[0]:
        piece.bad[0] = lines.body[lines.edges[:-1] < piece.edges[1]].any()
        piece.empty[0] = not piece.bad[0]
    piece.mark_bad(piece.undecodable(), NOT_UTF8)
    for numbers, found in lines.faults():
        numbers = numbers[lines.edges[numbers] < piece.edges[-1]]
        if len(numbers):
            piece.mark_bad(piece.rows_at(lines.edges[numbers]), found, piece.first_line + int(numbers[0]))
