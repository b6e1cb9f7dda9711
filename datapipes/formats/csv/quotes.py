"""Find which bytes of a CSV stand inside quotes, by the rules of Python's `csv` and with no loop."""

from __future__ import annotations

import numpy as np

from datapipes.formats.marks import CR, LF, positions_of


class Quotes:
    """The quoted stretches of bytes that begin at the start of a row.

    A run of an even number of quotes changes nothing. An odd run opens a cell if it stands at the cell's start,
    closes an open one anywhere, and is plain text otherwise. So it either flips the state or leaves it closed.
    """

    def __init__(self, data: bytes, delimiter: str) -> None:
        self._array = array = np.frombuffer(data, np.uint8)
        self._delimiter = ord(delimiter)
        self.opens = self.closes = np.zeros(0, np.int64)  # the last of `opens` has no close if the data ends inside
        if b'"' not in data:
            return
        quotes = positions_of(array, b'"')
        runs = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
        lengths = np.diff(runs, append=len(quotes))
        odd = (lengths & 1).astype(bool)
        starts, lengths = quotes[runs[odd]], lengths[odd]
        flips = self._separates(starts - 1) | (starts == 0)
        count = np.cumsum(flips)
        inside = ((count - np.maximum.accumulate(np.where(flips, 0, count))) & 1).astype(bool)
        self.opens = starts[inside]
        self.closes = (starts + lengths)[1:][inside[:-1]]

    def outside(self, positions: np.ndarray) -> np.ndarray:
        """[n] true where a position, which holds no quote, is outside all quoted cells."""
        return np.searchsorted(self.opens, positions, "right") == np.searchsorted(self.closes, positions, "right")

    def row_ends(self, breaks: np.ndarray) -> np.ndarray:
        return breaks[self.outside(breaks - 1)] if len(self.opens) else breaks

    def cells_per_row(self, edges: np.ndarray) -> np.ndarray:
        separators = np.flatnonzero(self._array == self._delimiter)
        return np.diff(np.searchsorted(separators[self.outside(separators)], edges)) + 1

    def unclosed(self, breaks: np.ndarray, final: bool) -> int | None:
        """Where a quote opens that never closes, or that only a quote in the middle of a later line closes."""
        opens = self.opens[: len(self.closes)]
        last = len(self._array) - 1
        ragged = np.flatnonzero((self.closes <= last) & ~self._separates(np.minimum(self.closes, last)))
        lines = np.searchsorted(breaks, [opens[ragged], self.closes[ragged]], "right")
        if (lines[0] != lines[1]).any():
            return int(opens[ragged][lines[0] != lines[1]][0])
        return int(self.opens[-1]) if final and len(self.opens) > len(self.closes) else None

    def _separates(self, positions: np.ndarray) -> np.ndarray:
        found = self._array[positions]
        return (found == self._delimiter) | (found == LF) | (found == CR)
