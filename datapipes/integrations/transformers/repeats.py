"""Training with uneven="pad", on a model that takes no `row_mask`: the repeated rows must teach it nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from itertools import compress
from typing import Any

import torch

from datapipes.chunk.mask import IGNORED
from datapipes.collate.collator import ROW_MASK
from datapipes.integrations.accelerate import replaced
from datapipes.integrations.transformers.inputs import is_flat


class _OnlyRepeats(dict[str, Any]):
    """A batch that only keeps the ranks in step. The Trainer finds no label to count in it, and runs `whole`."""

    whole: dict[str, Any]


def without_repeats(convert: Callable[[Any], Any], batch: Any) -> Any:
    """The model's arguments for a batch's real rows. `convert` gives those for all of them."""
    inputs = convert(batch)
    if is_flat(batch) and ROW_MASK not in batch and "labels" in inputs:  # the collator gave the repeats no labels
        return inputs if (inputs["labels"] != IGNORED).any() else _only_repeats(inputs)
    real = batch.get(ROW_MASK) if isinstance(batch, Mapping) else None
    if real is None:
        raise _cannot_remove("a map or collate function has dropped row_mask")
    by_row = {name: value for name, value in inputs.items() if _has_items(value)}
    for name, value in by_row.items():
        if isinstance(value, Mapping) or len(value) != len(real):
            raise _cannot_remove(f"{name!r} does not have one entry a row")
    if real.all():
        return inputs
    if not real.any():
        return _only_repeats(inputs)
    for name, value in by_row.items():
        inputs[name] = value[real] if isinstance(value, torch.Tensor) else list(compress(value, real))
    return inputs


def learning_nothing_from_repeats(trainer: Any) -> AbstractContextManager[None]:
    """A batch of repeats alone gets a loss of 0. It still runs forward and backward, since other ranks wait."""
    training_step = trainer.training_step
    backward = trainer.accelerator.backward

    def step(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        if not isinstance(inputs, _OnlyRepeats):
            return training_step(model, inputs, *args, **kwargs)
        counts = [count if count is None else count + 1 for count in args]  # of labels: the loss is divided by it
        with replaced(trainer.accelerator, backward=lambda loss, **options: backward(loss * 0, **options)):
            return torch.zeros_like(training_step(model, inputs.whole, *counts, **kwargs))

    return replaced(trainer, training_step=step)


def _only_repeats(inputs: dict[str, Any]) -> _OnlyRepeats:
    counted = _OnlyRepeats(inputs)
    counted.whole = inputs
    for name in ("labels", "shift_labels"):
        if isinstance(inputs.get(name), torch.Tensor):
            counted[name] = torch.full_like(inputs[name], IGNORED, dtype=torch.int64)
    return counted


def _has_items(value: Any) -> bool:
    return isinstance(value, list | tuple | Mapping) or getattr(value, "ndim", 0) > 0


def _cannot_remove(cause: str) -> ValueError:
    return ValueError(
        f'The model would train on the rows that uneven="pad" or a map with on_error="skip" repeats: they cannot be '
        f'taken out, since {cause}. Use uneven="exact" or "drop", with cache_chunks after such a map, or give the '
        "model's forward a row_mask argument and weigh the loss by it."
    )
