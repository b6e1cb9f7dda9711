"""The engine's adapter with workers of our own, and a state."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from inspect import GEN_CLOSED, GEN_SUSPENDED, getgeneratorstate
from itertools import chain
from typing import Any

from torch.utils.data import IterDataPipe
from typing_extensions import Self

from datapipes.errors import whole_number
from datapipes.loader.after_sink import split_pipe, through
from datapipes.loader.basis import Basis
from datapipes.loader.devices import checked_device, on_device
from datapipes.loader.epochs import Progress
from datapipes.loader.pinning import pinner
from datapipes.loader.position import Position
from datapipes.loader.read_ahead import read_ahead
from datapipes.loader.stats import LoaderStats, Tally
from datapipes.loader.workers import Workers
from datapipes.run.epoch import Epoch
from datapipes.timing import Clock


class PlainLoader:
    """All of `dp.Loader` that knows of no other library."""

    def __init__(self, pipe: IterDataPipe[Any], num_workers: int, pin_memory: bool, context: Any, device: Any) -> None:
        self._after_sink = split_pipe(pipe)
        self._engine = self._after_sink.engine
        self._workers = whole_number("num_workers", num_workers, 0)
        self._device = checked_device(device)
        self._pin_memory = pin_memory or (self._device is not None and self._device.type == "cuda")
        self._tally = Tally()
        self._context = context
        self._running: Workers | None = None
        self._iteration: Callable[[], Generator[Any, None, None] | None] = _no_iteration
        self._position = Position()
        self._stepped = False  # whether `steps` began the last iteration, so that the next goes on from it
        self._has_skipped = False  # since the last iteration began
        self._kept: Generator[Any, None, None] | None = None  # that iteration, between two calls

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next one. A restored epoch keeps its position, and one before it is refused."""
        self._position.set_epoch(epoch)
        self._position.overrule(self._engine.epochs)

    def __iter__(self) -> Iterator[Any]:
        return chain(self._new_iteration(), _unless_replaced(self, self._iteration))

    def steps(self, n: int) -> Iterator[Any]:
        """This rank's next `n` batches, across epochs. The next call, or a `for` loop, goes on from the last one taken.

        Example:
            >>> for batch in loader.steps(total_steps - steps_done):
            ...     train_on(batch)
        """
        return (self._next_step() for _ in range(whole_number("n", n, 0)))

    def skip(self, n: int) -> None:
        """Pass over the next `n` steps without reading them, also across epochs. All ranks must make the call.

        A loop that is running goes on after them, or ends if they reach the end of its epoch. As after
        `load_state_dict`, neither `set_epoch` nor `break` gives up the rest of the epoch that they end in.
        """
        position = self._position
        if not whole_number("n", n, 0):
            return
        position.follow(self._engine.epochs)
        if self._engine.is_indexed and (self._stepped or position.in_loop()):
            position.go_on()
        ranks = self._engine.ranks()
        self._engine.settle(position, ranks)
        self._engine.skip(position, n, ranks, self._workers, self._engine.epochs)
        position.hold()
        self._has_skipped = True

    def stats(self) -> LoaderStats:
        """A printable report on this rank's loops so far: their wait, each stage's time, and what to change."""
        return self._tally.stats()

    def close(self) -> None:
        """Stop the workers. The next epoch, if there is one, starts new ones."""
        self._end_iteration()
        self._stop_workers()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the same next epoch, and starts workers of its own."""
        return {**vars(self), "_running": None, "_kept": None, "_tally": Tally(), "_iteration": _no_iteration}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _state(self, unlearnt: int) -> dict[str, Any]:
        self._position.follow(self._engine.epochs)
        self._position.basis = self._position.basis or Basis.of(self._engine.prepared())
        return self._position.state(unlearnt)

    def _load(self, state: Mapping[str, Any]) -> None:
        self._position.load(state, self._engine.prepared)
        self._position.overrule(self._engine.epochs)
        if (iteration := self._iteration()) is not None and getgeneratorstate(iteration) == GEN_SUSPENDED:
            self._end_iteration()

    def _next_step(self) -> Any:
        self._position.follow(self._engine.epochs)
        if self._kept is not None and self._position.in_loop():
            for item in self._kept:
                return item
        while True:  # a restored epoch may have no step left
            self._kept = self._new_iteration()
            self._stepped = True
            for item in self._kept:
                return item

    def _new_iteration(self) -> Generator[Any, None, None]:
        self._end_iteration()
        if self._stepped:
            self._position.follow(self._engine.epochs)
            self._position.go_on()
        self._kept = None
        self._stepped = False
        # Both references are weak, so that the reading stops at once on `break`, and when the loader is dropped.
        iteration = PlainLoader._iterate(weakref.proxy(self))
        self._iteration = weakref.ref(iteration)
        return iteration

    def _end_iteration(self) -> None:
        if (iteration := self._iteration()) is not None and getgeneratorstate(iteration) != GEN_CLOSED:
            iteration.close()
            self._iteration = _no_iteration

    def _stop_workers(self) -> None:
        if self._running is not None:
            self._running.close()
            self._running = None

    def _begin(self) -> Progress:
        epoch, steps = self._engine.start(self._position, self._engine.ranks(), self._workers)
        return self._position.begin(replace(epoch, clock=Clock(on=True)), steps, self._engine.epochs)

    def _iterate(self) -> Generator[Any, None, None]:
        while (yield from PlainLoader._until_moved(self)):  # a bound method would hold the loader, not its proxy
            pass

    def _until_moved(self) -> Generator[Any, None, bool]:
        """Returns whether the user's loop goes on from another position."""
        position = self._position
        position.follow(self._engine.epochs)
        if position.take_ended_epoch():
            return False
        is_named = position.chosen
        self._has_skipped = False
        progress = self._begin()
        try:
            with closing(self._tally.watch(self._item_lists(progress.epoch), progress)) as lists:
                items = position.count(progress, _finding_end(lists, progress) if progress.steps is None else lists)
                with closing(items):
                    for item in items:
                        yield item
                        if self._has_skipped:
                            break
        except Exception:
            self._iteration = _no_iteration
            self._stop_workers()
            raise
        goes_on = self._has_skipped and position.upcoming().epoch == progress.epoch.number
        was_over = progress.taken == progress.epoch.legs[-1].steps and not is_named  # only a stream finds that so late
        return goes_on or was_over

    def _item_lists(self, epoch: Epoch) -> Generator[list[Any], None, None]:
        pin = pinner(self._pin_memory, self._device)
        if self._workers:
            self._running = self._running or Workers(self._after_sink, self._workers, self._context)
            lists = self._running.run(epoch)
            stages = self._after_sink.in_main
        else:
            lists = self._engine.batch_lists(epoch)
            stages = self._after_sink.stages
        if pin and not stages:
            lists = _pinned(lists, pin)
        if self._workers or self._engine.wants_threads(epoch):
            lists = read_ahead(lists)
        if stages:
            lists = ([item] for item in through(stages, lists, epoch.clock))
        lists = _pinned(lists, pin) if pin and stages else lists
        return lists if self._device is None else on_device(lists, self._device)


def _finding_end(lists: Iterable[list[Any]], progress: Progress) -> Generator[list[Any], None, None]:
    """A stream has no len(), so look ahead to know its last batch when it is handed out."""
    held: list[Any] = []
    for items in lists:
        yield held
        held = items
    progress.steps = progress.taken + len(held)
    yield held


def _no_iteration() -> None:
    return None


def _unless_replaced(loader: PlainLoader, iteration: object) -> Iterator[Any]:
    """An iterator that was closed for a newer one must not look like an epoch that has ended."""
    if loader._iteration is not iteration:
        raise RuntimeError(
            "This iterator was ended by an error, a newer one, close() or load_state_dict(). Start a new loop."
        )
    yield from ()


def _pinned(lists: Generator[list[Any], None, None], pin: Callable[[Any], Any]) -> Generator[list[Any], None, None]:
    with closing(lists):
        for items in lists:
            yield [pin(item) for item in items]
