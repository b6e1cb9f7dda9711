"""Give each process its own handles on the files that a data set or a user's function holds open."""

from __future__ import annotations

import fcntl
import importlib
import io
import os
import stat
import sys
import threading
from contextlib import suppress
from functools import cache, partial
from typing import Any

import cloudpickle

_DESCRIPTORS = "/dev/fd"
_positions: dict[int, tuple[os.stat_result, int]] = {}  # by descriptor, at the last fork
_inherited: dict[int, tuple[os.stat_result, int]] = {}  # those that this process still shares with its parent


@cache
def watch_forks() -> None:
    os.register_at_fork(before=_note_positions, after_in_child=lambda: _inherited.update(_positions))


def _note_positions() -> None:
    _positions.clear()
    for descriptor in map(int, os.listdir(_DESCRIPTORS)):
        with suppress(OSError):
            status = os.fstat(descriptor)
            is_read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if stat.S_ISREG(status.st_mode) and is_read_only:
                _positions[descriptor] = status, os.lseek(descriptor, 0, os.SEEK_CUR)


def own_file_positions() -> None:
    """A fork shares each open file's position with its parent, so one's `seek` would move the other's `read`."""
    while _inherited:
        descriptor, (status, position) = _inherited.popitem()
        with suppress(OSError):  # it has been closed since
            if os.path.samestat(status, os.fstat(descriptor)):
                with open(_path_of(descriptor), "rb", buffering=0) as anew:
                    anew.seek(position)
                    os.dup2(anew.fileno(), descriptor, os.get_inheritable(descriptor))


def _path_of(descriptor: int) -> str | bytes:
    """One that opens the file anew. On macOS, /dev/fd would only duplicate the descriptor."""
    if sys.platform == "darwin":
        return fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")
    return f"{_DESCRIPTORS}/{descriptor}"


def pickled_with_handles(value: Any) -> bytes:
    """Files that it reads are opened again where it is unpickled, and locks are made anew."""
    stream = io.BytesIO()
    _Pickler(stream).dump(value)
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return _reopening(value) or super().reducer_override(value)


def _reopening(value: Any) -> tuple[Any, ...] | None:
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    if kind in (io.BufferedReader, io.FileIO, io.TextIOWrapper) and isinstance(getattr(value, "name", None), str):
        if not value.closed and not value.writable():
            mode = ("r", -1, value.encoding, value.errors) if kind is io.TextIOWrapper else ("rb",)
            return _opened_at, (os.path.abspath(value.name), mode, value.tell())
    elif library == "_thread" and kind.__name__ in ("lock", "RLock"):
        return _new_lock, (kind.__name__ == "RLock",)
    elif library == "h5py" and kind.__name__ in ("File", "Group", "Dataset"):
        return _in_hdf5, (os.path.abspath(value.file.filename), None if kind.__name__ == "File" else value.name)
    elif library == "sqlite3" and kind.__name__ == "Connection":
        if path := value.execute("PRAGMA database_list").fetchone()[2]:
            return _connected, (path, value.row_factory)
    elif kind.__name__ == "Environment" and hasattr(value, "max_readers"):  # LMDB's
        flags = value.flags()
        options = {name: flags[name] for name in ("subdir", "lock", "readahead")}
        return partial(_lmdb, readonly=True, **options), (os.path.abspath(value.path()),)
    return None


def _opened_at(path: str, mode: tuple[Any, ...], position: int) -> Any:
    stream = open(path, *mode)  # noqa: SIM115 (its owner holds it)
    stream.seek(position)
    return stream


def _new_lock(is_reentrant: bool) -> Any:
    return threading.RLock() if is_reentrant else threading.Lock()


def _in_hdf5(path: str, name: str | None) -> Any:
    file = importlib.import_module("h5py").File(path, "r")
    return file if name is None else file[name]


def _connected(path: str, row_factory: Any) -> Any:
    connection = importlib.import_module("sqlite3").connect(path)
    connection.row_factory = row_factory
    return connection


def _lmdb(path: str, **options: Any) -> Any:
    return importlib.import_module("lmdb").open(path, **options)
