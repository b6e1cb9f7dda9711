"""The private names of Lightning's loops."""

from __future__ import annotations

from functools import partial
from typing import Any

from datapipes.integrations.stack import calling_frames
from datapipes.internals.lightning import PACKAGES, is_imported
from datapipes.loader.state import FORMAT


def calling_loop(method: str) -> tuple[Any, bool] | None:
    """The loop of a Trainer whose method is calling, and whether it is the one that trains."""
    for module, frame in calling_frames() if is_imported() else ():
        if frame.f_code.co_name == method and module.startswith(PACKAGES) and module.endswith("_loop"):
            return frame.f_locals["self"], module.endswith(".fit_loop")
    return None


def is_fitting() -> bool:
    """Whether the caller is a Trainer's fit, or something that it has called."""
    return any(module.startswith(PACKAGES) and module.endswith(".fit_loop") for module, _ in calling_frames())


def prefetched_batches() -> int:
    """How far the Trainer that is starting a loop reads ahead. It does so where there is no `len()`."""
    for module, frame in calling_frames() if is_imported() else ():
        if frame.f_code.co_name == "__iter__" and module.startswith(PACKAGES) and module.endswith(".fetchers"):
            return int(getattr(frame.f_locals["self"], "prefetch_batches", 0))
    return 0


class FitLoop:
    """A Trainer's own count of its epochs and batches."""

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        self._epochs = loop.epoch_progress
        self._batches = loop.epoch_loop.batch_progress

    @staticmethod
    def calling(method: str) -> FitLoop | None:
        loop, trains = calling_loop(method) or (None, False)
        return FitLoop(loop) if trains else None

    @property
    def epoch(self) -> int:
        return int(self._epochs.current.processed)

    @property
    def unlearnt_batches(self) -> int:
        """The batches that it has taken for a step which is not over."""
        return int(self._batches.current.ready - self._batches.current.processed)

    @property
    def has_one_loader(self) -> bool:
        return len(self._loop._combined_loader.flattened) == 1

    def set_up_again_after_restoring(self) -> None:
        """Lightning loads a loader's state while it sets the loader up, which it would not do a second time."""
        self._loop.on_load_checkpoint = partial(_restore_and_forget_loaders, self._loop)

    def resumes_after_epoch(self) -> bool:
        """Whether it is loading a checkpoint that counts its last epoch as over."""
        epochs = self._epochs.current
        return bool(self._loop._combined_loader_states_to_load) and 0 < epochs.ready == epochs.processed

    def reached_last_batch(self) -> bool:
        return bool(self._batches.is_last_batch)

    def reopen_epoch(self) -> None:
        """As if the checkpoint were from within its last epoch."""
        for epochs in (self._epochs.current, self._epochs.total):
            epochs.processed = epochs.completed = epochs.started - 1
        self._loop.restarting = True

    def close_epoch(self) -> None:
        """As a run that is counted in epochs resumes: with no batch of the next one counted."""
        self._loop._restarting = self._loop.epoch_loop.restarting = False

    def skip_epoch(self) -> None:
        """As if the checkpoint were from the end of its epoch."""
        for epochs in (self._epochs.current, self._epochs.total):
            epochs.processed = epochs.completed = epochs.started
        self.close_epoch()

    def state_of_only_loader(self) -> Any:
        """The loader's state in the checkpoint that it is loading. None unless there is just one, and of ours."""
        states = self._loop._combined_loader_states_to_load
        return states[0] if len(states) == 1 and states[0].get("format") == FORMAT else None

    def count_as_learnt(self, batches: int) -> None:
        """Set its count of the running epoch's finished batches."""
        self._batches.current.increment_by(batches - self._batches.current.processed)


def _restore_and_forget_loaders(loop: Any, state: dict[str, Any]) -> None:
    del loop.on_load_checkpoint  # the class's own again
    loop.on_load_checkpoint(state)
    loop._combined_loader = None
