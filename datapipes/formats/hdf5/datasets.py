"""Open an HDF5 file, and read from its datasets."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from datapipes.errors import DataError, listed, require
from datapipes.files.compression import compression_of
from datapipes.files.file import File
from datapipes.formats.part import Part


@cache
def library() -> Any:
    return require("h5py", "hdf5", "Reading HDF5")


@contextmanager
def opened(file: File) -> Iterator[Any]:
    if compression_of(file.name):
        raise DataError(
            f"{file.path}: HDF5 is read by seeking, which a compressed file does not allow. Decompress it. "
            'HDF5 can compress inside the file, with compression="gzip".'
        )
    # Given a path, HDF5 would share the descriptor of a handle that the user opened before a fork.
    with file.blamed("HDF5"), file.open() as stream, library().File(stream, "r") as root:
        yield root
    file.check()


def read(dataset: Any, selection: Any, file: File) -> Any:
    """`dataset[selection]`. Only a process that fails to read imports hdf5plugin, which registers more filters."""
    with suppress(OSError):
        return dataset[selection]
    cure = "hdf5plugin does not have it. Set HDF5_PLUGIN_PATH to the folder of its plugin"
    try:
        importlib.import_module("hdf5plugin")
    except ImportError:
        cure = "h5py does not have it. Run: pip install hdf5plugin"
    if missing := [code for code in filters_of(dataset) if not library().h5z.filter_avail(code)]:
        raise DataError(f"{file.path}: {dataset.name!r} needs the HDF5 filter {listed(missing)}, and {cure}")
    return dataset[selection]


def filters_of(dataset: Any) -> list[int]:
    settings = dataset.id.get_create_plist()
    return [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]


def file_by_file(parts: Sequence[Part], read: Callable[[File, list[Part]], Iterable[Any]]) -> list[Any]:
    """What `read` gives for each part, in their order. It gets all those of a file at once, as h5py is slow to open."""
    of_file: dict[File, list[Part]] = {}
    for part in parts:
        of_file.setdefault(part.file, []).append(part)
    results = {file: iter(list(read(file, its_parts))) for file, its_parts in of_file.items()}
    return [next(results[part.file]) for part in parts]
