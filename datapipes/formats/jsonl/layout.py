"""How rows stand in a file. All else is the same for JSON Lines and for an array of records."""

from __future__ import annotations

import codecs
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from datapipes.formats.lines import join_lines
from datapipes.formats.scanner import Piece, Scanner

SPACE = b" \t\r\n"
Position = int | list[int]  # a line, or in an array [line, record]. Both count from 1.


def line_and_words(position: Position, found: str) -> tuple[int, str]:
    """What the scanner takes for a message."""
    return (position, found) if isinstance(position, int) else (position[0], f"in record {position[1]:,}, {found}")


def in_words(path: str, position: Position, found: str) -> str:
    line, words = line_and_words(position, found)
    return f"{path}, line {line:,}: {words}"


class Fault(NamedTuple):
    """What is wrong with a row."""

    found: str
    offset: int = 0  # in the row's bytes
    skippable: bool = True


class Layout(ABC):
    """A stretch is the bytes of some whole rows."""

    noun: str  # for a row, in messages

    @abstractmethod
    def pieces(self, scanner: Scanner) -> Iterator[Piece]: ...

    @abstractmethod
    def empty(self, piece: Piece) -> np.ndarray:
        """[rows] true where a row is no row, as a blank line."""

    @abstractmethod
    def text(self, piece: Piece, row: int) -> bytes:
        """A row's JSON."""

    @abstractmethod
    def position(self, piece: Piece, row: int, rows_before: int, offset: int = 0) -> Position: ...

    @abstractmethod
    def syntax_fault(self, error: json.JSONDecodeError) -> Fault: ...

    def suits_arrow(self, piece: Piece, rows: np.ndarray) -> bool:
        """Whether Arrow, if it finds as many objects as there are rows, has found one in each."""
        return True

    @abstractmethod
    def table(self, stretches: Sequence[Any], schema: pa.Schema | None = None) -> pa.Table:
        """Without a schema Arrow infers one, and checks every value."""

    @abstractmethod
    def as_array(self, stretch: bytes) -> bytes:
        """The rows as one JSON array, which Python parses in one call."""


def arrow_table(data: Any, schema: pa.Schema | None) -> pa.Table:
    return pyarrow.json.read_json(
        pa.BufferReader(pa.py_buffer(data)),
        # One block, so that a row may have any length and a column is one array.
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        None if schema is None else pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
    )


def whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def near(error: json.JSONDecodeError) -> str:
    return f"near {error.doc[max(error.pos - 30, 0) : error.pos + 30].strip()!r}"


_IS_SPACE = np.isin(np.arange(256), list(SPACE))
_NOT_LINES = {
    re.compile(rb"\s*\[[ \t]*[{\r\n]"): (
        "the file is one JSON array, and not JSON Lines. Read it with .batched_parse_json()"
    ),
    re.compile(rb"\s*\{[ \t]*[\r\n]"): (
        "the file holds pretty-printed objects, and neither JSON Lines nor an array of records. If each object is a "
        "row, convert it with jq -c . If the rows stand under a key such as data, use jq -c '.data[]'. "
        'From pandas, save with orient="records"'
    ),
}
_CAUSES = {
    r"^```": "is a Markdown code fence",
    r"^(#|//|/\*)": "is a comment",
    r",\s*[]}]+$|^\{.*\},$": "has a trailing comma",
}


class Lines(Layout):
    """One object a line."""

    noun = "line"

    def pieces(self, scanner: Scanner) -> Iterator[Piece]:
        for pattern, found in _NOT_LINES.items():
            if pattern.match(scanner.head):
                raise scanner.error(1, found)
        return scanner.pieces()

    def empty(self, piece: Piece) -> np.ndarray:
        return piece.made_of(SPACE)

    def text(self, piece: Piece, row: int) -> bytes:
        # Files that were joined with `cat` have a byte order mark at each seam.
        return piece.row(row).removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")

    def position(self, piece: Piece, row: int, rows_before: int, offset: int = 0) -> Position:
        return piece.first_line + row

    def syntax_fault(self, error: json.JSONDecodeError) -> Fault:
        for pattern, cause in _CAUSES.items():
            if re.search(pattern, error.doc.strip()):
                return Fault(f"the line {cause}, which JSON Lines does not allow")
        place = f"{error.msg.removesuffix(' at')} at character {error.pos + 1:,}"
        return Fault(f"the line is not one whole JSON object ({place}, {near(error)})")

    def suits_arrow(self, piece: Piece, rows: np.ndarray) -> bool:
        """If each line is in braces, no object spans lines, since "}" and "{" are neighbours only between objects."""
        array = piece.array
        for ends, step, brace in ((piece.edges[rows], 1, "{"), (piece.edges[rows + 1] - 1, -1, "}")):
            for _ in range(16):
                if not (spaces := _IS_SPACE[array[ends]]).any():
                    break
                ends = ends + step * spaces
            if (array[ends] != ord(brace)).any():
                return False
        return True

    def table(self, stretches: Sequence[Any], schema: pa.Schema | None = None) -> pa.Table:
        return arrow_table(join_lines(stretches), schema)

    def as_array(self, stretch: bytes) -> bytes:
        lines = [line.removeprefix(codecs.BOM_UTF8) for line in stretch.splitlines() if not line.isspace() and line]
        return b"[%b]" % b",".join(lines)


LINES = Lines()
