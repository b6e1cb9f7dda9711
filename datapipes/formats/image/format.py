"""The image format: its options, and how its files become columns."""

from __future__ import annotations

import copy
import os
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of
from datapipes.chunk.convert import Column
from datapipes.chunk.ragged import Ragged
from datapipes.errors import DataError, listed, one_of
from datapipes.files.compression import compression_of, open_stream
from datapipes.files.file import File
from datapipes.formats.base import Format, Part, Scan, Schema, bad_row, block_table, find_column, match_columns
from datapipes.formats.cursors import Cursors
from datapipes.formats.image.pixels import MODES, UnfitImageError, examine, pillow, read_pixels

_COLUMNS = ("image", "path")
_PATH_BYTES = 128  # fixed, so that a copy in another folder has the same blocks


class ImageFormat(Format):
    """Read a row from each image file, with the columns `image` and `path`.

    Pixels are [height, width] or [height, width, channels]. If all images have one size, a batch holds one tensor.
    Otherwise it holds a list of tensors.

    Args:
        mode: "RGB", "RGBA", "L" or "LA" converts every image to those 8-bit channels. "P" keeps a palette's indices,
            as for label masks. By default an image keeps its channels and its bit depth.
        decode: With False, `image` holds the file's bytes.

    Example:
        >>> dp.shard_files("photos/").batched_parse_image(mode="RGB")
    """

    name = "image"
    suffixes = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
    files_per_task = 256

    def __init__(self, *, mode: str | None = None, decode: bool = True) -> None:
        if mode is not None and not decode:
            raise ValueError("mode= converts pixels, but decode=False keeps the bytes. Pass only one of them.")
        self._mode = None if mode is None else one_of("mode", mode, MODES)
        self._reads = "pixels" if decode else "bytes"

    def identity(self) -> Any:
        return self._reads, self._mode

    def for_columns(self, columns: Sequence[str] | None) -> ImageFormat:
        if columns is None or any(find_column(name, _COLUMNS) == 0 for name in columns):
            return self
        limited = copy.copy(self)
        limited._reads, limited._mode = "nothing", None
        return limited

    def scan(self, file: File, strict: bool, advance: Callable[[int], None]) -> Scan:
        advance(file.size)
        if self._reads == "nothing":
            return _one_row(file, _PATH_BYTES, zlib.crc32(os.fsencode(os.path.basename(file.name))))
        if self._reads == "pixels":
            pillow()  # its absence is no fault of the file
        stored = file.read(0, file.size)  # nor is a failure of the disk or the network
        try:
            data = _unpacked(file) if compression_of(file.name) else stored
            if not data:
                raise UnfitImageError("the file is empty. Fetch it again")
            if self._reads == "bytes":
                return _one_row(file, len(data), zlib.crc32(stored))
            shape, dtype, frames = examine(data, self._mode)
        except (DataError, MemoryError, ConnectionError):
            raise
        except UnfitImageError as error:
            fault = f"row 0: {error}"
        except Exception as error:  # Pillow's decoders raise many kinds
            fault = f"row 0: the image cannot be decoded ({type(error).__name__}: {error}). If damaged, fetch it again"
        else:
            nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
            return _one_row(file, nbytes, zlib.crc32(stored), {"shape": shape, "dtype": dtype, "frames": frames})
        if strict:
            raise bad_row(file, fault)
        return Scan(block_table([]), 0, skipped=np.zeros(1, np.int64), fault=fault)

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        wanted = columns or _COLUMNS
        places = match_columns(wanted, _COLUMNS, files[0].path)
        form, notices = "bytes", []
        if self._reads == "pixels":
            facts = [scan.facts for scan in scans]
            _check_alike(files, facts)
            form = "stacked" if all(each["shape"] == facts[0]["shape"] for each in facts) else "list"
            if moving := [file.path for file, each in zip(files, facts, strict=True) if each["frames"] > 1]:
                notices.append(
                    f"{len(moving):,} image file(s) have several frames, of which only the first is read: "
                    f"{listed(moving, 3)}. For all frames, pass decode=False and decode them in a map."
                )
        forms = {name: "path" if place else form for name, place in zip(wanted, places, strict=True)}
        return Schema(forms, [None] * len(files), notices)

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> bytes | None:
        file = part.file
        if set(columns.values()) == {"path"}:
            return None
        if not compression_of(file.name):
            return file.read(0, file.size)
        with file.blamed("an image"):
            return _unpacked(file)

    def decode(self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any]) -> Chunk:
        return chunk_of({name: self._column(form, parts, fetched) for name, form in columns.items()}, len(parts))

    def _column(self, form: str, parts: Sequence[Part], fetched: Sequence[Any]) -> Column:
        if form == "path":
            return pa.array([os.fsencode(part.file.path).decode(errors="backslashreplace") for part in parts])
        if form == "bytes":
            return pa.array(fetched, pa.large_binary())
        images = []
        for part, data in zip(parts, fetched, strict=True):
            with part.file.blamed("an image"):
                images.append(read_pixels(data, self._mode))
        if form == "stacked":
            return np.ascontiguousarray(np.stack(images))
        # Flat even where these few happen to be equally wide, or their batches would be padded and the others not.
        return Ragged.from_arrays([np.ascontiguousarray(image) for image in images]).flattened(images[0].ndim)


def _one_row(file: File, nbytes: int, checksum: int, facts: Any = None) -> Scan:
    return Scan(block_table([(0, file.size, 1, nbytes, False)]), checksum, facts)


def _unpacked(file: File) -> bytes:
    with open_stream(file) as stream:
        data = stream.read()
    file.check()
    return data


def _check_alike(files: Sequence[File], facts: Sequence[Any]) -> None:
    kinds = [f"{(*each['shape'], 1)[2]} channel(s) of {each['dtype']}" for each in facts]
    for file, kind in zip(files, kinds, strict=True):
        if kind != kinds[0]:
            raise DataError(
                f"{file.path}: the image has {kind}, but {files[0].path} has {kinds[0]}. "
                'Pass mode="RGB" or mode="L" to convert all images, or give each kind a pipe of its own.'
            )
