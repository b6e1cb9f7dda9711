"""Keep a reader's place in files that are not seekable."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Generator
from operator import attrgetter
from typing import Any

from datapipes.formats.part import Part
from datapipes.threads import check_cancelled

_ALWAYS_OPEN = 8
_SHORT_RUN_BYTES = 8 << 20  # to start such a run again costs little


class Cursor:
    """Reads stretches of a stream of slices. It holds the last one until told, since windows may share a block."""

    def __init__(self, slices: Generator[Any, None, None], cut: Callable[[Any, int, int], Any], start: int = 0) -> None:
        self._slices = slices
        self._cut = cut
        self._held: list[Any] = []
        self.start = self._stop = start  # of what is held

    def read(self, start: int, stop: int) -> list[Any]:
        """The slices that make up a stretch: fewer if the stream ends early."""
        while True:
            check_cancelled()
            self.forget_before(start)
            if self._stop >= stop or (more := next(self._slices, None)) is None:
                break
            self._held.append(more)
            self._stop += len(more)
        found = []
        position = self.start
        for held in self._held:
            if position < stop and len(held):
                found.append(self._cut(held, max(start - position, 0), min(stop - position, len(held))))
            position += len(held)
        return found

    def forget_before(self, position: int) -> None:
        while self._held and self.start + len(self._held[0]) <= position:
            self.start += len(self._held.pop(0))

    def close(self) -> None:
        self._slices.close()


class Cursors:
    """The open cursors of one reader. A cursor serves one thread at a time.

    Past the limits, those that were used longest ago are closed. A run may have several, as when a mixture reads it in
    two places.
    """

    def __init__(self, most_open: int = 0, most_bytes: int = 0, for_short_runs: float = math.inf) -> None:
        self._for_short_runs = for_short_runs
        self._most_open = most_open
        self._most_bytes = most_bytes
        self._open: dict[Cursor, Part] = {}  # each with the last part that it read
        self._by_run: dict[int, list[Cursor]] = {}
        self._bytes = 0
        self._short_bytes = 0  # of those in short runs
        self._sides: dict[int, Cursors] = {}
        self._lock = threading.Lock()

    def of_side(self, side: int) -> Cursors:
        """For files that are read side by side. However many they are, they must not close each other's cursors."""
        with self._lock:
            return self._sides.setdefault(side, Cursors(self._most_open, self._most_bytes, self._for_short_runs))

    def read(self, part: Part, open_cursor: Callable[[], Cursor]) -> list[Any]:
        """The slices that make up a part."""
        with self._lock:
            behind = [kept for kept in self._by_run.get(part.run, ()) if kept.start <= part.start]
            if cursor := max(behind, key=attrgetter("start"), default=None):
                self._remove(cursor)
        cursor = cursor or open_cursor()
        to_close = [cursor]
        try:
            found = cursor.read(part.start, part.stop)
            if not part.may_repeat:
                cursor.forget_before(part.stop)
            if part.continues or (part.may_repeat and part.cursor_bytes):
                with self._lock:
                    self._add(cursor, part)
                    to_close = self._past_limits() + self._short_past_limit()
            return found
        finally:
            for spent in to_close:
                spent.close()

    def close(self) -> None:
        with self._lock:
            cursors: list[Cursor | Cursors] = [*self._open, *self._sides.values()]
            for kept in list(self._open):
                self._remove(kept)
        for cursor in cursors:
            cursor.close()

    def _add(self, cursor: Cursor, part: Part) -> None:
        self._open[cursor] = part
        self._by_run.setdefault(part.run, []).append(cursor)
        self._bytes += part.cursor_bytes
        self._short_bytes += part.cursor_bytes * _is_in_short_run(part)

    def _remove(self, cursor: Cursor) -> Part:
        part = self._open.pop(cursor)
        self._by_run[part.run].remove(cursor)
        if not self._by_run[part.run]:
            del self._by_run[part.run]
        self._bytes -= part.cursor_bytes
        self._short_bytes -= part.cursor_bytes * _is_in_short_run(part)
        return part

    def _past_limits(self) -> list[Cursor]:
        """Remove the oldest cursors until the rest fit the limits, and return them to be closed.

        The newest few whose runs continue do not count, so a plan that just fills the limits loses none.
        """
        if self._fit(len(self._open), self._bytes):
            return []
        exempt = [cursor for cursor, part in self._open.items() if part.continues][-_ALWAYS_OPEN:]
        counted = [cursor for cursor in self._open if cursor not in exempt]
        nbytes = sum(self._open[cursor].cursor_bytes for cursor in counted)
        to_close = []
        while counted and not self._fit(len(counted), nbytes):
            to_close.append(counted.pop(0))
            nbytes -= self._remove(to_close[-1]).cursor_bytes
        return to_close

    def _short_past_limit(self) -> list[Cursor]:
        """Remove the oldest cursors of short runs until those fit their limit, and return them to be closed."""
        to_close = []
        while self._short_bytes > self._for_short_runs:
            to_close.append(next(cursor for cursor, part in self._open.items() if _is_in_short_run(part)))
            self._remove(to_close[-1])
        return to_close

    def _fit(self, count: int, nbytes: int) -> bool:
        return count <= self._most_open and nbytes <= self._most_bytes


def _is_in_short_run(part: Part) -> bool:
    return part.run_bytes <= _SHORT_RUN_BYTES
