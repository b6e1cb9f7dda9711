"""Divide one-off work among independent jobs, which have only the cache folder in common.

The work is a series of passes, each of which needs the one before it whole. A job does its share of a pass, and waits
for the jobs that are running. If one has yet to come, it leaves, and the job that completes the pass does the later
shares of those that have left. So the jobs may run at any times, and none waits for one that is queued or dead.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from datapipes.errors import listed
from datapipes.files import cache
from datapipes.threads import setting
from datapipes.waits import Wait

_running: ContextVar[Part | None] = ContextVar("part", default=None)


class _ShareDone(BaseException):
    """No error, so nothing on its way out may report it as one."""


@dataclass
class Part:
    """One of `count` jobs. `work` is the same for all of them."""

    work: str
    number: int
    count: int
    needs_index: bool  # whether a long pass follows the index, so that it pays to complete that in any case
    _passes: list[str] = field(default_factory=list)

    def run(self, prepare: Callable[[], object]) -> bool:
        """Whether all the work is done now."""
        if self.count == 1:
            prepare()
            return True
        with cache.locked(self._name(self.number)), setting(_running, self):
            try:
                prepare()
            except _ShareDone:
                cache.write(self._name(self.number, self._passes[-1]), "", b"has left")
                return False
        return True

    def rounds(self, sizes: Mapping[str, int], is_done: Callable[[str], bool], is_index: bool) -> Iterator[list[str]]:
        """This job's share of a pass, and then the shares that it takes over. Raises `_ShareDone` to leave."""
        self._passes.append(cache.digest(sorted(sizes)))
        owners = _owners(sizes, self.count)
        yield [name for name in sizes if owners[name] == self.number]
        left = [name for name in sizes if owners[name] != self.number]
        waiting = Wait(lambda: f"part(s) {listed(sorted({owners[name] for name in left}))} of {self.count}")
        while True:
            absent = {number for number in {owners[name] for name in left} if not self._is_running(number)}
            left = [name for name in left if not is_done(name)]
            absent &= {owners[name] for name in left}
            if not left:
                return
            if absent and not (is_index and self.needs_index):
                absent = set(filter(self._has_left_before, absent))
                if not absent:
                    raise _ShareDone
            if absent:
                yield [name for name in left if owners[name] in absent]
                left = [name for name in left if owners[name] not in absent]
            else:
                waiting.pause(most_s=5)

    def _is_running(self, number: int) -> bool:
        with cache.locked(self._name(number), wait=False) as free:
            return not free

    def _has_left_before(self, number: int) -> bool:
        return any(cache.read(self._name(number, earlier), "") for earlier in self._passes[:-1])

    def _name(self, number: int, at_pass: str = "") -> str:
        return cache.digest("part", self.work, number, self.count, at_pass)


@contextmanager
def in_rounds(
    sizes: Mapping[str, int], is_done: Callable[[str], bool], is_index: bool = False
) -> Iterator[Iterator[list[str]]]:
    """The names of the tasks of a pass that this process is to see to, in rounds. Outside a `Part`, that is all.

    `sizes` has the bytes of each task, done or not. What a task itself needs is not divided.
    """
    part = _running.get()
    with setting(_running, None):
        yield part.rounds(sizes, is_done, is_index) if part and len(sizes) > 1 else iter([list(sizes)])


def _owners(sizes: Mapping[str, int], count: int) -> dict[str, int]:
    """The largest tasks first, each to the job that has least so far."""
    loads = [(0, number) for number in range(count)]
    owners = {}
    for name in sorted(sizes, key=lambda name: (-sizes[name], name)):
        load, owners[name] = loads[0]
        heapq.heapreplace(loads, (load + sizes[name] + 1, owners[name]))
    return owners
