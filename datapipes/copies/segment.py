"""One file of a copy: the time of writing, a table with a line for each record, and then the compressed records.

A line is a record's start, its stored size, its size and its checksum. The checksum also covers the file's name and
label, so a record that is cut off, damaged or left from another epoch counts as absent.
"""

from __future__ import annotations

import os
import struct
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from datapipes.copies.folder import is_private, new_private_file
from datapipes.functions.pickling import aligned
from datapipes.kernels import crc32
from datapipes.kernels.buffers import allocate

_WORTHWHILE_RATIO = 0.8
_HEAD = struct.Struct("<Q")
_LINE = struct.Struct("<QQQQ")


class Segment:
    def __init__(self, path: Path, count: int, label: str, codec: str, since: int) -> None:
        """A file that was written before the time `since` counts as absent too."""
        self._since = since
        self.path = path
        self.count = count  # of its records
        self._label = label
        self._codec = codec

    def read(self, numbers: Sequence[int]) -> list[memoryview] | None:
        """None unless the file holds all these records intact."""
        with suppress(OSError, struct.error), open(self.path, "rb") as file:
            status = os.fstat(file.fileno())
            if not is_private(status) or _HEAD.unpack(file.read(_HEAD.size))[0] < self._since:
                return None
            lines = [self._line(file.fileno(), number) for number in numbers]
            if not all(0 < stored <= status.st_size - start for start, stored, _, _ in lines):
                return None
            memory = allocate((sum(aligned(stored) for _, stored, _, _ in lines),), np.dtype(np.uint8)).data
            records = []
            for number, (start, stored, size, checksum) in zip(numbers, lines, strict=True):
                data = memory[:stored]
                memory = memory[aligned(stored) :]
                file.seek(start)
                if file.readinto(data) != stored or checksum != self._checksum(number, size, data):
                    return None
                records.append(data if stored == size else memoryview(pa.decompress(data, size, self._codec)))
            return records
        return None

    def write(self, records: Iterable[bytes], most_bytes: int) -> None:
        """All or nothing. A writer that is killed leaves a file which the next one replaces."""
        partial = self.path.with_suffix(".partial")
        partial.unlink(missing_ok=True)
        try:
            with new_private_file(partial) as file:
                if not is_private(os.fstat(file.fileno())):  # as on mounts that give all files one mode
                    raise OSError(0, "other users could change its files")
                began = time.time_ns()
                file.seek(_HEAD.size + self.count * _LINE.size)
                lines: list[bytes] = []
                for size, data in self._compressed(records):
                    if file.tell() + len(data) > most_bytes:
                        raise OSError(0, "its rows take more than cache_bytes")
                    lines.append(_LINE.pack(file.tell(), len(data), size, self._checksum(len(lines), size, data)))
                    file.write(data)
                file.seek(0)
                file.writelines([_HEAD.pack(max(began, self._since)), *lines])
            with suppress(FileNotFoundError):  # where there are no locks, another writer has been at it too
                partial.replace(self.path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise

    def _line(self, descriptor: int, number: int) -> tuple[int, ...]:
        return _LINE.unpack(os.pread(descriptor, _LINE.size, _HEAD.size + number * _LINE.size))

    def _compressed(self, records: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
        """A record that hardly shrinks is stored as it is."""
        for record in records:
            data = pa.compress(record, self._codec, asbytes=True)
            yield len(record), data if len(data) < _WORTHWHILE_RATIO * len(record) else record

    def _checksum(self, number: int, size: int, data: bytes | memoryview) -> int:
        return crc32(data, zlib.crc32(f"{self.path.name} {self._label} {self._codec}: {number} {size}".encode()))
