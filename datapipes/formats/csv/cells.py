"""Tell what the cells of a column hold, and convert them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.chunk.convert import is_bytes, is_text
from datapipes.kernels.arrays import Cells, Spelling, bytes_of


class Cell(IntEnum):
    """What the text of one cell may stand for."""

    WORD = 0
    MISSING = 1
    BOOL = 2
    INFINITE = 3
    INT = 4
    HUGE = 5  # a whole number that a float would round
    FLOAT = 6
    CODE = 7  # digits that a number would not keep: 007, 1.2.3, or more than 64 bits
    OTHER_DECIMAL = 8  # a fraction with the decimal mark that is not in use
    STYLED = 9  # 12% or $5
    MARKER = 10  # ? or #DIV/0!
    # The examples are for a decimal point.
    THOUSANDS = 11  # 1,234,567
    OTHER_THOUSANDS = 12  # 1.234.567
    FLOAT_OR_THOUSANDS = 13  # 1.234, where the decimal mark is in doubt
    THOUSANDS_OR_FLOAT = 14  # 1,234
    POWER = 15  # 1e-5, which has no mark
    TWO_TRIPLES = 16  # 120,135, which may also be a list
    TRIPLES = 17  # 255,192,203, likewise


FLOATS = (pa.float32(), pa.float64())
MISSING = ["", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "\\N"]
MISSING += ["NaN", "nan", "NAN", "-NaN", "-nan"]
BOOLS = ["true", "True", "TRUE", "false", "False", "FALSE"]
_INFINITE = [sign + word for sign in ("", "-", "+") for word in ("inf", "Inf", "INF", "infinity", "Infinity")]
MARKERS = ["?", "??", "???", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "...", "*", "n.a.", "N.A."]
MARKERS += ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!", "#NV"]
MARKERS += ["#WERT!", "#ZAHL!", "#BEZUG!", "Err:502", *("#" * length for length in range(3, 13))]
_WORDS = {Cell.MISSING: MISSING, Cell.BOOL: BOOLS, Cell.INFINITE: _INFINITE, Cell.MARKER: MARKERS}
_KNOWN = [word for words in _WORDS.values() for word in words]
_KNOWN_CELLS = np.repeat([*_WORDS, Cell.WORD], [*map(len, _WORDS.values()), 1]).astype(np.uint8)
_LONGEST_KNOWN = max(map(len, _KNOWN))
# True at 256 times a known word's size, plus its first byte.
_MAY_BE_KNOWN = np.zeros(1 << 12, bool)
_MAY_BE_KNOWN[[256 * len(word) + word[0] for word in map(str.encode, _KNOWN) if word]] = True
OTHER_MARK = {".": ",", ",": "."}
PLAIN_NUMBER = re.compile(r"^[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?$")
# In these patterns, @ is the decimal mark and ~ is the other one. The first that fits a cell counts.
_PATTERNS = (
    (Cell.INT, r"0|[1-9]\d*"),
    (Cell.CODE, r"0\d+(@\d+)?|[12]?\d?\d(\.[12]\d\d){3}"),  # the second is an IP address
    (Cell.FLOAT_OR_THOUSANDS, r"[1-9]\d{0,2}@\d{3}"),
    (Cell.POWER, r"\d+[eE][+-]?\d+"),
    (Cell.FLOAT, r"(\d+@\d*|@\d+)([eE][+-]?\d+)?|[1-9]\d{0,2}(~\d{3})+@\d+"),
    (Cell.TWO_TRIPLES, r"[1-9]\d\d~\d{3}"),
    (Cell.TRIPLES, r"[1-9]\d\d(~\d{3}){2,4}"),
    (Cell.THOUSANDS_OR_FLOAT, r"[1-9]\d{0,2}~\d{3}"),
    (Cell.OTHER_DECIMAL, r"\d+~\d+([eE][+-]?\d+)?|[1-9]\d{0,2}(@\d{3})+~\d+"),
    (Cell.THOUSANDS, r"[1-9]\d{0,2}(~\d{3}){2,4}"),
    (Cell.OTHER_THOUSANDS, r"[1-9]\d{0,2}(@\d{3}){2,4}"),
    (Cell.CODE, r"\d+(\.\d+){2,}|\d+(,\d+){2,}"),  # versions, dates and lists
)
_STYLED = r"^[-+(\x{2212}]?\p{Sc}?\s?-?\d[\d.,'\x{2019}\x{a0}\x{202f} ]*\s?[%\p{Sc})-]?$"
_DATE_OR_LIST = r"^\d+\.\d{1,2}\.[\d.]+|^[\d,]*,\d{1,2},|\d \d{1,2}(\D|$)|^\d+\.$"  # which `_STYLED` fits too
# The last two begin currency and minus signs.
_MAY_START_NUMBER = np.isin(np.arange(256), list(b"0123456789+-.,($ \t\xc2\xe2"))


def classify(cells: Cells, column: int, spellings: np.ndarray, decimal: str, in_doubt: bool) -> tuple[np.ndarray, bool]:
    """Each cell's `Cell`, and whether all are plain: numbers that the kernel reads, and words with no space after.

    With `in_doubt`, the file may have the other decimal mark.
    """
    starts = cells.spans[:, column, 0].astype(np.intp)
    sizes = cells.spans[:, column, 1] - starts
    filled = sizes > 0
    kinds = np.where(filled, np.uint8(Cell.WORD), np.uint8(Cell.MISSING))
    plain = True
    if not filled.any():
        return kinds, plain
    first_bytes = cells.text.take(starts, mode="clip")
    numeric = filled & _MAY_START_NUMBER.take(first_bytes)
    short = filled & ~numeric & (sizes <= _LONGEST_KNOWN)
    if short.any():  # most words show by their size, first byte and last byte that they need no closer look
        last_bytes = cells.text.take(starts + sizes - 1, mode="clip")
        may_end_in_space = (last_bytes <= ord(" ")) | (last_bytes > ord("~"))
        short &= may_end_in_space | _MAY_BE_KNOWN.take(256 * sizes + first_bytes, mode="clip")
    if len(rows := np.flatnonzero(short)):
        words = cells.take(rows, column).dictionary_encode()
        trimmed = pc.utf8_rtrim_whitespace(words.dictionary)
        kinds[rows] = _look_up(trimmed).take(words.indices)
        plain = trimmed.equals(words.dictionary)
    if len(rows := np.flatnonzero(numeric)):
        (kind,) = plain_kinds(spellings[None, rows], decimal)
        plain &= kind is not None
        if kind is None or (kind == Cell.FLOAT and in_doubt):
            kinds[rows] = _any_cells(_tidied(cells.take(rows, column)), decimal)
        else:
            kinds[rows] = kind
        if not in_doubt:
            kinds[kinds == Cell.FLOAT_OR_THOUSANDS] = Cell.FLOAT
    return kinds, plain


def plain_kinds(spellings: np.ndarray, decimal: str) -> list[Cell | None]:
    """What each column of [columns, rows] counts as, if it holds only plain numbers. One fraction makes all floats."""
    kinds = {Spelling.WHOLE: Cell.INT, Spelling.FRACTIONAL: Cell.FLOAT if decimal == "." else None}
    lowest = spellings.min(axis=1).tolist()
    highest = spellings.max(axis=1).tolist()
    return [None if low == Spelling.OTHER else kinds[high] for low, high in zip(lowest, highest, strict=True)]


def _look_up(cells: pa.Array) -> np.ndarray:
    return _KNOWN_CELLS[pc.index_in(cells, pa.array(_KNOWN)).fill_null(len(_KNOWN)).to_numpy()]


def _any_cells(cells: pa.Array, decimal: str) -> np.ndarray:
    kinds = _look_up(cells)
    patterns = [(kind, _with_marks(f"^[+-]?({pattern})$", decimal)) for kind, pattern in _PATTERNS]
    for kind, pattern in [*patterns, (Cell.STYLED, _STYLED)]:
        kinds[_matching(cells, np.flatnonzero(kinds == Cell.WORD), pattern)] = kind
    kinds[_matching(cells, np.flatnonzero(kinds == Cell.STYLED), _DATE_OR_LIST)] = Cell.WORD
    floats = np.flatnonzero((kinds == Cell.FLOAT) | (kinds == Cell.POWER))
    if len(floats):  # such as the hash 12e4567
        kinds[floats[np.isinf(convert(cells.take(floats), pa.float64(), decimal).to_numpy())]] = Cell.CODE
    lengths = np.diff(bytes_of(cells)[1])
    kinds[(kinds == Cell.INT) & (lengths > 20)] = Cell.CODE
    long = np.flatnonzero((kinds == Cell.INT) & (lengths > 15))
    kinds[long] = [_whole_number_kind(int(cell)) for cell in cells.take(long).to_pylist()]
    return kinds


def _whole_number_kind(value: int) -> Cell:
    if not -(2**63) <= value < 2**63:
        return Cell.CODE
    return Cell.INT if float(value) == value else Cell.HUGE


def _matching(cells: pa.Array, rows: np.ndarray, pattern: str) -> np.ndarray:
    """Those of the rows whose cells fit the pattern."""
    return rows[np.asarray(pc.match_substring_regex(cells.take(rows), pattern))] if len(rows) else rows


def _with_marks(pattern: str, decimal: str) -> str:
    return pattern.replace("@", re.escape(decimal)).replace("~", re.escape(OTHER_MARK[decimal]))


def _tidied(cells: pa.Array) -> pa.Array:
    """With no space around, a plain minus, and no typographer's space or apostrophe between thousands."""
    cells = pc.utf8_trim_whitespace(cells)
    if bytes_of(cells)[0].max(initial=0) < 0x80:
        return cells
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    return _ungrouped(cells, r"[\x{a0}\x{202f}\x{2009}\x{2019}]", "[.,]")


