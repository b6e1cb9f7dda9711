"""Locks on files, which the system lets go of when their holder dies, and others take over when it is suspended.

A holder names itself in the file, and keeps touching it. A lock only saves work, so a wrong takeover costs no more.
filelock's own leases would make a job that is restarted on other machines wait out each one that the last job held.
"""

from __future__ import annotations

import math
import os
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, Timeout

from datapipes.threads import heartbeat, setting
from datapipes.waits import Wait

SILENCE_S = 30

_held: set[Path] = set()
_beating_in: ContextVar[int] = ContextVar("beating_in", default=0)  # the process that is in `one_heartbeat`
os.register_at_fork(after_in_child=_held.clear)


@contextmanager
def file_lock(
    path: Path, wait: bool = True, patience_s: float = math.inf, instead: AbstractContextManager[bool] | None = None
) -> Iterator[bool]:
    """Yields False if another process or thread has the lock and `wait` is off.

    Some network mounts have no locks. There, and after `patience_s`, the work goes on under `instead`, or unlocked.
    """
    with ExitStack() as stack:
        try:
            free = _take(path, stack, wait, patience_s)
        except OSError:
            free = stack.enter_context(instead or nullcontext(True))
        yield free


@contextmanager
def one_heartbeat() -> Iterator[None]:
    """The locks that are taken meanwhile share a thread, which would cost more to start than a small file's work."""
    with heartbeat(_touch_held, SILENCE_S / 15), setting(_beating_in, os.getpid()):
        yield


def _take(path: Path, stack: ExitStack, wait: bool, patience_s: float) -> bool:
    """The lock is held until the stack closes."""
    lock = FileLock(path, thread_local=False, fallback_to_soft=False, on_acquired=_sign)
    waiting = Wait(
        lambda: f"{path.read_text(errors='replace').strip() or 'another process'}, which is at work on {path}"
    )
    while not lock.is_locked:
        try:
            stack.enter_context(lock.acquire(blocking=False))
        except Timeout:
            if not wait:
                return False
            with suppress(FileNotFoundError):  # another waiter is taking over
                if waiting.silence_s(path, path.stat().st_mtime_ns) > SILENCE_S:
                    path.unlink()  # the holder's lock stays on the old file
            if waiting.pause(most_s=0.05) > patience_s:
                raise
    _held.add(path)
    stack.callback(_held.discard, path)
    if _beating_in.get() != os.getpid():
        stack.enter_context(heartbeat(_touch_held, SILENCE_S / 15))
    return True


def _sign(descriptor: int) -> None:
    name = f"process {os.getpid()} on {socket.gethostname()}"
    with suppress(OSError):  # as on a full disk
        os.pwrite(descriptor, name.ljust(100).encode(), 0)  # the spaces cover an earlier holder's name


def _touch_held() -> None:
    for path in list(_held):
        with suppress(OSError):  # it was taken over, or its folder is gone
            os.utime(path)
