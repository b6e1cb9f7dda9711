"""The folder of all copies. It is the user's alone, since a copy holds their data, and reading one unpickles it."""

from __future__ import annotations

import errno
import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from datapipes.files import cache
from datapipes.files.usage import Usage

_LAYOUT = 2  # of the files, and of the classes that are pickled in them
_LEFT_FREE_BYTES = 1 << 30  # or a twentieth of a small disk


class Folder:
    """That of one copy."""

    def __init__(self, key: str) -> None:
        self._entry = f"{cache.COPIES}{os.getuid()}/{cache.digest(key, _LAYOUT, _releases())}"

    def path(self) -> Path:
        return Path(cache.location(self._entry))

    def keep(self, usage: Usage, files: Sequence[str] = ()) -> None:
        """These files of it, or all."""
        usage.keep(cache.digest(self._entry, files), [f"{self._entry}/{name}" for name in files] or [self._entry])

    def make(self) -> None:
        cache.make_folder()
        cache.folder().mkdir(exist_ok=True)
        self.path().parent.mkdir(cache.USER_ONLY, exist_ok=True)
        self.path().mkdir(cache.USER_ONLY, exist_ok=True)

    def check_free_space(self, nbytes: int) -> None:
        """A copy must not take the room that a checkpoint needs."""
        disk = shutil.disk_usage(self.path())
        if disk.free - nbytes < min(_LEFT_FREE_BYTES, disk.total // 20):
            raise OSError(errno.ENOSPC, "its disk is nearly full")


def new_private_file(path: Path) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def is_private(status: os.stat_result) -> bool:
    """Whether no other user can have written a file."""
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@lru_cache(1)
def _releases() -> list[str]:
    """Others may parse the same files into other rows, or pickle them in another way."""
    releases = [np.__version__, pa.__version__]
    with suppress(metadata.PackageNotFoundError):
        releases.append(metadata.version("torch-datapipes"))
    return releases
