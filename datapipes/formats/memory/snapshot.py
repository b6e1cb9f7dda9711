"""A copy of the user's columns that nothing can change, and that is cheap to pickle."""

from __future__ import annotations

import pickle
import uuid
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle
import numpy as np

from datapipes.chunk.chunk import Chunk, chunk_of, columns_of, take_chunk, with_columns
from datapipes.chunk.convert import Column
from datapipes.chunk.memory import row_weights
from datapipes.chunk.objects import object_columns
from datapipes.files.cache import digest
from datapipes.formats import base
from datapipes.formats.memory.hashing import hash_of
from datapipes.formats.memory.objects import Pickles, unpickled
from datapipes.formats.row_blocks import blocks_between
from datapipes.plan.spans import edges_of

_LEAST_ROW_BYTES = 8
_WIDE_COLUMNS = 128  # a block costs time for each column, so those of wide tables are larger
_MOST_GROWTH = 128
_ROWS_A_SAMPLE = 16  # weighing a Python object takes longer than pickling it
_alive: WeakValueDictionary[str, Snapshot] = WeakValueDictionary()  # by token


@dataclass(eq=False, repr=False)
class Snapshot:
    """A table's columns as plain bytes, which all copies of a pipe in one process share.

    DataLoader2 copies a pipe by pickling it. Such a copy finds the snapshot by its token.
    """

    token: str
    fingerprint: str  # of the values
    blocks: np.ndarray  # as in a scan. START and STOP count rows.
    pickled_names: list[str]  # of the columns of Python objects
    outline: bytes  # a pickle of the columns, without their values
    buffers: list[bytes]  # those values
    shared: list[Any]  # as in `Pickles`

    def __post_init__(self) -> None:
        _alive[self.token] = self

    @staticmethod
    def of(columns: dict[str, Column]) -> Snapshot:
        chunk = chunk_of(columns, len(next(iter(columns.values()))))
        in_python = object_columns(chunk)
        pickles = Pickles()
        kept = {}
        hashes = {}
        for name, column in columns.items():
            if name in in_python:
                kept[name] = pickles.pickled(name, in_python[name])
                hashes[name] = pickles.hash_of(in_python[name])
            else:
                kept[name] = np.ascontiguousarray(column) if isinstance(column, np.ndarray) else column
                hashes[name] = hash_of(column)
        views: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(kept, 5, buffer_callback=views.append)
        buffers = [bytes(view.raw()) for view in views]
        token = uuid.uuid4().hex
        return Snapshot(token, digest(hashes), _blocks(chunk), list(in_python), outline, buffers, pickles.shared)

    @cached_property
    def chunk(self) -> Chunk:
        """A view of the buffers, with objects still pickled."""
        columns = pickle.loads(self.outline, buffers=self.buffers)
        return chunk_of(columns, int(self.blocks[-1, base.STOP]))

    def with_objects(self, chunk: Chunk) -> Chunk:
        """Some rows of `chunk`, with their objects made anew."""
        columns = columns_of(chunk)
        return with_columns(chunk, {name: unpickled(columns[name], self.shared) for name in self.pickled_names})

    @cached_property
    def _shared_pickle(self) -> bytes:
        return bytes(cloudpickle.dumps(self.shared))

    def __reduce__(self) -> tuple[Any, ...]:
        plain = (self.fingerprint, self.blocks, self.pickled_names, self.outline, self.buffers)
        return _restored, (self.token, plain, self._shared_pickle)


def _restored(token: str, plain: tuple[Any, ...], shared_pickle: bytes) -> Snapshot:
    return _alive.get(token) or Snapshot(token, *plain, pickle.loads(shared_pickle))  # type: ignore[call-arg]


def _blocks(chunk: Chunk) -> np.ndarray:
    """A block starts with each row that starts in another multiple of the block size."""
    in_python = object_columns(chunk)
    others = {name: column for name, column in columns_of(chunk).items() if name not in in_python}
    sample = take_chunk(chunk_of(dict(in_python), len(chunk)), np.arange(0, len(chunk), _ROWS_A_SAMPLE))
    object_weights = row_weights(sample).repeat(_ROWS_A_SAMPLE)[: len(chunk)]
    weights = row_weights(chunk_of(others, len(chunk))) + object_weights
    byte_edges = edges_of(np.maximum(weights, _LEAST_ROW_BYTES))
    block_bytes = base.BLOCK_BYTES * min(max(len(chunk.keys()) // _WIDE_COLUMNS, 1), _MOST_GROWTH)
    starts = np.flatnonzero(np.diff(byte_edges[:-1] // block_bytes, prepend=-1))
    edges = np.append(starts, len(chunk))
    return blocks_between(edges, np.diff(byte_edges[edges]))
