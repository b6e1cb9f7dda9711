"""Count a column's labels in one pass, and keep those of some rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, column_of
from datapipes.chunk.columns import concat, describe, size_in_bytes
from datapipes.chunk.convert import Column, as_column, to_arrow
from datapipes.errors import DataError

_MOST_LABELS = 1_000_000
_MOST_LABEL_BYTES = 64 << 20
_PART_BYTES = 8 << 20
_CURE = "Give --label a column with one class a row, as text or a number."


def read_labels(chunks: Iterable[Chunk], name: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[rows] the labels of these rows as numbers from 0, and [labels] how often each occurs. Null is a label."""
    order = np.argsort(rows)
    wanted = rows[order]
    labels = np.empty(len(rows), np.int64)
    counts = np.zeros(0, np.int64)
    known: list[Column] = []  # the distinct values so far
    for columns in _in_parts(chunks, name):
        encoded = _encoded(name, concat(name, known + columns))  # known values come first, so they keep their numbers
        values = encoded.dictionary
        numbers = encoded.indices.to_numpy()[len(counts) :]
        start = counts.sum()
        in_part = slice(*np.searchsorted(wanted, [start, start + len(numbers)]))
        labels[order[in_part]] = numbers[wanted[in_part] - start]
        counts = np.pad(counts, (0, len(values) - len(counts))) + np.bincount(numbers, minlength=len(values))
        known = [as_column(values)]
        if len(values) > _MOST_LABELS or values.nbytes > _MOST_LABEL_BYTES:
            raise _too_many(name, counts)
    if len(counts) == 1:
        raise DataError(f"Column {name!r} is the same in all rows, so there is nothing to mix. {_CURE}")
    if len(counts) > counts.sum() / 2:  # ids or measurements, which every order mixes alike
        raise _too_many(name, counts)
    return labels, counts


def _in_parts(chunks: Iterable[Chunk], name: str) -> Iterator[list[Column]]:
    """The column in parts of some MiB, since each part costs a pass over the known values."""
    columns: list[Column] = []
    nbytes = 0
    for chunk in chunks:
        columns.append(column_of(chunk, name))
        nbytes += max(size_in_bytes(columns[-1]), 8 * len(chunk))
        if nbytes >= _PART_BYTES:
            yield columns
            columns = []
            nbytes = 0
    if columns:
        yield columns


def _encoded(name: str, column: Column) -> pa.DictionaryArray:
    if isinstance(column, np.ndarray) and column.shape[1:] == (1,):
        column = column[:, 0]
    with suppress(pa.ArrowException):  # Arrow cannot compare lists, or objects of several types
        return to_arrow(column).dictionary_encode(null_encoding="encode")
    raise DataError(f"Column {name!r} holds {describe(column)}, which are not labels. {_CURE}")


def _too_many(name: str, counts: np.ndarray) -> DataError:
    found = f"{len(counts):,} distinct values in {counts.sum():,} rows"
    return DataError(f"Column {name!r} has {found}, which is too many to be classes. {_CURE}")
