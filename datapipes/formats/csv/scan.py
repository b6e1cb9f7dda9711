"""One pass over a CSV file: its rows, its bad rows, and what each column holds."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.errors import listed
from datapipes.formats.base import UnlikeIndexError
from datapipes.formats.csv.cells import classify_together, misfits
from datapipes.formats.csv.escapes import unquoted_escapes
from datapipes.formats.csv.header import TITLE_HINT, Header
from datapipes.formats.csv.quotes import Quotes
from datapipes.formats.csv.spaces import SPLIT_QUOTE, split_quotes, without_spaces
from datapipes.formats.csv.split import Layout, split_rows
from datapipes.formats.csv.stray_quotes import NO_QUOTING, StrayQuotes, cure_for
from datapipes.formats.csv.types import Tally, count_cells, count_cells_by_file
from datapipes.formats.marks import CR, LF
from datapipes.formats.scanner import NOT_UTF8, Piece, Scanner
from datapipes.formats.together import JointScanner, NotTogetherError

_MANY_COLUMNS = 16


class CsvScan:
    """`declared` holds the types that the user gave, by the column's place."""

    def __init__(self, scanner: Scanner, header: Header, declared: dict[int, pa.DataType], decimal: str) -> None:
        self._scanner, self._header, self._declared, self._decimal = scanner, header, declared, decimal
        self._tallies: list[Tally] = [{"plain": True} for _ in header.names]
        self._faults: list[tuple[int, str]] = []  # of the piece at hand: (row, what was found)
        self._dialect = header.dialect

    def run(self) -> dict[str, Any]:
        """The tallies. Also the first sign of stray quotes, and the first lines with unquoted escapes, if any."""
        strays = StrayQuotes(self._dialect, len(self._header.names), self._header.spaced)
        strays.see_header(self._header.text, self._header.line)
        escapes: dict[str, int] = {}
        for piece in self._scanner.pieces(self._row_ends, len(self._header.names)):
            self._scan(piece)
            strays.see(piece, self._quotes)
            if self._dialect.escape and self._dialect.quote:
                firsts = unquoted_escapes(self._quotes, int(piece.edges[-1]))
                escapes = {kind: piece.line_at(position) for kind, position in firsts.items()} | escapes
        signs = {"stray_quotes": strays.finding(), "escapes": escapes}
        return {"tallies": self._tallies} | {name: found for name, found in signs.items() if found}

    def _row_ends(self, piece: Piece, final: bool) -> np.ndarray:
        self._quotes = Quotes(piece.data, self._dialect)
        if (opening := self._quotes.unclosed(piece.breaks, final)) is not None:
            found = "a quote opens here and never closes, so the rows after it cannot be told apart"
            cure = f"Close it, and write {2 * str(self._dialect.quote)} for a quote in a cell"
            raise self._scanner.error(piece.line_at(opening), f"{found}. {cure}. {cure_for(piece.data, self._dialect)}")
        return self._quotes.row_ends(piece.breaks)

    def _scan(self, piece: Piece) -> None:
        empty = piece.made_of(b" \t\r\n" + self._dialect.delimiter.encode())
        holes = empty.copy()
        if empty.any():  # Arrow skips blank lines itself
            first = piece.array[piece.edges[:-1]]
            holes &= (first != LF) & (first != CR)
        bad = np.zeros(len(piece), bool)
        self._faults = []
        self._mark(bad, self._repeated_headers(piece), lambda _: "the header stands here again")
        try:
            columns = self._split(piece, holes | bad, empty | bad)
        except (pa.ArrowInvalid, UnlikeIndexError):
            cells = self._quotes.cells_per_row(piece.edges)
            wrong = (cells != len(self._header.names)) & ~empty
            self._mark(bad, wrong, lambda row: self._wrong_width(piece.row(row), int(cells[row]), wrong[~empty][:50]))
            self._mark(bad, piece.undecodable(), lambda _: NOT_UTF8)
            columns = self._split(piece, holes | bad, empty | bad)
        rows = np.flatnonzero(~(empty | bad))
        for place in list(columns)[1:] if self._header.spaced else ():
            split = np.zeros(len(piece), bool)
            split[rows] = split_quotes(columns[place], self._dialect.quote)
            self._mark(bad, split, lambda _: SPLIT_QUOTE)
            columns[place] = without_spaces(columns[place], self._dialect.quote)
        if columns:
            self._check_types(columns, rows, bad)
        if self._faults:
            row, found = min(self._faults)
            self._scanner.reject(piece.line_of(row), found)
        good = ~bad[rows]
        if good.any():
            typed = {place: cells for place, cells in columns.items() if self._declared.get(place) != pa.string()}
            self._count(piece, typed if good.all() else {p: c.filter(good) for p, c in typed.items()}, rows[good])
        self._scanner.add(piece, empty, bad, holes | bad)

    def _count(self, piece: Piece, columns: dict[int, pa.Array], rows: np.ndarray) -> None:
        known = classify_together(columns, self._decimal) if len(columns) > _MANY_COLUMNS else {}
        for place, cells in columns.items():
            count_cells(self._tallies[place], cells, self._decimal, lambda n: piece.line_of(rows[n]), known.get(place))

    def _split(self, piece: Piece, holes: np.ndarray, absent: np.ndarray) -> dict[int, pa.Array]:
        rows, width = len(piece) - np.count_nonzero(absent), len(self._header.names)
        if not rows:
            return {}
        types = dict.fromkeys(range(width), pa.string())
        layout = Layout(self._dialect, width, ".")
        marks = None if holes.any() else piece.marks
        return split_rows(
            piece.without(holes), layout, types, int(rows), check_utf8=not piece.data.isascii(), scanned=marks
        )

    def _mark(self, bad: np.ndarray, rows: np.ndarray, found: Callable[[int], str]) -> None:
        if rows.any():
            bad |= rows
            self._faults.append((int(rows.argmax()), found(int(rows.argmax()))))

    def _repeated_headers(self, piece: Piece) -> np.ndarray:
        """As in files that were joined with `cat`."""
        text, starts = self._header.text, piece.edges[:-1]
        if not text or len(self._header.names) == 1:
            return np.zeros(len(piece), bool)
        extra = np.diff(piece.edges) - len(text)
        rows = np.flatnonzero((extra >= 0) & (extra <= 5))
        if not len(rows):
            return np.zeros(len(piece), bool)
        ends = starts[rows] + len(text) + extra[rows]
        rows = rows[(piece.array[ends[:, None] - np.minimum([1, 2, 3], len(text))] == text[-1]).any(axis=1)]
        rows = rows[np.isin(piece.array[starts[rows]], (text[0], 0xEF))]
        found = np.zeros(len(piece), bool)
        found[rows] = [piece.row(row).removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n") == text for row in rows]
        return found

    def _wrong_width(self, row: bytes, cells: int, first_rows: np.ndarray) -> str:
        names = self._header.names
        found = f"expected {len(names)} cell{'s' * (len(names) > 1)} ({listed(names, 8)}), found {cells}"
        if cells < len(names):
            found += f": column {names[cells]!r} is missing"
        elif f'{self._dialect.delimiter} "'.encode() in row:
            return f"{found}. If a quoted cell has a space before it, remove that space"
        if self._dialect.quote and self._dialect.quote.encode() in row:
            cure = cure_for(row, self._dialect)
            if cure != NO_QUOTING or row.splitlines()[0].count(self._dialect.delimiter.encode()) == len(names) - 1:
                return f"{found}. {cure}"
        if not self._scanner.rows_seen and first_rows.mean() > 0.5:
            found += f". {TITLE_HINT}. If {self._dialect.delimiter!r} is not the separator, pass delimiter="
        return found

    def _check_types(self, columns: dict[int, pa.Array], rows: np.ndarray, bad: np.ndarray) -> None:
        for place, kind in self._declared.items():
            cells = list(islice(misfits(columns[place], kind, self._decimal), 1 if self._scanner.strict else None))
            if cells:
                bad[rows[cells]] = True
                value = columns[place][cells[0]].as_py()[:60]
                found = f"column {self._header.names[place]!r} holds {value!r}, but types= asks for {kind}"
                if pa.types.is_temporal(kind):
                    found += ", which must be spelt as in 2024-01-31 or 2024-01-31 12:00:00"
                elif pa.types.is_floating(kind) and "," in value:
                    found += '. For decimal commas, pass decimal=","'
                self._faults.append((int(rows[cells[0]]), found))


class JointCsvScan(CsvScan):
    """The same pass over tiny files that have one header, with tallies for each file."""

    _scanner: JointScanner

    def run_each(self) -> list[dict[str, Any]]:
        self._each = [[{"plain": True} for _ in self._header.names] for _ in self._scanner.members]
        if self.run().keys() != {"tallies"}:
            raise NotTogetherError
        return [{"tallies": tallies} for tallies in self._each]

    def _count(self, piece: Piece, columns: dict[int, pa.Array], rows: np.ndarray) -> None:
        files, lines = self._scanner.places(piece, rows)
        for place, cells in columns.items():
            count_cells_by_file([tallies[place] for tallies in self._each], cells, self._decimal, files, lines)
