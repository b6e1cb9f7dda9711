"""The life of a worker process.

The main process sends ("epoch", ticket, epoch), ("free", slot), ("stop",) and ("exit",). The worker answers
(ticket, "items", slot, size, notes), (ticket, "end") and (ticket, "error", error, traceback). A ticket numbers a loop,
so that answers from one that was broken off can be told apart.
"""

from __future__ import annotations

import multiprocessing
import os
import queue
import random
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa
import torch

from datapipes.loader.after_sink import AfterSink, through
from datapipes.loader.processes import end_with_parent
from datapipes.loader.step_order import Numbered
from datapipes.loader.transport import Slot
from datapipes.plan.hashing import Use, key
from datapipes.run.epoch import Epoch
from datapipes.threads import Cancelled, cancelled_by, check_cancelled

_LONGEST_HOLD_S = 0.02


class Cargo:
    """The pipe on its way to a worker. Under spawn it goes by cloudpickle, so that lambdas arrive."""

    def __init__(self, after_sink: AfterSink | bytes) -> None:
        self._after_sink = after_sink

    def __reduce__(self) -> tuple[Any, ...]:
        return Cargo, (cloudpickle.dumps(self._after_sink),)

    def open(self) -> AfterSink:
        if isinstance(self._after_sink, bytes):
            self._after_sink = cloudpickle.loads(self._after_sink)
        assert isinstance(self._after_sink, AfterSink)
        return self._after_sink


def run_worker(cargo: Cargo, worker: int, workers: int, connection: Connection, slots: list[Slot]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process decides what Ctrl-C means
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    end_with_parent()
    torch.set_num_threads(1)
    pa.set_cpu_count(1)
    epochs: queue.SimpleQueue[tuple[int, Epoch, threading.Event] | None] = queue.SimpleQueue()
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for slot in range(len(slots)):
        free.put(slot)
    threading.Thread(target=_listen, args=(connection, epochs, free), daemon=True).start()
    while (request := epochs.get()) is not None:
        ticket, epoch, stop = request
        try:
            with cancelled_by(stop), closing(_payloads(cargo.open(), epoch, worker, workers)) as payloads:
                for payload in payloads:
                    slot = _wait_for_slot(free)
                    connection.send((ticket, "items", slot, slots[slot].write(payload), epoch.clock.take()))
            connection.send((ticket, "end"))
        except Cancelled:
            pass
        except Exception as error:
            with suppress(OSError):
                connection.send((ticket, "error", _portable(error), traceback.format_exc()))


def _listen(connection: Connection, epochs: queue.SimpleQueue[Any], free: queue.SimpleQueue[int]) -> None:
    parent = multiprocessing.parent_process()
    parent_pid = os.getppid()
    stop = threading.Event()
    assert parent is not None
    while parent.is_alive() and os.getppid() == parent_pid:  # a sibling may hold the connection open
        if not wait([connection], 0.5):
            continue
        try:
            kind, *message = connection.recv()
        except (EOFError, OSError):
            break
        if kind == "free":
            free.put(message[0])
            continue
        stop.set()
        stop = threading.Event()
        if kind != "stop":
            epochs.put((*message, stop) if kind == "epoch" else None)
    os._exit(0)


def _wait_for_slot(free: queue.SimpleQueue[int]) -> int:
    while True:
        check_cancelled()
        with suppress(queue.Empty):
            return free.get(timeout=0.02)


def _portable(error: Exception) -> bytes:
    try:
        data: bytes = cloudpickle.dumps(error)
        cloudpickle.loads(data)
    except Exception:
        data = cloudpickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
    return data


def _payloads(after_sink: AfterSink, epoch: Epoch, worker: int, workers: int) -> Generator[Any, None, None]:
    """Groups, or whatever the stages after the sink make of their batches."""
    pipe_seed = after_sink.engine.prepared().identity["seed"]
    seed = key(pipe_seed, Use.WORKERS, epoch.number, epoch.rank, worker, epoch.legs[-1].steps)
    random.seed(seed)
    np.random.seed(seed >> 32)
    torch.default_generator.manual_seed(seed)
    if not after_sink.in_worker:
        yield from after_sink.engine.groups(epoch, worker, workers)
        return
    most = 1  # items to send at once: as many as the last group had
    steps = deque[int]()  # of the batches that are in the stages

    def noting_steps() -> Iterator[list[Any]]:
        nonlocal most
        for batches in numbered:
            most = len(batches.steps)
            steps.extend(batches.steps)
            yield batches.items

    with (
        closing(after_sink.engine.numbered(epoch, worker, workers)) as numbered,
        closing(through(after_sink.in_worker, noting_steps(), epoch.clock)) as made,
    ):
        held = Numbered([], [])
        due = 0.0
        for item in made:
            held.steps.append(steps.popleft())
            held.items.append(item)
            if len(held.steps) >= most or time.monotonic() > due:
                yield held
                held = Numbered([], [])
                due = time.monotonic() + _LONGEST_HOLD_S
        if held.steps:
            yield held
