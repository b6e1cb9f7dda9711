"""Give the ranks equal work in each step, with no communication.

Each step draws a weight, the same on all ranks. Within a pool, the costliest batch goes to the place with the greatest
weight, and so on down. Ranks that share a pool then get neighbours in cost. Those in other pools get batches of the
same quantile, since every pool draws evenly on the source.

Saved states rest on these results.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from datapipes.plan.hashing import keys

_WIDTH = 768  # of a transformer, whose work for a row goes by length * (width + length)
_STRATUM_BITS = 7


def _work(lengths: np.ndarray) -> np.ndarray:
    """Summed over the first axis, which is that of the columns."""
    return np.sum(lengths * (_WIDTH + lengths), axis=0)


@dataclass(frozen=True)
class Work:
    max_lengths: np.ndarray | None = None  # [columns, buckets]. None under a budget, which pads nothing

    def expected(self, buckets: np.ndarray, rows: np.ndarray, full_rows: np.ndarray) -> np.ndarray:
        """[batches] from the counts alone. Under a budget, the batches with fewer rows have longer ones."""
        if self.max_lengths is None:
            return rows / full_rows * (1 + 1 / full_rows)
        return rows * _work(self.max_lengths)[buckets]

    def measured(self, lengths: np.ndarray) -> np.ndarray:
        """[batches] that have equally many rows, from [columns, batches, rows]. In whole numbers, which add exactly."""
        if self.max_lengths is None:
            return np.ceil(_work(lengths)).astype(np.int64).sum(axis=1)
        return _work(lengths.max(axis=2))


def step_weights(seed: int, workers: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """[n] for each of these batches of a worker. They are random, but each 128 in a row have one from each 128th."""
    stretches, places = np.divmod(batches, 1 << _STRATUM_BITS)
    distinct, which = np.unique(keys(keys(seed, workers), stretches), return_inverse=True)
    hashes = keys(distinct[:, None], np.arange(1 << _STRATUM_BITS))
    strata = np.argsort(hashes, axis=1, kind="stable").astype(np.uint64)
    weights = strata << np.uint64(64 - _STRATUM_BITS) | hashes & np.uint64((1 << 64 - _STRATUM_BITS) - 1)
    return weights[which, places]
