"""`open_store`"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.files.listing import Paths
from datapipes.files.remote.pages import CACHE_BYTES
from datapipes.files.remote.storage import Storage
from datapipes.ops.input import Input
from datapipes.pipes.chain import PathLike
from datapipes.pipes.describe import describe, one_or_list
from datapipes.pipes.stage import Stage, columns_to_read
from datapipes.run.recipe import Recipe
from datapipes.store.folder import Folder
from datapipes.store.reader import StoreFormat, StoreSource
from datapipes.store.remote_folder import RemoteFolder, folder_at


class OpenStore(Stage):
    _state_name = "OpenStore"
    _source: StoreSource

    def __init__(self, source: StoreSource) -> None:
        self._source = source

    def __repr__(self) -> str:
        columns = self._source.columns
        path = one_or_list([repr(folder.shown) for folder in self._source.folders])
        return describe(None, "open_store", path, columns=columns and list(columns))

    def _recipe(self) -> Recipe:
        return Recipe((Input(self._source),))


def open_store(
    path: PathLike | Iterable[PathLike],
    columns: str | Sequence[str] | None = None,
    *,
    origin: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: PathLike | None = None,
    cache_bytes: int = CACHE_BYTES,
) -> Stage:
    """Start a pipe from a store that `write_store` made. It needs no index pass, and checks what it reads.

    Args:
        path: The store's folder or fsspec URL. A list of them gives the rows of all, in that order. Each must have
            the columns asked for, with types that fit together. All URLs share the `storage_options`. A list of one
            store is the same as that store, so saved states carry over.
        columns: The columns to read. By default all.
        origin: Add the columns `file` and `row`.
        storage_options: As for `shard_files`, like `cache_dir` and `cache_bytes`.

    Example:
        >>> pipe = dp.open_store("proteins.store").chunk_shuffle().distribute_even(batch_size=256)
    """
    names = columns_to_read(columns)
    storage = Storage(storage_options, cache_dir, cache_bytes)
    first, *others = _folders(path, storage)
    return OpenStore(StoreSource(Paths((), storage), StoreFormat(), names, origin=origin, folder=first, others=others))


def _folders(path: Any, storage: Storage) -> list[Folder]:
    several = isinstance(path, Iterable) and not isinstance(path, str | os.PathLike | IterDataPipe)
    found: dict[str, Folder] = {}
    for store in path if several else [path]:
        if not isinstance(store, str | os.PathLike):
            raise TypeError(f"open_store takes a store's folder or URL, or a list of them, got {type(store).__name__}.")
        folder = folder_at(store, storage)
        place = folder.shown if isinstance(folder, RemoteFolder) else os.path.realpath(folder.root)
        if place in found:
            raise ValueError(
                f"open_store was given one store twice, as {found[place].shown} and {folder.shown}. Name it once. "
                "To repeat its rows, use dp.mix with weights."
            )
        found[place] = folder
    if not found:
        raise ValueError("open_store was given no stores. Pass a store's folder or URL, or a list of them.")
    return list(found.values())
