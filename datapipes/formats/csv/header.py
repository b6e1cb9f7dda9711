"""Find a CSV file's separator and column names."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from datapipes.errors import listed
from datapipes.files.compression import plain_name
from datapipes.formats.csv.quotes import Quotes
from datapipes.formats.csv.splitting import is_spaced, strictly_escaped
from datapipes.formats.csv.stray_quotes import cure_for
from datapipes.formats.csv.titles import may_be_title, title_lines
from datapipes.formats.piece import Piece, line_ends
from datapipes.formats.scanner import NOT_UTF8, Scanner
from datapipes.kernels.arrays import Dialect

DELIMITERS = ",;\t|"
TITLE_HINT = "If a title stands above the header, pass skip_rows= with the number of its lines"
TITLE_OR_ROW_HINT = f"{TITLE_HINT}. If no header follows it, pass names= too"
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|\Z)")
_EMPTY_LINES = re.compile(rb"(?:[ ,;\t|]*(?:\r\n|\r|\n|\Z))*")
_EXCEL_SEPARATOR = re.compile(rb'"?sep=([^\r\n][\x80-\xbf]*)"?(?:\r\n|\r|\n)', re.IGNORECASE)
_SAMPLE_BYTES = 1 << 16
_SAMPLE_ROWS = 50


@dataclass(frozen=True)
class Header:
    dialect: Dialect
    names: tuple[str, ...]  # empty strings where the file names none
    line: int = field(compare=False)
    text: bytes  # empty where the names came from the user
    spaced: bool = False  # whether a space follows each separator

    def repeats_in(self, piece: Piece) -> list[int]:
        """The rows that are the header again, as in files that were joined with `cat`."""
        if not self.text or len(self.names) == 1:
            return []
        # A repeat may have a byte order mark and a line end. Its length, first byte and last byte pick the suspects.
        extra = np.diff(piece.edges) - len(self.text)
        rows = np.flatnonzero((extra >= 0) & (extra <= len(codecs.BOM_UTF8 + b"\r\n")))
        first_bytes = piece.array.take(piece.edges[rows])
        rows = rows[(first_bytes == self.text[0]) | (first_bytes == codecs.BOM_UTF8[0])]
        last_bytes = piece.array[piece.edges[rows + 1, None] - np.minimum([1, 2, 3], len(self.text))]  # [rows, 3]
        suspects = rows[(last_bytes == self.text[-1]).any(axis=1)].tolist()
        return [row for row in suspects if piece.row(row).removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n") == self.text]


def read_header(scanner: Scanner, asked: Dialect, names: Sequence[str] | None, skip_rows: int) -> Header | None:
    """Move the scanner to the first row. Returns None for a file with nothing in it.

    The delimiter is found if that of `asked` is empty.
    """
    delimiter = asked.delimiter
    if declared := _EXCEL_SEPARATOR.match(scanner.head):
        if not (delimiter or declared[1].isascii()):
            raise scanner.error(1, "the sep= line names a separator that is not ASCII. Save the file with another one")
        delimiter = delimiter or declared[1].decode()
        scanner.skip(declared.end())
    _skip_lines(scanner, skip_rows)
    line = _first_line(scanner.head)
    if names is None and not skip_rows and may_be_title(line):
        try:
            _skip_lines(scanner, title_lines(scanner.head[:_SAMPLE_BYTES], delimiter or DELIMITERS))
        except ValueError as error:
            raise scanner.error(scanner.line, str(error)) from None
        line = _first_line(scanner.head)
    if not scanner.has_more(len(line) if names is None else 0):
        return None
    sample = scanner.head[: 3 * len(line) + _SAMPLE_BYTES]
    dialect = replace(asked, delimiter=delimiter or _find_delimiter(scanner, line, sample, asked, names))
    if names is not None:
        return Header(dialect, tuple(names), scanner.line, b"")
    text = line if _is_whole_row(line, dialect) else _first_row(sample, dialect)
    row_start = _end_of(_EMPTY_LINES, sample, len(text))
    spaced = b" " in text and is_spaced(text, sample[row_start : _end_of(_LINE, sample, row_start)], dialect)
    try:
        header = Header(dialect, _names_in(text, dialect, spaced), scanner.line, text.rstrip(b"\r\n"), spaced)
    except ValueError as error:
        raise scanner.error(scanner.line, NOT_UTF8 if isinstance(error, UnicodeError) else str(error)) from None
    scanner.skip(len(text))
    return header


def _skip_lines(scanner: Scanner, count: int) -> None:
    """Skip so many lines, and the empty ones after them."""
    position = 0
    for _ in range(count):
        position = _end_of(_LINE, scanner.head, position)
    scanner.skip(_end_of(_EMPTY_LINES, scanner.head, position))


def _first_line(data: bytes) -> bytes:
    return data[: _end_of(_LINE, data, 0)]


def _first_row(sample: bytes, dialect: Dialect) -> bytes:
    ends = Quotes(sample, dialect).row_ends(line_ends(sample, True))
    return sample[: ends[0]] if len(ends) else sample


# The files of a data set mostly have one header, which is then looked into once.
@lru_cache(8)
def _is_whole_row(line: bytes, dialect: Dialect) -> bool:
    end = len(line.removesuffix(b"\n").removesuffix(b"\r"))
    return bool(Quotes(line, dialect).outside(np.array([end]))[0])


@lru_cache(8)
def _names_in(text: bytes, dialect: Dialect, spaced: bool) -> tuple[str, ...]:
    """The column names in a header. Raises `ValueError` with what is wrong."""
    if Quotes(text, dialect).unclosed(line_ends(text, True), True) is not None:
        raise ValueError(f"a quote opens in the header and never closes. Close it. {cure_for(text, dialect)}")
    escaped = strictly_escaped(np.frombuffer(text, np.uint8), dialect)
    rows = csv.reader(
        io.StringIO(escaped.tobytes().decode(), newline=""),
        delimiter=dialect.delimiter,
        quotechar=dialect.quote,
        escapechar=dialect.escape,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        skipinitialspace=spaced,
    )
    names = tuple(cell.strip() for cell in next(rows))
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            places = listed(place + 1 for place, other in enumerate(names) if other == name)
            cure = "Rename them, or pass names= and skip_rows=1. If the file has no header, pass names= alone"
            raise ValueError(f"columns {places} are all named {name!r}. {cure}")
    return names


@lru_cache(8)
def _only_delimiter(line: bytes, asked: Dialect) -> str | None:
    """The delimiter, if the first line leaves just one."""
    dialects = {mark: replace(asked, delimiter=mark) for mark in DELIMITERS}
    if not all(_is_whole_row(line, dialect) for dialect in dialects.values()):
        return None
    edges = np.array([0, len(line)])
    splitting = [mark for mark, dialect in dialects.items() if Quotes(line, dialect).cells_per_row(edges) > 1]
    return splitting[0] if len(splitting) == 1 else None


def _end_of(pattern: re.Pattern[bytes], data: bytes, start: int) -> int:
    found = pattern.match(data, start)
    return found.end() if found else start


def _cells_per_row(sample: bytes, dialect: Dialect) -> np.ndarray:
    """The number of cells in the first rows that are not blank."""
    quotes = Quotes(sample, dialect)
    edges = np.concatenate([[0], quotes.row_ends(line_ends(sample, True))])
    if len(sample) < _SAMPLE_BYTES or len(edges) == 1:
        edges = np.append(edges, len(sample))
    edges = edges[: _SAMPLE_ROWS + 1]
    filled = [bool(sample[start:stop].strip()) for start, stop in pairwise(edges)]
    return quotes.cells_per_row(edges)[filled]


def _find_delimiter(scanner: Scanner, line: bytes, sample: bytes, asked: Dialect, names: Sequence[str] | None) -> str:
    usual = "\t" if plain_name(scanner.file.name).endswith((".tsv", ".tab")) else ","
    if names is not None and len(names) == 1:
        return usual
    if only := _only_delimiter(line, asked):
        return only
    counts = {mark: _cells_per_row(sample, replace(asked, delimiter=mark)) for mark in DELIMITERS}
    splitting = [mark for mark, cells in counts.items() if cells[0] > 1]
    if names is not None:
        splitting = [mark for mark in splitting if counts[mark][0] == len(names)] or splitting
    if not splitting:
        for mark, cells in counts.items():
            if len(cells) > 1 and cells[-1] > 1 and np.mean(cells[1:] == cells[-1]) > 0.5:
                found = f"found one cell, but {cells[-1]} cells separated by {mark!r} in the lines below"
                cure = "If the file has one column, pass a delimiter= that it does not contain"
                raise scanner.error(scanner.line, f"{found}. {TITLE_OR_ROW_HINT}. {cure}")
        return usual
    fit = {mark: np.mean(counts[mark] == counts[mark][0]) for mark in splitting}
    best = [mark for mark in splitting if fit[mark] == max(fit.values())]
    # As in "weight, kg;price" above decimal commas: a mark with a space after it belongs to a name.
    best = [mark for mark in best if line.count(mark.encode()) > line.count(f"{mark} ".encode())] or best
    if len(best) > 1 and len(counts[best[0]]) > 1 and not (usual == "\t" and usual in best):
        raise scanner.error(scanner.line, f"{' and '.join(map(repr, best))} both fit as separator. Pass delimiter=")
    return usual if usual in best else best[0]
