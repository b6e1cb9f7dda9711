"""The main process's end of its workers."""

from __future__ import annotations

import multiprocessing
import os
import signal
import time
import weakref
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle

from datapipes.collate.drift import DriftWatch
from datapipes.collate.group import BatchGroup
from datapipes.dataset.dataset import EpochSpec
from datapipes.loader.after_sink import AfterSink
from datapipes.loader.transport import Slot
from datapipes.loader.worker import Cargo, run_worker
from datapipes.threads import check_cancelled

_SLOTS = 4
_EXIT_S = 1.0


class WorkerTraceback(Exception):
    """Shows where in a worker an error arose."""


@dataclass(frozen=True)
class _Worker:
    process: Any
    connection: Connection
    slots: list[Slot]


class Workers:
    """Workers that stay for all epochs."""

    def __init__(self, after_sink: AfterSink, workers: int, context: Any) -> None:
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        self._workers: list[_Worker] = []
        self._ticket, self._watch, self._collator = 0, DriftWatch(), after_sink.engine.settings.collator
        self.close = weakref.finalize(self, _shut_down, self._workers, os.getpid())
        for number in range(workers):
            ours, theirs = context.Pipe()
            slots = [Slot() for _ in range(_SLOTS)]
            process = context.Process(
                target=run_worker, args=(Cargo(after_sink), number, workers, theirs, slots), daemon=True
            )
            process.start()
            theirs.close()
            self._workers.append(_Worker(process, ours, slots))

    def run(self, spec: EpochSpec) -> Generator[list[Any], None, None]:
        """The epoch's items in the order of their steps, several at a time."""
        self._ticket += 1
        count = len(self._workers)
        held: list[deque[Any]] = [deque() for _ in range(count)]
        self._tell_all("epoch", self._ticket, spec)
        try:
            turn = spec.legs[-1].steps % count
            while items := self._receive(turn):
                held[turn].extend(items)
                ready = []
                while held[turn]:
                    ready.append(held[turn].popleft())
                    turn = (turn + 1) % count
                yield ready
            for other in range(count):  # they may have an error to tell
                if other != turn and (held[other] or self._receive(other)):
                    raise RuntimeError(
                        "The workers disagree on the number of batches. The stages before distribute_even must give "
                        "the same rows in the same order in every process."
                    )
        finally:
            self._tell_all("stop")

    def _tell_all(self, *message: Any) -> None:
        for worker in self._workers:
            with suppress(OSError):  # a dead worker is reported when its items are missed
                worker.connection.send(message)

    def _receive(self, number: int) -> list[Any]:
        """A worker's next items, or none at the end of its lane."""
        worker = self._workers[number]
        while True:
            check_cancelled()
            ready = wait([worker.connection, *(each.process.sentinel for each in self._workers)], 0.05)
            for other, each in enumerate(self._workers):
                if each.process.sentinel in ready:
                    raise self._death(other)
            if not ready:
                continue
            try:
                ticket, kind, *message = worker.connection.recv()
                items = worker.slots[message[0]].read(message[1]) if kind == "items" and ticket == self._ticket else []
                if kind == "items":
                    worker.connection.send(("free", message[0]))
            except (EOFError, ConnectionError):
                raise self._death(number) from None
            if ticket != self._ticket:  # left over from an epoch that the user broke off
                continue
            if kind == "error":
                raise cloudpickle.loads(message[0]) from WorkerTraceback(f"in worker {number}\n\n{message[1]}")
            return self._collator.split(self._watch.see(items)) if isinstance(items, BatchGroup) else items

    def _death(self, number: int) -> RuntimeError:
        process = self._workers[number].process
        process.join(_EXIT_S)
        code = process.exitcode or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        hint = "Its own message, if any, stands above."
        if code == -signal.SIGKILL:
            hint = "If the machine ran out of memory, use fewer workers or a smaller chunk_shuffle(window_bytes=)."
        return RuntimeError(f"Worker {number} (pid {process.pid}) {how}. {hint}")


def _shut_down(workers: list[_Worker], owner: int) -> None:
    if os.getpid() != owner:
        return
    for worker in workers:
        with suppress(OSError):
            worker.connection.send(("exit",))
    deadline = time.monotonic() + _EXIT_S
    for worker in workers:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()
        worker.process.join()
        worker.connection.close()
        for slot in worker.slots:
            slot.close()
    workers.clear()
