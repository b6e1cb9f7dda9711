"""Tell what the cells of a column hold, and convert them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.chunk.convert import EXACT_IN_FLOAT, is_bytes, is_text
from datapipes.chunk.ragged import bytes_of


class Cell(IntEnum):
    WORD = 0
    MISSING = 1
    BOOL = 2
    INFINITE = 3
    INT = 4
    HUGE = 5  # a whole number that a float would round
    FLOAT = 6
    CODE = 7  # digits that a number would not keep: 007, or more than 64 bits
    OTHER_DECIMAL = 8  # a number with the decimal mark that is not in use
    STYLED = 9  # 1,234.50 or 12% or $5


MISSING = ["", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "\\N"]
MISSING += ["NaN", "nan", "NAN", "-NaN", "-nan"]
TRUE, FALSE = ["true", "True", "TRUE"], ["false", "False", "FALSE"]
_INFINITE = [sign + word for sign in ("", "-", "+") for word in ("inf", "Inf", "INF", "infinity", "Infinity")]
_KNOWN = MISSING + TRUE + FALSE + _INFINITE
_KNOWN_CELLS = np.repeat([Cell.MISSING, Cell.BOOL, Cell.INFINITE, Cell.WORD], [len(MISSING), 6, len(_INFINITE), 1])
_DIGITS = b"0123456789"
_STYLED = r"^[-+(\x{2212}]?\p{Sc}?\s?-?\d[\d.,'\x{2019}\x{a0}\x{202f} ]*\s?[%\p{Sc})-]?$"


def _byte_table(members: bytes) -> np.ndarray:
    table = np.zeros(256, bool)
    table[list(members)] = True
    return table


_IS_DIGIT = _byte_table(_DIGITS)
_MAY_START_NUMBER = _byte_table(_DIGITS + b"+-.,($ \t\xc2\xe2")  # the last two begin currency and minus signs


def classify(cells: pa.Array, decimal: str) -> tuple[np.ndarray, bool]:
    """Each cell's `Cell`, and whether Arrow's CSV reader can convert all the numbers as they stand."""
    data, offsets = bytes_of(cells)
    if not len(data):
        return np.full(len(cells), Cell.MISSING, np.uint8), True
    lengths = np.diff(offsets)
    numeric = _MAY_START_NUMBER[data.take(offsets[:-1], mode="clip")] & (lengths > 0)
    if numeric.all():
        return _numbers(cells, decimal)
    kinds, plain = np.full(len(cells), Cell.WORD, np.uint8), True
    short = ~numeric & (lengths <= 12)
    if short.any():
        words = cells.filter(short)
        trimmed = pc.ascii_rtrim_whitespace(words)
        kinds[short], plain = _look_up(trimmed), trimmed.equals(words)
    if numeric.any():
        kinds[numeric], plain_numbers = _numbers(cells.filter(numeric), decimal)
        plain &= plain_numbers
    return kinds, plain


def classify_together(columns: dict[int, pa.Array], decimal: str) -> dict[int, Cell]:
    """The quick way for wide tables: the columns that start with a digit or a minus, if all hold plain numbers."""
    texts = {place: bytes_of(cells)[0].tobytes() for place, cells in columns.items()}
    texts = {place: text for place, text in texts.items() if text[:1].isdigit() or text[:1] == b"-"}
    joined = pa.concat_arrays([columns[place] for place in texts]) if texts else None
    if joined is None or not np.diff(bytes_of(joined)[1]).all() or _plain_numbers(joined, decimal) is None:
        return {}
    return {p: Cell.FLOAT if b"." in text or b"e" in text or b"E" in text else Cell.INT for p, text in texts.items()}


def _look_up(cells: pa.Array) -> np.ndarray:
    return _KNOWN_CELLS[pc.index_in(cells, pa.array(_KNOWN)).fill_null(len(_KNOWN)).to_numpy()]


def _numbers(cells: pa.Array, decimal: str) -> tuple[np.ndarray, bool]:
    kind = _plain_numbers(cells, decimal)
    if kind is not None:
        return np.full(len(cells), kind, np.uint8), True
    return _any_cells(pc.ascii_trim_whitespace(cells), decimal), False


def _plain_numbers(cells: pa.Array, decimal: str) -> Cell | None:
    """The quick way, for cells that are all plain numbers."""
    data, offsets = bytes_of(cells)
    marks = data[data - np.uint8(48) > 9].tobytes().replace(b"-", b"")
    if marks and (decimal != "." or marks.translate(None, b".eE+")):
        return None
    starts = offsets[:-1]
    first = data[starts]
    if (first == ord("+")).any():
        return None
    starts = starts + (first == ord("-"))
    zeros = np.flatnonzero((data.take(starts, mode="clip") == ord("0")) & (offsets[1:] - starts > 1))
    if _IS_DIGIT[data[starts[zeros] + 1]].any() or np.diff(offsets).max() > 32:
        return None
    try:
        values = cells.cast(pa.float64() if marks else pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    if values.max() >= EXACT_IN_FLOAT or values.min() <= -EXACT_IN_FLOAT:
        return None
    return Cell.FLOAT if marks else Cell.INT


def _any_cells(cells: pa.Array, decimal: str) -> np.ndarray:
    kinds = _look_up(cells).astype(np.uint8)
    other = re.escape("," if decimal == "." else ".")
    for kind, pattern in (
        (Cell.INT, r"^[+-]?(0|[1-9]\d*)$"),
        (Cell.CODE, rf"^[+-]?0\d+({re.escape(decimal)}\d+)?$"),
        (Cell.FLOAT, r"^[+-]?(\d+@?\d*|@\d+)([eE][+-]?\d+)?$".replace("@", re.escape(decimal))),
        (Cell.OTHER_DECIMAL, rf"^[+-]?\d+{other}\d+([eE][+-]?\d+)?$"),
        (Cell.STYLED, _STYLED),
    ):
        open_rows = np.flatnonzero(kinds == Cell.WORD)
        if len(open_rows):
            fits = pc.match_substring_regex(cells.take(open_rows), pattern).to_numpy(zero_copy_only=False)
            kinds[open_rows[fits]] = kind
    styled = np.flatnonzero(kinds == Cell.STYLED)
    if len(styled):  # dates and versions have dots too, and lists have commas
        unlike = r"^\d+\.\d{1,2}\.[\d.]+|^[\d,]*,\d{1,2},|\d \d{1,2}(\D|$)|^\d+\.$"
        kinds[styled[pc.match_substring_regex(cells.take(styled), unlike).to_numpy(zero_copy_only=False)]] = Cell.WORD
    floats = np.flatnonzero(kinds == Cell.FLOAT)
    if len(floats):  # such as the hash 12e4567
        kinds[floats[np.isinf(convert(cells.take(floats), pa.float64(), decimal).to_numpy())]] = Cell.CODE
    lengths = np.diff(bytes_of(cells)[1])
    kinds[(kinds == Cell.INT) & (lengths > 20)] = Cell.CODE
    long = np.flatnonzero((kinds == Cell.INT) & (lengths > 15))
    values = [int(cell) for cell in cells.take(long).to_pylist()]
    kinds[long] = [Cell.CODE if not -(2**63) <= v < 2**63 else Cell.INT if float(v) == v else Cell.HUGE for v in values]
    return kinds


def with_nulls(cells: pa.Array) -> pa.Array:
    cells = pc.ascii_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)


def convert(cells: pa.Array, kind: pa.DataType, decimal: str) -> pa.Array:
    """Convert text cells. Raises `ArrowInvalid` if any of them does not fit."""
    if is_text(kind) or is_bytes(kind):
        return cells.cast(kind)
    cells = pc.ascii_trim_whitespace(cells)
    if pa.types.is_integer(kind):
        if not pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(cells, "+-")), min_count=0).as_py():  # Arrow reads 0x1F too
            raise pa.ArrowInvalid("not a whole number")
        return pc.ascii_ltrim(cells, "+").cast(kind)
    if pa.types.is_boolean(kind):
        return cells.cast(kind)
    cells = with_nulls(cells)
    if not pa.types.is_floating(kind):
        return cells.cast(kind)
    if decimal != ".":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), decimal, ".")
    wide = cells.cast(pa.float64())
    narrow = wide.cast(kind)
    if kind != wide.type and not pc.is_inf(narrow.cast(wide.type)).equals(pc.is_inf(wide)):
        raise pa.ArrowInvalid("too large for the type")
    return narrow


def misfits(cells: pa.Array, kind: pa.DataType, decimal: str, first: int = 0) -> Iterator[int]:
    """The cells that cannot be converted, found by halving."""
    try:
        convert(cells, kind, decimal)
    except pa.ArrowInvalid:
        if len(cells) == 1:
            yield first
        else:
            half = len(cells) // 2
            yield from misfits(cells[:half], kind, decimal, first)
            yield from misfits(cells[half:], kind, decimal, first + half)
