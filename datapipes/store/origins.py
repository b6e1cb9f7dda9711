"""The files whose rows a store holds, so that an append does not add them twice."""

from __future__ import annotations

import base64
import os
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from datapipes.errors import DataError, listed
from datapipes.files.file import File
from datapipes.files.read_stamps import first_changed
from datapipes.files.remote.storage import concurrently
from datapipes.files.zipped import ZippedFile
from datapipes.functions.fingerprint import fingerprint
from datapipes.index.growth import files_with_rows
from datapipes.index.source import Source
from datapipes.run.recipe import Recipe

Origin = list[str]  # a hash of the ops, and Base64 of a `_FILE` for each file that has rows
_FILE = np.dtype([("contents", "<i8"), ("size", "<i8"), ("name", "<u4"), ("end", "<u4")])
_END_BYTES = 1024


def origin_of(recipe: Recipe | None) -> Origin | None:
    """None for a stream or a mixture."""
    if recipe is None or recipe.mix:
        return None
    (input,) = recipe.inputs
    files, contents = files_with_rows(input.source)
    table = np.zeros(len(files), _FILE)
    table["contents"] = contents
    if input.source.growing().listing():
        files = list(map(_first_side, files))
        table["size"] = [file.size for file in files]
        table["name"] = list(map(_name, files))
        table["end"] = concurrently(lambda file: _end(file, file.size), files)
    return [fingerprint([op.key() for op in input.ops]), base64.b64encode(table.tobytes()).decode()]


def refuse_stored_files(source: Source, origin: Origin, writes: Iterable[Mapping[str, Any]], store: str) -> None:
    """Other ops may well make other rows of the same files, and so may maps that now read other files."""
    alike = (write for write in writes if write["origin"] and write["origin"][0] == origin[0])
    tables = [base64.b64decode(write["origin"][1]) for write in alike if not first_changed(write.get("files", ()))]
    stored = np.frombuffer(b"".join(tables), _FILE)
    files, contents = files_with_rows(source)
    is_stored = np.isin(contents, stored["contents"])
    cure = "For a copy that follows its source, use cache_chunks."
    if is_stored.any():
        new = [file.path for file, is_old in zip(files, is_stored, strict=True) if not is_old]
        others = f"Append only the others: {listed(new, 3)}." if new else "There is nothing to append."
        raise DataError(
            f"{store} holds the rows of {is_stored.sum():,} of these files already, which would now come twice. "
            f"{others} {cure}"
        )
    by_name = {name: (size, end) for _, size, name, end in stored.tolist()}
    for file in map(_first_side, files):
        size, end = by_name.get(_name(file), (0, 0))
        if 0 < size < file.size and _end(file, size) == end:
            raise DataError(
                f"{store} holds the rows of the first {size:,} bytes of {file.path} already, which would now come "
                f"twice. Save the new rows in a file of their own, or keep only them with a vectorized_filter. {cure}"
            )


def _name(file: File) -> int:
    return zlib.crc32(os.fsencode(os.path.basename(file.name)))


def _end(file: File, size: int) -> int:
    """A file that has only grown still has it."""
    return zlib.crc32(file.read(max(size - _END_BYTES, 0), size))


def _first_side(file: File) -> File:
    return file.sides[0] if isinstance(file, ZippedFile) else file
