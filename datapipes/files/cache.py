"""The user's cache folder. Whatever is in it can be made again, so a damaged entry counts as absent."""

from __future__ import annotations

import hashlib
import json
import math
import os
import stat
import struct
import uuid
import zlib
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from datapipes.errors import warn
from datapipes.files.locks import file_lock

_VERSION = "v5"
COPIES = "copies-"
USER_ONLY = 0o700  # for a new folder of the user's data. One that exists keeps its mode, so a team can share its own


def folder() -> Path:
    return _folder(*map(os.environ.get, ("DATAPIPES_CACHE", "XDG_CACHE_HOME", "HOME")))


@lru_cache(4)
def _folder(chosen: str | None, common: str | None, _home: str | None) -> Path:
    root = Path(chosen or os.path.join(common or "~/.cache", "datapipes")).expanduser()
    if not chosen and any(root.glob("v[1-3]")):  # the releases that wrote these left the folder open to all
        mode = root.lstat().st_mode
        is_shared = stat.S_ISLNK(mode) or mode & (stat.S_ISGID | stat.S_ISVTX)
        with suppress(OSError):  # as when it is another user's
            if not is_shared:
                root.chmod(mode & USER_ONLY)
    return root / _VERSION


def digest(*parts: Any) -> str:
    """A short hash of plain data and NumPy arrays."""
    return hashlib.sha256(pack(parts)).hexdigest()[:24]


def pack(value: Any) -> bytes:
    """Plain data with NumPy arrays in it, as bytes. Unlike a pickle, reading them runs no code."""
    arrays: list[bytes] = []

    def refer(array: Any) -> dict[str, Any]:
        if isinstance(array, np.generic):
            return array.item()  # type: ignore[return-value]
        kind = array.dtype.newbyteorder("<")
        arrays.append(array.astype(kind, copy=False).tobytes())
        return {"\0array": [kind.str, array.shape]}

    text = json.dumps(value, default=refer, separators=(",", ":")).encode()
    return b"".join([struct.pack("<Q", len(text)), text, *arrays])


def unpack(data: bytes | memoryview) -> Any:
    position = 8 + struct.unpack_from("<Q", data)[0]
    text = bytes(data[8:position])

    def restore(found: dict[str, Any]) -> Any:
        nonlocal position
        if "\0array" not in found:
            return found
        kind, shape = found["\0array"]
        array = np.frombuffer(data, kind, math.prod(shape), position).reshape(shape).copy()
        position += array.nbytes
        return array

    return json.loads(text, object_hook=restore)


def read(name: str, condition: str) -> bytes | None:
    """An entry, if it was written under the same `condition`."""
    try:
        with open(location(name), "rb", buffering=0) as file:
            seal = file.read(16)
            data = file.read()
    except OSError:
        return None
    return data if seal == _seal(data, condition) else None


def write(name: str, condition: str, data: bytes) -> bool:
    """Whether the cache has taken it."""
    try:
        write_atomically(path_of(name), _seal(data, condition), data)
    except OSError as error:
        warn(
            f"The cache folder {folder().parent} cannot be written ({error.strerror}), so every run indexes the files "
            "again. Set DATAPIPES_CACHE to a folder that can be."
        )
        return False
    return True


def remove(name: str) -> None:
    with suppress(OSError):
        path_of(name).unlink()


def write_atomically(path: Path, *parts: bytes) -> None:
    if not os.path.isdir(path.parent):
        os.makedirs(path.parent, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "wb") as file:
            file.writelines(parts)
        os.replace(partial, path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def locked(name: str, wait: bool = True, patience_s: float = math.inf) -> AbstractContextManager[bool]:
    """Keep other processes off an entry. Gives False if one has it and `wait` is off."""
    return file_lock(path_of(f"{name}.lock"), wait, patience_s)


def path_of(name: str) -> Path:
    """Where an entry lies. The cache folder is made here, before a caller can make it with a wider mode."""
    if not os.path.isdir(folder()):
        with suppress(OSError):  # `write` tells the user
            make_folder()
    return Path(location(name))


def make_folder() -> None:
    folder().parent.mkdir(USER_ONLY, parents=True, exist_ok=True)


def location(name: str) -> str:
    """A name starts with a digest, or with the folder of a user's copies."""
    return f"{folder()}/{name}" if name.startswith(COPIES) else f"{folder()}/{name[:2]}/{name}"


def size_of(name: str) -> int:
    """Of a file, or of those in a folder."""
    with suppress(OSError):
        path = Path(location(name))
        return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    return 0


def _seal(data: bytes, condition: str) -> bytes:
    return hashlib.sha256(f"{zlib.crc32(data)} {condition}".encode()).digest()[:16]
