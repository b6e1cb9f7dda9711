"""Work ahead on threads, and stop when the consumer does."""

from __future__ import annotations

import atexit
import os
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_FORK_PATIENCE_S = 10
_local = threading.local()
_running: set[Callable[[], None]] = set()
os.register_at_fork(after_in_child=_running.clear)


class Cancelled(BaseException):
    """Unwinds work whose result nobody waits for."""


class _UserCode:
    """Holds a fork back while the user's code runs on another thread: the child would inherit its locks, held."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(before=self._wait, after_in_parent=lambda: self._idle.release(), after_in_child=self._reset)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._idle:
            self._idle.wait_for(lambda: not self._forking or threading.get_ident() in self._threads)
            self._threads.append(threading.get_ident())
        try:
            yield
        finally:
            with self._idle, suppress(ValueError):
                self._threads.remove(threading.get_ident())
                self._idle.notify_all()

    def _reset(self) -> None:
        self._idle = threading.Condition()
        self._threads: list[int] = []
        self._forking = False

    def _wait(self) -> None:
        self._idle.acquire()
        if threading.get_ident() not in self._threads:
            self._forking = True
            self._idle.wait_for(lambda: not self._threads, _FORK_PATIENCE_S)
            self._forking = False
            self._idle.notify_all()


user_code = _UserCode().running


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def cancelled_by(*events: threading.Event) -> Iterator[None]:
    """Let `events` cancel this thread's work, and that of the threads it starts here."""
    before = _events()
    _local.events = before + events
    try:
        yield
    finally:
        _local.events = before


def check_cancelled() -> None:
    if any(event.is_set() for event in _events()):
        raise Cancelled


def _events() -> tuple[threading.Event, ...]:
    return getattr(_local, "events", ())


def ahead(items: Generator[T, None, None], depth: int) -> Generator[T, None, None]:
    """Run a generator on a thread, at most `depth` items ahead of the consumer."""
    ready: queue.SimpleQueue[list[Any] | BaseException] = queue.SimpleQueue()
    room, stop, inherited = threading.Semaphore(depth), threading.Event(), _events()

    def produce() -> None:
        try:
            with cancelled_by(*inherited, stop):
                try:
                    while room.acquire():
                        check_cancelled()
                        ready.put([next(items)])
                finally:
                    items.close()
        except BaseException as error:
            ready.put(error)

    def finish() -> None:
        if finish in _running:  # not so in a forked copy, which has no thread
            _running.discard(finish)
            stop.set()
            room.release()
            if thread is not threading.current_thread() and not sys.is_finalizing():
                thread.join()

    thread = threading.Thread(target=produce, name="datapipes", daemon=True)
    _running.add(finish)
    thread.start()
    try:
        while isinstance(box := ready.get(), list):
            room.release()
            yield box.pop()  # so that this frame does not keep a large item alive
        if not isinstance(box, StopIteration):
            raise box
    finally:
        finish()


@atexit.register
def _finish_all() -> None:
    # A thread that is inside Arrow or torch when the interpreter goes down aborts the process.
    for finish in list(_running):
        finish()


def ordered_map(function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """`map` on a pool, a few items ahead. Items start in order. With no threads it runs here."""
    if not threads:
        for item in items:
            check_cancelled()
            yield function(item)
        return
    stop = threading.Event()
    events = (*_events(), stop)

    def run(item: T) -> R:
        with cancelled_by(*events):
            return function(item)

    pending: deque[Future[R]] = deque()
    pool, owner = ThreadPoolExecutor(threads, "datapipes"), os.getpid()
    try:
        for item in items:
            check_cancelled()
            pending.append(pool.submit(run, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            check_cancelled()
            yield pending.popleft().result()
    finally:
        if os.getpid() == owner:
            stop.set()
            pool.shutdown(wait=threading.current_thread() not in pool._threads, cancel_futures=True)
