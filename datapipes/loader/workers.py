"""The main process's end of its workers."""

from __future__ import annotations

import multiprocessing
import os
import signal
import time
import weakref
from collections.abc import Generator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle

from datapipes.collate.drift import DriftWatch
from datapipes.collate.group import BatchGroup
from datapipes.loader.after_sink import AfterSink
from datapipes.loader.processes import fork_hazard, forks, without_main_script
from datapipes.loader.step_order import Numbered, in_step_order, uneven_workers
from datapipes.loader.transport import Slot
from datapipes.loader.worker import Cargo, run_worker
from datapipes.run.epoch import Epoch
from datapipes.timing import Clock
from datapipes.waits import Wait

_SLOTS = 4
_EXIT_S = 1.0
_QUIET_S = 60
_PATIENCE_S = 3600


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
        avoids_fork = context is None and forks(None) and fork_hazard(after_sink.engine.pipe, *after_sink.in_worker)
        context = "spawn" if avoids_fork else context
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        self._workers: list[_Worker] = []
        self._ticket = 0
        self._watch = DriftWatch()
        self._engine = after_sink.engine
        self._clock = Clock()  # of the loop
        self._patience_s = float(os.environ.get("DATAPIPES_WORKER_SECONDS", _PATIENCE_S))
        self.close = weakref.finalize(self, _shut_down, self._workers, os.getpid())
        for number in range(workers):
            ours, theirs = context.Pipe()
            slots = [Slot() for _ in range(_SLOTS)]
            process = context.Process(
                target=run_worker, args=(Cargo(after_sink), number, workers, theirs, slots), daemon=True
            )
            with without_main_script() if avoids_fork else nullcontext():
                process.start()
            theirs.close()
            self._workers.append(_Worker(process, ours, slots))

    def run(self, epoch: Epoch) -> Generator[list[Any], None, None]:
        """The epoch's items in the order of their steps, several at a time."""
        self._ticket += 1
        self._clock = epoch.clock
        workload = epoch.workload
        ended = set[int]()

        def receive(step: int) -> Numbered | None:
            worker = workload.worker_of(step)
            if (received := self._receive(worker)) is None:
                ended.add(worker)
            return received

        self._tell_all("epoch", self._ticket, epoch)
        try:
            yield from in_step_order(receive, epoch.legs[-1].steps, makers=workload.workers)
            if any(self._receive(other) for other in range(workload.workers) if other not in ended):  # or an error
                raise uneven_workers()
        finally:
            self._tell_all("stop")

    def _tell_all(self, *message: Any) -> None:
        for worker in self._workers:
            with suppress(OSError):  # a dead worker is reported when its items are missed
                worker.connection.send(message)

    def _receive(self, number: int) -> Numbered | None:
        """A worker's next items, or None at the end of its epoch."""
        worker = self._workers[number]
        name = f"worker {number} (pid {worker.process.pid})"
        waiting = Wait(lambda: f"a batch from {name}", quiet_s=_QUIET_S)
        while True:
            if waiting.tick() > self._patience_s:
                raise RuntimeError(
                    f"There has been no batch from {name} for {self._patience_s:.0f} s. If a map hangs only in "
                    'workers, pass multiprocessing_context="spawn". If it is slow, raise DATAPIPES_WORKER_SECONDS.'
                )
            sentinels = [other.process.sentinel for other in self._workers]
            ready = wait([worker.connection, *sentinels], 0.05)
            if ended := [sentinel for sentinel in sentinels if sentinel in ready]:
                raise self._death(sentinels.index(ended[0]))
            if not ready:
                continue
            try:
                ticket, kind, *message = worker.connection.recv()
                items = None
                if kind == "items":
                    slot, size, notes = message
                    if ticket == self._ticket:
                        items = worker.slots[slot].read(size)
                        self._clock.note(*notes)
                    worker.connection.send(("free", slot))
            except (EOFError, ConnectionError):
                raise self._death(number) from None
            if ticket != self._ticket:  # left over from an epoch that the user broke off
                continue
            if kind == "error":
                error, traceback = message
                raise cloudpickle.loads(error) from WorkerTraceback(f"in worker {number}\n\n{traceback}")
            if isinstance(items, BatchGroup):
                return self._engine.split(self._watch.see(items), self._clock)
            return items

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
