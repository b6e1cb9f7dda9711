"""Which rank this process is, and how many threads it may use."""

from __future__ import annotations

import os
import uuid
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from datapipes.errors import whole_number
from datapipes.internals import lightning
from datapipes.internals.torch import has_had_group
from datapipes.ranks.group import has_group
from datapipes.threads import cores

_TASK_COUNTS = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")  # of srun, Open MPI and MPICH


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    are_named: bool = False  # by `rank=` and `world_size=`, so that they need not be the ranks of the process group


def find_ranks(rank: int | None, world_size: int | None, *, strict: bool = True) -> Ranks:
    """The ranks from the arguments, else the process group, else the launcher. Never call this in a worker.

    Work that does not divide rows among the ranks need not be `strict`, which refuses to guess.
    """
    if rank is not None and world_size is not None:
        return Ranks(rank, world_size, are_named=True)
    if has_group():
        return Ranks(dist.get_rank(), dist.get_world_size())
    if "RANK" not in os.environ and len(planned := lightning.planned_ranks()) == 1:
        return Ranks(*planned.pop())
    count = int(os.environ.get("WORLD_SIZE") or 1)
    number = int(os.environ.get("RANK") or (-1 if count > 1 else 0))
    if number < 0 and "NODE_RANK" in os.environ and lightning.is_imported():
        raise ValueError(
            "The ranks are not known yet: under Lightning's own launcher, rank 0 has run this line as the only rank. "
            "Build the Trainer before it, or move it into setup() or configure_optimizers(), or start with torchrun."
        )
    if not 0 <= number < count:
        raise ValueError(
            f"The environment has WORLD_SIZE={os.environ.get('WORLD_SIZE')} and RANK={os.environ.get('RANK')}, which "
            "name no rank. Start the process group first, or pass rank= and world_size= to distribute_even."
        )
    if strict and "WORLD_SIZE" not in os.environ:
        _refuse_other_tasks()
    if strict and count > 1 and has_had_group():
        raise RuntimeError(
            f"The process group has been destroyed, so it is not known whether all {count} ranks still read. To read "
            "all rows here, pass rank=0, world_size=1 to distribute_even. Or destroy the group afterwards."
        )
    return Ranks(number, count)


def checked_ranks(rank: object, world_size: object) -> Ranks:
    """Check the arguments `rank` and `world_size`."""
    ranks = Ranks(whole_number("rank", rank, 0), whole_number("world_size", world_size))
    if ranks.rank >= ranks.count:
        raise ValueError(f"rank must be below world_size, got rank={rank} and world_size={world_size}.")
    return ranks


def ranks_in(group: Any) -> Ranks:
    """The ranks of a process group, or of one dimension of a device mesh."""
    if hasattr(group, "mesh_dim_names"):
        if group.ndim != 1:
            raise ValueError(
                f"group is a mesh with the dimensions {group.mesh_dim_names or group.ndim}. Pass the one over which "
                'the data is divided, as in mesh["dp"]. Several become one with mesh["replicate", "shard"]._flatten().'
            )
        group = group.get_group()
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            f'group must be a process group that this process is in, or mesh["dp"], got {group!r:.80}. To read all '
            "rows here, pass rank=0, world_size=1."
        )
    return Ranks(group.rank(), group.size(), are_named=True)


def launch_token() -> str:
    """Tells one start of a job from the next, where Lightning will launch all other ranks from this one. Else empty."""
    if "WORLD_SIZE" not in os.environ:
        os.environ.setdefault("DATAPIPES_LAUNCH", uuid.uuid4().hex)  # which they inherit
    return os.environ.get("DATAPIPES_LAUNCH", "")


def reading_threads(workers: int) -> int:
    """The parsing threads of one reader: its share of this machine's cores, where that is more than one."""
    share = cores() // (_ranks_on_this_machine() * max(workers, 1))
    return min(share, 4) if share > 1 else 0


def _refuse_other_tasks() -> None:
    """They may be ranks, or independent on purpose, as in a sweep."""
    for name in _TASK_COUNTS:
        if (count := os.environ.get(name, "")).isdigit() and int(count) > 1:
            raise RuntimeError(
                f"This is one of {count} tasks ({name}), but there is no process group, so each would read all the "
                "rows. Call init_process_group first. If the tasks are independent, pass rank=0, world_size=1 to "
                "distribute_even."
            )


def _ranks_on_this_machine() -> int:
    if count := os.environ.get("LOCAL_WORLD_SIZE"):
        return int(count)
    if "NODE_RANK" in os.environ and (count := os.environ.get("WORLD_SIZE")):  # all that Lightning's launcher says
        return min(int(count), torch.cuda.device_count() or int(count))
    return 1
