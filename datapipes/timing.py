"""Where a loader's time goes."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

_thread = threading.local()

# What a stage does, which decides the advice.
READING = "reading"
SHUFFLING = "shuffling"
MAPPING = "mapping"
COLLATING = "collating"
FINISHING = "finishing"  # after the sink


class Spent(NamedTuple):
    name: str
    kind: str
    cpu_seconds: float
    seconds: float


class Made(NamedTuple):
    """The steps and row counts of batches that were collated."""

    steps: list[int]
    rows: list[int]


class Clock:
    """Notes what the threads of one process do, until it is taken. A clock that is not `on` notes nothing."""

    def __init__(self, on: bool = False) -> None:
        self._on = on
        self._notes: list[Spent | Made] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Clock, (self._on,)

    @contextmanager
    def timing(self, name: str, kind: str, is_awaited: bool = False) -> Iterator[None]:
        """Time a stage, less the stages within it. One with no name is not noted.

        If it `is_awaited`, the stage that waits for it counts the time that passes.
        """
        if not self._on:
            yield
            return
        outer = getattr(_thread, "inner", None)
        inner = _thread.inner = [0.0, 0.0]
        cpu_start = time.thread_time()
        start = time.perf_counter()
        try:
            yield
        finally:
            cpu_seconds = time.thread_time() - cpu_start
            seconds = 0.0 if is_awaited else time.perf_counter() - start
            _thread.inner = outer
            if name:
                self._notes.append(Spent(name, kind, cpu_seconds - inner[0], max(seconds - inner[1], 0)))
            if outer is not None:
                outer[0] += cpu_seconds
                outer[1] += seconds

    def timing_each(self, items: Iterator[Any], name: str, kind: str) -> Iterator[Any]:
        """The making of each item."""
        while True:
            with self.timing(name, kind):
                box = list(islice(items, 1))
            if not box:
                return
            yield box.pop()

    def note(self, *notes: Spent | Made) -> None:
        if self._on:
            self._notes += notes

    def take(self) -> list[Spent | Made]:
        """The notes so far, which it then forgets. Other threads may go on noting meanwhile."""
        taken = self._notes[:]
        del self._notes[: len(taken)]
        return taken
