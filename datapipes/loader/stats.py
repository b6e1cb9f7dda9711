"""`loader.stats()`: how long the training loop has waited, and for which stage."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from datapipes.loader.epochs import Progress
from datapipes.text_table import table
from datapipes.timing import COLLATING, FINISHING, MAPPING, READING, SHUFFLING, Clock, Made

_HARMLESS_WAIT = 0.05
_MORE_WORKERS = "Raise num_workers"
_CURES = {
    READING: f"{_MORE_WORKERS}, read fewer columns, or read from a store",
    SHUFFLING: f"{_MORE_WORKERS}, or read fewer columns",
    MAPPING: f"{_MORE_WORKERS}, or put cache_chunks after it if it gives the same in each epoch",
    COLLATING: f"{_MORE_WORKERS}, make the batches larger, or drop columns of text and objects",
    FINISHING: f"{_MORE_WORKERS}, or do its work in a vectorized_map",
}


@dataclass(frozen=True)
class StageStats:
    name: str
    cpu_seconds: float  # over all workers. Threads that a library starts are not counted
    seconds: float  # likewise, by the clock


@dataclass(frozen=True)
class LoaderStats:
    batches: int
    rows: int
    seconds: float
    waited_seconds: float
    stages: list[StageStats]  # the most CPU seconds first
    advice: str

    def __str__(self) -> str:
        head = (
            f"{self.batches:,} batches with {self.rows:,} rows in {self.seconds:.2f} s, of which the loop waited "
            f"{self.waited_seconds:.2f} s."
        )
        rows = [(stage.name, f"{stage.cpu_seconds:.2f}", f"{stage.seconds:.2f}") for stage in self.stages]
        return "\n".join([head, table(["Stage", "CPU s", "Clock s"], rows), self.advice])

    __repr__ = __str__


class Tally:
    """Over all the loops of one loader."""

    def __init__(self) -> None:
        self.clock = Clock()  # of the last loop
        self._progress: Progress | None = None
        self._made: list[Made] = []  # in that loop, and not yet taken
        self._batches = 0
        self._rows = 0
        self._seconds = 0.0
        self._waited_seconds = 0.0
        self._since: float | None = None  # while a loop runs
        self._stages: dict[tuple[str, str], list[float]] = {}

    def watch(self, lists: Generator[list[Any], None, None], progress: Progress) -> Generator[list[Any], None, None]:
        """Around one loop, whose epoch has the clock."""
        self.clock = progress.epoch.clock
        self._progress = progress
        asked = self._since = time.perf_counter()
        try:
            with closing(lists):
                for items in lists:
                    self._waited_seconds += time.perf_counter() - asked
                    self._count()
                    yield items
                    asked = time.perf_counter()
        finally:
            self._count()
            self._made = []
            self._seconds += time.perf_counter() - self._since
            self._since = self._progress = None

    def stats(self) -> LoaderStats:
        self._count()
        seconds = self._seconds + (0 if self._since is None else time.perf_counter() - self._since)
        kinds = {StageStats(name, *spent): kind for (name, kind), spent in self._stages.items()}
        stages = sorted(kinds, key=attrgetter("cpu_seconds"), reverse=True)
        advice = _advice(kinds, self._waited_seconds / seconds) if self._batches else "No batch has been taken yet."
        return LoaderStats(self._batches, self._rows, seconds, self._waited_seconds, stages, advice)

    def _count(self) -> None:
        for note in self.clock.take():
            if isinstance(note, Made):
                self._made += [note] if self._progress else []
            else:
                spent = self._stages.setdefault((note.name, note.kind), [0.0, 0.0])
                spent[0] += note.cpu_seconds
                spent[1] += note.seconds
        waiting = []
        for steps, rows in self._made:
            taken = bisect_left(steps, self._progress.taken if self._progress else 0)
            self._batches += taken
            self._rows += sum(rows[:taken])
            waiting += [Made(steps[taken:], rows[taken:])] if taken < len(steps) else []
        self._made = waiting


def _advice(kinds: dict[StageStats, str], waited: float) -> str:
    """Threads also wait for a busy one's GIL, so the clock counts only where no stage is busy."""
    if waited < _HARMLESS_WAIT:
        return "The loader keeps up. Nothing needs to change."
    busiest = max(kinds, key=attrgetter("cpu_seconds"))
    longest = max(kinds, key=attrgetter("seconds"))
    if 3 * busiest.cpu_seconds >= longest.seconds or 3 * longest.cpu_seconds >= longest.seconds:
        return f"{busiest.name} is the slowest stage. {_CURES[kinds[busiest]]}."
    return (
        f"{longest.name} is the slowest stage, and mostly waits: for a disk, a server, a core or a library's threads. "
        f"{_CURES[kinds[longest]]}."
    )
