"""Share one-off work among threads, processes and ranks.

Nothing here is a collective. Whoever comes claims what is still free, so a rank that comes alone does it all, and
no time-out of the process group applies.
"""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist

from datapipes.files import cache
from datapipes.ranks.group import group_store
from datapipes.ranks.progress import progress_bar
from datapipes.threads import check_cancelled, ordered_map

_PATIENCE_S, _SLOWEST_BYTES_PER_S = 60, 1 << 20  # after that, a rank takes over what another claimed
_MOST_POSTED_BYTES = 4 << 20  # the store refuses larger values


def is_busy(rank: int) -> bool:
    """Whether a rank is in a first pass, and so may be late for a good reason."""
    return bool(group_store().add(f"busy/{rank}", 0))


@contextmanager
def _busy(store: Any) -> Iterator[None]:
    if store is None:
        yield
        return
    key = f"busy/{dist.get_rank()}"
    store.add(key, 1)
    try:
        yield
    finally:
        store.add(key, -1)


@dataclass(frozen=True)
class Task:
    name: str  # in the cache
    condition: str  # under which the cached result holds
    shared_name: Callable[[], str]  # the same on machines with their own copies of the data
    work: Callable[[Callable[[int], None]], bytes]  # takes a function that it tells of the bytes it has done
    nbytes: int


def share(tasks: Sequence[Task], title: str, threads: int) -> list[bytes]:
    """Each task's result: from the cache, from another process, or made here."""
    results = [cache.read(task.name, task.condition) for task in tasks]
    store = group_store()
    nbytes = sum(task.nbytes for task, result in zip(tasks, results, strict=True) if result is None)
    with _busy(store), progress_bar(title, nbytes) as bar:
        runs = {number: _Run(tasks[number], store, bar) for number, result in enumerate(results) if result is None}
        for wait in (False, True):
            left = [number for number in runs if results[number] is None]
            found = ordered_map(lambda pair: runs[pair[0]].attempt(pair[1]), [(n, wait) for n in left], threads)
            for number, result in zip(left, found, strict=True):
                results[number] = result
    return [result for result in results if result is not None]


class _Run:
    def __init__(self, task: Task, store: Any, bar: Any) -> None:
        self._task, self._store, self._bar = task, store, bar
        self._key, self._shown = "", 0

    def attempt(self, wait: bool) -> bytes | None:
        task = self._task
        with cache.locked(task.name, wait) as free:
            result = cache.read(task.name, task.condition) if free else None
            if free and result is None:
                result = task.work(self._advance) if self._store is None else self._with_ranks(wait)
                if result is not None:
                    cache.write(task.name, task.condition, result)
        if result is not None:
            self._advance(task.nbytes)
        return result

    def _advance(self, nbytes: int) -> None:
        check_cancelled()
        nbytes = min(nbytes, self._task.nbytes - self._shown)
        self._shown += nbytes
        self._bar.update(nbytes)

    def _with_ranks(self, wait: bool) -> bytes | None:
        store, task = self._store, self._task
        if not self._key:
            name = task.shared_name()
            self._key = f"{name}/{store.add(f'{name}/by/{dist.get_rank()}', 1)}"  # a second time, the data changed
            if store.add(f"{self._key}/claims", 1) == 1:
                posted = b""  # tells the others to do it themselves, and so to meet the same error
                try:
                    result = task.work(self._advance)
                    posted = zlib.compress(result, 1)
                finally:
                    store.set(self._key, posted if len(posted) <= _MOST_POSTED_BYTES else b"")
                return result
        deadline = time.monotonic() + _PATIENCE_S + task.nbytes / _SLOWEST_BYTES_PER_S
        while not store.check([self._key]):
            if not wait:
                return None
            if time.monotonic() > deadline:
                return task.work(self._advance)
            check_cancelled()
            time.sleep(0.02)
        posted = store.get(self._key)
        return zlib.decompress(posted) if posted else task.work(self._advance)
