"""What a loader does when Lightning calls it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from datapipes.integrations.lightning.loops import FitLoop, calling_loop
from datapipes.loader.engine import Engine
from datapipes.loader.position import Position
from datapipes.loader.state import from_state

_VARY = "The steps of this pipe vary by epoch, since it batches by length, and each epoch draws other rows."


def asks_for_next_epoch() -> bool:
    """Whether it is Lightning that asks for a length which varies. Raises unless it will do so for each epoch.

    It leaves the last loop open meanwhile.
    """
    found = calling_loop("setup_data")
    if found is None:
        return False
    loop, for_training = found
    if not for_training:
        raise ValueError(
            f"{_VARY} Lightning would cut some short. To evaluate, leave out the weights or the sampling, or "
            "store one epoch with dp.write_store before the buckets or the budget."
        )
    if loop.trainer.reload_dataloaders_every_n_epochs != 1:
        raise ValueError(
            f"{_VARY} Lightning would cut some short. Pass reload_dataloaders_every_n_epochs=1 to the Trainer."
        )
    return True


def before_setup(engine: Engine, position: Position) -> None:
    """When Lightning asks for the length, which comes before it loads a state or takes a batch."""
    if (loop := FitLoop.calling("setup_data")) is None:
        return
    if calling_loop("run") is None:  # for `estimated_stepping_batches`, before any checkpoint is restored
        loop.set_up_again_after_restoring()
    if loop.resumes_after_epoch():
        if loop.reached_last_batch():
            _carry_on(loop, engine, position)
            loop.close_epoch()  # with max_steps, it would end the next one after one batch
        else:
            loop.reopen_epoch()  # max_steps or should_stop cut it short
    position.start_at(loop.epoch)


def _carry_on(loop: FitLoop, engine: Engine, position: Position) -> None:
    """Lightning loads no state at an epoch's end, but that has the past of a mixture, and guards a split."""
    state = loop.state_of_only_loader()
    if state is None or position.basis is not None or _is_named(position, loop.epoch):
        return
    with _naming_cure(loop.epoch):
        if from_state(state)[0].epoch == loop.epoch:
            position.load(state, engine.prepared)
            position.restart()


def resume(
    loop: FitLoop, state: Any, load: Callable[[Any], None], engine: Engine, position: Position, workers: int
) -> int | None:
    """Load the state from Lightning's checkpoint, unless the user has named a later epoch.

    Returns the length that the fit must be told, if the restored epoch has fewer steps than the later ones.
    """
    saved, _ = from_state(state)
    next_epoch = max(saved.epoch + bool(saved.legs), loop.epoch + 1)
    if _is_named(position, next_epoch):
        loop.skip_epoch()
        return None
    is_counted = loop.has_one_loader and engine.is_indexed
    later_steps = engine.steps(position, engine.ranks()) if is_counted else 0
    with _naming_cure(next_epoch):
        load(state)
        if is_counted and position.upcoming().legs:
            return _count_steps_left(loop, engine, position, workers, later_steps)
    if is_counted and saved.at_last_batch and saved.epoch > loop.epoch:
        loop.count_as_learnt(later_steps)
    return None


def _count_steps_left(loop: FitLoop, engine: Engine, position: Position, workers: int, later_steps: int) -> int | None:
    """Set Lightning's count so that it reaches the length with the restored epoch's last batch. Returns as `resume`.

    On other ranks or data, or with another batch size, that epoch has another number of steps than it had.
    """
    ranks = engine.ranks()
    steps = engine.steps(position, ranks)
    is_short = steps < later_steps and not engine.prepared().steps_vary()
    length = later_steps if is_short else steps
    loop.count_as_learnt(max(length - engine.steps_left(position, ranks, workers), 0))
    return length if is_short else None


def _is_named(position: Position, epoch: int) -> bool:
    """Whether the user has asked for this epoch or a later one."""
    return position.chosen and position.upcoming().epoch >= epoch


@contextmanager
def _naming_cure(epoch: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        error.args = (f"{error} Under Lightning, call loader.set_epoch({epoch}) before trainer.fit.",)
        raise


def unlearnt_batches() -> int:
    """The batches that a checkpoint leaves out. One from within a step, as after an error, comes before its batch."""
    loop = FitLoop.calling("on_save_checkpoint")
    return 0 if loop is None else loop.unlearnt_batches
