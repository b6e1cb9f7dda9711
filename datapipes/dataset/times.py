"""Refuse times that a batch cannot hold, while their files are still known."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow as pa

from datapipes.chunk.chunk import Chunk, columns_of, ids_or_places
from datapipes.chunk.times import TIME_CURE, first_time_beyond_python
from datapipes.dataset.dataset import Dataset
from datapipes.errors import DataError


def check_times(chunks: Iterable[Chunk], dataset: Dataset) -> None:
    """Batches hold times as Python objects, whose range is narrower than Arrow's."""
    for chunk in chunks:
        for name, column in columns_of(chunk).items():
            if isinstance(column, pa.Array) and (found := first_time_beyond_python(column)):
                row, fault = found
                raise DataError(
                    f"{dataset.describe_row(ids_or_places(chunk), row)}: column {name!r} {fault}. {TIME_CURE}"
                )
