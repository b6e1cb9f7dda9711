"""An array with no header, whose type and shape the user states."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.lib import format as npy

from datapipes.chunk.convert import as_dtype
from datapipes.errors import DataError, whole_number
from datapipes.files.compression import compression_of, open_stream
from datapipes.files.file import File
from datapipes.formats.base import Advance
from datapipes.formats.numpy.array import Array
from datapipes.formats.numpy.headers import Contents, find_arrays, read_through, sampled_checksum

BARE_SUFFIXES = (".bin", ".dat", ".raw", ".mmap", ".memmap", ".npy")


class StatedRow(NamedTuple):
    descr: str  # as in an .npy header
    shape: list[int]


def stated_row(dtype: Any, shape: int | Sequence[int] | None) -> StatedRow | None:
    if dtype is None and shape is None:
        return None
    if dtype is None or shape is None:
        raise TypeError(
            'A file with no header needs both dtype= and the shape= of one row, as in dtype="float32", shape=768. '
            "For single numbers, pass shape=()."
        )
    kind = as_dtype(dtype)
    if kind.hasobject or not kind.itemsize:
        raise ValueError(f"dtype must have a fixed size and hold no Python objects, got {kind}.")
    sizes = [whole_number("shape", size) for size in (shape if isinstance(shape, Sequence) else [shape])]
    return StatedRow(repr(npy.dtype_to_descr(kind.base)), [*sizes, *kind.shape])


def bare_array(file: File, row: StatedRow, advance: Advance) -> Contents:
    """`np.memmap` is often given a name that ends in .npy. A file that has a header after all must agree."""
    streamed = bool(compression_of(file.name))
    array = Array("", row.descr, [0, *row.shape], False, 0, streamed)
    with file.blamed("a bare array"), open_stream(file) as stream:
        has_header = stream.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
    if has_header:
        found = find_arrays(file, advance)
        (stored,) = found.arrays
        if stored.dtype != array.dtype or stored.shape[1:] != row.shape:
            raise DataError(
                f"{file.path}: its header says {stored.dtype} of shape {tuple(stored.shape)}, which does not fit "
                "dtype= and shape=. Leave those out."
            )
        return found
    with file.blamed("a bare array"), open_stream(file) as stream:
        size, checksum = read_through(stream, advance) if streamed else (file.size, sampled_checksum(file))
    if size % array.row_bytes:
        raise DataError(
            f"{file.path}: its {size:,} bytes are no whole number of rows, each of {array.row_bytes:,} bytes "
            f"({array.dtype} of shape {tuple(row.shape)}). shape= is that of one row. If dtype= and shape= are right, "
            "the file is cut off: fetch it again."
        )
    return Contents([array._replace(shape=[size // array.row_bytes, *row.shape])], checksum, {})
