"""The process group, and the key-value store behind it."""

from __future__ import annotations

import os
from typing import Any

import torch.distributed as dist

_inherited_group = False


def _note_fork() -> None:
    global _inherited_group
    _inherited_group = dist.is_available() and dist.is_initialized()


os.register_at_fork(after_in_child=_note_fork)


def has_group() -> bool:
    """Whether this process is a member of a process group. A forked worker only has a copy of its parent's."""
    return dist.is_available() and dist.is_initialized() and not _inherited_group


def group_store() -> Any:
    """The key-value store behind the process group, which works alike for Gloo and NCCL."""
    if not has_group() or dist.get_world_size() == 1:
        return None
    restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun keeps its store over restarts
    return dist.PrefixStore(f"datapipes/{restart}", dist.distributed_c10d._get_default_store())


def first_to_come(name: str, own: str) -> str:
    """The value of the first rank to make this call. Each rank's second call under a name gets a new one."""
    if (store := group_store()) is None:
        return own
    turn = store.add(f"{name}/by/{dist.get_rank()}", 1)
    return str(store.compare_set(f"{name}/{turn}", "", own).decode())
