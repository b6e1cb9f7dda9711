"""The image format: its options, and how its files become columns."""

from __future__ import annotations

import copy
import math
import os
import zlib
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of
from datapipes.chunk.convert import Column
from datapipes.chunk.ragged import Ragged
from datapipes.errors import DataError, listed, one_of
from datapipes.files.compression import compression_of, open_stream
from datapipes.files.file import File
from datapipes.formats.base import Advance, Format, Scan, Schema, asks_for, bad_row, block_table, match_columns
from datapipes.formats.cursors import Cursors
from datapipes.formats.image.labels import class_names, found_classes, labels_by_name, labels_by_top_folder
from datapipes.formats.image.pixels import MODES, Facts, UnfitImageError, examine, pillow, read_frames, read_pixels
from datapipes.formats.image.splits import check_splits
from datapipes.formats.part import Part

_COLUMNS = ("image", "path", "label")
_PATH_BYTES = 128  # fixed, so that a copy in another folder has the same blocks
_MOST_UNDERWEIGHT = 4
_MOST_INFLATED_MIB = 256


class ImageFormat(Format):
    """Read a row from each image file, with the columns `image` and `path`.

    Pixels are [height, width] or [height, width, channels]. If all images have one size, a batch holds one tensor.
    Otherwise it holds a list of tensors.

    Without `mode`, 16-bit files give uint16, and 1-bit files give 0 and 255. A TIFF keeps its dtype and all its bands,
    but one band of int16 gives int32. Signed TIFFs beside unsigned ones get a dtype that holds both.

    With a `mode` that converts, a signed, float or wider TIFF is a bad row. Grey int8 converts unless it has negative
    values, and a grey TIFF with extra bands is refused.

    A compressed TIFF that Pillow cannot read, such as 16-bit colour in LZW, needs `pip install imagecodecs`. An image
    that Pillow refuses as too large (`PIL.Image.MAX_IMAGE_PIXELS`) is a bad row. `decode=False` takes any format, and
    does not need Pillow.

    Naming `label` in `columns` adds it too. Images in deeper folders belong to the top one, and a class keeps its
    number if all its images are skipped. Images beside the class folders are an error (the glob `pets/*/` leaves them
    out). A single class, a split that lacks a class and files from a third-party pipe need `classes`. Moving a file to
    another class changes the data: `cache_chunks` stores it anew, and an earlier state is refused.

    Args:
        mode: "RGB", "RGBA", "L" or "LA" converts every image to those 8-bit channels. "P" keeps a palette's indices,
            as for label masks. By default an image keeps its channels and its bit depth.
        frames: For files with several frames or pages: "first" reads the first, and "all" gives every image a first
            axis of frames. By default such files are refused. A TIFF's overviews and masks are no frames.
        decode: With False, `image` holds the file's bytes.
        label: Add `label`, the number of the file's class folder, as torchvision's ImageFolder counts them.
        classes: The names of all class folders, in the order of their labels. It adds `label` too.

    Example:
        >>> dp.shard_files("photos/").batched_parse_image(mode="RGB")
    """

    name = "image"
    suffixes = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
    files_per_task = 256

    def __init__(
        self,
        *,
        mode: str | None = None,
        frames: str | None = None,
        decode: bool = True,
        label: bool = False,
        classes: Sequence[str] | None = None,
    ) -> None:
        if mode is not None and not decode:
            raise ValueError("mode= converts pixels, but decode=False keeps the bytes. Pass only one of them.")
        self._mode = None if mode is None else one_of("mode", mode, MODES)
        self._frames = None if frames is None else one_of("frames", frames, ("first", "all"))
        self._reads = "pixels" if decode else "bytes"  # or "nothing", where `image` is not asked for
        self.raw_bytes = not decode
        self._label = label or classes is not None
        self._classes = None if classes is None else class_names(classes)
        self._files: Sequence[File] = ()  # with those whose image is a bad row

    def identity(self) -> Any:
        identity = (self._reads, self._mode, self._frames) if self._frames else (self._reads, self._mode)
        return (*identity, self._classes or "label") if self._label else identity

    def for_files(self, files: Sequence[File]) -> ImageFormat:
        knowing = copy.copy(self)
        knowing._files = files
        return knowing

    def for_columns(self, columns: Sequence[str] | None) -> ImageFormat:
        limited = copy.copy(self)
        if columns is not None and not asks_for(columns, "image"):
            limited._reads = "nothing"
            limited._mode = None
        # Not in `settle`, whose result is cached: other folders come and go unnoticed by the cache.
        if self._files and self._classes is None and (self._label or asks_for(columns or (), "label")):
            check_splits(self._files[0], found_classes(self._files), self.suffixes)
        return limited

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        advance(file.size)
        if self._reads == "nothing":
            return _one_row(file, _PATH_BYTES, zlib.crc32(os.fsencode(file.former_base_name)))
        if self._reads == "pixels":
            pillow()  # its absence is no fault of the file
        stored = file.read(0, file.size)  # nor is a failure of the disk or the network
        try:
            data = _decompressed(file) if compression_of(file.name) else stored
            if not data:
                raise UnfitImageError("the file is empty. Fetch it again")
            if self._reads == "bytes":
                return _one_row(file, len(data), zlib.crc32(stored))
            facts = examine(data, self._mode)
            stack_bytes = read_frames(data, self._mode).nbytes if self._frames == "all" else 0
        except ImportError as error:
            raise ImportError(f"{file.path}: {error}") from error
        except (DataError, MemoryError, ConnectionError):
            raise
        except UnfitImageError as error:
            fault = f"row 0: {error}"
        except Exception as error:  # Pillow's decoders raise many kinds
            fault = f"row 0: the image cannot be decoded ({type(error).__name__}: {error}). If damaged, fetch it again"
        else:
            return _one_row(file, stack_bytes or _weight(facts), zlib.crc32(stored), facts)
        if strict:
            raise bad_row(file, fault)
        return Scan(block_table([]), 0, skipped=np.zeros(1, np.int64), fault=fault)

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        wanted = list(columns or _COLUMNS[:2])
        if self._label and not asks_for(wanted, "label"):
            wanted.append("label")
        places = match_columns(wanted, _COLUMNS, files[0].path)
        forms = ["bytes", "path", "label"]
        shared = None
        if self._reads == "pixels":
            forms[0] = self._form_of_pixels(files, [scan.facts for scan in scans])
            dtypes = {scan.facts["dtype"] for scan in scans}
            shared = {"dtype": np.result_type(*dtypes).name} if len(dtypes) > 1 else None
        labels = self._labels(files) if asks_for(wanted, "label") else None
        details = [shared] * len(files) if labels is None else [(shared or {}) | {"label": label} for label in labels]
        named = {name: forms[place] for name, place in zip(wanted, places, strict=True)}
        return Schema(named, list(details), from_paths=labels)

    def _form_of_pixels(self, files: Sequence[File], images: Sequence[Facts]) -> str:
        """How the images, once they have proved to fit together, make a column."""
        _refuse_losses(files, images, self._frames)
        _check_alike(files, images)
        shapes = {(image["frames"] if self._frames == "all" else 1, *image["shape"]) for image in images}
        form = "stacked" if len(shapes) == 1 else "list"
        # The form enters cache keys, so caches of the pixels that Pillow misread are written again.
        return f"{form}, as written" if any("not_by_pillow" in image for image in images) else form

    def upgraded(self, file: File, scan: Scan) -> Scan | None:
        """Earlier releases counted a TIFF's overviews as frames."""
        return None if scan.facts and scan.facts["frames"] > 1 else scan

    def _labels(self, files: Sequence[File]) -> list[int]:
        if self._classes is None:
            return labels_by_top_folder(files, found_classes(self._files or files))
        return labels_by_name(files, self._classes)

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> bytes | None:
        file = part.file
        if set(columns.values()) <= {"path", "label"}:
            return None
        if not compression_of(file.name):
            return file.read(0, file.size)
        with file.blamed("an image"):
            return _decompressed(file)

    def decode(self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any]) -> Chunk:
        found = {name: self._column(form, parts, fetched) for name, form in columns.items()}
        return chunk_of(found, len(parts))

    def _column(self, form: str, parts: Sequence[Part], fetched: Sequence[Any]) -> Column:
        if form == "path":
            return pa.array([part.file.path_as_text for part in parts])
        if form == "label":
            return np.array([part.detail["label"] for part in parts], np.int64)
        if form == "bytes":
            return pa.array(fetched, pa.large_binary())
        read = read_frames if self._frames == "all" else read_pixels
        images = []
        for part, data in zip(parts, fetched, strict=True):
            with part.file.blamed("an image"):
                pixels = read(data, self._mode)
            images.append(pixels.astype((part.detail or {}).get("dtype", pixels.dtype), copy=False))
        if form.startswith("stacked"):
            return np.ascontiguousarray(np.stack(images))
        # Flat even where these few happen to be equally wide, or their batches would be padded and the others not.
        return Ragged.from_arrays(list(map(np.ascontiguousarray, images))).flattened(images[0].ndim)


