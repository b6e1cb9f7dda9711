"""`open_store`"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from datapipes.dataset.recipe import Recipe
from datapipes.dataset.wrapping import Input
from datapipes.errors import column_names
from datapipes.files.listing import Paths
from datapipes.files.remote.pages import CACHE_BYTES
from datapipes.files.remote.storage import Storage
from datapipes.pipes.chain import PathLike
from datapipes.pipes.describe import describe
from datapipes.pipes.stage import Stage
from datapipes.store.reader import StoreFormat, StoreSource
from datapipes.store.remote_folder import folder_at


class OpenStore(Stage):
    _state_name = "OpenStore"
    _source: StoreSource

    def __init__(self, source: StoreSource) -> None:
        self._source = source

    def __repr__(self) -> str:
        columns = self._source.columns
        return describe(None, "open_store", repr(self._source.folder.shown), columns=columns and list(columns))

    def _recipe(self) -> Recipe:
        return Recipe((Input(self._source),))


def open_store(
    path: PathLike,
    columns: str | Sequence[str] | None = None,
    *,
    origin: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: PathLike | None = None,
    cache_bytes: int = CACHE_BYTES,
) -> Stage:
    """Start a pipe from a store that `write_store` made. It needs no index pass, and checks what it reads.

    Args:
        path: The store's folder or fsspec URL.
        columns: The columns to read. By default all.
        origin: Add the columns `file` and `row`.
        storage_options: As for `shard_files`, like `cache_dir` and `cache_bytes`.

    Example:
        >>> pipe = dp.open_store("proteins.store").chunk_shuffle().distribute_even(batch_size=256)
    """
    names = None if columns is None else column_names("columns", columns)
    if names == ():
        raise ValueError("columns is empty. Name at least one, or pass None for all.")
    return OpenStore(
        StoreSource(
            Paths(()),
            StoreFormat(),
            names,
            origin=origin,
            folder=folder_at(path, Storage(storage_options, cache_dir, cache_bytes)),
        )
    )
