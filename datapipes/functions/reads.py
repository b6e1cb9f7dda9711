"""What the user's functions read besides the values of their rows: files, and the rows' numbers.

Python's audit hook for `open` shows the files. It misses opens made in C or Rust, in other processes, or on threads
that a function starts.
"""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from datapipes.threads import setting

_OF_THE_SYSTEM = ("/proc/", "/sys/", "/dev/", sysconfig.get_path("stdlib") + "/")
_OF_LIBRARIES = ("/site-packages/", "/dist-packages/")
_CODE = (".py", ".pyc")  # a fingerprint covers that


@dataclass
class Reads:
    paths: set[str] = field(default_factory=set)  # as they were opened, so perhaps relative
    written: set[str] = field(default_factory=set)  # such as logs, which are results and not inputs
    row_numbers: bool = False  # whether a result rests on those, as one from seeds does


_watchers: ContextVar[tuple[Reads, ...]] = ContextVar("watchers", default=())
_noting: ContextVar[bool] = ContextVar("noting", default=False)


@contextmanager
def watching() -> Iterator[Reads]:
    """Collect what the user's functions read meanwhile, on this thread and on those that our code starts from it."""
    reads = Reads()
    with setting(_watchers, (*_watchers.get(), reads)):
        yield reads


@contextmanager
def noting_reads() -> Iterator[None]:
    """Around a call of the user's code."""
    if _watchers.get():
        _install_hook()
    with setting(_noting, True):
        yield


def note_read(path: str) -> None:
    for reads in _watchers.get():
        reads.paths.add(path)


def note_row_numbers() -> None:
    for reads in _watchers.get():
        reads.row_numbers = True


@cache
def _install_hook() -> None:
    """Not at import, since a hook can never be removed, and every audited call in the process pays for it."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _noting.get() or not isinstance(arguments[0], str | bytes | os.PathLike):
        return
    path = os.fsdecode(arguments[0])
    if arguments[2] & (os.O_WRONLY | os.O_CREAT):
        for reads in _watchers.get():
            reads.written.add(path)
    elif not (path.startswith(_OF_THE_SYSTEM) or path.endswith(_CODE) or any(part in path for part in _OF_LIBRARIES)):
        note_read(path)
