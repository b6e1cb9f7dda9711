"""One pass over a CSV file: its rows, its bad rows, and what each column holds."""

from __future__ import annotations

import re
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from datapipes.errors import listed
from datapipes.formats.csv.cells import Cell, classify, misfits, plain_kinds, unsure_rows, with_decimal_points
from datapipes.formats.csv.footers import (
    Footer,
    FooterCheck,
    MayHaveFooterError,
    Row,
    find_footer,
    last_rows,
    may_have_footer,
)
from datapipes.formats.csv.header import TITLE_OR_ROW_HINT, Header
from datapipes.formats.csv.quotes import Quotes
from datapipes.formats.csv.splitting import (
    SPLIT_QUOTE,
    holds_sentences,
    split_quotes,
    split_rows,
    strictly_escaped,
    without_spaces,
)
from datapipes.formats.csv.stray_quotes import NO_QUOTING, Sign, StrayQuotes, StrayQuotesError, cure_for
from datapipes.formats.csv.tally import LABELS, Tally
from datapipes.formats.piece import CR, LF, Piece
from datapipes.formats.scanner import NOT_UTF8, Scanner
from datapipes.formats.together import JointScanner, NotTogetherError
from datapipes.kernels import parse_numbers
from datapipes.kernels.arrays import Cells, Spelling

_SURE_POINT = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))")
_SHOWN_CHARACTERS = 60


def marks_in(text: bytes) -> set[str]:
    """The marks of quoting that a text holds: "quotes", and beside them "backslashes" that are doubled."""
    if b'"' not in text:
        return set()
    return {"quotes", "backslashes"} if b"\\" in text and b"\\\\" in text else {"quotes"}


class Reading(NamedTuple):
    """How to scan a file."""

    decimal: str | None  # None where the cells are to tell
    doubts_quotes: bool  # whether to raise `StrayQuotesError`
    doubts_broken_rows: bool = True  # whether to do so for `Sign.BROKEN` too
    footer: Footer | None = None  # None to look for one


