"""Find quotes that were meant as text. Read as quoting, they vanish, or join rows into one."""

from __future__ import annotations

from enum import Enum, auto

import numpy as np

from datapipes.errors import DataError
from datapipes.formats.csv.quotes import Quotes
from datapipes.formats.piece import Piece
from datapipes.kernels import find_bytes
from datapipes.kernels.arrays import Dialect

NO_QUOTING = "If the file has no quoting, pass quote=None"
BACKSLASHES = 'If a backslash escapes quotes, as in Spark\'s files, pass escape="\\\\"'
_ENOUGH = 1000  # cells that need their quotes, after which a file is no longer doubted


class Sign(Enum):
    """Why a file may not be quoted in the usual way."""

    INVALID = auto()  # text follows a closing quote
    BROKEN = auto()  # a quote never closes, or a row with quotes has the wrong number of cells
    MIXED = auto()  # a cell is quoted with no need, while another holds a quote and is not
    JOINING = auto()  # quotes join lines that could each be a row


class StrayQuotesError(DataError):
    """Ends a scan, so that other ways of quoting are tried. Its message has the line and the cause."""

    def __init__(self, sign: Sign, found: str, delimiter: str, text: bytes = b"") -> None:
        super().__init__(found)
        self.sign = sign
        self.delimiter = delimiter
        self.has_backslashes = b'\\"' in text


def cure_for(text: bytes, dialect: Dialect) -> str:
    """The option that would read the quotes in this text in another way."""
    escaped = dialect.escape is None and f"\\{dialect.quote}".encode() in text
    return f"{BACKSLASHES}. {NO_QUOTING}" if escaped else NO_QUOTING


class StrayQuotes:
    """Watches the pieces of one file, and raises `StrayQuotesError`.

    Text after a closing quote is never valid. The other signs are weighed against the quoted cells that need their
    quotes, since without them a line would have too few or too many cells. Those signs are cells that span lines which
    could be whole rows, and quoted cells beside one that a writer of quotes would have quoted too.
    """

    def __init__(self, dialect: Dialect, width: int, spaced: bool) -> None:
        self._dialect = dialect
        self._width = width
        self._spaced = spaced
        self._spanning: str | None = None
        self._quoted_line: int | None = None
        self._bare_line: int | None = None
        self._needless_spans = 0
        self._needed = _ENOUGH if width == 1 and dialect.delimiter != "\t" else 0  # any line fits one column

    def see(self, piece: Piece, quotes: Quotes) -> None:
        stop = int(piece.edges[-1])
        invalid = quotes.text_after_close()
        if len(invalid) and invalid[0] < stop:
            found = f"line {piece.line_at(invalid[0]):,}: text follows a closing quote"
            raise StrayQuotesError(Sign.INVALID, found, self._dialect.delimiter, piece.data)
        if self._needed - self._needless_spans < _ENOUGH:
            self._see_signs(piece, quotes, stop)

    def see_header(self, text: bytes, line: int) -> None:
        if b'"' in text:
            piece = Piece(text + b"\n", final=True, first_line=line)
            self.see(piece, Quotes(piece.data, self._dialect))
            self._quoted_line = None  # R quotes the names of any table

    def saw_signs(self) -> bool:
        """Whether there is any sign at all, however it is outweighed."""
        return bool(self._needless_spans or (self._quoted_line and self._bare_line))

    def finish(self) -> None:
        if self._needless_spans > self._needed:
            raise StrayQuotesError(Sign.JOINING, str(self._spanning), self._dialect.delimiter)
        if self._quoted_line and self._bare_line and not (self._needed or self._spaced):
            found = f"a cell stands in quotes, but line {self._bare_line:,} has a quote in an unquoted cell"
            raise StrayQuotesError(Sign.MIXED, f"line {self._quoted_line:,}: {found}", self._dialect.delimiter)

    def _see_signs(self, piece: Piece, quotes: Quotes, stop: int) -> None:
        if len(quotes.bare) and quotes.bare[0] < stop:
            self._bare_line = self._bare_line or piece.line_at(quotes.bare[0])
        count = int(np.searchsorted(quotes.closes, stop, "right"))
        if not count:
            return
        self._quoted_line = self._quoted_line or piece.line_at(quotes.opens[0])
        firsts, lasts = np.searchsorted(piece.breaks, [quotes.opens[:count], quotes.closes[:count] - 1], "right")
        if not (self._needless_spans or self._bare_line or (firsts < lasts).any()):
            return
        needed = self._misfitting(piece, firsts, lasts)
        needless_spans = np.flatnonzero((firsts < lasts) & ~needed)
        self._needed += int(needed.sum())
        self._needless_spans += len(needless_spans)
        if self._spanning is None and len(needless_spans):
            first = piece.first_line + int(firsts[needless_spans[0]])
            last = piece.first_line + int(lasts[needless_spans[0]])
            found = f"a quote opens here and closes on line {last:,}"
            self._spanning = f"line {first:,}: {found}, though each line has the cells of a whole row"

    def _misfitting(self, piece: Piece, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
        """[cells] true where a line from the first to the last has too few or too many separators."""
        edges = np.concatenate([[0], piece.breaks, [len(piece.data)]])
        cells = np.diff(np.searchsorted(find_bytes(piece.array, self._dialect.delimiter.encode()), edges)) + 1
        misfits = np.flatnonzero((cells != self._width) & (np.diff(edges) > len(b"\r\n")))
        return np.searchsorted(misfits, firsts) < np.searchsorted(misfits, lasts, "right")
