"""Refuse the loaders that would lose or repeat rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

from torch.utils.data import IterDataPipe, get_worker_info

from datapipes.integrations.accelerate import in_prepared_loader, in_sharding_wrapper, in_trainer
from datapipes.integrations.torch_loaders.caller import Caller, calling_loader, dataloader2_worker
from datapipes.loader.processes import fork_hazard, forks
from datapipes.stream.graph import all_stages

_SHARDED_AGAIN = (
    "Accelerate shards this DataLoader again, which would lose rows: distribute_even has done that. "
    "Use dp.Loader(pipe), which accelerator.prepare leaves as it is."
)


def refuse_sharding_wrapper() -> None:
    """It hides the pipe from DataLoader, so that only iteration shows it."""
    if in_sharding_wrapper():
        raise _misuse(_SHARDED_AGAIN)


def checked_caller(ranks: int, pipe: Any) -> Caller:
    """Raises for a loader that cannot be right."""
    caller = calling_loader()
    if caller.dataloader is not None:
        _check_dataloader(caller.dataloader)
    if caller.workers and (library := fork_hazard(pipe, only_called=True)) and forks(caller.context):
        raise ValueError(
            f"A function of this pipe has used {library} in this process, and would hang in a forked worker. Use "
            'dp.Loader(pipe), or pass multiprocessing_context="spawn".'
        )
    if ranks > 1 and in_prepared_loader():
        raise _misuse(_SHARDED_AGAIN)
    return caller


def _misuse(message: str) -> ValueError:
    """Where transformers' Trainer has made the DataLoader, its user needs other advice."""
    if in_trainer():
        return ValueError(
            "A plain Trainer would batch and shard this pipe again. Give it to one that has our mixin: "
            "class MyTrainer(dp.TrainerMixin, transformers.Trainer): ..."
        )
    return ValueError(message)


def _check_dataloader(loader: Any) -> None:
    if loader.batch_size is not None:
        raise _misuse(
            f"DataLoader(batch_size={loader.batch_size}) would batch the batches of distribute_even again. "
            "Pass batch_size=None to the DataLoader, or use dp.Loader(pipe)."
        )


def refuse_in_worker() -> None:
    if get_worker_info() is not None or dataloader2_worker() is not None:
        raise RuntimeError(
            "dp.Loader runs inside a worker of another loader, where each worker would give all the rows. Use "
            "dp.Loader(pipe, num_workers=...) alone, or pass the pipe itself to that loader."
        )


def refusing_repeats(items: Iterator[Any]) -> Iterator[Any]:
    """Raise in the second worker of such a loader, if nothing in its pipe shards the rows."""
    info = get_worker_info()
    worker, pipe = (dataloader2_worker() or (0, None)) if info is None else (info.id, info.dataset)
    stages = all_stages(pipe) if worker > 0 and isinstance(pipe, IterDataPipe) else []
    unsharded = stages and not any(hasattr(stage, "apply_sharding") for stage in stages)
    return iter(_refuse_repeats, None) if unsharded else items


def _refuse_repeats() -> NoReturn:
    """At the first item, since torchdata's prefetch hangs on an error in `iter`."""
    raise ValueError(
        "Every worker of this loader would give all the rows. End the pipe with .distribute_even(batch_size=...)."
    )
