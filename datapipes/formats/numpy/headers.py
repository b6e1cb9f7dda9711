"""Find the arrays in an .npy or .npz file without loading them."""

from __future__ import annotations

import ast
import io
import math
import struct
import threading
import zipfile
import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from datapipes.errors import DataError
from datapipes.files.compression import compression_of, open_stream
from datapipes.files.file import File

_MOST_HEADER_BYTES = 1 << 20
_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the two fields that come before a member's bytes
_PARSING = threading.Lock()  # Python 3.11's ast module can fail when two threads use it at once


class Array(NamedTuple):
    """Plain data, for the index."""

    member: str  # its name in an .npz file, or empty
    descr: str
    shape: list[int]
    fortran: bool
    offset: int  # of the first value: in the file, or in the decompressed stream
    streamed: bool

    @property
    def dtype(self) -> np.dtype:
        return _dtype(self.descr)

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


@lru_cache(256)
def _dtype(descr: str) -> np.dtype:
    with _PARSING:
        return npy.descr_to_dtype(ast.literal_eval(descr))


def find_arrays(file: File, advance: Callable[[int], None]) -> tuple[list[Array], list[str], int]:
    """A file's arrays, the names of its members that are no arrays, and its checksum."""
    compressed = compression_of(file.name)
    with file.blamed("NumPy arrays"), open_stream(file) as stream:
        magic = stream.read(len(npy.MAGIC_PREFIX))
        if magic.startswith(b"PK"):
            if compressed:
                raise DataError(f"{file.path}: an .npz file cannot be read inside {compressed}. Decompress it.")
            found = _members(file, stream)
        elif magic != npy.MAGIC_PREFIX:
            raise DataError(
                f"{file.path}: this is not an .npy or .npz file, as it starts with {magic!r}. "
                "Save it with np.save, which records the type and shape, or use its format's parser."
            )
        else:
            array = _header(stream, "", bool(compressed))
            size, checksum = _measure(stream, advance) if compressed else (file.size - array.offset, _sample(file))
            _check_size(file, array, size)
            found = [array], [], checksum
    file.check()
    return found


def _members(file: File, stream: IO[bytes]) -> tuple[list[Array], list[str], int]:
    arrays, others = [], []
    with zipfile.ZipFile(stream) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        for member in members:
            with archive.open(member) as opened:
                if opened.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
                    others.append(member.filename)
                    continue
                array = _header(opened, member.filename, member.compress_type != zipfile.ZIP_STORED)
            _check_size(file, array, member.file_size - array.offset)
            if not array.streamed:
                stream.seek(member.header_offset)
                before = _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size)))
                array = array._replace(offset=member.header_offset + before + array.offset)
            arrays.append(array)
    return arrays, others, zlib.crc32(ascii([(member.filename, member.CRC) for member in members]).encode())


def _header(stream: IO[bytes], member: str, streamed: bool) -> Array:
    """The stream stands after the magic string."""
    version = stream.read(2)[:1]
    if version not in (b"\1", b"\2", b"\3"):
        raise ValueError(f"the header's version is {version!r}, and only 1 to 3 are known")
    width = 2 if version == b"\1" else 4
    length = int.from_bytes(stream.read(width), "little")
    text = stream.read(min(length, _MOST_HEADER_BYTES))
    if version == b"\3":  # the same as 2 but in UTF-8, for which NumPy has no public reader
        text = text.decode().encode("ascii", "backslashreplace")
    header = io.BytesIO(len(text).to_bytes(4, "little") + text)
    with _PARSING:
        shape, fortran, dtype = npy.read_array_header_2_0(header, _MOST_HEADER_BYTES)
    offset = npy.MAGIC_LEN + width + length
    return Array(member, repr(npy.dtype_to_descr(dtype)), list(shape), fortran and len(shape) > 1, offset, streamed)


def _measure(stream: IO[bytes], advance: Callable[[int], None]) -> tuple[int, int]:
    """The length and checksum of the rest. Only reading it shows that a compressed file is whole."""
    size = checksum = 0
    while data := stream.read(1 << 20):
        size, checksum = size + len(data), zlib.crc32(data, checksum)
        advance(len(data))
    return size, checksum


def _sample(file: File) -> int:
    """The ends of arrays are often padding, so the middle counts too."""
    return zlib.crc32(file.read(file.size // 2, min(file.size // 2 + (1 << 16), file.size)), file.sample())


def _check_size(file: File, array: Array, size: int) -> None:
    if size == array.nbytes or array.dtype.hasobject:
        return
    cause = "It is cut off. Fetch it again"
    if size > array.nbytes:
        cause = "If several arrays were saved into it, save each to its own file, or all with np.savez"
    raise DataError(
        f"{place_of(file, array)}: the header's shape {tuple(array.shape)} takes {array.nbytes:,} bytes, "
        f"but {size:,} follow it. {cause}."
    )


def place_of(file: File, array: Array) -> str:
    return f"{file.path}, member {array.member}" if array.member else file.path
