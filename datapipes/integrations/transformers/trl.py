"""TRL's `SFTTrainer`, which takes only data sets of `datasets`, and prepares them itself."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from datapipes.chunk.mask import IGNORED
from datapipes.collate.causal_lm import LOSS_MASKS

_STAND_IN = "a stand-in for a pipe"
# What the pipe does in place of each option
_OPTIONS = {
    "packing": "pack_sequences and collate=dp.collate_causal_lm(column)",
    "eval_packing": "pack_sequences and collate=dp.collate_causal_lm(column)",
    "padding_free": "collate=dp.collate_causal_lm(column)",
    "completion_only_loss": "a map that gives labels of -100, or a completion_mask. Drop that to learn all tokens",
    "assistant_only_loss": "a map that gives labels of -100, or assistant_masks",
    "max_length": "random_crop, or a map that truncates",
    "formatting_func": "a vectorized_map",
}


def is_sft_trainer(trainer: Any) -> bool:
    return any(base.__name__ == "SFTTrainer" and base.__module__.startswith("trl.") for base in type(trainer).__mro__)


def initialize(
    trainer: Any, init: Callable[..., None], is_pipe: Callable[[Any], bool], *args: Any, **kwargs: Any
) -> None:
    """Call `init` with a data set of one row in place of each pipe, and then give the trainer the pipes."""
    bound = inspect.signature(init).bind(*args, **kwargs)
    given = {name: bound.arguments.get(name) for name in ("train_dataset", "eval_dataset")}
    pipes = {name: data for name, data in given.items() if _all_are(is_pipe, data)}
    for option, instead in _OPTIONS.items() if pipes else ():
        if bound.arguments.get(option) or _is_set(bound.arguments.get("args"), option):
            raise ValueError(
                f"The pipe makes the batches, so {option} would do nothing. Leave it out, and use {instead}."
            )
    one_row = import_module("datasets").Dataset.from_dict({"input_ids": [[0, 0]], "labels": [[0, 0]]})
    one_row.info.description = _STAND_IN
    bound.arguments.update(dict.fromkeys(pipes, one_row))
    init(*bound.args, **bound.kwargs)
    vars(trainer).update(pipes)


def is_stand_in(dataset: Any) -> bool:
    return getattr(getattr(dataset, "info", None), "description", None) == _STAND_IN


def _is_set(config: Any, option: str) -> bool:
    value = getattr(config, option, None)
    default = getattr(type(config), option, None)
    return value is not None and value != default and (bool(value) or option == "completion_only_loss")


def _all_are(is_pipe: Callable[[Any], bool], data: Any) -> bool:
    return all(map(is_pipe, data.values() if isinstance(data, dict) and data else [data]))


def with_labels(batch: Any) -> Any:
    """As TRL makes them where a data set has none: the ids, but -100 where a mask is 0."""
    if not isinstance(batch, Mapping) or "labels" in batch:
        return batch
    if "input_ids" not in batch:
        raise ValueError(f"SFTTrainer needs input_ids, but a batch has {list(batch)}. Tokenize in a vectorized_map.")
    labels = batch["input_ids"].long().clone()
    for mask in filter(batch.__contains__, (*LOSS_MASKS, "attention_mask")):
        if batch[mask].ndim == labels.ndim:  # not one for each pair of tokens
            labels[batch[mask] == 0] = IGNORED
    return {**batch, "labels": labels}
