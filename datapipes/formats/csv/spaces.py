"""Files that are written with a space after each separator."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.formats.csv.quotes import Dialect, Quotes

SPLIT_QUOTE = "a quoted cell has a space before it, so its quotes do not hold it together. Remove that space"


def is_spaced(header: bytes, first_row: bytes, dialect: Dialect) -> bool:
    """Whether both lines put a space after each separator. The row may leave it out before a quote."""
    if f"{dialect.delimiter} ".encode() not in header:
        return False
    in_header, in_row = (_followers(line, dialect) for line in (header, first_row))
    return in_header == {ord(" ")} and ord(" ") in in_row and in_row <= set(f" \r\n{dialect.quote or ''}".encode())


def _followers(line: bytes, dialect: Dialect) -> set[int]:
    array = np.frombuffer(line, np.uint8)
    separators = np.flatnonzero(array[:-1] == ord(dialect.delimiter))
    return set(array[separators[Quotes(line, dialect).outside(separators)] + 1].tolist())


def without_spaces(cells: pa.Array, quote: str | None) -> pa.Array:
    """The cells as Python's `csv` gives them with `skipinitialspace`."""
    if quote is None:
        return pc.ascii_ltrim(cells, " ")
    inner = pc.struct_field(pc.extract_regex(cells, _quoted(quote)), "inner")
    return pc.coalesce(pc.replace_substring(inner, 2 * quote, quote), pc.ascii_ltrim(cells, " "))


def split_quotes(cells: pa.Array, quote: str | None) -> np.ndarray:
    """[n] true where a quote opens after a space, and does not close in the same cell."""
    if quote is None:
        return np.zeros(len(cells), bool)
    opens = pc.match_substring_regex(cells, f"^ +{re.escape(quote)}")
    return np.asarray(pc.and_not(opens, pc.match_substring_regex(cells, _quoted(quote))))


def _quoted(quote: str) -> str:
    return r'(?s)^ +"(?P<inner>(?:[^"]|"")*)" *$'.replace('"', re.escape(quote))
