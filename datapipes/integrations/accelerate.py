"""The private names of Accelerate, and of the Trainer that transformers builds on it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from datapipes.integrations.stack import called_from, calling_frames

_LOADERS = "accelerate.data_loader"


@contextmanager
def replaced(owner: Any, **values: Any) -> Iterator[None]:
    """Give an object these attributes for a while. They hide its methods, even those of a user's subclass."""
    attributes = vars(owner)
    before = {name: attributes[name] for name in values if name in attributes}
    attributes.update(values)
    try:
        yield
    finally:
        for name in values:
            del attributes[name]
        attributes.update(before)


def without_data_parallel(args: Any) -> AbstractContextManager[None]:
    """Keep a Trainer with these `TrainingArguments` from wrapping its model in `nn.DataParallel`."""
    return replaced(args, _n_gpu=min(args.n_gpu, 1))


def without_context_parallel(trainer: Any) -> AbstractContextManager[None]:
    """Keep the Trainer from giving each rank only a part of each sequence."""
    return replaced(trainer, _prepare_context_parallel_inputs=lambda model, inputs: (nullcontext, inputs))


def mark_unprepared(model: Any) -> None:
    """Have `accelerator.prepare` wrap a model that it has seen before."""
    vars(model).pop("_is_accelerate_prepared", None)


def in_prepared_loader() -> bool:
    return called_from(_LOADERS)


def in_sharding_wrapper() -> bool:
    """With dispatch_batches=False, Accelerate wraps the pipe in a data set that keeps one process's share."""
    wrappers = (frame.f_locals.get("self") for module, frame in calling_frames() if module == _LOADERS)
    return any(getattr(wrapper, "num_processes", 1) > 1 for wrapper in wrappers)


def in_trainer() -> bool:
    return called_from("transformers.trainer")
