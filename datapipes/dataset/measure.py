"""The lengths by which rows are batched."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from datapipes.chunk.chunk import Chunk, column_of
from datapipes.errors import BadRowError


@dataclass(frozen=True)
class Lengths:
    columns: tuple[str, ...]
    values: np.ndarray  # [columns, rows] as floats, which hold whole numbers exactly
    numeric: tuple[bool, ...]  # for each column: whether its value is the length, as a duration is

    def take(self, rows: np.ndarray) -> Lengths:
        return replace(self, values=self.values[:, rows])

    def check_no_longer(self, chunk: Chunk) -> None:
        """A batch that was formed for these lengths must still hold the rows."""
        for name, before, numeric in zip(self.columns, self.values, self.numeric, strict=True):
            if (
                name in chunk
                and not (numeric or _numbers(chunk, name) is not None)
                and (chunk.lengths(name) > before).any()
            ):
                raise ValueError(f"A map after bucket_by_length makes {name!r} longer. Put the map before it.")


@dataclass(frozen=True)
class Measure:
    """The place in a chain at which a batcher takes the lengths."""

    columns: tuple[str, ...]

    def __str__(self) -> str:
        return "bucket_by_length"

    def lengths(self, chunk: Chunk) -> Lengths:
        values, numeric = np.empty((len(self.columns), len(chunk))), []
        for own, name in zip(values, self.columns, strict=True):
            numbers = _numbers(chunk, name)
            own[:] = chunk.lengths(name) if numbers is None else numbers
            numeric.append(numbers is not None)
            if len(bad := np.flatnonzero(~np.isfinite(own) | (own < 0))):
                found = "no value" if np.isnan(own[bad[0]]) else f"{own[bad[0]]:g}"
                raise BadRowError(
                    bad[0],
                    f"column {name!r} has {found}, but a length must be a number of 0 or more. Mend it in a map, or "
                    "leave such rows out with a vectorized_filter before bucket_by_length.",
                )
        return Lengths(self.columns, values, tuple(numeric))


def _numbers(chunk: Chunk, name: str) -> np.ndarray | None:
    column = column_of(chunk, name)
    return column if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "iuf" else None
