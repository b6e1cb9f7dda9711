"""A digest of delivered rows that ignores their order, their batching, zero padding and the width of their types."""

import hashlib
from typing import Any

import numpy as np

from benchmarks.job import Batch


def batch_digest(batch: Batch) -> int:
    """The sum of the rows' hashes. Add these up, modulo 2**64, for an epoch."""
    hashes = np.zeros(1, np.uint64)
    for name in sorted(batch):
        hashes = _scramble(hashes + _hash_column(batch[name]) + _hash_text(name))
    return int(hashes.sum())


def _hash_column(column: Any) -> np.ndarray:
    if not isinstance(column, list):
        return _hash_numbers(np.asarray(column))
    return np.array(
        [_hash_text(cell) if isinstance(cell, str) else _hash_numbers(np.asarray(cell)[None])[0] for cell in column],
        np.uint64,
    )


def _hash_numbers(values: np.ndarray) -> np.ndarray:
    values = values.reshape(len(values), -1)  # (rows, width)
    words = _scramble(values.astype(np.float64).view(np.uint64)) if values.dtype.kind == "f" else values
    weights = _scramble(np.arange(1, values.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    return words.astype(np.uint64) @ weights


def _hash_text(text: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little"))


def _scramble(words: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser. It keeps 0 at 0, so padding adds nothing."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
