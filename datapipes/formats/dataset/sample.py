"""A few rows of a data set, which stand for its columns and its contents."""

from __future__ import annotations

import math
import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from datapipes.chunk.chunk import Chunk, chunk_of, columns_of
from datapipes.chunk.columns import Column, view_of
from datapipes.chunk.ragged import Ragged
from datapipes.errors import BadRowError, listed
from datapipes.formats.kinds import kind_of
from datapipes.formats.memory.hashing import hash_of
from datapipes.formats.memory.objects import Pickles

_SAMPLE_ROWS = 16


@dataclass(frozen=True)
class Sample:
    shapes: dict[str, list[int | None] | None]  # by column: that of a row, if it holds numbers
    hashes: dict[str, Any]  # of the columns that repeat on a second fetch. Saved states rest on these
    seeded_hashes: dict[str, Any]  # of those that repeat under the same seed. Caches rest on these too


def take_sample(fetch: Callable[[np.ndarray], Chunk], length: int) -> Sample:
    """Fetch a few rows three times. The seeds are fixed, so that a rare augmentation shows in every run or in none."""
    numbers = np.unique(np.arange(_SAMPLE_ROWS) * (length - 1) // (_SAMPLE_ROWS - 1))
    fetches = []
    for seed in (0, 0, 1):
        with _seeded(seed):
            columns = columns_of(fetch(numbers))
        fetches.append({name: _hash(column) for name, column in sorted(columns.items())})
    first, again, other = fetches
    shapes = {name: kind_of(column).get("shape") for name, column in columns.items()}
    return Sample(shapes, _shared(first, other), _shared(first, again))


def _shared(hashes: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    return {name: found for name, found in hashes.items() if found == others.get(name)}


def as_sampled(chunk: Chunk, sample: Sample) -> Chunk:
    """The chunk with the sample's columns. Arrays that all have the shape of the sample's rows become one array."""
    found = columns_of(chunk)
    if unsampled := found.keys() - sample.shapes.keys():
        name = min(unsampled)
        values = view_of(found[name]).to_python()
        is_missing = [value is None or (isinstance(value, float) and math.isnan(value)) for value in values]
        raise BadRowError(
            int(np.argmin(is_missing)),
            f"it has the field {name!r}, which the rows that were sampled lack. They have {listed(sample.shapes)}. "
            "Name the fields that you want with columns=.",
        )
    columns = {}
    for name, shape in sample.shapes.items():
        column = found[name] if name in found else pa.nulls(len(chunk))
        columns[name] = _dense_if(column, shape) if isinstance(column, Ragged) and shape else column
    return chunk_of(columns, len(chunk))


def _dense_if(rows: Ragged, shape: list[int | None]) -> Column:
    fits = rows.shapes is None and rows.missing is None and list(rows.values.shape[1:]) == shape[1:]
    if not fits or (rows.lengths() != shape[0]).any():
        return rows
    return rows.values.reshape(len(rows), shape[0] or 0, *rows.values.shape[1:]).astype(rows.dtype, copy=False)


def _hash(column: Column) -> Any:
    if not view_of(column).holds_objects:
        return hash_of(column)
    try:
        return Pickles().hash_of(np.asarray(column))
    except (pickle.PicklingError, TypeError):  # it holds a handle
        return None


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """The global generators are left as they were."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
