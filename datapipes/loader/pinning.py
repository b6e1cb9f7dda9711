"""Put batches into page-locked memory, from which a GPU copies them while it computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from datapipes.errors import warn


def pinner(wanted: bool) -> Callable[[Any], Any] | None:
    """A function that pins an item, for use on any thread."""
    if not wanted:
        return None
    if not torch.cuda.is_available():
        warn("pin_memory=True has no effect: there is no CUDA device.")
        return None
    device = torch.cuda.current_device()

    def pin(item: Any) -> Any:
        with torch.cuda.device(device):  # a new thread would otherwise open a context on GPU 0
            return pin_memory(item)

    return pin
