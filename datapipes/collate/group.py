"""A group of batches in a few flat arrays, which is cheap to send, and its cutting into the user's batches."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from datapipes.chunk.convert import Column, is_bytes, is_text
from datapipes.chunk.ragged import Ragged, allocate
from datapipes.threads import ahead

Batch = dict[str, Any]
_GROUPS_AHEAD = 4


@dataclass(frozen=True)
class Padded:
    """Padded batches, one after the other."""

    values: np.ndarray  # [sum of rows * width, *tail], possibly narrower than dtype
    widths: list[int]  # [batches]
    dtype: np.dtype


@dataclass(frozen=True)
class BatchGroup:
    edges: list[int]  # [batches + 1] in rows
    columns: dict[str, Column | Padded]

    def batches(self) -> list[Batch]:
        spans = list(pairwise(self.edges))
        values = [_split(column, spans) for column in self.columns.values()]
        return [dict(zip(self.columns, batch, strict=False)) for batch in zip(*values, strict=True)]


def read_ahead(lists: Generator[list[Any], None, None]) -> Generator[list[Any], None, None]:
    """Make lists of batches on a thread, which also frees them once the user is past them.

    Freeing a tensor lets go of the GIL, so the training loop would wait for it again after each one.
    """

    def held() -> Generator[list[Any], None, None]:
        recent: deque[list[Any]] = deque(maxlen=_GROUPS_AHEAD + 2)
        with closing(lists):
            for batches in lists:
                recent.append(batches)
                yield batches

    return ahead(held(), _GROUPS_AHEAD)


def _split(column: Column | Padded, spans: list[tuple[int, int]]) -> list[Any]:
    # Each tensor is made from its own NumPy slice: a slice of a tensor would drag the whole group into a pickle.
    tensor = torch.from_numpy
    if isinstance(column, Padded):
        return _split_padded(column, spans)
    if isinstance(column, np.ndarray) and column.dtype != object:
        return [tensor(column[start:stop]) for start, stop in spans]
    if isinstance(column, Ragged):
        rows = [*map(tensor, column)] if column.missing is None else [r if r is None else tensor(r) for r in column]
    elif isinstance(column, pa.Array):
        quick = is_text(column.type) or is_bytes(column.type)
        rows = column.to_numpy(zero_copy_only=False).tolist() if quick else column.to_pylist()
    else:
        rows = column.tolist()
    return [rows[start:stop] for start, stop in spans]


def _split_padded(column: Padded, spans: list[tuple[int, int]]) -> list[torch.Tensor]:
    values, tail = column.values, column.values.shape[1:]
    if values.dtype != column.dtype:
        values = allocate(values.shape, column.dtype)
        np.copyto(values, column.values, casting="unsafe")
    tensors, position, item_bytes = [], 0, values.itemsize * math.prod(tail)
    for (start, stop), width in zip(spans, column.widths, strict=True):
        tensors.append(torch.from_numpy(np.ndarray((stop - start, width, *tail), values.dtype, values, position)))
        position += (stop - start) * width * item_bytes
    return tensors
