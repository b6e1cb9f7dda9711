"""Read fields of a FlatBuffers table. Arrow keeps its headers in those, and pyarrow does not show them."""

from __future__ import annotations

import struct
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class FlatTable:
    """Fields go by their number in Arrow's Message.fbs and File.fbs. An offset that leads outside the data raises."""

    data: bytes | bytearray
    start: int

    @staticmethod
    def root(data: bytes | bytearray) -> FlatTable:
        return FlatTable(data, struct.unpack_from("<I", data)[0])

    def place(self, field: int) -> int:
        """Where a field lies, or 0 if it is absent."""
        offsets = self.start - struct.unpack_from("<i", self.data, self.start)[0]  # of the table's list of offsets
        entry = 4 + 2 * field
        if entry >= struct.unpack_from("<H", self.data, offsets)[0]:
            return 0
        offset: int = struct.unpack_from("<H", self.data, offsets + entry)[0]
        return offset and self.start + offset

    def number(self, field: int, code: str = "<q") -> int:
        place = self.place(field)
        return place and int(struct.unpack_from(code, self.data, place)[0])

    def table(self, field: int) -> FlatTable:
        if not self.place(field):
            raise ValueError("a header is incomplete")
        return FlatTable(self.data, self._target(field))

    def structs(self, field: int, width: int) -> np.ndarray:
        """[count, width] a view of a vector of structs, each of `width` 64-bit numbers."""
        if not self.place(field):
            return np.zeros((0, width), np.int64)
        start = self._target(field)
        (count,) = struct.unpack_from("<I", self.data, start)
        return np.frombuffer(self.data, "<i8", count * width, start + 4).reshape(count, width)

    def _target(self, field: int) -> int:
        return self.place(field) + self.number(field, "<I")
