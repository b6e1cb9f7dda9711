"""Files that are written with a space after each separator."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.formats.csv.quotes import Quotes

SPLIT_QUOTE = "a quoted cell has a space before it, so its quotes do not hold it together. Remove that space"
_QUOTED = r'(?s)^ +"(?P<inner>(?:[^"]|"")*)" *$'


def is_spaced(header: bytes, first_row: bytes, delimiter: str) -> bool:
    """Whether both lines put a space after each separator. The row may leave it out before a quote."""
    in_header, in_row = (_followers(line, delimiter) for line in (header, first_row))
    return in_header == {ord(" ")} and ord(" ") in in_row and in_row <= set(b' "\r\n')


def _followers(line: bytes, delimiter: str) -> set[int]:
    array = np.frombuffer(line, np.uint8)
    separators = np.flatnonzero(array[:-1] == ord(delimiter))
    return set(array[separators[Quotes(line, delimiter).outside(separators)] + 1].tolist())


def without_spaces(cells: pa.Array) -> pa.Array:
    """The cells as Python's `csv` gives them with `skipinitialspace`."""
    inner = pc.struct_field(pc.extract_regex(cells, _QUOTED), "inner")
    return pc.coalesce(pc.replace_substring(inner, '""', '"'), pc.ascii_ltrim(cells, " "))


def split_quotes(cells: pa.Array) -> np.ndarray:
    """[n] true where a quote opens after a space, and does not close in the same cell."""
    split = pc.and_not(pc.match_substring_regex(cells, '^ +"'), pc.match_substring_regex(cells, _QUOTED))
    return np.asarray(split)
