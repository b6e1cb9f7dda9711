"""The training batches as the Trainer wants them, and their place in its checkpoints.

The Trainer reads `len` once, and on a resume works out the epoch and the step from its count of updates. Where that
would not hold, it gets batches with no `len`, which run on across our epochs until `max_steps`.
"""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from datapipes.errors import DataError
from datapipes.integrations.accelerate import replaced
from datapipes.integrations.loader import Loader
from datapipes.loader.position import Position

STATE_FILE = "loader_state.json"


class TrainingBatches:
    """A loader's batches as the model's arguments, across epochs and without end."""

    def __init__(self, trainer: Any, loader: Loader, convert: Callable[[Any], Any]) -> None:
        self.loader = loader
        self._trainer = trainer
        self._convert = convert  # from a batch to the model's arguments
        self._updates: int | None = None
        self._state = ""  # the loader's after that many updates, as JSON

    def __iter__(self) -> Iterator[Any]:
        return self._converted(self.loader.steps(sys.maxsize))

    def rows_per_update(self) -> float:
        """The rows of an update over all ranks, as a mean over an epoch."""
        engine = self.loader._engine
        if not engine.is_indexed:
            return engine.settings.batch_size * engine.ranks().count * self._trainer.args.gradient_accumulation_steps
        return engine.indexed().count_rows() / max(self._updates_per_epoch(), 1)

    def save(self, checkpoint: str) -> None:
        self._note_state()
        Path(checkpoint).mkdir(parents=True, exist_ok=True)
        Path(checkpoint, STATE_FILE).write_text(self._state, "utf-8")

    def _updates_per_epoch(self) -> float:
        return len(self.loader) / self._trainer.args.gradient_accumulation_steps

    def _converted(self, batches: Iterable[Any]) -> Iterator[Any]:
        self._note_state()
        for batch in batches:
            yield self._convert(batch)
            self._note_state()

    def _note_state(self) -> None:
        """Only between updates. A checkpoint may come during one, as on SIGTERM, and has not learnt its batches."""
        if self._updates != self._trainer.state.global_step:
            self._updates = self._trainer.state.global_step
            self._state = json.dumps(self.loader.state_dict())


class TrainingEpochs(TrainingBatches):
    """A loader's batches as the model's arguments, one epoch at a time."""

    def __iter__(self) -> Iterator[Any]:
        return self._converted(self.loader)

    def __len__(self) -> int:
        return len(self.loader)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def _updates_per_epoch(self) -> float:
        return math.ceil(super()._updates_per_epoch())


def training_batches(
    trainer: Any, loader: Loader, convert: Callable[[Any], Any], checkpoint: str | None
) -> TrainingBatches:
    """The batches from the checkpoint's position, or else from the start of epoch 0."""
    args = trainer.args
    engine = loader._engine
    _check_batch_sizes(loader, args)
    checkpoint = None if args.ignore_data_skip else checkpoint
    if checkpoint is None:
        loader.set_epoch(0)
    else:
        try:
            loader.load_state_dict(_saved_state(checkpoint))
        except DataError as error:
            cure = "Under the Trainer, set ignore_data_skip=True instead, which starts that epoch again."
            raise DataError(f"{error} {cure}") from None
    other_cure = ""
    if not engine.is_indexed:
        cause = "This pipe has no len()"
    elif engine.prepared().steps_vary():
        cause = "The steps of this pipe vary by epoch, since it batches by length and each epoch draws other rows"
    elif checkpoint is not None and not _counts_alike(loader, args, checkpoint):
        cause = f"The run that saved {checkpoint} had another number of updates in an epoch"
        other_cure = " Or keep ranks * batch size * gradient_accumulation_steps, and the files, as they were."
    else:
        return TrainingEpochs(trainer, loader, convert)
    if args.max_steps <= 0 or "epoch" in (args.save_strategy, args.eval_strategy, args.logging_strategy):
        raise ValueError(
            f"{cause}, so the Trainer's epochs would not be those of the data. Count the run in steps: set max_steps, "
            f'and no save, eval or logging strategy of "epoch".{other_cure}'
        )
    return TrainingBatches(trainer, loader, convert)


def skipping_none_of_ours() -> AbstractContextManager[None]:
    """For a transformers that has no `Trainer.get_resumed_dataloader`, and would replay the batches before a resume."""
    module = sys.modules["transformers.trainer"]
    skip = module.skip_first_batches

    def skipped(batches: Any, count: int) -> Any:
        return batches if isinstance(batches, TrainingBatches) else skip(batches, count)

    return replaced(module, skip_first_batches=skipped)


def _check_batch_sizes(loader: Loader, args: Any) -> None:
    if args.auto_find_batch_size:
        raise ValueError(
            "auto_find_batch_size cannot shrink a pipe's batches. Leave it out, and set their size in the pipe."
        )
    virtual_ranks = loader._engine.settings.virtual_ranks
    ranks = loader._engine.ranks().count
    batches = args.gradient_accumulation_steps * ranks
    if virtual_ranks and not virtual_ranks % ranks and batches % virtual_ranks:  # the loader refuses other ranks
        raise ValueError(
            f"An update takes {batches} batch(es), but virtual_ranks={virtual_ranks} makes global batches of "
            f"{virtual_ranks}, so the updates would depend on the number of ranks. Set gradient_accumulation_steps to "
            f"{virtual_ranks} divided by the number of ranks, which is {virtual_ranks // ranks} here."
        )


def _saved_state(checkpoint: str) -> Any:
    if not (path := Path(checkpoint, STATE_FILE)).exists():
        raise FileNotFoundError(
            f"{checkpoint} has no {STATE_FILE}, so it was not saved by a trainer with dp.TrainerMixin. To take its "
            "weights and start the data's epoch afresh, set ignore_data_skip=True."
        )
    return json.loads(path.read_text("utf-8"))


def _counts_alike(loader: Loader, args: Any, checkpoint: str) -> bool:
    """Whether the Trainer will expect the epoch that the loader is in, and the batches that it has left of it."""
    updates = json.loads(Path(checkpoint, "trainer_state.json").read_text("utf-8"))["global_step"]
    steps = len(loader)
    an_update = args.gradient_accumulation_steps
    epoch, updates_in_epoch = divmod(updates, max(math.ceil(steps / an_update), 1))
    engine = loader._engine
    if steps != engine.steps(Position(), engine.ranks()):  # this epoch ends on fewer files than the next ones have
        return False
    left = engine.steps_left(loader._position, engine.ranks(), args.dataloader_num_workers)
    return (loader._position.upcoming().epoch, left) == (epoch, steps - updates_in_epoch * an_update)