class CsvScan:
    """A pass over one file's rows. `declared` holds the types that the user gave, by the column's place."""

    def __init__(self, scanner: Scanner, header: Header, declared: dict[int, pa.DataType], reading: Reading) -> None:
        self._scanner = scanner
        self._header = header
        self._declared = declared
        self._reading = reading
        self._dialect = header.dialect
        self._width = len(header.names)
        self._decimal = reading.decimal or "."
        self._decimal_in_doubt = reading.decimal is None and header.dialect.delimiter == ";"
        self._footer_check = FooterCheck(reading.footer or Footer(), header.names)
        self._last_rows: list[Row] = []
        self._tallies: list[Tally] = [{"plain": True} for _ in header.names]
        self._strays = StrayQuotes(self._dialect, self._width, header.spaced)
        as_text = {place for place, kind in declared.items() if kind == pa.string() and header.names[place]}
        self._typed = [place for place in range(self._width) if place not in as_text]

    def run(self) -> dict[str, Any]:
        """The tallies. Also the first lines with unquoted escapes, and the marks that other quoting would change."""
        if self._reading.doubts_quotes:
            self._strays.see_header(self._header.text, self._header.line)
        escapes: dict[str, int] = {}
        marks: set[str] = set()
        quote = (self._dialect.quote or "").encode()
        for piece in self._scanner.pieces(self._row_ends, self._width, quote):
            if self._reading.doubts_quotes:
                self._strays.see(piece, self._quotes)
            self._scan(piece)
            if len(self._quotes.opens):
                marks |= marks_in(piece.data)
            if self._dialect.escape and quote:
                firsts = self._quotes.unquoted_escapes(int(piece.edges[-1]))
                escapes = {kind: piece.line_at(position) for kind, position in firsts.items()} | escapes
        self._strays.finish()
        seeks_footer = self._reading.footer is None and self._declared.get(0) != pa.string()
        if seeks_footer and any(footer := find_footer(self._last_rows, self._tallies)):
            raise MayHaveFooterError(footer)
        return {"tallies": self._tallies, "escapes": escapes, "marks": sorted(marks)}

    def _doubt(self, line: int, found: str, text: bytes) -> None:
        if self._reading.doubts_quotes and self._reading.doubts_broken_rows and b'"' in text:
            raise StrayQuotesError(Sign.BROKEN, f"line {line:,}: {found}", self._dialect.delimiter, text)

    def _row_ends(self, piece: Piece) -> np.ndarray:
        self._quotes = Quotes(piece.data, self._dialect)
        if (opening := self._quotes.unclosed(piece.breaks, piece.final)) is not None:
            line = piece.line_at(opening)
            self._doubt(line, "a quote opens here and never closes", piece.data)
            found = "a quote opens here and never closes, so the rows after it cannot be told apart"
            cure = f"Close it, and write {2 * str(self._dialect.quote)} for a quote in a cell"
            raise self._scanner.error(line, f"{found}. {cure}. {cure_for(piece.data, self._dialect)}")
        return self._quotes.row_ends(piece.breaks)

    def _scan(self, piece: Piece) -> None:
        piece.empty = piece.made_of(b" \t\r\n" + self._dialect.delimiter.encode())
        piece.mark_bad(self._header.repeats_in(piece), "the header stands here again")
        cells = self._cells(piece)
        rows = piece.good_rows()
        if self._header.spaced:
            piece.mark_bad(rows[split_quotes(cells, self._dialect.quote)], SPLIT_QUOTE)
            cells = without_spaces(cells, self._dialect.quote)
        spellings = parse_numbers(cells, self._typed, self._decimal, np.dtype(np.float64)).spellings
        self._check_types(piece, rows, cells, spellings)
        self._footer_check.see(piece, rows, cells)
        self._scanner.add(piece, _holes(piece))
        if piece.faults:
            good = ~piece.bad[rows]
            rows = rows[good]
            cells = cells.of_rows(good)
            spellings = spellings[:, good]
        if len(rows):
            self._count(piece, rows, cells, spellings)
            backwards = (Row(piece.line_of(row), piece.row(row)) for row in rows[::-1])
            self._last_rows = last_rows(chain(backwards, self._last_rows), self._dialect.delimiter)

    def _cells(self, piece: Piece) -> Cells:
        """The cells of the good rows. The bad ones are looked for only if the piece does not split as a whole."""
        sentences = self._width == 1 and holds_sentences(piece.array, self._dialect)
        if piece.is_utf8() and (cells := self._split(piece, sentences)) is not None:
            return cells
        if not sentences:
            self._check_widths(piece)
        piece.mark_bad(piece.undecodable(), NOT_UTF8)
        if (cells := self._split(piece, sentences)) is None:
            found = "the rows from here on cannot be told apart. Check their quotes"
            raise self._scanner.error(piece.first_line, found)
        return cells

    def _split(self, piece: Piece, sentences: bool) -> Cells | None:
        text = strictly_escaped(piece.without(_holes(piece)), self._dialect)
        rows = len(piece) - int(np.count_nonzero(piece.empty | piece.bad))
        return split_rows(text, self._dialect, rows, self._width, sentences)

    def _check_widths(self, piece: Piece) -> None:
        widths = self._quotes.cells_per_row(piece.edges)
        wrong = np.flatnonzero((widths != self._width) & ~piece.empty)
        if len(wrong):
            row = piece.row(wrong[0])
            self._doubt(piece.line_of(wrong[0]), "a row with quotes has the wrong number of cells", row)
            first_widths = widths[~piece.empty][:50]
            piece.mark_bad(wrong, self._wrong_width(row, int(widths[wrong[0]]), first_widths))

    def _wrong_width(self, row: bytes, cells: int, first_widths: np.ndarray) -> str:
        names = self._header.names
        delimiter = self._dialect.delimiter
        found = f"expected {self._width} cell{'s' * (self._width > 1)} ({listed(names, 8)}), found {cells}"
        if cells < self._width:
            found += f": column {names[cells]!r} is missing"
        elif f'{delimiter} "'.encode() in row:
            return f"{found}. If a quoted cell has a space before it, remove that space"
        if self._dialect.quote and self._dialect.quote.encode() in row:
            cure = cure_for(row, self._dialect)
            if cure != NO_QUOTING or row.splitlines()[0].count(delimiter.encode()) == self._width - 1:
                return f"{found}. {cure}"
        if not self._scanner.blocks.rows_seen and np.mean(first_widths != self._width) > 0.5:
            found += f". {TITLE_OR_ROW_HINT}. If {delimiter!r} is not the separator, pass delimiter="
        elif self._width == 1:
            found += f". {TITLE_OR_ROW_HINT}. If the file has one column, pass a delimiter= that it does not contain"
        return found

    def _check_types(self, piece: Piece, rows: np.ndarray, cells: Cells, spellings: np.ndarray) -> None:
        for place, spelt in zip(self._typed, spellings, strict=True):
            kind = self._declared.get(place)
            if kind is None or not len(unsure := unsure_rows(spelt, kind)):
                continue
            text = cells.take(unsure, place)
            if self._decimal_in_doubt:
                text = with_decimal_points(text, kind)
            most = 1 if self._scanner.strict else None
            unfit = unsure[list(islice(misfits(text, kind, self._decimal), most))]
            if len(unfit):
                value = cells.at(unfit[0], place)[:_SHOWN_CHARACTERS]
                found = f"column {self._header.names[place]!r} holds {value!r}, but types= asks for {kind}"
                if pa.types.is_temporal(kind):
                    found += ", which must be spelt as in 2024-01-31 or 2024-01-31 12:00:00"
                elif pa.types.is_floating(kind) and "," in value:
                    found += '. For decimal commas, pass decimal=","'
                piece.mark_bad(rows[unfit], found)

    def _count(self, piece: Piece, rows: np.ndarray, cells: Cells, spellings: np.ndarray) -> None:
        """Add the cells of these rows to the tallies. `spellings` is [typed columns, rows]."""
        for place, spelt, kind in zip(self._typed, spellings, plain_kinds(spellings, self._decimal), strict=True):
            tally = self._tallies[place]
            shows_no_mark = self._decimal_in_doubt and kind == Cell.FLOAT and Cell.FLOAT.name not in tally
            if kind is None or (shows_no_mark and not _SURE_POINT.fullmatch(cells.at(0, place))):
                kinds, plain = classify(cells, place, spelt, self._decimal, self._decimal_in_doubt)
                tally["plain"] &= plain
                counts = enumerate(np.bincount(kinds).tolist())
                found = [(cell, count, int(np.argmax(kinds == cell))) for cell, count in counts if count]
            else:
                found = [(kind, cells.rows, 0)]
            for cell, count, first in found:
                if LABELS[cell] not in tally:
                    tally[LABELS[cell]] = [0, piece.line_of(rows[first]), cells.at(first, place)[:_SHOWN_CHARACTERS]]
                tally[LABELS[cell]][0] += count


