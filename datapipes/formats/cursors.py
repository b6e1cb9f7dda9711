"""Keep a reader's place in files that are not seekable."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Hashable
from typing import Any

_MOST_OPEN = 8


class Cursor:
    """Reads stretches of a stream of slices. It holds the last stretch, since two windows may share a block."""

    def __init__(self, slices: Generator[Any, None, None], cut: Callable[[Any, int, int], Any], start: int = 0) -> None:
        self._slices, self._cut = slices, cut
        self._held: list[Any] = []
        self.start = self._stop = start  # of what is held

    def read(self, start: int, stop: int) -> list[Any]:
        """The slices that make up a stretch: fewer if the stream ends early."""
        while True:
            while self._held and self.start + len(self._held[0]) <= start:
                self.start += len(self._held.pop(0))
            if self._stop >= stop or (more := next(self._slices, None)) is None:
                break
            self._held.append(more)
            self._stop += len(more)
        found, position = [], self.start
        for held in self._held:
            if position < stop and len(held):
                found.append(self._cut(held, max(start - position, 0), min(stop - position, len(held))))
            position += len(held)
        return found

    def close(self) -> None:
        self._slices.close()


class Cursors:
    """The open cursors of one reader. A cursor serves one thread at a time."""

    def __init__(self) -> None:
        self._open: dict[Hashable, Cursor] = {}
        self._sides: dict[int, Cursors] = {}
        self._lock = threading.Lock()

    def of_side(self, side: int) -> Cursors:
        """For files that are read side by side. However many they are, they must not close each other's cursors."""
        with self._lock:
            return self._sides.setdefault(side, Cursors())

    def read(self, run: Hashable, start: int, stop: int, keep: bool, open_cursor: Callable[[], Cursor]) -> list[Any]:
        with self._lock:
            cursor = self._open.pop(run, None)
        if cursor is not None and cursor.start > start:
            cursor.close()
            cursor = None
        cursor = cursor or open_cursor()
        spent = [cursor]
        try:
            found = cursor.read(start, stop)
            if keep:
                with self._lock:
                    spent = [self._open.pop(run)] if run in self._open else []
                    self._open[run] = cursor
                    if len(self._open) > _MOST_OPEN:
                        spent.append(self._open.pop(next(iter(self._open))))
            return found
        finally:
            for each in spent:
                each.close()

    def close(self) -> None:
        with self._lock:
            cursors: list[Cursor | Cursors] = [*self._open.values(), *self._sides.values()]
            self._open = {}
        for cursor in cursors:
            cursor.close()
