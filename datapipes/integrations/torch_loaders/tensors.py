"""Send small tensors by value out of the workers of torch's loaders.

torch gives each tensor that crosses a piece of shared memory, and passes its descriptor through a new connection. That
costs more than the queue itself does, up to a few MiB.
"""

from __future__ import annotations

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_tensor

from datapipes.functions.pickling import tensor_as_array

_MOST_BYTES = 2 << 20


def send_small_tensors_by_value() -> None:
    """For the rest of this process, so call it only in a worker. Subclasses of `Tensor` are left to torch."""
    ForkingPickler.register(torch.Tensor, _reduced)


def _reduced(tensor: torch.Tensor) -> Any:
    by_value = tensor_as_array(tensor) if _is_small_and_plain(tensor) else None
    return by_value or reduce_tensor(tensor)


def _is_small_and_plain(tensor: torch.Tensor) -> bool:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.nbytes > _MOST_BYTES:
        return False
    return not tensor.is_shared()
