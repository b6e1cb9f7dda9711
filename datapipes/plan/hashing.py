"""Keys and permutations that are the same on every machine.

NumPy does not promise stable random streams, and saved states rest on these values: they may never change.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum

import numpy as np

_MASK = (1 << 64) - 1
# SplitMix64's constants
_STEP = 0x9E3779B97F4A7C15
_FIRST = 0xBF58476D1CE4E5B9
_SECOND = 0x94D049BB133111EB
_SLAB = 1 << 16
_STRETCHES = 16


class Use(IntEnum):
    """Keeps apart the keys that one seed gives."""

    BLOCKS = 1
    ROWS = 2
    MAPS = 3
    STAGES = 4
    POOLS = 5
    BATCHES = 6
    ROTATION = 7
    WORKERS = 8
    POOLED_BLOCKS = 9
    SWAPS = 10
    PACKS = 11
    SPLITS = 12
    DRAWS = 13
    STEPS = 14


def key(*parts: int) -> int:
    """Mix whole numbers into 64 bits."""
    state = 0
    for part in parts:
        state = ((state ^ (int(part) & _MASK)) + _STEP) & _MASK
        state = ((state ^ (state >> 30)) * _FIRST) & _MASK
        state = ((state ^ (state >> 27)) * _SECOND) & _MASK
        state ^= state >> 31
    return state


def keys(first: int | np.ndarray, second: np.ndarray) -> np.ndarray:
    """[n] Mix a whole number for each row into one key, or into a key for each row."""
    state = (second.astype(np.uint64) ^ np.asarray(first, np.uint64)) + np.uint64(_STEP)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(_FIRST)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(_SECOND)
    return state ^ (state >> np.uint64(31))


def permutation(count: int, seed: int) -> np.ndarray:
    """The numbers below `count`, in the order of their hashes."""

    def hashes(numbers: np.ndarray) -> np.ndarray:
        mixed = numbers * np.uint64(_STEP) + np.uint64(seed)
        mixed ^= mixed >> np.uint64(30)
        mixed *= np.uint64(_FIRST)
        mixed ^= mixed >> np.uint64(27)
        mixed *= np.uint64(_SECOND)
        return mixed

    return _sorted_by(hashes, count)


def even_permutation(count: int, seed: int) -> np.ndarray:
    """The numbers below `count`, in a random order of which any stretch is spread evenly over all of them.

    The numbers are laid round a circle at a fixed stride, and read off in turn. With a stride of 0.62, the numbers 0 to
    7 give 0 5 2 7 4 1 6 3. Each sixteenth of them starts at a random place, so that the stride cannot fall in step
    with data that repeats, such as files that are all sorted alike.
    """
    starts = keys(seed, np.arange(_STRETCHES))
    stride = np.uint64(_uneven_fraction(key(seed)))
    return _sorted_by(lambda numbers: numbers * stride + starts[numbers * _STRETCHES // count], count)


def _uneven_fraction(bits: int) -> int:
    """In 64 bits. Its continued fraction has only ones and twos, so no ratio of small numbers comes close to it."""
    numerator = denominator = 1
    for place in range(64):
        numerator, denominator = denominator, numerator + denominator * (1 + (bits >> place & 1))
    return (numerator << 64) // denominator


def _sorted_by(values_of: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
    """The numbers below `count`, in the order of a uint64 for each."""
    # The low bits of each value hold its number. No two are equal then, so any sort gives the same result.
    low = np.uint64((1 << max(count - 1, 1).bit_length()) - 1)
    values = np.empty(count, np.uint64)
    for start in range(0, count, _SLAB):
        numbers = np.arange(start, min(start + _SLAB, count), dtype=np.uint64)
        values[start : start + _SLAB] = (values_of(numbers) & ~low) | numbers
    values.sort()
    values &= low
    return values.view(np.int64)
