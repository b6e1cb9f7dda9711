"""Find a CSV file's separator and column names."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from datapipes.errors import listed
from datapipes.files.compression import plain_name
from datapipes.formats.csv.quotes import Quotes
from datapipes.formats.csv.spaces import is_spaced
from datapipes.formats.marks import line_ends
from datapipes.formats.scanner import NOT_UTF8, Scanner

DELIMITERS = ",;\t|"
TITLE_HINT = "If a title stands above the header, pass skip_rows= with the number of its lines"
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|\Z)")
_EMPTY_LINES = re.compile(rb"(?:[ ,;\t|]*(?:\r\n|\r|\n|\Z))*")
_EXCEL_SEPARATOR = re.compile(rb'"?sep=(.)"?(?:\r\n|\r|\n)', re.IGNORECASE)
_SAMPLE_BYTES = 1 << 16


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: list[str]  # empty strings where the file names none
    line: int
    text: bytes  # empty where the names came from the user
    spaced: bool = False  # whether a space follows each separator


def read_header(scanner: Scanner, delimiter: str | None, names: Sequence[str] | None, skip_rows: int) -> Header | None:
    """Move the scanner to the first row. Returns None for a file with nothing in it."""
    if declared := _EXCEL_SEPARATOR.match(scanner.head):
        delimiter = delimiter or declared[1].decode()
        scanner.advance(declared.end())
    position = 0
    for _ in range(skip_rows):
        position = _end_of(_LINE, scanner.head, position)
    scanner.advance(_end_of(_EMPTY_LINES, scanner.head, position))
    if not scanner.more(_end_of(_LINE, scanner.head, 0) if names is None else 0):
        return None
    sample = scanner.head[: 3 * _end_of(_LINE, scanner.head, 0) + _SAMPLE_BYTES]
    delimiter = delimiter or _find_delimiter(scanner, sample, names)
    if names is not None:
        return Header(delimiter, list(names), scanner.line, b"")
    quotes, breaks = Quotes(sample, delimiter), line_ends(sample, True)
    ends = quotes.row_ends(breaks)
    text = sample[: ends[0]] if len(ends) else sample
    if Quotes(text, delimiter).unclosed(breaks, True) is not None:
        raise scanner.error(scanner.line, "a quote opens in the header and never closes. Close it")
    row_start = _end_of(_EMPTY_LINES, sample, len(text))
    spaced = is_spaced(text, sample[row_start : _end_of(_LINE, sample, row_start)], delimiter)
    try:
        cells = next(csv.reader(io.StringIO(text.decode(), newline=""), delimiter=delimiter, skipinitialspace=spaced))
    except UnicodeDecodeError:
        raise scanner.error(scanner.line, NOT_UTF8) from None
    header = Header(delimiter, [cell.strip() for cell in cells], scanner.line, text.rstrip(b"\r\n"), spaced)
    for name, count in Counter(filter(None, header.names)).items():
        if count > 1:
            places = [place + 1 for place, each in enumerate(header.names) if each == name]
            found = f"columns {listed(places)} are all named {name!r}"
            raise scanner.error(header.line, f"{found}. Rename them, or pass names= and skip_rows=1")
    scanner.advance(len(text))
    return header


def _end_of(pattern: re.Pattern[bytes], data: bytes, start: int) -> int:
    found = pattern.match(data, start)
    return found.end() if found else start


def _cells_per_row(sample: bytes, delimiter: str) -> np.ndarray:
    """The number of cells in the first rows that are not blank."""
    quotes = Quotes(sample, delimiter)
    edges = np.concatenate([[0], quotes.row_ends(line_ends(sample, True))])
    if len(sample) < _SAMPLE_BYTES or len(edges) == 1:
        edges = np.append(edges, len(sample))
    edges = edges[:51]
    filled = [bool(sample[start:stop].strip()) for start, stop in pairwise(edges)]
    return quotes.cells_per_row(edges)[filled]


def _find_delimiter(scanner: Scanner, sample: bytes, names: Sequence[str] | None) -> str:
    usual = "\t" if plain_name(scanner.file.name).endswith((".tsv", ".tab")) else ","
    first_line = sample[: _end_of(_LINE, sample, 0)]
    seen = [each for each in DELIMITERS if each.encode() in first_line]
    if names is not None and len(names) == 1:
        return usual
    if len(seen) == 1 and b'"' not in first_line:
        return seen[0]
    counts = {each: _cells_per_row(sample, each) for each in DELIMITERS}
    splitting = [each for each, cells in counts.items() if cells[0] > 1]
    if names is not None:
        splitting = [each for each in splitting if counts[each][0] == len(names)] or splitting
    if not splitting:
        for each, cells in counts.items():
            if len(cells) > 1 and cells[-1] > 1 and np.mean(cells[1:] == cells[-1]) > 0.5:
                found = f"found one cell, but {cells[-1]} cells separated by {each!r} in the lines below"
                cure = "If the file has one column, pass a delimiter= that it does not contain"
                raise scanner.error(scanner.line, f"{found}. {TITLE_HINT}. {cure}")
        return usual
    fit = {each: np.mean(counts[each] == counts[each][0]) for each in splitting}
    best = [each for each in splitting if fit[each] == max(fit.values())]
    if len(best) > 1 and len(counts[best[0]]) > 1 and not (usual == "\t" and usual in best):
        raise scanner.error(scanner.line, f"{' and '.join(map(repr, best))} both fit as separator. Pass delimiter=")
    return usual if usual in best else best[0]
