"""What tells two data sets apart whose sampled rows agree, such as two folds with rare labels."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from datapipes.files.cache import digest

_MOST_BYTES = 128 << 20


def marks_of(dataset: Any, depth: int = 3) -> list[str]:
    """A hash of each attribute that holds one number a row, also in the data sets that this one wraps."""
    marks = []
    for _, value in sorted(getattr(dataset, "__dict__", {}).items()):
        if isinstance(value, np.ndarray | torch.Tensor | list):
            if (values := _one_a_row(value, len(dataset))) is not None:
                marks.append(digest(values))
        elif depth and isinstance(value, torch.utils.data.Dataset) and hasattr(value, "__len__"):
            marks += marks_of(value, depth - 1)
    return marks


def _one_a_row(value: Any, rows: int) -> np.ndarray | None:
    if isinstance(value, list):
        return np.array(value) if len(value) == rows and set(map(type, value)) in ({int}, {float}, {bool}) else None
    if value.shape not in ((rows,), (rows, 1)) or value.nbytes > _MOST_BYTES:
        return None
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().double().numpy()
    return None if value.dtype.hasobject else np.ascontiguousarray(value)
