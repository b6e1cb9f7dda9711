"""Hold the short values of each row side by side.

A shuffle waits for memory once for each column of each row. So columns of single numbers become one record of bytes a
row, and columns of short text one value of bytes a row, beside a matrix of their sizes. The result is a chunk too,
whose few columns are quick to cut, pickle and gather. Their names say what they hold.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from operator import itemgetter

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of, columns_of, ids_of, views_of
from datapipes.chunk.columns import Column
from datapipes.chunk.view import View
from datapipes.chunk.views import view_of
from datapipes.chunk.views.arrow import null_mask
from datapipes.kernels import gather
from datapipes.kernels.arrays import as_text, bytes_of
from datapipes.kernels.buffers import allocate
from datapipes.plan.spans import edges_of

_FEWEST_COLUMNS = 3  # fewer are quicker to gather one by one
_SHORT_TEXT_BYTES = 64  # on average
_NUMBERS = "\0numbers "
_SIZES = "\0sizes "  # -1 for a null
_TEXT = "\0text"
_BAND_BYTES = 128 << 10  # so much is transposed at a time, within the processor's cache


def by_row(chunk: Chunk) -> Chunk:
    """A chunk that is held by row already stays as it is."""
    if _is_by_row(chunk):
        return chunk
    views = views_of(chunk)
    places = {name: place for place, name in enumerate(views)}
    numbers = [name for name, view in views.items() if view.is_one_number()]
    texts = [name for name, view in views.items() if view.is_short_text(_SHORT_TEXT_BYTES)]
    joined: dict[str, Column] = {}
    if len(numbers) >= _FEWEST_COLUMNS:
        columns = {name: views.pop(name).column for name in numbers}
        numbers.sort(key=lambda name: (-columns[name].itemsize, columns[name].dtype.str))  # so that all are aligned
        label = _NUMBERS + json.dumps([(places[name], name, columns[name].dtype.str) for name in numbers])
        joined[label] = _joined_numbers(_members(label), [columns[name] for name in numbers])
    if len(texts) >= _FEWEST_COLUMNS:
        plain = {name: views.pop(name).decoded() for name in texts}
        label = _SIZES + json.dumps([(places[name], name, str(text.type)) for name, text in plain.items()])
        joined[label], joined[_TEXT] = _joined_text(list(map(view_of, plain.values())))
    return chunk_of(joined | {name: view.column for name, view in views.items()}, len(chunk), ids_of(chunk))


def by_column(chunk: Chunk) -> Chunk:
    """The way back. Numbers are views of their matrix, and text is no longer dictionary encoded."""
    if not _is_by_row(chunk):
        return chunk
    held = columns_of(chunk)
    found: list[tuple[int, str, Column]] = []
    others = []
    for label, column in held.items():
        if label.startswith(_NUMBERS):
            members = _members(label)
            split = (numbers for matrix in _matrices(members, np.asarray(column)) for numbers in matrix.T)
            found += [(place, name, numbers) for (place, name, _), numbers in zip(members, split, strict=True)]
        elif label.startswith(_SIZES):
            found += _split_text(_members(label), np.asarray(column), held[_TEXT])
        elif label != _TEXT:
            others.append((label, column))
    for place, name, column in sorted(found):
        others.insert(place, (name, column))
    return chunk_of(dict(others), len(chunk), ids_of(chunk))


def alike(chunks: Sequence[Chunk], worth_joining: bool) -> Sequence[Chunk]:
    """All by row, if they then have the same columns, and otherwise all by column."""
    held = list(map(by_row, chunks)) if worth_joining else chunks
    return held if all(chunk.keys() == held[0].keys() for chunk in held) else list(map(by_column, chunks))


def _is_by_row(chunk: Chunk) -> bool:
    return next(iter(chunk), "").startswith((_NUMBERS, _SIZES))


@lru_cache(16)
def _members(label: str) -> list[list]:
    return json.loads(label.partition(" ")[2])


def _matrices(members: Sequence[list], records: np.ndarray) -> Iterator[np.ndarray]:
    """[rows, columns] a view of the records for each dtype."""
    start = 0
    for dtype, count in Counter(map(itemgetter(2), members)).items():
        stop = start + count * np.dtype(dtype).itemsize
        yield records[:, start:stop].view(dtype)
        start = stop


def _joined_numbers(members: Sequence[list], columns: Sequence[np.ndarray]) -> np.ndarray:
    """[rows, bytes]"""
    used = sum(column.itemsize for column in columns)
    records = allocate((len(columns[0]), used + -used % columns[0].itemsize), np.dtype(np.uint8))
    records[:, used:] = 0
    left = iter(columns)
    for matrix in _matrices(members, records):
        _side_by_side(list(islice(left, matrix.shape[1])), matrix)
    return records


def _side_by_side(columns: Sequence[np.ndarray], matrix: np.ndarray) -> None:
    """Write them into `matrix`, which is [rows, columns]."""
    step = max(_BAND_BYTES // (matrix.itemsize * len(columns)), 1024)
    for start in range(0, len(matrix), step):
        matrix[start : start + step] = np.array([column[start : start + step] for column in columns]).T


def _joined_text(views: Sequence[View]) -> tuple[np.ndarray, pa.Array]:
    """[rows, columns] the sizes, and each row's bytes."""
    data, starts, sizes, _ = zip(*(view.stretches() for view in views), strict=True)
    stretches = np.empty((len(starts[0]), len(views), 3), np.int64)
    stretches[:, :, 0] = np.arange(len(views))
    size_table = stretches[:, :, 2]
    _side_by_side(starts, stretches[:, :, 1])
    _side_by_side(sizes, size_table)
    narrow = size_table.astype(np.min_scalar_type(-1 - size_table.max(initial=0)))
    for place, view in enumerate(views):
        if (nulls := null_mask(view.column)) is not None:
            stretches[nulls, place, 2] = 0
            narrow[nulls, place] = -1
    offsets = edges_of(stretches[:, :, 2].sum(axis=1))
    return narrow, as_text(gather(data, stretches.reshape(-1, 3)), offsets, pa.large_binary())


def _split_text(members: Sequence[list], sizes: np.ndarray, joined: pa.Array) -> list[tuple[int, str, Column]]:
    data, row_offsets = bytes_of(joined)
    stretches = np.zeros((len(sizes), 3), np.int64)
    stretches[:, 1] = row_offsets[:-1]
    found = []
    for (place, name, kind), column_sizes in zip(members, np.ascontiguousarray(sizes.T), strict=True):
        stretches[:, 2] = lengths = np.maximum(column_sizes, 0)
        nulls = column_sizes < 0
        text = as_text(gather((data,), stretches), edges_of(lengths), pa.type_for_alias(kind))
        if nulls.any():
            validity = pa.py_buffer(np.packbits(~nulls, bitorder="little"))
            text = pa.Array.from_buffers(text.type, len(text), [validity, *text.buffers()[1:]])
        found.append((place, name, text))
        stretches[:, 1] += lengths
    return found