def _holes(piece: Piece) -> np.ndarray:
    """[rows] true for the bad and the empty rows, but for blank lines, which the kernel skips itself."""
    if not piece.empty.any():
        return piece.bad
    first_bytes = piece.array[piece.edges[:-1]]
    return piece.bad | (piece.empty & (first_bytes != LF) & (first_bytes != CR))


class JointCsvScan(CsvScan):
    """The same pass over tiny files that have one header, with tallies for each file."""

    _scanner: JointScanner

    def run_each(self) -> list[dict[str, Any]]:
        members = self._scanner.members
        self._by_file: list[list[Tally]] = [[{"plain": True} for _ in self._header.names] for _ in members]
        try:
            found = self.run()
        except StrayQuotesError:
            raise NotTogetherError from None
        if found["escapes"] or self._strays.saw_signs():  # the other files may have outweighed the signs
            raise NotTogetherError
        facts = []
        for member, tallies in zip(members, self._by_file, strict=True):
            if may_have_footer(member.head, self._dialect.delimiter, tallies):
                raise NotTogetherError
            facts.append({"tallies": tallies, "marks": sorted(marks_in(member.head)) if found["marks"] else []})
        return facts

    def _count(self, piece: Piece, rows: np.ndarray, cells: Cells, spellings: np.ndarray) -> None:
        files, lines = self._scanner.places(piece, rows)
        for place, spelt in zip(self._typed, spellings, strict=True):
            kinds, plain = classify(cells, place, spelt, self._decimal, self._decimal_in_doubt)
            kinds[spelt == Spelling.WHOLE] = Cell.INT  # a fraction in one file says nothing of the others
            _, firsts, counts = np.unique(files * len(Cell) + kinds, return_index=True, return_counts=True)
            found = (files[firsts].tolist(), kinds[firsts].tolist(), counts.tolist(), lines[firsts].tolist())
            for file, cell, count, line, value in zip(*found, cells.take(firsts, place).to_pylist(), strict=True):
                self._by_file[file][place] |= {"plain": plain, LABELS[cell]: [count, line, value[:_SHOWN_CHARACTERS]]}
