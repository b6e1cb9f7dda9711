"""A loader's place in its epochs, counted as the user takes batches."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace
from typing import Any

from datapipes.dataset.dataset import Dataset, EpochSpec
from datapipes.errors import warn, whole_number
from datapipes.loader.state import SavedPosition, check_same, from_state, to_state


@dataclass
class _Progress:
    job: EpochSpec
    steps: int | None  # of the job's last leg, once they are known
    taken: int
    shift: int
    left_loop: bool = False

    def position(self) -> SavedPosition:
        *earlier, leg = self.job.legs
        if self.taken == self.steps:
            return SavedPosition(self.job.epoch + 1, (), not self.left_loop, self.shift)
        legs = (*earlier, replace(leg, steps=self.taken)) if self.taken else tuple(earlier)
        return SavedPosition(self.job.epoch, legs, False, self.shift)


class Position:
    def __init__(self) -> None:
        self.data: dict[str, Any] | None = None  # the identity of the data and the settings, once it is known
        self.notes: dict[str, Any] = {}  # the supply's, on the last epoch
        self._next = SavedPosition()  # where the next loop starts
        self._progress: _Progress | None = None  # of the last loop, unless the user has moved the bookmark since
        self._user_counts = False  # whether the user has named the epoch that `_next` resumes

    def state(self) -> dict[str, Any]:
        return to_state(
            self._progress.position() if self._progress else self._next,
            {**self.data, "notes": self.notes} if self.notes and self.data else self.data,
        )

    def load(self, state: Any, supply: Dataset | None = None) -> None:
        """`supply` is prepared. Without one, the state is held against the data when the next loop starts."""
        position, data = from_state(state)
        notes = data.pop("notes", {}) if data else {}
        if supply is not None and data is not None:
            check_same(data, supply.identity())
            supply.adopt(notes)
        self.notes = notes
        self._next, self.data, self._progress, self._user_counts = position, data, None, False

    def set_epoch(self, epoch: int) -> None:
        epoch, due = whole_number("epoch", epoch, 0), self._next
        self._progress, self._user_counts = None, True
        if epoch + due.shift == due.epoch:
            return
        if due.at_last_batch and epoch + due.shift == due.epoch - 1:
            self._run_ahead(due.epoch)
        elif epoch == due.epoch:
            self._next = replace(due, shift=0)
        else:
            if due.legs:
                warn(
                    f"set_epoch({epoch}) gives up the restored position, which is in epoch {due.epoch}. To keep it, "
                    'count your epochs from state["epoch"].'
                )
            self._next = SavedPosition(epoch)

    def start_at(self, epoch: int) -> None:
        """A trainer's epoch counts only until there is a position: it may be one off from that of a restored state."""
        if self._next == SavedPosition() and not self._user_counts:
            self._next = SavedPosition(whole_number("epoch", epoch, 0))

    def _run_ahead(self, epoch: int) -> None:
        """The user asks for a finished epoch. Theirs now lag ours, or their next `set_epoch` would repeat one."""
        warn(
            f"set_epoch names the restored epoch, which has no step left, so the next loop runs epoch {epoch}, and "
            'later calls count on from there. To run no extra epoch, count your epochs from state["epoch"].'
        )
        self._next = SavedPosition(epoch, shift=self._next.shift + 1)

    def next_job(self, fresh: EpochSpec, supply: Dataset) -> EpochSpec:
        """The job of the next loop, on the topology of `fresh`. `supply` is prepared."""
        if self.data is not None:
            check_same(self.data, supply.identity())
        self.data = supply.identity()
        epoch, legs = self._next.epoch, self._next.legs
        self.notes = supply.notes(self.notes if legs else None)
        job = replace(
            fresh,
            epoch=epoch,
            sizes=tuple(self.notes.get("sizes", ())),
            long_runs=tuple(self.notes.get("long_runs", ())),
        )
        if not legs:
            return job
        job = replace(job, legs=legs if replace(legs[-1], steps=0) == fresh.legs[0] else legs + fresh.legs)
        if supply.steps(job) == job.legs[-1].steps:
            self.pass_over(job)
            return self.next_job(fresh, supply)
        return job

    def pass_over(self, job: EpochSpec) -> None:
        """A resumed epoch has no step left on this topology."""
        if self._user_counts:
            self._run_ahead(job.epoch + 1)
        self._next, self._user_counts = SavedPosition(job.epoch + 1, shift=self._next.shift), False

    def count(self, job: EpochSpec, steps: int | None, lists: Iterable[list[Any]]) -> Generator[Any, None, int]:
        """Hand out an epoch's items, and return how many there were."""
        progress = self._progress = _Progress(job, steps, job.legs[-1].steps, self._next.shift)
        self._next = SavedPosition(job.epoch + 1, shift=progress.shift)
        for items in lists if steps is not None else _finding_end(lists, progress):
            for item in items:
                progress.taken += 1
                self._progress = progress
                yield item
        progress.steps, progress.left_loop = progress.taken, True
        return progress.taken - job.legs[-1].steps


def _finding_end(lists: Iterable[list[Any]], progress: _Progress) -> Generator[list[Any], None, None]:
    """A stream has no len(), so look ahead to know its last batch when it is handed out."""
    held: list[Any] = []
    for items in lists:
        yield held
        held = items
    progress.steps = progress.taken + len(held)
    yield held
