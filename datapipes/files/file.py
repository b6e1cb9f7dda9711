"""One file of a data set, and the ways to read its bytes."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO, ClassVar

import numpy as np
import pyarrow as pa

from datapipes.errors import DataError, listed, printable
from datapipes.kernels import crc32

PASSED_ON = (DataError, ImportError, MemoryError, PermissionError, ConnectionError)  # these name their own cause
_MOST_BUFFERS = 1024  # for one system call
SAMPLE_BYTES = 1 << 14
_CHECKED_STRETCHES = 512
_STRETCH_BYTES = 64 << 10
FULLY_CHECKED_BYTES = _CHECKED_STRETCHES * _STRETCH_BYTES


@dataclass(frozen=True)
class File:
    """A local file as it was when it was listed. Reading a file that has changed since is an error."""

    path: str  # for messages
    location: str  # absolute
    name: str  # the same for a copy of the data in another folder
    size: int
    stamp: str  # changes when the file is rewritten
    unescaped: str = field(default="", kw_only=True)  # the path as it was given, where `path` had to escape it
    given: str = field(default="", kw_only=True)  # the folder or glob that led here, if `path` has a "=" in it
    folder_types: tuple[tuple[str, str], ...] = field(default=(), kw_only=True)  # by key, as a table's log names them
    logged_columns: tuple[str, ...] = field(default=(), kw_only=True)  # the others in that log. Old files lack some

    remote: ClassVar[bool] = False
    buffer_bytes: ClassVar[int] = 32 << 10

    def __post_init__(self) -> None:
        if (shown := printable(self.path)) != self.path:
            vars(self).update(path=shown, unescaped=self.path)

    @property
    def former_stamp(self) -> str:
        """`stamp` by the rule of the first release. The saved states and portable indexes of releases hold this."""
        return self.stamp

    @property
    def former_base_name(self) -> str:
        """The base name, but that of its archive for a member. Portable indexes of version 1 and checksums hold it."""
        return os.path.basename(self.name)

    @property
    def exact_path(self) -> str:
        return self.unescaped or self.path

    @property
    def path_as_text(self) -> str:
        """For a column of text, which must be UTF-8."""
        return os.fsencode(self.exact_path).decode(errors="backslashreplace")

    def read(self, start: int, stop: int) -> bytes:
        start = min(max(start, 0), self.size)  # a damaged header may name any range
        stop = min(max(stop, start), self.size)
        descriptor = self._descriptor()
        try:
            data = os.pread(descriptor, stop - start, start)
            while (place := start + len(data)) < stop and (more := os.pread(descriptor, stop - place, place)):
                data += more
            self._compare(os.fstat(descriptor))
            return data
        finally:
            os.close(descriptor)

    def read_into(self, start: int, buffers: Sequence[Any]) -> None:
        """Fill writable byte buffers, one after the other."""
        descriptor = self._descriptor()
        try:
            count = os.preadv(descriptor, buffers, start) if len(buffers) <= _MOST_BUFFERS else 0
            self._compare(os.fstat(descriptor))
        finally:
            os.close(descriptor)
        if count < sum(map(len, buffers)):
            self._fill(start, buffers)

    def _fill(self, start: int, buffers: Sequence[Any]) -> None:
        data = memoryview(self.read(start, start + sum(map(len, buffers))))
        for buffer in buffers:
            buffer[:] = data[: len(buffer)]
            data = data[len(buffer) :]

    def mapped(self) -> np.ndarray:
        """The bytes in a memory map, which holds no descriptor. Call `check` before and after touching them."""
        with pa.memory_map(os.fsencode(self.location)) as stream:  # Python's own map would keep a descriptor
            data = np.frombuffer(stream.read_buffer(), np.uint8)
        self.check()
        return data

    def read_ahead(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Have the system start to read the bytes between these starts and stops, where it can."""
        descriptor = self._descriptor()
        try:
            with suppress(AttributeError, OSError):  # macOS lacks the call
                for start, stop in ranges:
                    os.posix_fadvise(descriptor, start, stop - start, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)

    def open(self) -> BinaryIO:
        """The stored bytes. Call `check` after reading and before trusting them."""
        return open(self.location, "rb", opener=lambda *_: self._descriptor())

    def open_without_descriptor(self) -> BinaryIO:
        """As `open`, for streams of which hundreds may be open at once."""
        return io.BufferedReader(Ranges(self, self.location), self.buffer_bytes)

    def check(self) -> None:
        try:
            self._compare(os.stat(self.location))
        except FileNotFoundError:
            raise self.changed() from None

    def times(self) -> tuple[float, float]:
        """When it was written, and when it came here, since a copy may keep the first."""
        status = os.stat(self.location)
        return status.st_mtime_ns, status.st_ctime_ns

    def sample(self) -> int:
        """A checksum of both ends, which tells most files apart without reading them."""
        head = crc32(self.read(0, min(SAMPLE_BYTES, self.size)))
        if self.size <= SAMPLE_BYTES:
            return head
        return crc32(self.read(self.size - SAMPLE_BYTES, self.size), head)

    def spread_checksum(self, ranges: Sequence[tuple[int, int]] | None = None) -> int:
        """Of all bytes, or those between these starts and stops. Past 32 MiB, of about that many, spread evenly."""
        if self.size <= 2 * SAMPLE_BYTES:  # `sample` covers it all
            return 0
        ranges = [(0, self.size)] if ranges is None else ranges
        step = max(sum(stop - start for start, stop in ranges) // _CHECKED_STRETCHES, _STRETCH_BYTES)
        size = _STRETCH_BYTES
        if step == size:  # the stretches touch, and fewer reads give the same checksum
            size = step = 8 * _STRETCH_BYTES
        checksum = 0
        with self.open() as stream:
            for first, stop in ranges:
                for start in range(first, stop, step):
                    stream.seek(start)
                    checksum = crc32(stream.read(min(size, stop - start)), checksum)
        self.check()
        return checksum

    def changed(self) -> DataError:
        return DataError(
            f"{self.path}: the file was changed or removed after it was indexed. "
            "Leave files as they are during a run. A pipe that is built anew sees them as they are now."
        )

    @contextmanager
    def blamed(self, reading: str) -> Iterator[None]:
        """Put this file's name on whatever a library raises about it."""
        try:
            yield
        except PASSED_ON:
            raise
        except Exception as error:
            self.check()
            raise DataError(
                f"{self.path}: cannot be read as {reading} ({type(error).__name__}: {error}). "
                "If the file is cut off or damaged, fetch it again. If it has another format, use that parser."
            ) from error

    def _descriptor(self) -> int:
        try:
            return os.open(self.location, os.O_RDONLY)
        except FileNotFoundError:
            raise self.changed() from None

    def _compare(self, status: os.stat_result) -> None:
        if (status.st_size, str(status.st_mtime_ns)) != (self.size, self.stamp):
            raise self.changed()


@dataclass(frozen=True)
class NamedOnly(File):
    """A stand-in that gives messages a name for rows that lie in no file."""

    def check(self) -> None:
        """There is nothing to look at."""

    def sample(self) -> int:
        return 0


class Ranges(io.RawIOBase):
    """A stream that asks for each range. `file` needs only `size` and `read`, as a `File` has them."""

    def __init__(self, file: Any, name: str) -> None:
        self.name = name
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._next(self._file.size)

    def _next(self, count: int) -> bytes:
        data = self._file.read(self._position, self._position + count)
        self._position += len(data)
        return data


def local_file(path: str, name: str | None = None) -> File:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        link = f"is a link to {os.readlink(path)}, which " if os.path.islink(path) else ""
        raise DataError(printable(f"{path} {link}is missing. Fetch the file, or leave it out of the paths.")) from None
    if not stat.S_ISREG(status.st_mode):
        found = f"{printable(path)} is not a regular file, so it cannot be read more than once"
        raise DataError(f"{found}. Save its bytes to one.")
    return File(path, os.path.abspath(path), name or os.path.basename(path), status.st_size, str(status.st_mtime_ns))


def stamp_of_all(files: Sequence[File]) -> str:
    """A text that changes when one of the files does."""
    return repr([(file.size, file.stamp or file.sample()) for file in files])


def listed_paths(files: Sequence[File]) -> str:
    """The first few, for a message."""
    return listed((file.path for file in files), 3)
