"""Which rank this process is, and how many threads it may use."""

from __future__ import annotations

import os
from dataclasses import dataclass

import torch.distributed as dist

from datapipes.ranks.group import has_group
from datapipes.threads import cores


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    from_group: bool  # then the ranks can check that they agree


def find_ranks(rank: int | None, world_size: int | None) -> Ranks:
    """From the arguments, else the process group, else torchrun's variables. Never call this in a worker."""
    if rank is not None and world_size is not None:
        return Ranks(rank, world_size, False)
    if has_group():
        return Ranks(dist.get_rank(), dist.get_world_size(), True)
    count = int(os.environ.get("WORLD_SIZE") or 1)
    number = int(os.environ.get("RANK") or (-1 if count > 1 else 0))
    if not 0 <= number < count:
        raise ValueError(
            f"The environment has WORLD_SIZE={os.environ.get('WORLD_SIZE')} and RANK={os.environ.get('RANK')}, which "
            "name no rank. Start the process group first, or pass rank= and world_size= to distribute_even."
        )
    return Ranks(number, count, False)


def reading_threads(workers: int) -> int:
    """The parsing threads of one reader: its share of this machine's cores, where that is more than one."""
    share = cores() // (int(os.environ.get("LOCAL_WORLD_SIZE") or 1) * max(workers, 1))
    return min(share, 4) if share > 1 else 0
