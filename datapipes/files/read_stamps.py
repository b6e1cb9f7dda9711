"""Tell whether the files that a function once read are still as they were, so that its cached results hold."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from datapipes.files import cache
from datapipes.functions.reads import Reads, note_read, watching

Stamp = list[Any]  # [path, size, time of change, checksum], or [path] where there is no such file
_MOST_CHECKED_BYTES = 64 << 20  # a larger file counts by its size and time alone


def take_stamps(reads: Reads) -> list[Stamp]:
    """Of the files that were read since the last call."""
    paths = reads.paths - reads.written
    reads.paths = set()
    if not paths:
        return []
    cache_folder = str(cache.folder())
    return [_stamp(path) for path in sorted(paths) if not path.startswith(cache_folder)]


def first_changed(stamps: Iterable[Stamp]) -> str | None:
    """The path of a file that has changed, appeared or gone. A copy with another time is the same file."""
    for path, *then in stamps:
        now = _size_and_time(path)
        if now == then[:2]:
            continue
        if not now or now[:1] != then[:1] or then[2] is None or _checksum(path, *now) != then[2]:
            return str(path)
    return None


def stamped(work: Callable[[], bytes]) -> bytes:
    """A result for the cache, after a line with the stamps of what the user's functions read for it."""
    with watching() as reads:
        result = work()
    return json.dumps(take_stamps(reads)).encode() + b"\n" + result


def unstamped(entry: bytes) -> bytes:
    """The result. Whatever is made of it rests on the same files."""
    stamps, _, result = entry.partition(b"\n")
    for path, *_ in json.loads(stamps):
        note_read(path)
    return result


def if_unchanged(entry: bytes) -> bytes:
    """The entry, if its files are as they were. Else nothing."""
    return b"" if not entry or first_changed(json.loads(entry[: entry.index(b"\n")])) else entry


def read_unchanged(name: str, condition: str) -> bytes:
    """What `stamped` gave and the cache holds, if its files are as they were. Else nothing."""
    return if_unchanged(cache.read(name, condition) or b"")


def _stamp(path: str) -> Stamp:
    found = _size_and_time(path)
    return [path, *found, _checksum(path, *found)] if found else [path]


def _size_and_time(path: str) -> list[int]:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return []
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns]


@lru_cache(256)
def _checksum(path: str, size: int, _time: int) -> int | None:
    if size > _MOST_CHECKED_BYTES:
        return None
    with open(path, "rb") as file:
        return zlib.crc32(file.read())
