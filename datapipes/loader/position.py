"""A loader's place in its epochs, counted as the user takes batches."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from dataclasses import replace
from typing import Any

from datapipes.errors import whole_number
from datapipes.loader.basis import Basis, Prepare
from datapipes.loader.epochs import EpochRequest, PipeEpochs, Progress, SavedPosition
from datapipes.loader.state import from_state, to_state
from datapipes.plan.dealing import Leg
from datapipes.plan.epoch import Choices, PlannedEpoch
from datapipes.run.epoch import Epoch
from datapipes.run.prepared import Prepared
from datapipes.run.revision import AS_IT_IS


class Position:
    """Where the last loop got to, and where the next one starts. Each adapter of the engine has its own."""

    def __init__(self) -> None:
        self.basis: Basis | None = None  # until the pipe has been looked at, or a state loaded
        self.chosen = False  # whether the user has named the epoch of the next loop
        self._names_ended_epoch = False
        self._is_new = True  # until it loops, or is given an epoch or a state, it is wherever the pipe is
        self._next: SavedPosition | None = SavedPosition()  # None where it follows from the last loop
        self._progress: Progress | None = None  # of the last loop, unless the user has moved the position since
        self._followed = EpochRequest()

    def upcoming(self) -> SavedPosition:
        """Where the next loop starts. A `break` ends an epoch, unless that was restored, or only peeked at."""
        if self._next is not None:
            return self._next
        last = self._progress
        assert last is not None
        if last.is_peek:
            return last.start
        return last.saved() if last.start.restored else SavedPosition(last.epoch.number + 1)

    def in_loop(self) -> bool:
        """Whether a loop is running, and the position is still in it."""
        return self._progress is not None and self._progress.in_loop

    def current(self) -> SavedPosition:
        """The start of the loop that is running, or else of the next."""
        return self._progress.start if self._progress and self.in_loop() else self.upcoming()

    @property
    def choices(self) -> Choices:
        """Those of the last epoch that began."""
        return Choices() if self.basis is None else self.basis.choices

    def planned(self, position: SavedPosition) -> PlannedEpoch:
        return PlannedEpoch(position.epoch, position.legs, self.basis.choices_at(position) if self.basis else Choices())

    def pipe_now(self, prepare: Prepare) -> Prepared:
        """As the loop that is running has it, or else the next. An epoch keeps the sources that it began with."""
        has_begun = self.upcoming().legs or self.in_loop()
        return self.basis.as_it_was(prepare) if self.basis and has_begun else prepare(AS_IT_IS)

    def state(self, unlearnt: int = 0) -> dict[str, Any]:
        """After the batches taken, less the last `unlearnt` ones."""
        return to_state(self._progress.saved(unlearnt) if self._progress else self.upcoming(), self.basis)

    def load(self, state: Any, prepare: Prepare | None = None) -> None:
        """Without `prepare`, the state is held against the data when the next loop starts."""
        saved, basis = from_state(state)
        if prepare and basis:
            basis.check(saved, prepare)
            basis = replace(basis, checks=basis.as_it_was(prepare).checks()) if saved.legs else basis
        self._move_to(saved)
        self.basis = basis

    def set_epoch(self, epoch: int) -> None:
        epoch = whole_number("epoch", epoch, 0)
        due = self.upcoming()
        keeps_restored = due.restored and epoch <= due.epoch
        if keeps_restored and epoch < due.epoch - due.at_last_batch:
            raise ValueError(
                f"set_epoch({epoch}) would give up the restored position, which is in epoch {due.epoch}. Count your "
                'epochs from state["epoch"]. To start again, build a new loader, and give it no state.'
            )
        self._move_to(due if keeps_restored else SavedPosition(epoch))
        self.chosen = True
        self._names_ended_epoch = keeps_restored and epoch < due.epoch

    def hold(self) -> None:
        """Keep the position as a restored one is kept, through `set_epoch` and `break`."""
        self._move_to(replace(self.upcoming(), restored=True))

    def restart(self, legs: tuple[Leg, ...] = ()) -> None:
        """Let the next loop run its epoch as any other, from the start. With `legs` of no steps, it is as it began."""
        self._move_to(SavedPosition(self.upcoming().epoch, legs))

    def taken(self) -> int:
        """The items of the last loop."""
        return self._progress.taken - self._progress.epoch.legs[-1].steps if self._progress else 0

    def start_at(self, epoch: int) -> None:
        """A trainer's epoch never takes a position back: it may be one off from that of a restored state."""
        if (self._is_new and not self.chosen) or epoch > self.upcoming().epoch:
            self.set_epoch(epoch)

    def take_ended_epoch(self) -> bool:
        """Whether the next loop is empty, since `set_epoch` named a restored epoch with no step left."""
        if not self._names_ended_epoch:
            return False
        self._names_ended_epoch = self.chosen = False
        return True

    def catch_up(self, epoch: int) -> None:
        if epoch > self.upcoming().epoch:
            self._move_to(SavedPosition(epoch))

    def go_on(self) -> None:
        """Let the next loop start where the last one stopped, unless the user has moved the position since."""
        if self._progress is not None:
            self._move_to(self._progress.saved())

    def follow(self, epochs: PipeEpochs) -> None:
        """Take a new `set_epoch` on the pipe, or the pipe's epoch if there is no other yet."""
        pipe_epoch = epochs.count_loops()
        if self._is_new:
            self._next = SavedPosition(pipe_epoch)
            self.chosen = epochs.is_named
        elif epochs.request != self._followed:
            self.set_epoch(epochs.request.epoch)
        self._followed = epochs.request

    def overrule(self, epochs: PipeEpochs) -> None:
        """What has just been set here counts for more than an earlier `set_epoch` on the pipe."""
        self._followed = epochs.request

    def next_epoch(self, prepare: Prepare, leg: Leg, rank: int) -> Epoch:
        """That of the next loop, on the topology of `leg`."""
        due = self.upcoming()
        if self.basis:
            self.basis.check(due, prepare)
        pipe = self.basis.as_it_was(prepare) if self.basis and due.legs else prepare(AS_IT_IS)
        epoch = pipe.epoch(self.planned(due), leg, rank)
        self.basis = replace(Basis.of(pipe), choices=epoch.choices, revision=epoch.revision)
        if due.legs and not self.chosen and pipe.steps(epoch) == epoch.legs[-1].steps:
            self._move_to(SavedPosition(due.epoch + 1))  # this topology leaves the epoch no step
            return self.next_epoch(prepare, leg, rank)
        return epoch

    def begin(self, epoch: Epoch, steps: int | None, epochs: PipeEpochs) -> Progress:
        progress = Progress(self.upcoming(), epoch, steps, epoch.legs[-1].steps)
        self._move_to(None)
        self._progress = progress
        epochs.begin(progress)
        return progress

    def count(self, progress: Progress, lists: Iterable[list[Any]]) -> Generator[Any, None, None]:
        """Hand out an epoch's items."""
        progress.in_loop = True
        try:
            for items in lists:
                for item in items:
                    progress.taken += 1
                    self._progress = progress
                    yield item
        finally:
            progress.in_loop = False
        progress.steps = progress.taken
        progress.finished = True

    def _move_to(self, position: SavedPosition | None) -> None:
        self._next = position
        self._progress = None
        self._is_new = self.chosen = self._names_ended_epoch = False
