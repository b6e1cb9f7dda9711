"""Stretches of one text, which may overlap. They are copied only when rows are gathered, before any map sees them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from datapipes.chunk.flat import stretches_of
from datapipes.chunk.view import Stretches, View, concat_arrays
from datapipes.kernels.arrays import as_text
from datapipes.plan.spans import edges_of


@dataclass(frozen=True, eq=False)
class Excerpts(View):
    text: np.ndarray  # uint8, ASCII
    starts: np.ndarray  # [rows]
    sizes: np.ndarray  # [rows]

    long_row_bytes = 0

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | np.ndarray) -> Excerpts:
        return Excerpts(self.text, self.starts[rows], self.sizes[rows])

    @property
    def column(self) -> Excerpts:  # type: ignore[override]
        return self

    @property
    def nbytes(self) -> int:
        return self.text.nbytes + self.starts.nbytes + self.sizes.nbytes

    def describe(self) -> str:
        return "text"

    def take(self, rows: np.ndarray) -> Excerpts:
        return self[rows]

    def concat(self, parts: Sequence[Excerpts]) -> Excerpts:
        firsts = edges_of([len(part.text) for part in parts])
        starts = np.concatenate([part.starts + first for part, first in zip(parts, firsts, strict=False)])
        sizes = np.concatenate([part.sizes for part in parts])
        return Excerpts(concat_arrays([part.text for part in parts]), starts, sizes)

    def layout(self) -> object:
        return Excerpts

    def stretches(self) -> Stretches:
        return Stretches(self.text, self.starts, self.sizes)

    def from_stretches(self, data: np.ndarray, offsets: np.ndarray, shapes: np.ndarray | None) -> pa.Array:
        return as_text(data, offsets, pa.large_string())

    def gather(self, rows: np.ndarray) -> pa.Array:
        sizes = self.sizes[rows]
        return self.from_stretches(stretches_of(self.text, self.starts[rows], sizes), edges_of(sizes), None)

    def detached(self) -> Excerpts:
        first = self.starts.min()
        stop = (self.starts + self.sizes).max()
        return Excerpts(self.text[first:stop].copy(), self.starts - first, self.sizes.copy())
