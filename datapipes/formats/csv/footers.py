"""Tell the totals and notes below a table from rows of data, such as that of a product called "Total"."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import count, dropwhile, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.errors import DataError
from datapipes.formats.csv.cells import PLAIN_NUMBER, Cell, as_plain_numbers
from datapipes.formats.csv.tally import Tally, count_numbers, count_of
from datapipes.formats.kinds import as_text_option
from datapipes.formats.piece import Piece
from datapipes.kernels.arrays import Cells

_LABEL = r"((grand |sub)?total.{0,80}|sum(me|a)?|somme|gesamt\w*|insgesamt|totaal|overall|all)"
_MAY_BE_TOTALS = re.compile(rf'"? *{_LABEL}?[: ]*"?[,;\t|]'.encode(), re.IGNORECASE)
_WORD = re.compile(rb"[A-Za-z\x80-\xff]{3}")  # longer than the names of chromosomes
_MOST_NOTES = 30


class Row(NamedTuple):
    """A row's text, and the line on which it starts."""

    line: int
    text: bytes


class Footer(NamedTuple):
    """The lines on which a table may end. 0 where there is none."""

    totals_line: int = 0  # of a row with the label of totals, whose sums are yet to be checked
    notes_line: int = 0  # of the first note below a column of numbers


class MayHaveFooterError(DataError):
    """Another scan has to add up the columns, and leave out the footer."""

    def __init__(self, footer: Footer) -> None:
        super().__init__(footer)
        self.footer = footer


def last_rows(backwards: Iterable[Row], delimiter: str) -> list[Row]:
    """From a table's end upwards: the rows that fill only their first cell, and one more."""
    mark = delimiter.encode()
    found = []
    for row in islice(backwards, _MOST_NOTES + 1):
        found.append(row)
        text = row.text.rstrip(b' "\r\n' + mark)
        first_cell_end = b'"' + mark if text.startswith(b'"') else mark
        if first_cell_end in text:
            break
    return found


def find_footer(rows: Sequence[Row], tallies: Sequence[Tally]) -> Footer:
    """Where totals or notes may stand among a table's `last_rows`.

    Totals start with a word such as "Total", or with the first column's only gap.
    """
    if not rows or len(tallies) == 1:
        return Footer()
    last, *below = reversed(rows)
    words = count_of(tallies[0], Cell.WORD)
    notes = list(dropwhile(lambda row: not _WORD.search(row.text), below))
    has_notes = 0 < words <= len(notes) and count_numbers(tallies[0])
    start = _MAY_BE_TOTALS.match(last.text)
    stands_out = start and (words if start[1] else count_of(tallies[0], Cell.MISSING) == 1)
    has_label = stands_out and any(map(count_numbers, tallies[1:]))
    return Footer(last.line if has_label else 0, notes[0].line if has_notes else 0)


def may_have_footer(text: bytes, delimiter: str, tallies: Sequence[Tally]) -> bool:
    """Whether a file that ends with this text needs a scan of its own to tell."""
    if not count_of(tallies[0], Cell.WORD, Cell.MISSING) or not any(map(count_numbers, tallies)):
        return False
    lines = text.rstrip(b" ,;\t|\r\n").splitlines()
    backwards = map(Row, count(len(lines), -1), reversed(lines))
    return any(find_footer(last_rows(backwards, delimiter), tallies))


class FooterCheck:
    """Marks a footer's rows as bad. For that it adds up the columns above the totals, once for each decimal mark."""

    def __init__(self, footer: Footer, names: Sequence[str]) -> None:
        self._totals_line = footer.totals_line
        self._first_line = footer.notes_line  # moves up to the totals once they prove to be sums
        self._cure = f"If it is data, pass {as_text_option(names[0] or 'Unnamed: 0')}"
        self._sums = np.zeros((2, len(names)))
        self._terms = np.zeros((2, len(names)), np.int64)

    def see(self, piece: Piece, rows: np.ndarray, cells: Cells) -> None:
        """`cells` are those of the piece's `rows`."""
        if not (self._totals_line or self._first_line):
            return
        lines = piece.first_line + np.searchsorted(piece.breaks, piece.edges[rows], "right")
        values = _numbers(cells.of_rows(lines < self._totals_line))
        self._sums += np.nansum(values, axis=1)
        self._terms += np.count_nonzero(np.nan_to_num(values), axis=1)
        found = "a note stands below the table"
        is_last = lines == self._totals_line
        if is_last.any() and self._holds_sums(cells.of_rows(is_last)):
            self._first_line = self._totals_line
            found = "the last row holds the totals of the rows above"
        if self._first_line:
            piece.mark_bad(rows[lines >= self._first_line], f"{found}. {self._cure}")

    def _holds_sums(self, row: Cells) -> bool:
        """Under a label, one sum is enough. With no label, each cell that is filled must be a sum."""
        stated = _numbers(row)[:, 0]
        is_equal = np.isclose(stated, self._sums, rtol=1e-9, atol=0)
        is_rounded = (abs(stated - self._sums) <= 0.011) & (self._sums % 1 != 0) & (abs(stated) > 1)
        is_sum = is_equal | is_rounded  # [decimal marks, width]
        texts = [cell.strip() for cell in row.to_arrow().to_pylist()]
        has_label = any(re.fullmatch(f"{_LABEL}:?", text, re.IGNORECASE) for text in texts)
        only_sums = is_sum.any(axis=0)[[bool(text) for text in texts]].all()
        return bool((is_sum & (self._terms > 1)).any() and (has_label or only_sums))


def _numbers(cells: Cells) -> np.ndarray:
    """[decimal marks, rows, width] NaN where a cell is no number."""
    readings = []
    for decimal in ".,":
        text = as_plain_numbers(cells.to_arrow(), decimal)
        numbers = pc.if_else(pc.match_substring_regex(text, PLAIN_NUMBER.pattern), text, None).cast(pa.float64())
        readings.append(numbers.to_numpy(zero_copy_only=False))
    return np.reshape(readings, (2, cells.rows, cells.width))
