"""The user's function of a batch, and whether it is still the one that wrote some results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from datapipes.chunk.chunk import own_columns
from datapipes.chunk.convert import Column
from datapipes.functions.fingerprint import code_fingerprint, tensors_named
from datapipes.loader.nested import with_leaves
from datapipes.store.trial import Trial, are_alike, summary_of

ROW = "row"
_FLOATS_KEPT = 32


class Function:
    def __init__(self, function: Callable[[Any], Any], earlier: Sequence[Any], checks_code: bool) -> None:
        """`earlier` are the functions of the pipe. None has run yet, so none has changed a variable."""
        self._function = function
        self._code = code_fingerprint(function, *earlier)
        self._checks_code = checks_code

    def columns(self, batch: Any, rows: int = 0) -> dict[str, Column]:
        """Call the function on a batch, and check its result. `rows` is the batch's size, if that is known."""
        result = self._function(batch)
        if not isinstance(result, Mapping) or not result:
            raise TypeError(
                f"The function of write_results returned {type(result).__name__}. Return a dict of one or more "
                'columns, such as {"embedding": tensor}.'
            )
        if ROW in result:
            raise ValueError(f"write_results adds the column {ROW!r}, but the function returns one. Rename it.")
        columns = own_columns(with_leaves(dict(result), "cpu", _on_cpu))
        for name, column in columns.items():
            if rows and len(column) != rows:
                raise ValueError(
                    f"The function of write_results returned {len(column):,} values in column {name!r} for a batch of "
                    f"{rows:,} rows. Return one a row. For rows of differing lengths, return a list of tensors."
                )
        return columns

    def sample(self, columns: Mapping[str, Column]) -> dict[str, Any]:
        """Plain data by which `change_since` knows the function that gave these columns."""
        return {"trial": _trial(columns), "weights": self._weights(), "code": self._code}

    def change_since(self, sample: Mapping[str, Any], batch: Callable[[], Any], is_first_rank: bool) -> str:
        """What differs from the function that gave `sample`, or "". All ranks must make the call.

        The function runs twice, since the values of one that draws random numbers tell nothing.
        """
        first, second = (_trial(self.columns(batch())) for _ in range(2))
        if are_alike(first, second) and not are_alike(sample["trial"], first):
            return "another function, model or map"
        if not is_first_rank:  # the others have other devices, and other shards of the weights
            return ""
        then = np.array(sample["weights"]).reshape(-1, 2)
        now = np.array(self._weights()).reshape(-1, 2)
        if np.array_equal(then[:, 0], now[:, 0]) and not np.allclose(then[:, 1], now[:, 1], 1e-9, 0, equal_nan=True):
            return "other weights"
        if self._checks_code and sample["code"] != self._code:
            return "other code or constants (if the edit changes no result so far, pass check_code=False)"
        return ""

    def _weights(self) -> list[tuple[int, float]]:
        """The size and a sum of each parameter. Two checkpoints may well give the same labels for one batch."""
        whole = (tensor for tensor in tensors_named(self._function) if type(tensor) is torch.nn.Parameter)
        samples = (tensor.detach().reshape(-1) for tensor in whole if tensor.is_floating_point() and not tensor.is_meta)
        return [(len(flat), flat[:: len(flat) // 4096 + 1].cpu().double().abs().sum().item()) for flat in samples]


def _on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().cpu()
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def _trial(columns: Mapping[str, Column]) -> Trial:
    return [summary_of(name, column, _FLOATS_KEPT) for name, column in columns.items()]
