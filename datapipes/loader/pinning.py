"""Put batches into page-locked memory, from which a GPU copies them while it computes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from datapipes.errors import warn
from datapipes.loader.nested import with_leaves


def pinner(wanted: bool, device: torch.device | None = None) -> Callable[[Any], Any] | None:
    """A function that pins an item."""
    if wanted and not torch.cuda.is_available():
        warn("pin_memory=True has no effect: there is no CUDA device.")
    elif wanted:
        # CUDA starts here, so that threads take over this device and open no other.
        if device is not None and device.type == "cuda" and device.index is not None:
            torch.cuda.current_stream(device).synchronize()
        else:
            torch.cuda.current_device()
        return pinned
    return None


def pinned(item: Any) -> Any:
    """With each tensor in it pinned, and each object that can pin itself, as PyG's batches can."""
    return with_leaves(
        item, "pin_memory", lambda leaf: _pinned_tensor(leaf) if type(leaf) is torch.Tensor else leaf.pin_memory()
    )


def _pinned_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """NumPy copies on this thread alone. torch would start a pool of threads, beside those of the training loop."""
    with suppress(TypeError, RuntimeError):  # NumPy has no form for it, as with bfloat16 or a sparse tensor
        values = tensor.numpy()
        copied = torch.empty_like(tensor, pin_memory=True)
        np.copyto(copied.numpy(), values)
        return copied
    return tensor.pin_memory()
