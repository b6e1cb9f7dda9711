"""Find line ends and other marks in text, many bytes at a time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from datapipes.chunk.ragged import allocate

LF, CR, QUOTE, TOP_MARK = b'\n\r",'
SAMPLE_BYTES, BYTES_A_MARK = 1 << 13, 12
_SLAB = 1 << 20


def positions_of(array: np.ndarray, members: bytes) -> np.ndarray:
    """Where any of a few bytes stand. Slabs keep the masks in the cache."""
    found = [np.zeros(0, np.int64)]
    mask, other = np.empty((2, min(len(array), _SLAB)), bool)
    for start in range(0, len(array), _SLAB):
        slab = array[start : start + _SLAB]
        hits = np.equal(slab, members[0], out=mask[: len(slab)])
        for member in members[1:]:
            hits |= np.equal(slab, member, out=other[: len(slab)])
        found.append(hits.nonzero()[0] + start)
    return np.concatenate(found)


class Marks(NamedTuple):
    """Where the bytes up to the comma stand, and what they are. They take in line ends, quotes, tabs and commas."""

    places: np.ndarray
    values: np.ndarray


def marks_of(array: np.ndarray) -> Marks | None:
    """One comparison finds them all. None where they are too many for that to pay, as between words."""
    sample = array[:SAMPLE_BYTES]
    if np.count_nonzero(sample <= TOP_MARK) * BYTES_A_MARK > len(sample):
        return None
    mask = allocate((min(len(array), _SLAB),), np.dtype(bool))
    slabs = [(start, array[start : start + _SLAB]) for start in range(0, len(array), _SLAB)]
    found = [np.less_equal(slab, TOP_MARK, out=mask[: len(slab)]).nonzero()[0] + start for start, slab in slabs]
    places = np.concatenate(found or [np.zeros(0, np.int64)])
    return Marks(places, array.take(places))


def as_text(array: np.ndarray, edges: np.ndarray) -> pa.Array:
    """View the stretches between `edges` as Arrow text, with no check that they are UTF-8."""
    buffers = [None, pa.py_buffer(edges.astype(np.int32)), pa.py_buffer(array)]
    return pa.Array.from_buffers(pa.string(), len(edges) - 1, buffers)


def line_ends(data: bytes, final: bool) -> np.ndarray:
    """The position after each LF, CRLF or lone CR."""
    array = np.frombuffer(data, np.uint8)
    ends = positions_of(array, b"\n") + 1
    if b"\r" not in data:
        return ends
    after = positions_of(array[: len(data) - (not final)], b"\r") + 1  # a last CR may be half of a CRLF
    lone = after[array[np.minimum(after, len(data) - 1)] != LF]
    return np.sort(np.concatenate([ends, lone])) if len(lone) else ends
