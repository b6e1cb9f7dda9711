"""The one place where an epoch is started or resumed. The sink, `Loader` and `ReadingService` are its adapters."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import astuple, dataclass, replace
from operator import sub
from typing import Any

import torch
from torch.utils.data import IterDataPipe

from datapipes.collate.collator import Collator
from datapipes.collate.drift import DriftWatch
from datapipes.collate.group import Batch, BatchGroup
from datapipes.errors import listed, warn
from datapipes.loader.epochs import PipeEpochs
from datapipes.loader.position import Position
from datapipes.loader.step_order import Numbered, in_step_order
from datapipes.plan.dealing import Leg
from datapipes.plan.epoch import PlannedEpoch
from datapipes.ranks.agreement import agree
from datapipes.ranks.group import current_group
from datapipes.ranks.meeting import preparing
from datapipes.ranks.topology import Ranks, find_ranks, reading_threads
from datapipes.run.epoch import Epoch
from datapipes.run.indexed import Indexed
from datapipes.run.prepared import Prepared
from datapipes.run.revision import AS_IT_IS, Revision
from datapipes.stream.graph import own_stages
from datapipes.stream.stage import recipe_of
from datapipes.stream.stream import Stream
from datapipes.timing import COLLATING, Clock, Made


@dataclass(frozen=True)
class SinkSettings:
    """The arguments of `distribute_even`."""

    batch_size: int
    uneven: str
    collator: Collator
    rank: int | None
    world_size: int | None
    virtual_ranks: int | None = None


class Engine:
    """One for each sink. It holds no position: each adapter brings its own."""

    def __init__(self, pipe: IterDataPipe[Any], settings: SinkSettings, epochs: PipeEpochs) -> None:
        self.pipe = pipe
        self.settings = settings
        self.epochs = epochs
        recipe = recipe_of(pipe)
        self._recipe = recipe and replace(recipe, virtual_ranks=settings.virtual_ranks)
        self._prepared: dict[Revision, Prepared] = {}

    @property
    def is_indexed(self) -> bool:
        """If not, third-party stages run in the pipe, which may rely on their thread or on global random state."""
        return self._recipe is not None

    @property
    def masks_rows(self) -> bool:
        """Whether batches have a `row_mask`."""
        return self.settings.uneven == "pad" or bool(self._recipe and self._recipe.skips_rows())

    def with_batch_size(self, batch_size: int) -> Engine:
        changed = copy.copy(self)
        changed.settings = replace(self.settings, batch_size=batch_size)
        return changed

    def wants_threads(self, epoch: Epoch) -> bool:
        """A loop that drives a GPU waits for it in each step, so a thread can work meanwhile."""
        pipe = self._prepare(epoch.revision)
        return pipe.wants_threads or (pipe.allows_threads and torch.cuda.is_initialized())

    def ranks(self, strict: bool = True) -> Ranks:
        return find_ranks(self.settings.rank, self.settings.world_size, strict=strict)

    def prepared(self, revision: Revision = AS_IT_IS) -> Prepared:
        """Not every rank needs to make the call. Batch sizes may still be unknown."""
        with preparing(report_failure=self.settings.rank is None):
            return self._prepare(revision)

    def indexed(self) -> Indexed:
        prepared = self.prepared()
        assert isinstance(prepared, Indexed)
        return prepared

    def settle(self, position: Position, ranks: Ranks) -> None:
        """Find batch sizes that take a probe. All ranks must make the call."""
        if self._recipe and (batching := self._recipe.batching):
            pipes: tuple[Callable[[], Any], ...] = (self._prepare, lambda: position.pipe_now(self._prepare))
            for pipe in pipes:
                batching.settle(ranks, position.choices, lambda: pipe().batcher)  # noqa: B023

    def forget_files(self) -> None:
        """Look at them anew, as a pipe from a pickle must."""
        self._prepared.clear()
        for stage in own_stages(self.pipe):
            if stage._source is not None:
                stage._source.forget()

    def steps(self, position: Position, ranks: Ranks, wants_next: Callable[[], bool] = lambda: False) -> int:
        """Of the whole epoch that is running, or else of the next. `wants_next` is asked only if that matters."""
        if not self.is_indexed:
            raise TypeError(
                "This pipe has no len(): that needs shard_files, a parser, and only stages of datapipes "
                "before distribute_even."
            )
        self.settle(position, ranks)
        pipe = position.pipe_now(self.prepared)
        start = position.upcoming() if pipe.steps_vary() and wants_next() else position.current()
        return pipe.steps(pipe.epoch(position.planned(replace(start, legs=())), self._leg(ranks, 1), ranks.rank)) or 0

    def steps_left(self, position: Position, ranks: Ranks, workers: int) -> int:
        """Those of the next loop, in a pipe that has a `len()`."""
        epoch = self.next_epoch(position, ranks, workers)
        return (self._prepare(epoch.revision).steps(epoch) or 0) - epoch.legs[-1].steps

    def skip(self, position: Position, count: int, ranks: Ranks, workers: int, epochs: PipeEpochs) -> None:
        """Move the position as if so many steps had been taken. `epochs` learns of those that begin."""
        if not self.is_indexed:
            raise TypeError(
                "Steps can only be skipped with an index of the rows. Add .cache_chunks(path) after the third-party "
                "stages, or take the batches with loader.steps(n) and drop them."
            )
        while count:
            epoch = self.next_epoch(position, ranks, workers)
            steps = self._checked_steps(position, epoch) or 0
            progress = position.begin(epoch, steps, epochs)
            skipped = min(count, steps - progress.taken)
            count -= skipped
            progress.taken += skipped
            progress.finished = progress.taken == steps
            position.go_on()

    def next_epoch(self, position: Position, ranks: Ranks, workers: int) -> Epoch:
        """With no check against the other ranks."""
        position.follow(self.epochs)
        return position.next_epoch(self._prepare, self._leg(ranks, workers), ranks.rank)

    def start(self, position: Position, ranks: Ranks, workers: int) -> tuple[Epoch, int | None]:
        """Get ready for the next epoch, in the main process. Gives the steps of its last leg too, if they are known."""
        self.settle(position, ranks)
        started = []

        def settings() -> dict[str, Any]:
            epoch = self.next_epoch(position, ranks, workers)
            pipe = self._prepare(epoch.revision)
            pipe.fill_copies()
            steps = self._checked_steps(position, epoch)
            started.append((epoch, steps))
            if ranks.rank == 0:
                pipe.advise(epoch)
            return self._to_agree_on(epoch, ranks)

        group = current_group()
        position.follow(self.epochs)
        if group is None or ranks.count == 1:
            settings()
        elif self.epochs.agreed is None or self.epochs.agreed != settings():
            self.epochs.agreed = agree(group, ranks, self._listing, settings)
        return started[-1]

    def groups(self, epoch: Epoch, worker: int, workers: int) -> Generator[BatchGroup, None, None]:
        """One worker's batches, in the form that it sends them."""
        pipe = self._prepare(epoch.revision)
        with closing(pipe.batches(epoch, worker, reading_threads(workers))) as lane:
            for batches in lane:
                pipe.check_times(batches.chunks)
                groups = self.settings.collator.groups(batches, pipe.describe_row)
                for group in epoch.clock.timing_each(groups, self.settings.collator.name, COLLATING):
                    epoch.clock.note(Made(group.steps, list(map(sub, group.edges[1:], group.edges))))
                    yield group

    def numbered(self, epoch: Epoch, worker: int, workers: int) -> Generator[Numbered, None, None]:
        """One worker's batches, several at a time."""
        watch = DriftWatch()
        with closing(self.groups(epoch, worker, workers)) as groups:
            for group in groups:
                yield self.split(watch.see(group), epoch.clock)

    def split(self, group: BatchGroup, clock: Clock) -> Numbered:
        with clock.timing(self.settings.collator.name, COLLATING):
            return Numbered(group.steps, self.settings.collator.split(group))

    def batch_lists(
        self, epoch: Epoch, worker: int = 0, workers: int = 0, delivered: int = 0
    ) -> Generator[list[Batch], None, None]:
        """The batches of every `workers`-th step from `worker` on, since torch's loaders ask their workers in turn.

        Where those steps cut across virtual ranks, this worker has to make some that it leaves to others. It
        goes on after the `delivered` first ones.
        """
        *earlier, leg = epoch.legs
        first = leg.steps + (worker - leg.steps) % leg.workers + delivered * leg.workers
        if delivered:
            last_delivered = first - leg.workers
            leg = replace(leg, steps=last_delivered + 1)
        needed = math.gcd(leg.workers, epoch.workload.lanes)
        if needed < leg.workers and worker == 0:
            warn(
                f"This loader's {workers} workers do not divide the {epoch.workload.lanes} virtual rank(s) of a rank, "
                f"so they do {leg.workers // needed} times the work. Use dp.Loader(pipe), or num_workers={needed}."
            )
        epoch = replace(epoch, legs=(*earlier, replace(leg, workers=needed)))
        with closing(self.numbered(epoch, worker % needed, workers)) as made:
            kept = made if needed == leg.workers else (batches.only(worker, leg.workers) for batches in made)
            yield from in_step_order(lambda _: next(kept, None), first, leg.workers)

    def batch_at(self, number: int, step: int, ranks: Ranks, workers: int) -> Batch:
        """As if the epoch of this number were resumed at that step."""
        self.settle(Position(), self.ranks(strict=False))
        leg = self._leg(ranks, workers)
        epoch = self.indexed().epoch(PlannedEpoch(number), leg, ranks.rank)
        steps = self.indexed().steps(epoch)
        if step >= steps:
            raise IndexError(
                f"There is no step {step:,}: epoch {number} has {steps:,} on {ranks.count} rank(s), from 0."
            )
        return self._next_batch(replace(epoch, legs=(replace(leg, steps=step),)))

    def position_after(self, state: Any, steps: int, ranks: Ranks, workers: int) -> Position:
        """That of a loader which loads the state, and skips so many steps."""
        position = Position()
        position.load(state, self.prepared)
        position.overrule(self.epochs)
        self.settle(position, self.ranks(strict=False))
        self.skip(position, steps, ranks, workers, PipeEpochs())
        return position

    def batch_after(self, state: Any, step: int, ranks: Ranks, workers: int) -> Batch:
        position = self.position_after(state, step, ranks, workers)
        epoch = self.next_epoch(position, ranks, workers)
        self._checked_steps(position, epoch)
        return self._next_batch(epoch)

    def _next_batch(self, epoch: Epoch) -> Batch:
        """From the one lane that has it."""
        *earlier, leg = epoch.legs
        rank = epoch.rank
        if count := self.settings.virtual_ranks:
            step, rank = divmod(leg.steps * leg.ranks + rank, count)
            leg = replace(leg.as_planned(count), steps=step)
        epoch = replace(epoch, legs=(*earlier, leg), rank=rank, read_ahead=False)
        with closing(self.numbered(epoch, leg.steps % leg.workers, 0)) as made:
            return next(made).items[0]

    def _checked_steps(self, position: Position, epoch: Epoch) -> int | None:
        """Those of the epoch's last leg. A whole epoch with none is refused."""
        steps = self._prepare(epoch.revision).steps(epoch)
        if steps == 0 and not position.upcoming().legs:
            raise epoch.no_step_error()
        return steps

    def _prepare(self, revision: Revision = AS_IT_IS) -> Prepared:
        if revision not in self._prepared:
            self._prepared[revision] = Indexed(self._recipe, revision) if self._recipe else Stream(self.pipe, revision)
        return self._prepared[revision]

    def _listing(self) -> list[tuple[str, int]]:
        """The names and sizes of the files, which ranks compare before the long work of preparing."""
        inputs = self._recipe.inputs if self._recipe else ()
        return [entry for input in inputs for entry in input.source.listing()]

    def _to_agree_on(self, epoch: Epoch, ranks: Ranks) -> dict[str, Any]:
        """By its name in messages."""
        pipe = self._prepare()
        *earlier, leg = epoch.legs
        return {
            **pipe.identity,
            "checks": pipe.checks() if ranks.count > 1 else {},
            "epoch": epoch.number,
            "num_workers": leg.workers,
            "batch_size": leg.batch_size,
            "uneven": leg.uneven,
            "step": leg.steps,
            **pipe.settings(epoch),
            "history": list(map(astuple, earlier)),
            "the state's revision of the pipe": repr(epoch.revision),
        }

    def _leg(self, ranks: Ranks, workers: int) -> Leg:
        if (count := self.settings.virtual_ranks) and count % ranks.count:
            fitting = listed((str(divisor) for divisor in range(1, count + 1) if count % divisor == 0), 20)
            raise ValueError(
                f"{ranks.count} ranks cannot share virtual_ranks={count} evenly. Run on a number of ranks that divides "
                f"it ({fitting}), or between epochs set virtual_ranks to a multiple of {ranks.count}."
            )
        return Leg(ranks.count, max(workers, 1), self.settings.batch_size, self.settings.uneven)