def _one_row(file: File, nbytes: int, checksum: int, facts: Any = None) -> Scan:
    return Scan(block_table([(0, file.size, 1, nbytes, False)]), checksum, facts)


def _decompressed(file: File) -> bytes:
    with open_stream(file) as stream:
        pieces = list(islice(iter(partial(stream.read, 1 << 20), b""), _MOST_INFLATED_MIB + 1))
    file.check()
    if len(pieces) > _MOST_INFLATED_MIB:
        raise DataError(f"{file.path}: it inflates past the limit of {_MOST_INFLATED_MIB} MiB. Decompress it first.")
    return b"".join(pieces)


def _weight(image: Facts) -> int:
    """Saved states rest on weights that count only the bands which Pillow reads. Those stay, unless far too low."""
    height, width, *channels = image["shape"]
    whole = math.prod(channels) * np.dtype(image["dtype"]).itemsize
    by_pillow = image.get("pillow_bytes", whole)
    return height * width * (by_pillow if whole <= _MOST_UNDERWEIGHT * by_pillow else whole)


def _refuse_losses(files: Sequence[File], images: Sequence[Facts], frames: str | None) -> None:
    moving = [file.path for file, image in zip(files, images, strict=True) if image["frames"] > 1]
    if moving and frames is None:
        raise DataError(
            f"{listed(moving, 3)}: {len(moving):,} image file(s) have several frames or pages. "
            'Pass frames="all" for a stack of them from each file, or frames="first" for the first alone.'
        )
    for file, image in zip(files, images, strict=True):
        if caveat := image.get("caveat"):
            count = sum(other.get("caveat") == caveat for other in images)
            raise DataError(f"{count:,} image file(s), such as {file.path}, {caveat}.")


def _check_alike(files: Sequence[File], images: Sequence[Facts]) -> None:
    kinds = [f"{math.prod(image['shape'][2:])} channel(s) of {image['dtype']}" for image in images]
    for file, kind in zip(files, kinds, strict=True):
        if kind.replace("uint", "int") != kinds[0].replace("uint", "int"):
            raise DataError(
                f"{file.path}: the image has {kind}, but {files[0].path} has {kinds[0]}. "
                'Pass mode="RGB" or mode="L" to convert all images, or give each kind a pipe of its own.'
            )
