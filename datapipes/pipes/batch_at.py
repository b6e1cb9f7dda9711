"""`batch_at`"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.errors import whole_number
from datapipes.loader.after_sink import split_pipe, through
from datapipes.ranks.topology import checked_ranks


def batch_at(
    pipe: IterDataPipe[Any],
    epoch: int | None = None,
    step: int = 0,
    *,
    state: Mapping[str, Any] | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    num_workers: int = 0,
) -> Any:
    """The batch that an unbroken run gives at this step. Only the window that holds it is read.

    Args:
        epoch: From 0.
        step: Within that epoch, from 0.
        state: A loader's, in place of `epoch`. `step` then counts from its next batch, across epochs.
        rank: With `world_size` and `num_workers`, the run's. By default they are rank 0 of 1, or those that
            `distribute_even` was given. With virtual ranks, `num_workers` makes no difference.

    Example:
        >>> spike = pipe.batch_at(3, 41_207, rank=5, world_size=64, num_workers=4)
    """
    after_sink = split_pipe(pipe, "batch_at")
    engine = after_sink.engine
    settings = engine.settings
    if not engine.is_indexed:
        raise TypeError(
            "batch_at needs an index of the rows: shard_files, a parser, and only stages of datapipes before "
            "distribute_even. For other pipes, add .cache_chunks(path)."
        )
    rank = (settings.rank or 0) if rank is None else rank
    world_size = (settings.world_size or 1) if world_size is None else world_size
    ranks = checked_ranks(rank, world_size)
    workers = whole_number("num_workers", num_workers, 0)
    step = whole_number("step", step, 0)
    if (epoch is None) == (state is None):
        raise TypeError("batch_at counts steps from the start of an epoch, or from a state. Pass one of the two.")
    if epoch is None:
        batch = engine.batch_after(state, step, ranks, workers)
    else:
        batch = engine.batch_at(whole_number("epoch", epoch, 0), step, ranks, workers)
    (item,) = through(after_sink.stages, [[batch]])
    return item


IterDataPipe.register_function("batch_at", batch_at)
