"""Carry objects from a worker to the main process through shared memory."""

from __future__ import annotations

import mmap
import os
import tempfile
from multiprocessing.reduction import DupFd
from typing import Any

import numpy as np

from datapipes.functions.pickling import Packed, unpacked
from datapipes.kernels.buffers import allocate


class Slot:
    """Shared memory that grows as needed. It has no name, so it cannot be left behind or fill /dev/shm."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None and hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("datapipes")
        elif descriptor is None:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        self._descriptor = descriptor
        self._memory = np.zeros(0, np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit_slot, (DupFd(self._descriptor),)

    def write(self, value: Any) -> int:
        """Store a value. Returns its size, which `read` needs."""
        parts = Packed(value)
        if parts.nbytes > len(self._memory):
            os.ftruncate(self._descriptor, parts.nbytes * 5 // 4)
            self._map()
        parts.write_into(self._memory)
        return parts.nbytes

    def read(self, size: int) -> Any:
        """A copy of the value, so that the slot is free again however long the user keeps a batch."""
        if size > len(self._memory):
            self._map()
        copy = allocate((size,), np.dtype(np.uint8))
        copy[:] = self._memory[:size]
        return unpacked(copy.data)

    def close(self) -> None:
        self._memory = np.zeros(0, np.uint8)
        os.close(self._descriptor)

    def _map(self) -> None:
        self._memory = np.frombuffer(mmap.mmap(self._descriptor, 0), np.uint8)


def _inherit_slot(handle: Any) -> Slot:
    return Slot(handle.detach())
