"""Keep the cache folder within its limit, by removing what was used longest ago."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from datapipes.files import cache
from datapipes.files.locks import SILENCE_S
from datapipes.files.usage import NOTES, Note, all_notes

_DEFAULT_LIMIT = 50 << 30
_KEPT_SHARE = 0.9  # of the limit, so that the next entry need not look through the folder again
_COUNT = cache.digest("about the bytes in the folder")
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)
_DIGEST = re.compile(r"[0-9a-f]{24}")
# Of any release, and never a file of the user's that lies there too.
_ENTRY = re.compile(rf"v\d+/(?:[0-9a-f]{{2}}|copies-\d+|{NOTES})/\.?{_DIGEST.pattern}")


@dataclass(frozen=True)
class Entry:
    """One file in the cache folder."""

    path: Path
    nbytes: int
    data_set: str  # empty if none is known to have used it
    last_use: float
    is_needed: bool  # by a running job


def parse_size(text: str) -> int | None:
    """The bytes in "5000", "20GB" or "1.5 TiB"."""
    if not (found := _SIZE.fullmatch(text.strip())):
        return None
    number, unit, is_binary = found.groups()
    return int(float(number) * (1024 if is_binary else 1000) ** " kmgt".index((unit or " ").lower()))


def limit() -> int:
    chosen = os.environ.get("DATAPIPES_CACHE_BYTES") or str(_DEFAULT_LIMIT)
    if (nbytes := parse_size(chosen)) is None:
        raise ValueError(f"DATAPIPES_CACHE_BYTES must be a size such as 500GB, got {chosen!r}.")
    return nbytes


def make_room(written: int = 0, coming: int = 0) -> None:
    """Count these bytes. The folder is only looked through if its count is lost, or says that it is full."""
    most = limit()
    with cache.locked(_COUNT):
        count = cache.read(_COUNT, "")
        held = most + 1 if count is None else int(count) + written
        if held + coming > most:
            entries = list_entries()
            held = sum(entry.nbytes for entry in entries)
            if held + coming > most:
                held -= prune(entries, int(_KEPT_SHARE * most) - coming)
        cache.write(_COUNT, "", str(held + coming).encode())


def prune(entries: list[Entry], most_bytes: int) -> int:
    """Remove entries until the rest fit, or are all needed. Returns the bytes that are freed."""
    excess = sum(entry.nbytes for entry in entries) - most_bytes
    freed = 0
    for entry in sorted(entries, key=lambda entry: (entry.last_use, entry.path.parent.name == NOTES)):
        if entry.is_needed or (freed >= excess and most_bytes > 0):
            continue
        with suppress(OSError):  # it is another user's, or another process is at it too
            entry.path.unlink()
            freed += entry.nbytes
            if _DIGEST.match(entry.path.parent.name):  # the folder of one entry goes once it is empty
                entry.path.parent.rmdir()
    return freed


def list_entries() -> list[Entry]:
    latest: dict[str, Note] = {}  # by the path of a file or a folder
    for note in sorted(all_notes(), key=lambda note: (note.is_running, note.last_use)):
        latest |= dict.fromkeys([str(note.path), *map(cache.location, note.entries)], note)
    entries = []
    for path in _files():
        with suppress(OSError):
            status = os.stat(path)
            nbytes = 0 if path.endswith(".lock") else status.st_size
            entry = path.removesuffix(".lock").removesuffix(".partial")
            if user := latest.get(entry) or latest.get(os.path.dirname(path)):
                entries.append(Entry(Path(path), nbytes, user.data_set, user.last_use, user.is_running))
            elif not path.startswith(cache.location(_COUNT)):
                entries.append(Entry(Path(path), nbytes, "", status.st_mtime, _is_being_written(path, status)))
    return entries


def _is_being_written(path: str, status: os.stat_result) -> bool:
    """A lock's holder keeps touching it."""
    return path.endswith((".partial", ".lock")) and time.time() - status.st_mtime < 2 * SILENCE_S


def _files() -> Iterator[str]:
    root = cache.folder().parent
    for version in root.glob("v[0-9]*"):
        for folder, _, names in os.walk(version):
            paths = (f"{folder}/{name}" for name in names)
            yield from (path for path in paths if _ENTRY.match(path, len(str(root)) + 1))
