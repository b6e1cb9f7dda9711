"""`shard_files`"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from typing import Any

from torch.utils.data import IterDataPipe, functional_datapipe

from datapipes.files.listing import Paths, guarded
from datapipes.files.remote.pages import CACHE_BYTES
from datapipes.files.remote.storage import Storage
from datapipes.pipes.chain import PathLike
from datapipes.pipes.describe import describe, one_or_list
from datapipes.pipes.stage import Stage
from datapipes.stream.stage import StreamPass


@functional_datapipe("shard_files")
class ShardFiles(Stage):
    """The files of a data set. Nothing is listed until the pipe is used."""

    _paths: Paths

    def __init__(
        self,
        paths: PathLike | Iterable[PathLike],
        *,
        storage_options: Mapping[str, Any] | None = None,
        cache_dir: PathLike | None = None,
        cache_bytes: int = CACHE_BYTES,
        index: PathLike | None = None,
    ) -> None:
        if isinstance(paths, str | os.PathLike):
            paths = [paths]
        elif not isinstance(paths, Iterable) or isinstance(paths, bytes):
            raise TypeError(f"shard_files takes a file, a folder, a glob, a URL or a list of them, got {paths!r:.80}.")
        given = paths if isinstance(paths, IterDataPipe) else tuple(map(guarded, paths))
        has_order = isinstance(given, tuple) and len(given) > 1 and not isinstance(paths, Iterator | AbstractSet)
        self._paths = Paths(given, Storage(storage_options, cache_dir, cache_bytes), guarded(index), has_order)

    def __repr__(self) -> str:
        given = self._paths.given
        if isinstance(given, IterDataPipe):
            return describe(given, "shard_files")
        return describe(None, "shard_files", one_or_list(self._paths.shown()))

    def _recipe(self) -> None:
        return None

    def _stream(self, this_pass: StreamPass) -> Iterator[str]:
        paths = this_pass.revision.paths(self._paths)
        return iter([file.exact_path for file in paths.files()])


def shard_files(
    paths: PathLike | Iterable[PathLike],
    *,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: PathLike | None = None,
    cache_bytes: int = CACHE_BYTES,
    index: PathLike | None = None,
) -> ShardFiles:
    """Start a pipe from files. Also `.shard_files()` on a pipe of paths.

    An HTTP folder is the links on its index page. Members of a compressed tar file are slow to read. Each worker has up
    to 32 range requests under way for a source, or one if the parser is not thread-safe.

    Remote rows come only from the version that was listed: the ETag or else the time on S3, Azure and HTTP, the
    generation on GCS, the file's hash on the Hub, and the archive's for `zip://` and `tar://`. Azure's ETag also
    changes with the metadata. The version is checked with each response. Where responses have none, it is checked
    after each window, or after each read while indexing or with `cache_dir`. A file that has no version at all is
    downloaded when it is listed, for checksums that serve as one.

    Args:
        paths: A file, a folder, a glob, a pattern such as "part-{000..127}.tar", or a list of them, local or as
            fsspec URLs. Folders are searched in depth. Folders and globs skip hidden files, READMEs and markers such as
            `_SUCCESS`, and must hold just one split. Files come once each.
            A list keeps its order, and all else is in natural sort order.
        storage_options: For the URLs' fsspec file system, such as `endpoint_url`, `key` and `secret` for S3.
        cache_dir: A local folder that keeps a copy of the remote bytes that were read, in pages of 512 KiB. A damaged
            page is fetched again. If the folder cannot be written, reading goes on with a warning. Indexes are cached
            elsewhere, in `DATAPIPES_CACHE`.
        cache_bytes: The most that those pages may take. When it is full, the oldest go until a fifth is free. It is
            also the most for a copy of the parsed rows in `DATAPIPES_CACHE`, through which files with too few points of
            entry are shuffled, and remote ones without `cache_dir`. 0 allows none.
        index: A file from `datapipes index --output`, which saves the first pass. It is read only if this machine's
            cache lacks the index.

    Example:
        >>> pipe = dp.shard_files("proteins/*.csv").batched_parse_csv()
    """
    return ShardFiles(paths, storage_options=storage_options, cache_dir=cache_dir, cache_bytes=cache_bytes, index=index)
