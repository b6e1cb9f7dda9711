"""The engine behind `dp.Loader` and `dp.ReadingService`."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.errors import whole_number
from datapipes.runtime.job import Job
from datapipes.runtime.pinning import pinner
from datapipes.runtime.pool import Pool
from datapipes.runtime.sink import GROUPS_AHEAD
from datapipes.runtime.stream import Stream
from datapipes.runtime.tail import split_pipe, through
from datapipes.threads import ahead


class Loader:
    """Iterates a pipe that has a `distribute_even` stage, with read-ahead and persistent workers.

    Args:
        pipe: The pipe. One-to-one stages such as `.map(fn)` may follow its sink, and run in the workers.
        num_workers: Worker processes of this rank. With none, threads of this process do the reading.
        pin_memory: Put tensors into page-locked memory.
        multiprocessing_context: "fork", "spawn", "forkserver" or a context. By default, Python's.

    Example:
        >>> loader = dp.Loader(pipe, num_workers=4)
        >>> for epoch in range(10):
        ...     for batch in loader:
        ...         train_on(batch)
    """

    def __init__(
        self,
        pipe: IterDataPipe[Any],
        num_workers: int = 0,
        *,
        pin_memory: bool = False,
        multiprocessing_context: Any = None,
    ) -> None:
        self._tail = split_pipe(pipe)
        self._workers = whole_number("num_workers", num_workers, 0)
        self._pin_memory, self._context = pin_memory, multiprocessing_context
        self._pool: Pool | None = None
        self._iteration: Callable[[], Generator[Any, None, None] | None] = _no_iteration
        self._times_asked = 0
        self._epoch = 0

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same on every rank."""
        return len(self._tail.sink)

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next one. Epochs count up by themselves, so this is rarely needed."""
        self._times_asked = self._tail.sink._times_asked
        self._epoch = whole_number("epoch", epoch, 0)

    def __iter__(self) -> Iterator[Any]:
        self._end_iteration()
        iteration = self._iterate()
        self._iteration = weakref.ref(iteration)  # weak, so that `break` stops the reading at once
        return chain(iteration, _unless_replaced(self, self._iteration))

    def close(self) -> None:
        """Stop the workers. The next epoch, if there is one, starts new ones."""
        self._end_iteration()
        self._stop_workers()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the same next epoch, and starts workers of its own."""
        return {**vars(self), "_pool": None, "_iteration": _no_iteration}

    def __enter__(self) -> Loader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _end_iteration(self) -> None:
        if (iteration := self._iteration()) is not None and iteration.gi_frame is not None:  # type: ignore[attr-defined]
            iteration.close()
            self._iteration = _no_iteration

    def _stop_workers(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None

    def _iterate(self) -> Generator[Any, None, None]:
        sink = self._tail.sink
        if sink._times_asked != self._times_asked:
            self.set_epoch(sink._asked_epoch)
        ranks = sink._ranks()
        job = sink._start(ranks, lambda: sink._fresh_job(self._epoch, ranks, self._workers))
        self._epoch += 1
        try:
            with closing(self._item_lists(job)) as lists:
                for items in lists:
                    yield from items
        except Exception:
            self._stop_workers()
            raise

    def _item_lists(self, job: Job) -> Generator[list[Any], None, None]:
        sink, pin = self._tail.sink, pinner(self._pin_memory)
        if self._workers:
            self._pool = self._pool or Pool(self._tail, self._workers, self._context)
            lists, stages = self._pool.run(job), self._tail.in_main
        else:
            lists, stages = sink._batch_lists(job, 0, 0), self._tail.in_worker + self._tail.in_main
        if pin and not stages:
            lists = _pinned(lists, pin)
        if self._workers or not isinstance(sink._supply(), Stream):
            lists = ahead(lists, GROUPS_AHEAD)
        if stages:
            lists = ([item] for item in through(stages, lists))
        return _pinned(lists, pin) if pin and stages else lists


def _no_iteration() -> None:
    return None


def _unless_replaced(loader: Loader, iteration: object) -> Iterator[Any]:
    """An iterator that was closed for a newer one must not look like an epoch that has ended."""
    if loader._iteration is not iteration:
        raise RuntimeError("This iterator was ended by a newer one, or by close(). A loader serves one at a time.")
    yield from ()


def _pinned(lists: Generator[list[Any], None, None], pin: Callable[[Any], Any]) -> Generator[list[Any], None, None]:
    with closing(lists):
        for items in lists:
            yield [pin(item) for item in items]
