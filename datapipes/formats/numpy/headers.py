"""Find the arrays in an .npy or .npz file without loading them."""

from __future__ import annotations

import io
import re
import struct
import zipfile
import zlib
from functools import lru_cache
from typing import IO, NamedTuple

from numpy.lib import format as npy

from datapipes.errors import DataError, listed
from datapipes.files.compression import compression_of, open_stream
from datapipes.files.file import File
from datapipes.formats.base import Advance
from datapipes.formats.numpy.array import PARSING, Array

_MOST_HEADER_BYTES = 1 << 20
_SEARCHED_BYTES = 1 << 16  # of those after an array's data, for the start of another array
_FEW_BYTES = 64
_MOST_RATIO = 1 << 21  # of bzip2 and LZMA
_MOST_RATIOS = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
_LINE_END = re.compile(rb"(\r\n|\r|\n){0,2}")
_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the two fields that come before a member's bytes


class Contents(NamedTuple):
    arrays: list[Array]
    checksum: int
    scalars: dict[str, int]  # the checksums of the members that hold a single value


def find_arrays(file: File, advance: Advance) -> Contents:
    if not file.size:
        return Contents([], 0, {})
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
                "If it is a bare array, pass dtype= and a row's shape=. Otherwise use its format's parser."
            )
        elif compressed:
            found = _compressed_array(file, stream, advance)
        else:
            array = _header(stream, "", streamed=False)
            _check_size(file, array, file.size - array.offset)
            found = Contents([array], sampled_checksum(file), {})
    file.check()
    return found


def _members(file: File, stream: IO[bytes]) -> Contents:
    arrays = []
    scalars = {}
    archive = zipfile.ZipFile(stream)
    members = [member for member in archive.infolist() if not member.is_dir()]
    for member in members:
        _check_member(file, member)
        with archive.open(member) as opened:
            if opened.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
                continue
            array = _header(opened, member.filename, member.compress_type != zipfile.ZIP_STORED)
        size = member.file_size - array.offset
        if not array.shape:
            scalars[member.filename.removesuffix(".npy")] = member.CRC
        if not array.streamed:
            stream.seek(member.header_offset)
            before = _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size)))
            array = array._replace(offset=member.header_offset + before + array.offset)
        _check_size(file, array, size)
        arrays.append(array)
    if members and not arrays:
        raise DataError(f"{file.path}: it holds no arrays, only {listed(archive.namelist(), 5)}. Use np.savez.")
    checksum = zlib.crc32(ascii([(member.filename, member.CRC) for member in members]).encode())
    return Contents(arrays, checksum, scalars)


def _check_member(file: File, member: zipfile.ZipInfo) -> None:
    most = member.compress_size * _MOST_RATIOS.get(member.compress_type, _MOST_RATIO)
    if member.compress_size > file.size or member.file_size > most:
        raise ValueError(f"{member.filename} declares {member.file_size:,} bytes, which the file cannot hold")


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
    descr, shape, fortran = _parsed(text)
    return Array(member, descr, list(shape), fortran and len(shape) > 1, npy.MAGIC_LEN + width + length, streamed)


@lru_cache(256)  # small files often share a header, and parsing it costs more than reading them
def _parsed(text: bytes) -> tuple[str, tuple[int, ...], bool]:
    header = io.BytesIO(len(text).to_bytes(4, "little") + text)
    with PARSING:
        shape, fortran, dtype = npy.read_array_header_2_0(header, _MOST_HEADER_BYTES)
    if min(shape, default=0) < 0:
        raise ValueError(f"the header's shape {shape} has a negative length")
    return repr(npy.dtype_to_descr(dtype)), shape, fortran


def _compressed_array(file: File, stream: IO[bytes], advance: Advance) -> Contents:
    """Only reading shows that a stream is whole, so the checksum covers all after the header."""
    array = _header(stream, "", streamed=True)
    size, checksum = read_through(stream, advance)
    _check_size(file, array, size)
    return Contents([array], checksum, {})


def read_through(stream: IO[bytes], advance: Advance) -> tuple[int, int]:
    """The size and the checksum of what is left."""
    size = checksum = 0
    while data := stream.read(1 << 20):
        size += len(data)
        checksum = zlib.crc32(data, checksum)
        advance(len(data))
    return size, checksum


def sampled_checksum(file: File) -> int:
    """The ends of arrays are often padding, so the middle counts too."""
    middle = file.size // 2
    return zlib.crc32(file.read(middle, min(middle + (1 << 16), file.size)), file.sample())


def _check_size(file: File, array: Array, size: int) -> None:
    """`size` bytes follow the header. np.load ignores any after the data: a line end is no loss, nor is half a row."""
    spare = size - array.nbytes
    if not spare or array.dtype.hasobject:
        return
    if spare < 0:
        cause = "It is cut off. Fetch it again"
    elif npy.MAGIC_PREFIX in (rest := _after_data(file, array, min(spare, _SEARCHED_BYTES))):
        cause = "It holds several arrays. Save each to its own file, or all with np.savez"
    elif spare >= min(array.row_bytes, _FEW_BYTES) and not _LINE_END.fullmatch(rest):
        cause = "If rows were appended, write their number into the header. If not, np.save what np.load gives"
    else:
        return
    raise DataError(
        f"{array.place_in(file)}: the header's shape {tuple(array.shape)} takes {array.nbytes:,} bytes, "
        f"but {size:,} follow it. {cause}."
    )


def _after_data(file: File, array: Array, count: int) -> bytes:
    if array.streamed:
        with array.opened_at(file, array.nbytes) as stream:
            return stream.read(count)
    end = array.offset + array.nbytes
    return file.read(end, end + count)
