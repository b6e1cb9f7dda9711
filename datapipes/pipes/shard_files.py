"""`shard_files`"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from torch.utils.data import IterDataPipe, functional_datapipe

from datapipes.errors import listed
from datapipes.index.listing import Paths
from datapipes.pipes.stage import Stage, describe

PathLike = str | os.PathLike[str]


@functional_datapipe("shard_files")
class ShardFiles(Stage):
    """The files of a data set, in natural sort order. Nothing is listed until the pipe is used."""

    _gives_paths = True

    def __init__(self, paths: PathLike | Iterable[PathLike]) -> None:
        if isinstance(paths, str | os.PathLike):
            paths = [paths]
        elif not isinstance(paths, Iterable) or isinstance(paths, bytes):
            raise TypeError(f"shard_files takes a file, a folder, a glob, a URL or a list of them, got {paths!r:.80}.")
        self._paths = Paths(paths if isinstance(paths, IterDataPipe) else tuple(paths))

    def __repr__(self) -> str:
        given = self._paths.given
        if isinstance(given, IterDataPipe):
            return describe(given, "shard_files")
        shown = self._paths.shown()
        return describe(None, "shard_files", shown[0] if len(shown) == 1 else f"[{listed(shown, 3)}]")

    def _recipe(self) -> None:
        return None

    def _stream(self, seed: int) -> Iterator[str]:
        return iter([file.path for file in self._paths.files()])


def shard_files(paths: PathLike | Iterable[PathLike]) -> ShardFiles:
    """Start a pipe from files. Also `.shard_files()` on a pipe of paths.

    Args:
        paths: A file, a folder, a glob, or a list of them. Folders are searched in depth. Folders and globs pass over
            hidden files and markers such as `_SUCCESS`. Files come once each, in natural sort order.

    Example:
        >>> pipe = dp.shard_files("proteins/*.csv").batched_parse_csv()
    """
    return ShardFiles(paths)
