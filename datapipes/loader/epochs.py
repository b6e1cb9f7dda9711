"""The epochs of a pipe, which all its loaders count together, and the progress of one loop."""

from __future__ import annotations

import uuid
import weakref
from dataclasses import dataclass, replace
from typing import Any

from datapipes.plan.dealing import Leg
from datapipes.run.epoch import Epoch

# In a row. Further ones count as epochs, or a program that only ever peeks would get one batch for good.
MOST_PEEKS = 3
_LIVE: weakref.WeakValueDictionary[str, PipeEpochs] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class SavedPosition:
    """Where the next batch comes from."""

    epoch: int = 0
    legs: tuple[Leg, ...] = ()  # none until the epoch has begun
    at_last_batch: bool = False  # of the epoch before, whose loop the user had not left yet
    restored: bool = False  # whether it lies in the epoch of a loaded state, with which loops go on until it has ended


@dataclass
class Progress:
    """Of one loop over an epoch."""

    start: SavedPosition
    epoch: Epoch
    steps: int | None  # of the last leg, once they are known
    taken: int
    peeks_before: int = 0  # the short loops on this pipe since the last longer one
    prefetched: int = 0  # the batches that a trainer holds, and has yet to train on
    in_loop: bool = False
    finished: bool = False

    @property
    def is_short(self) -> bool:
        """Whether it has taken no more than its first batch, as `next(iter(loader))` does."""
        return self.taken - self.epoch.legs[-1].steps <= 1 and self.taken != self.steps and not self.finished

    @property
    def is_peek(self) -> bool:
        return self.is_short and self.peeks_before < MOST_PEEKS

    def saved(self, unlearnt: int = 0) -> SavedPosition:
        """The position after the batches taken, less the last `unlearnt` ones."""
        *earlier, leg = self.epoch.legs
        taken = max(self.taken - unlearnt - (0 if self.finished else self.prefetched), leg.steps)
        if taken == self.steps:
            return SavedPosition(self.epoch.number + 1, at_last_batch=not self.finished)
        legs = (*earlier, replace(leg, steps=taken)) if taken else tuple(earlier)
        return replace(self.start, legs=legs, at_last_batch=False)


@dataclass(frozen=True)
class EpochRequest:
    """A call of `set_epoch` on a pipe, which its loaders learn of when they next look."""

    number: int = 0  # of such calls so far
    epoch: int = 0


class PipeEpochs:
    """Which epoch a new loader on a pipe runs. Copies of a pipe in one process share it, since DataLoader2 makes one.

    A peek leaves it as it is, so a rank that looks at a batch stays in step with the others.
    """

    def __init__(self, token: str | None = None) -> None:
        self.request = EpochRequest()
        self.is_named = False  # whether `request` still stands for the next loop
        self.agreed: Any = None  # what the ranks have compared, unless a loop has run since
        self._upcoming = 0
        self._last_loop: Progress | None = None  # unless it has been counted
        self._peeks = 0
        self._token = token or uuid.uuid4().hex
        _LIVE[self._token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self._token, vars(self))

    def count_loops(self) -> int:
        """Count the last loop, unless it is a peek. Returns the next epoch."""
        if (loop := self._last_loop) is not None:
            self._peeks = loop.peeks_before + 1 if loop.is_short else 0
            if not loop.is_peek:
                self.pass_over(loop.epoch.number)
        return self._upcoming

    def name(self, epoch: int) -> None:
        self.pass_over(epoch - 1)
        self.request = EpochRequest(self.request.number + 1, epoch)
        self.is_named = True

    def begin(self, progress: Progress) -> None:
        self.count_loops()
        progress.peeks_before = self._peeks
        self._last_loop = progress

    def pass_over(self, epoch: int) -> None:
        """Count it as run."""
        self._upcoming = epoch + 1
        self._last_loop = None
        self.is_named = False
        self.agreed = None


def _find(token: str, fields: dict[str, Any]) -> PipeEpochs:
    if (epochs := _LIVE.get(token)) is None:
        epochs = PipeEpochs(token)
        vars(epochs).update(fields)
    return epochs