def _ungrouped(cells: pa.Array, separator: str, decimal: str) -> pa.Array:
    """Without the separator, where it stands between thousands. Both marks are patterns."""
    is_grouped = pc.match_substring_regex(cells, rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+({decimal}\d+)?$")
    return pc.if_else(is_grouped, pc.replace_substring_regex(cells, separator, ""), cells)


def as_plain_numbers(cells: pa.Array, decimal: str) -> pa.Array:
    """The numbers among the cells as Arrow spells them: "1.234,5" becomes "1234.5" if `decimal` is a comma."""
    cells = _tidied(cells)
    if (bytes_of(cells)[0] == ord(OTHER_MARK[decimal])).any():
        cells = _ungrouped(cells, re.escape(OTHER_MARK[decimal]), re.escape(decimal))
    return cells if decimal == "." else pc.replace_substring(pc.replace_substring(cells, ".", "?"), decimal, ".")


def with_decimal_points(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """Respell the cells that fit a type of numbers only if the decimal mark is a comma."""
    if not is_int_or_float(kind):
        return cells
    others = [Cell.OTHER_DECIMAL, Cell.OTHER_THOUSANDS]
    if pa.types.is_integer(kind):
        others.append(Cell.FLOAT_OR_THOUSANDS)
    needs_comma = np.isin(_any_cells(_tidied(cells), "."), others)
    return pc.if_else(needs_comma, as_plain_numbers(cells, ","), cells)


def is_int_or_float(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def with_nulls(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)


def convert(cells: pa.Array, kind: pa.DataType, decimal: str) -> pa.Array:
    """Convert text cells. Raises `ArrowInvalid` if any of them does not fit."""
    if is_text(kind) or is_bytes(kind):
        return cells.cast(kind)
    cells = as_plain_numbers(cells, decimal) if is_int_or_float(kind) else pc.utf8_trim_whitespace(cells)
    if pa.types.is_integer(kind):
        _check_whole(cells)
        return pc.ascii_ltrim(cells, "+").cast(kind)
    if pa.types.is_boolean(kind):
        return cells.cast(kind)
    cells = with_nulls(cells)
    if not pa.types.is_floating(kind):
        return cells.cast(kind)
    wide = cells.cast(pa.float64())
    narrow = (cells if kind == pa.float32() else wide).cast(kind)  # rounding twice can be off by one step
    return narrow if kind == wide.type else checked_floats(narrow, wide)


def _check_whole(cells: pa.Array) -> None:
    """Raise `ArrowInvalid` unless each cell is digits, after one sign at most. Arrow alone would read 0x1F too."""
    digits = pc.ascii_ltrim(cells, "+-")
    signs = pc.subtract(pc.binary_length(cells), pc.binary_length(digits))
    is_whole = pc.and_(pc.ascii_is_decimal(digits), pc.less_equal(signs, 1))
    if is_whole.false_count:
        raise pa.ArrowInvalid("not a whole number")


def checked_floats(narrow: pa.Array, wide: pa.Array) -> pa.Array:
    """`narrow`, unless rounding to its type has made an infinity."""
    if not pc.is_inf(narrow.cast(wide.type)).equals(pc.is_inf(wide)):
        raise pa.ArrowInvalid("too large for the type")
    return narrow


def unsure_rows(spellings: np.ndarray, kind: pa.DataType) -> np.ndarray:
    """The rows of a column that are not known to fit its type by being plain numbers."""
    if kind in FLOATS:
        return np.flatnonzero(spellings == Spelling.OTHER)
    return np.flatnonzero(spellings != Spelling.WHOLE) if kind == pa.int64() else np.arange(len(spellings))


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
