"""Pickle rows and batches, which may hold tensors and objects of the user's classes."""

from __future__ import annotations

import io
import pickle
import struct
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import cloudpickle
import numpy as np
import torch

_ALIGNMENT = 64
_LARGE_BYTES = 4 << 10


def tensor_as_array(tensor: torch.Tensor) -> tuple[Any, ...] | None:
    """How to pickle a tensor as a NumPy array, if it can be one. A view then goes without its parent."""
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.requires_grad:
        return None
    try:
        if tensor.is_contiguous() or 0 in tensor.stride():
            return torch.from_numpy, (tensor.contiguous().numpy(),)
        as_stored = np.argsort([-stride for stride in tensor.stride()], kind="stable")  # as for channels_last
        return _permuted, (tensor.permute(*as_stored).contiguous().numpy(), np.argsort(as_stored).tolist())
    except (TypeError, RuntimeError):  # a kind that NumPy lacks, such as bfloat16
        return None


def _permuted(array: np.ndarray, axes: list[int]) -> torch.Tensor:
    return torch.from_numpy(array).permute(axes)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is not torch.Tensor:
            return NotImplemented
        return tensor_as_array(value) or NotImplemented


class Packed:
    """A pickle with its large buffers beside it, so that `unpacked` need not copy them.

    In memory come the number of parts, their sizes, and then the parts, each aligned.
    """

    def __init__(self, value: Any) -> None:
        parts = _pickled(value)
        sizes = np.array([len(parts), *map(len, parts)], np.int64)
        self._parts = [sizes.view(np.uint8), *(np.frombuffer(part, np.uint8) for part in parts)]
        self._starts = _starts(map(len, self._parts))
        self.nbytes = self._starts[-1]

    def write_into(self, memory: np.ndarray) -> None:
        for start, part in zip(self._starts, self._parts, strict=False):
            memory[start : start + len(part)] = part


def packed(value: Any) -> bytes:
    parts = Packed(value)
    memory = np.zeros(parts.nbytes, np.uint8)
    parts.write_into(memory)
    return memory.tobytes()


def unpacked(memory: memoryview) -> Any:
    """The value's large arrays lie in `memory`."""
    (count,) = struct.unpack_from("q", memory)
    sizes = struct.unpack_from(f"{count}q", memory, 8)
    starts = _starts([8 * (count + 1), *sizes])[1:]
    head, *buffers = (memory[start : start + size] for start, size in zip(starts, sizes, strict=False))
    return pickle.loads(head, buffers=buffers)


def aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _starts(sizes: Iterable[int]) -> list[int]:
    return list(accumulate(map(aligned, sizes), initial=0))


def _pickled(value: Any) -> list[bytes | memoryview]:
    """The pickle, and its large buffers."""
    buffers: list[memoryview] = []

    def keep_inside(buffer: pickle.PickleBuffer) -> bool:
        is_small = buffer.raw().nbytes < _LARGE_BYTES
        if not is_small:
            buffers.append(buffer.raw())
        return is_small

    data = io.BytesIO()
    try:
        _Pickler(data, 5, buffer_callback=keep_inside).dump(value)
    except (pickle.PicklingError, AttributeError):  # a class that came to this worker by value
        buffers.clear()
        return [cloudpickle.dumps(value, 5, buffer_callback=keep_inside), *buffers]
    return [data.getvalue(), *buffers]
