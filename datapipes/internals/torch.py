"""torch's private names."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch.distributed as dist
from torch.utils.data._utils import worker
from torch.utils.data.datapipes import datapipe


def default_store() -> Any:
    """The key-value store behind the process group, which works alike for Gloo and NCCL."""
    return dist.distributed_c10d._get_default_store()


def has_had_group() -> bool:
    """`init_process_group` leaves its hook for exceptions behind, which outlives the group."""
    return getattr(sys.excepthook, "__name__", "") == "_distributed_excepthook"


@contextmanager
def outside_of_worker() -> Iterator[None]:
    """Meanwhile `get_worker_info()` gives None."""
    info = worker._worker_info
    worker._worker_info = None
    try:
        yield
    finally:
        worker._worker_info = info


def items_yielded(pipe: Any) -> int:
    """By a datapipe, so far in this pass."""
    return int(pipe._number_of_samples_yielded)


# What DataLoader puts round a datapipe. It holds that as `_datapipe`, and its iterator as `_datapipe_iter`.
SerializationWrapper: Any = datapipe._IterDataPipeSerializationWrapper
