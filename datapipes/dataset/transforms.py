"""The user's maps and filters, applied to chunks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of, column_of, columns_of, own_columns, take_chunk
from datapipes.chunk.convert import as_column
from datapipes.functions.portable import Portable
from datapipes.plan.hashing import key


@dataclass(frozen=True)
class Map:
    function: Portable
    drop: tuple[str, ...] = ()

    def apply(self, chunk: Chunk) -> Chunk:
        name, result = self.function.name, self.function(chunk)
        if isinstance(result, pa.Table | pa.RecordBatch):
            result = dict(zip(result.column_names, result.columns, strict=True))
        if isinstance(result, Chunk):
            raise TypeError(f"The map {name} returned a Chunk. Return a dict of the new or changed columns.")
        if not isinstance(result, Mapping) and not hasattr(result, "items"):
            raise TypeError(f'The map {name} returned {type(result).__name__}. Return a dict, such as {{"x": values}}.')
        added = own_columns(result)
        for column, values in added.items():
            if len(values) != len(chunk):
                raise ValueError(
                    f"The map {name} returned {len(values):,} values in column {column!r} for a chunk of "
                    f"{len(chunk):,} rows. A map gives one value a row. To leave rows out, use vectorized_filter."
                )
        merged = chunk_of({**columns_of(chunk), **added}, len(chunk))
        for column in self.drop:
            column_of(merged, column)
        if len(self.drop) == len(merged.keys()):
            raise ValueError(f"drop= leaves no column after the map {name}.")
        return chunk_of({n: values for n, values in columns_of(merged).items() if n not in self.drop}, len(chunk))


@dataclass(frozen=True)
class Filter:
    function: Portable

    def kept(self, chunk: Chunk) -> np.ndarray:
        """The numbers of the rows that stay."""
        result = self.function(chunk)
        if isinstance(result, pa.Array | pa.ChunkedArray) and result.type in (pa.bool_(), pa.null()):
            result = result.cast(pa.bool_()).fill_null(False)
        mask = as_column(result) if hasattr(result, "__len__") and not isinstance(result, Mapping | str) else result
        if not isinstance(mask, np.ndarray) or mask.dtype != bool or mask.shape != (len(chunk),):
            found = f"{mask.dtype} of shape {list(mask.shape)}" if isinstance(mask, np.ndarray) else type(mask).__name__
            raise ValueError(
                f"The filter {self.function.name} returned {found} for a chunk of {len(chunk):,} rows. "
                "Return one boolean a row. Missing numbers and booleans are NaN in a chunk: test with np.isnan or == 1."
            )
        return np.flatnonzero(mask)


@dataclass(frozen=True)
class Measure:
    """Where `bucket_by_length` takes the lengths."""

    columns: tuple[str, ...]

    def lengths(self, chunk: Chunk) -> np.ndarray:
        return np.array([chunk.lengths(name) for name in self.columns])

    def check_kept(self, chunk: Chunk, lengths: np.ndarray) -> None:
        for name, before in zip(self.columns, lengths, strict=True):
            if name in chunk and (chunk.lengths(name) > before).any():
                raise ValueError(f"A map after bucket_by_length makes {name!r} longer. Put the map before it.")


Transform = Map | Filter | Measure


class Applied(NamedTuple):
    chunk: Chunk
    rows: np.ndarray | None  # their numbers before the steps, if a filter took any out
    lengths: np.ndarray | None  # [columns, rows], if rows reached a `Measure`


def apply_transforms(steps: Sequence[Transform], chunk: Chunk, seed: int) -> Applied:
    rows = lengths = measure = None
    for number, step in enumerate(steps):
        if not len(chunk):
            break
        chunk = chunk_of(columns_of(chunk), len(chunk), key(seed, number))
        if isinstance(step, Measure):
            measure, lengths = step, step.lengths(chunk)
        elif isinstance(step, Map):
            chunk = step.apply(chunk)
            if measure is not None and lengths is not None:
                measure.check_kept(chunk, lengths)
        elif len(kept := step.kept(chunk)) < len(chunk):
            chunk, rows = take_chunk(chunk, kept), kept if rows is None else rows[kept]
            lengths = None if lengths is None else lengths[:, kept]
    return Applied(chunk, rows, lengths)


def surveyed(steps: Sequence[Transform]) -> int:
    """How many of the first steps decide which rows there are, and their buckets."""
    return max((number + 1 for number, step in enumerate(steps) if not isinstance(step, Map)), default=0)
