"""The series of a source: the stretches of rows that a window may not leave."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk
from datapipes.chunk.groups import group_hashes
from datapipes.chunk.memory import row_weights
from datapipes.plan.spans import edges_of
from datapipes.rows.transform import Fact, Measured


@dataclass(frozen=True)
class SeriesKeys(Fact):
    """The hash of each row's value of `by`. Its summary is [2, series]: their hashes, and their numbers of rows."""

    by: str | None
    label = "series"
    dtype = "<u1"  # only the summary is used
    absent = 0
    runs_each_epoch = False

    def __str__(self) -> str:
        return f"sliding_windows(by={self.by!r})"

    def key(self) -> tuple[Any, ...]:
        return "series", self.by

    def measure(self, chunk: Chunk) -> np.ndarray:
        if self.by is None:
            return np.zeros((1, len(chunk)), np.int64)
        return group_hashes(chunk, self.by, "sliding_windows", as_spelt=False).view(np.int64)[None]

    def held_bytes(self, chunk: Chunk) -> np.ndarray:
        return row_weights(chunk)

    def summary(self, measured: Measured) -> np.ndarray:
        return self.merged([np.concatenate([measured.values, np.ones_like(measured.values)])])

    def merged(self, summaries: Sequence[np.ndarray]) -> np.ndarray:
        hashes, rows = np.concatenate([np.zeros((2, 0), np.int64), *summaries], axis=1)
        starts = np.flatnonzero(np.diff(hashes, prepend=~hashes[:1]))
        return np.stack([hashes[starts], np.add.reduceat(rows, starts)])


class Series:
    """Numbers the windows of all series straight through.

    Series of 5 and 4 rows have, with a length of 3 and a stride of 2, the windows 0 and 1 at the rows 0 and 2, and
    window 2 at row 5.
    """

    def __init__(self, rows: np.ndarray, length: int, stride: int) -> None:
        self.rows = rows  # [series]
        self._stride = stride
        self._counts = np.maximum((rows - length) // stride + 1, 0)
        self._row_edges = edges_of(rows)
        self._window_edges = edges_of(self._counts)

    def windows_before(self, rows: np.ndarray) -> np.ndarray:
        """How many start before each of these rows."""
        series = np.minimum(self._row_edges.searchsorted(rows, "right"), len(self.rows)) - 1
        in_series = -(-(rows - self._row_edges[series]) // self._stride)
        return self._window_edges[series] + np.minimum(in_series, self._counts[series])

    def first_rows(self, windows: np.ndarray) -> np.ndarray:
        series = self._window_edges.searchsorted(windows, "right") - 1
        return self._row_edges[series] + (windows - self._window_edges[series]) * self._stride
