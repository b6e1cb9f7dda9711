"""Put small files into groups whose results are cached together, so that a new file changes only its own group."""

from __future__ import annotations

import numpy as np

_GROUP_BYTES = 2 << 20
_GROUPS_A_DOUBLING = 64
_MOST_FILES = 1024


def group_edges(hashes: np.ndarray, nbytes: np.ndarray, least: int) -> np.ndarray:
    """[groups + 1] among the files. A group has `least` of them or more, on average.

    A file's hash decides whether it starts a group. The first 128 files stay apart, the next 128 form about 64 pairs,
    the next 256 about 64 fours, and so on. So a group has about a hundredth of the files up to it.
    """
    _, exponents = np.frexp(np.maximum(np.arange(len(hashes)) // _GROUPS_A_DOUBLING, 1))
    by_place = np.minimum(1 << (exponents - 1), _MOST_FILES)
    sizes = np.maximum(np.minimum(by_place, _GROUP_BYTES // (nbytes + 1)), least)
    follows_lone_file = np.append(True, sizes[:-1] == 1)[: len(sizes)]
    return np.append(np.flatnonzero((hashes % sizes == 0) | follows_lone_file), len(sizes))
