"""Keep Python objects as pickles, so that neither the user nor a map can change what the next epoch gets."""

from __future__ import annotations

import hashlib
import io
import pickle
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from datapipes.chunk.convert import objects
from datapipes.errors import DataError
from datapipes.functions.fingerprint import fingerprint

_PROTOCOL = 4  # saved states rest on it
_HASHED_ROWS = 256  # at a time
_COMMON = frozenset({str, int, float, bool, bytes, type(None), dict, list, tuple})
_CODE = type | FunctionType | BuiltinFunctionType  # they count by name alone, since libraries move them about


class Pickles:
    """Pickles columns of objects, a row at a time. What many rows may have in common is kept once, in `shared`.

    That is classes and functions, which need not be importable, and arrays and tensors: the pickle of a view of a
    tensor would hold the whole tensor.
    """

    def __init__(self) -> None:
        self.shared: list[Any] = []
        self._hashes: list[str] = []  # of each
        self._places: dict[int, tuple[Any, int]] = {}  # by id. It holds the original, so that the id is not used again.

    def pickled(self, name: str, column: np.ndarray) -> pa.Array:
        stream = io.BytesIO()
        offsets = [0]
        pickler = _Pickler(stream, self._place)
        try:
            for value in column:
                pickler.dump(value)
                pickler.clear_memo()
                offsets.append(stream.tell())
        except (pickle.PicklingError, TypeError, RecursionError) as error:
            raise DataError(
                f"from_table: row {len(offsets) - 1:,} of column {name!r} cannot be pickled ({error}), which workers "
                "need. Put plain values into the table, and make such objects in a map."
            ) from error
        buffers = [None, pa.py_buffer(np.array(offsets, np.int64)), pa.py_buffer(stream.getvalue())]
        return pa.Array.from_buffers(pa.large_binary(), len(column), buffers)

    def hash_of(self, column: np.ndarray) -> list[str]:
        """The same for equal values in every process, which their pickles are not."""
        hashes = []
        for start in range(0, len(column), _HASHED_ROWS):
            values = column[start : start + _HASHED_ROWS].tolist()
            try:
                hashes.append(self._hash(values))
            except (ValueError, RecursionError):  # an object refers to itself, which only the slow way can follow
                hashes.append(fingerprint(values))
        return hashes

    def _hash(self, value: Any) -> str:
        hasher = hashlib.sha256()
        pickler = _Pickler(SimpleNamespace(write=hasher.update), self._stand_in)
        pickler.fast = True  # or two equal strings would differ from one string that occurs twice
        pickler.dump(value)
        return hasher.hexdigest()

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):  # whose order differs between processes
            return sorted(map(self._hash, value))
        place = self._place(value)
        return None if place is None else self._hashes[place]

    def _place(self, value: Any) -> int | None:
        """In `shared`, for what belongs there."""
        if not (isinstance(value, _CODE) or _is_array(value)):
            return None
        if id(value) not in self._places:
            self._places[id(value)] = value, len(self.shared)
            self.shared.append(_copied(value))
            self._hashes.append(value.__qualname__ if isinstance(value, _CODE) else _array_hash(self.shared[-1]))
        return self._places[id(value)][1]


class _Pickler(pickle.Pickler):
    def __init__(self, stream: Any, stand_in: Any) -> None:
        self._stand_in = stand_in
        super().__init__(stream, _PROTOCOL)

    def persistent_id(self, value: Any) -> Any:
        return None if type(value) in _COMMON else self._stand_in(value)


def unpickled(column: pa.Array, shared: list[Any]) -> np.ndarray:
    """New objects, which have nothing in common that a map could change."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return _copied(shared[place])

    return objects([Unpickler(io.BytesIO(data)).load() for data in column.to_pylist()])


def _is_array(value: Any) -> bool:
    if type(value) is torch.Tensor:
        return value.layout == torch.strided and not (value.is_quantized or value.is_nested or value.is_meta)
    return type(value) is np.ndarray and not value.dtype.hasobject


def _copied(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    return value.copy() if isinstance(value, np.ndarray) else value


def _array_hash(array: Any) -> str:
    data = array.reshape(-1).view(torch.uint8).numpy() if isinstance(array, torch.Tensor) else array
    return f"{array.dtype} {tuple(array.shape)} {hashlib.sha256(data.tobytes()).hexdigest()}"
