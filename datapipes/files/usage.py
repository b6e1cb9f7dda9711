"""Which data set uses which entries of the cache folder, when it last did, and whether it still does.

A note is a file that names a data set and some entries. Its time is their last use. A process that needs them holds a
shared lock on the note's byte of one lock file, which the system lets go of when the process ends.
"""

from __future__ import annotations

import errno
import fcntl
import json
import os
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datapipes.files import cache
from datapipes.files.affixes import shared_folder
from datapipes.files.file import File

NOTES = "uses"
LOCKS = "running.lock"
_RUNNING_WITHOUT_LOCKS_S = 7 * 24 * 3600

_held: weakref.WeakValueDictionary[Path, _Hold] = weakref.WeakValueDictionary()
# Closing any descriptor of a lock file would drop all of this process's locks on it, so each folder has one.
_lock_files: weakref.WeakValueDictionary[Path, _LockFile] = weakref.WeakValueDictionary()


class Usage:
    """The entries that one source needs. They stay in the cache for as long as this object lives."""

    def __init__(self, files: Sequence[File]) -> None:
        self.data_set = _name_of(files)
        self._holds: set[_Hold] = set()

    def keep(self, key: str, entries: Iterable[str]) -> None:
        """`entries` are files or folders. They are only looked at for a new `key`."""
        path = cache.folder() / NOTES / cache.digest(self.data_set, key)
        self._holds.add(_hold(path))
        with suppress(OSError):  # writing an entry tells the user
            if path.exists():
                os.utime(path)
            else:
                cache.make_folder()
                cache.write_atomically(path, json.dumps([self.data_set, list(entries)]).encode())


@dataclass(frozen=True)
class Note:
    path: Path
    data_set: str
    entries: list[str]
    last_use: float
    is_running: bool


def all_notes() -> Iterator[Note]:
    lock_file = _lock_file(cache.folder())
    for path in (cache.folder() / NOTES).glob("[!.]*"):
        with suppress(OSError, ValueError, TypeError):  # it is damaged, or was just removed
            data_set, entries = json.loads(path.read_bytes())
            last_use = path.stat().st_mtime
            is_running = path in _held or lock_file.is_locked(path, last_use)
            yield Note(path, str(data_set), list(entries), time.time() if is_running else last_use, is_running)


def _name_of(files: Sequence[File]) -> str:
    """The one file, or the folder that holds them all."""
    paths = [file.location if os.path.isabs(file.location) else file.path for file in files]
    return paths[0] if len(paths) == 1 else shared_folder(paths)


class _LockFile:
    def __init__(self, folder: Path) -> None:
        self._descriptor = -1
        with suppress(OSError):
            cache.make_folder()
            folder.mkdir(exist_ok=True)
            self._descriptor = os.open(folder / LOCKS, os.O_RDWR | os.O_CREAT, 0o666)
            weakref.finalize(self, os.close, self._descriptor).atexit = False

    def set(self, note: Path, kind: int) -> None:
        if self._descriptor < 0:
            raise OSError(errno.ENOLCK, "there is no lock file")
        fcntl.lockf(self._descriptor, kind, 1, int(note.name[:7], 16))

    def is_locked(self, note: Path, last_use: float) -> bool:
        """By another process. Some network mounts have no locks: there a recent use counts."""
        try:
            self.set(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.set(note, fcntl.LOCK_UN)
        except OSError as error:
            return error.errno in (errno.EACCES, errno.EAGAIN) or time.time() - last_use < _RUNNING_WITHOUT_LOCKS_S
        return False


def _lock_file(folder: Path) -> _LockFile:
    return _lock_files.get(folder) or _lock_files.setdefault(folder, _LockFile(folder))


class _Hold:
    """This process's lock on one note."""

    def __init__(self, note: Path) -> None:
        self._note = note
        lock_file = _lock_file(note.parents[1])
        with suppress(OSError):
            lock_file.set(note, fcntl.LOCK_SH)
        weakref.finalize(self, _release, lock_file, note)

    def __reduce__(self) -> tuple[Any, ...]:
        return _hold, (self._note,)


def _hold(note: Path) -> _Hold:
    return _held.get(note) or _held.setdefault(note, _Hold(note))


def _release(lock_file: _LockFile, note: Path) -> None:
    with suppress(OSError):
        os.utime(note)
    with suppress(OSError):
        lock_file.set(note, fcntl.LOCK_UN)
