"""Plain text: a row a line."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from datapipes.chunk.chunk import Chunk, chunk_of
from datapipes.files.file import File
from datapipes.formats.base import Part, Scan, Schema, match_columns
from datapipes.formats.cursors import Cursors
from datapipes.formats.lines import LineFormat, join_lines
from datapipes.formats.marks import CR, LF, as_text, positions_of
from datapipes.formats.scanner import NOT_UTF8, Piece, Scanner
from datapipes.formats.together import JointScanner, NotTogetherError


class TextFormat(LineFormat):
    """Parse text files into chunks with a row a line, in the column `text`. Empty lines are rows too.

    Args:
        encoding: The files' encoding.

    Example:
        >>> dp.shard_files("corpus/*.txt").batched_parse_text()
    """

    name = "text"
    suffixes = (".txt",)
    scans_together = True

    def __init__(self, *, encoding: str = "utf-8") -> None:
        super().__init__(encoding)

    def identity(self) -> Any:
        return self.encoding

    def scan_rows(self, scanner: Scanner) -> Any:
        # A stray CR must not split a line, or parallel corpora would drift apart. It ends lines only where no LF does.
        head = scanner.head.rstrip(b"\r\n")
        by_cr, stray = b"\n" not in head and b"\r" in head, None
        for piece in scanner.pieces(None if by_cr else _line_feeds):
            bad, first_line = piece.undecodable(), scanner.rows_seen + 1
            if bad.any():
                scanner.reject(first_line + int(bad.argmax()), NOT_UTF8)
            if not by_cr and stray is None and (row := _row_with_stray_cr(piece)) is not None:
                stray = first_line + row
            scanner.add(piece, np.zeros(len(piece), bool), bad, bad)
        return {"by_cr": by_cr, "stray": stray}

    def scan_together(self, joint: JointScanner, header: Any) -> Sequence[Any]:
        facts = self.scan_rows(joint)
        if any(facts.values()):
            raise NotTogetherError
        return [facts] * len(joint.members)

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        wanted = columns or ["text"]
        match_columns(wanted, ["text"], files[0].path)
        notices = [
            f"{file.path}, line {scan.facts['stray']:,}: a carriage return stands inside the line, and is kept as "
            "text. If it should end a row, save the file with one kind of line end."
            for file, scan in zip(files, scans, strict=True)
            if scan.facts["stray"]
        ]
        return Schema(dict.fromkeys(wanted, "text"), [scan.facts["by_cr"] for scan in scans], notices[:1])

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> bytes:
        data = super().fetch(part, columns, cursors)
        assert isinstance(data, bytes)
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if part.detail else data

    def decode(self, parts: Sequence[Part], fetched: Sequence[bytes], columns: dict[str, Any]) -> Chunk:
        array = join_lines(fetched)
        edges = np.concatenate([[0], positions_of(array, b"\n") + 1])
        lines = pc.ascii_rtrim(as_text(array, edges), "\r\n")
        if (array[edges[:-1]] == 0xEF).any():  # files that were joined with `cat` have a BOM at each seam
            lines = pc.utf8_ltrim(lines, "\ufeff")
        return chunk_of(dict.fromkeys(columns, lines), len(lines))


def _line_feeds(piece: Piece, final: bool) -> np.ndarray:
    return piece.breaks[piece.array[piece.breaks - 1] == LF]


def _row_with_stray_cr(piece: Piece) -> int | None:
    inside = piece.breaks[piece.breaks < piece.edges[-1]]
    if len(inside) < len(piece):
        return None
    array = piece.array
    stray = inside[(array[inside - 1] == CR) & (array[inside] != CR)]
    return int(np.searchsorted(piece.edges, stray[0], "right")) - 1 if len(stray) else None
