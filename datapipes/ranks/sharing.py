"""Share one-off work among threads, processes and ranks.

Nothing here is a collective. Whoever comes claims what is still free, so a rank that comes alone does it all, and
no time-out of the process group applies.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from datapipes.files import cache
from datapipes.files.locks import one_heartbeat
from datapipes.files.pruning import make_room
from datapipes.files.read_stamps import if_unchanged, read_unchanged, stamped, unstamped
from datapipes.files.usage import Usage
from datapipes.ranks.claims import claim
from datapipes.ranks.group import MOST_VALUE_BYTES, Group, at_work, current_group
from datapipes.ranks.parts import in_rounds
from datapipes.ranks.progress import progress_bar
from datapipes.threads import check_cancelled, ordered_map

# After so long, a rank also takes over from one that lives.
_PATIENCE_S = 60
_SLOWEST_BYTES_PER_S = 1 << 20
_NO_RESULT = b"no result"


@dataclass(frozen=True)
class Task:
    name: str  # in the cache
    condition: str  # under which the cached result holds
    shared_name: str | None  # the same on machines with their own copies of the data. None keeps it on this one.
    work: Callable[[Callable[[int], None]], bytes]  # takes a function that it tells of the bytes it has done
    nbytes: int
    # Of the data, the cheapest first. One must match, to take another rank's result.
    signs: Sequence[Callable[[], str]] = ()
    leaves: Sequence[str] = ()  # further entries of the cache that the work writes

    @property
    def entries(self) -> list[str]:
        return [self.name, *self.leaves]


def share(tasks: Sequence[Task], usage: Usage, title: str, threads: int = 0, is_index: bool = False) -> list[bytes]:
    """Each task's result: from the cache, from another process, or made here."""
    usage.keep(cache.digest([task.name for task in tasks]), (entry for task in tasks for entry in task.entries))
    runs = {task.name: _Run(task) for task in tasks}
    missing = [run for run in runs.values() if not run.is_done()]
    sizes = {name: run.task.nbytes for name, run in runs.items()}
    try:
        with in_rounds(sizes, lambda name: runs[name].is_done(), is_index) as rounds:
            for names in rounds:
                _complete([runs[name] for name in names if not runs[name].result], title, threads)
    finally:
        if missing:
            make_room(written=sum(cache.size_of(entry) for run in missing for entry in run.task.entries))
    return [unstamped(runs[task.name].result) for task in tasks]


def _complete(runs: Sequence[_Run], title: str, threads: int) -> None:
    if not runs:
        return
    with at_work(), one_heartbeat(), progress_bar(title, sum(run.task.nbytes for run in runs)) as bar:
        for wait in (False, True):  # first take the tasks that are free
            attempt = partial(_Run.attempt, group=current_group(), bar=bar, wait=wait)
            list(ordered_map(attempt, [run for run in runs if not run.result], threads))


@dataclass
class _Run:
    """This process's attempts to get one task's result."""

    task: Task
    result: bytes = b""  # with its stamps
    key: str = ""  # in the group's store. It holds the claim, and then the result
    shown_bytes: int = 0

    def is_done(self) -> bool:
        self.result = self.result or read_unchanged(self.task.name, self.task.condition)
        return bool(self.result)

    def attempt(self, group: Group | None, bar: Any, wait: bool) -> None:
        task = self.task
        group = group if task.shared_name else None
        work = partial(stamped, partial(task.work, partial(self._advance, bar)))
        # Among ranks, the claim soon takes over from the lock: it shows whether the holder lives.
        with cache.locked(task.name, wait, group.holder_patience_s if group else self._patience_s) as free:
            if free and not self.is_done():
                self.result = self._with_ranks(group, work, wait) if group else work()
                if self.result:
                    cache.write(task.name, task.condition, self.result)
        if self.result:
            self._advance(bar, task.nbytes)

    @property
    def _patience_s(self) -> float:
        return _PATIENCE_S + self.task.nbytes / _SLOWEST_BYTES_PER_S

    def _advance(self, bar: Any, nbytes: int) -> None:
        check_cancelled()
        nbytes = min(nbytes, self.task.nbytes - self.shown_bytes)
        self.shown_bytes += nbytes
        bar.update(nbytes)

    def _with_ranks(self, group: Group, work: Callable[[], bytes], wait: bool) -> bytes:
        self.key = self.key or group.next_key(f"tasks/{self.task.shared_name}")  # a second time, the data changed
        found = claim(group, self.key, "the first pass over the data", wait, self._patience_s)
        if isinstance(found, bytes):
            return self._result_in(found) or work()
        if not found:
            return b""
        posted = _NO_RESULT  # the others then do it themselves, and so meet the same error
        try:
            result = work()
            signs = json.dumps([sign() for sign in self.task.signs])
            posted = zlib.compress(signs.encode() + b"\n" + result, 1)
        finally:
            group.post(self.key, posted if len(posted) <= MOST_VALUE_BYTES else _NO_RESULT)
        return result

    def _result_in(self, posted: bytes) -> bytes:
        """Empty unless it holds for this rank's data too."""
        if posted == _NO_RESULT:
            return b""
        signs, _, result = zlib.decompress(posted).partition(b"\n")
        matches = (sign() == theirs for sign, theirs in zip(self.task.signs, json.loads(signs), strict=True))
        return if_unchanged(result) if not self.task.signs or any(matches) else b""
