"""What the survey knows of each row, and the files in the cache that keep it."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from datapipes.files import cache
from datapipes.plan.spans import change_edges, edges_of, ranges
from datapipes.rows.stretches import Stretch


@dataclass(frozen=True)
class Facts:
    """The survey's findings on some blocks."""

    block_rows: np.ndarray  # [blocks] before the filters
    kept: np.ndarray  # [rows] true for those that the filters keep
    values: dict[str, np.ndarray]  # by label, [width, kept rows]

    def kept_by_block(self) -> np.ndarray:
        return sums_by_block(self.kept, self.block_rows)

    def largest(self, label: str) -> np.ndarray:
        """[blocks, width]"""
        kept = self.kept_by_block()
        values = self.values[label]
        largest = np.zeros((len(kept), len(values)))
        largest[kept > 0] = np.maximum.reduceat(values, edges_of(kept)[:-1][kept > 0], axis=1).T
        return largest

    def hashes(self, cells: np.ndarray | int = 0) -> np.ndarray:
        """[blocks] of which rows are kept, and of a number for each, such as its bucket. States rest on these."""
        edges = edges_of(self.block_rows)
        kept = np.flatnonzero(self.kept)
        firsts = np.searchsorted(kept, edges)
        places = kept - np.repeat(edges[:-1] - 1, np.diff(firsts))  # from 1 in each block
        mixed = ((places << 16) + cells) * 0x2545F4914F6CDD1D
        return np.diff(edges_of((mixed ^ mixed >> 31) * mixed)[firsts])


def sums_by_block(values: np.ndarray, block_rows: np.ndarray) -> np.ndarray:
    """[blocks] the sums of a whole number for each row."""
    return np.diff(edges_of(values)[edges_of(block_rows)])


def barren_rows(
    counts: np.ndarray, block_rows: np.ndarray, outputs: np.ndarray, copies: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that give no output and are checked along with these `outputs`, and how many go with each.

    `counts` has the outputs of each row. A barren row goes with copy 0 of the next output of its block, or else of the
    last. So in each epoch just one lane checks it. With counts of 0 1 0 0 1 0, one goes with the first output, and
    three with the second.
    """
    barren = np.flatnonzero(counts == 0)
    before = edges_of(counts)
    block_ends = edges_of(block_rows)[1:]
    last_of_block = before[block_ends[np.searchsorted(block_ends, barren, "right")]] - 1
    by_output = np.bincount(np.minimum(before[barren], last_of_block), minlength=before[-1])
    taken = by_output[outputs] if copies is None else np.where(copies == 0, by_output[outputs], 0)
    return barren[ranges(edges_of(by_output)[outputs], taken)], taken


class FactFiles:
    """One record for each row of a source, in a file for each stretch of its blocks.

    A block has a fixed place in its file, so any process can write any block, with no lock. A reader knows each block's
    checksum, and so finds those that are absent or damaged.
    """

    def __init__(self, number: int, record: np.dtype, block_rows: np.ndarray, stretches: list[Stretch]) -> None:
        """`number` tells it from the other facts of these stretches, whose keys may still change."""
        self.record = record
        self._number = number
        self._stretches = stretches
        self._first_blocks = np.array([stretch.blocks.start for stretch in stretches])
        self._offsets = edges_of(block_rows) * record.itemsize

    def name(self, stretch: Stretch) -> str:
        return f"{stretch.key}-{self._number}"

    def read(self, blocks: np.ndarray, checksums: np.ndarray) -> dict[int, bytes]:
        """The records of those blocks that the files hold intact."""
        found = {}
        for name, places in self._places(np.sort(blocks)):
            with suppress(OSError), open(cache.location(name), "rb", buffering=0) as file:
                for block, start, size in places:
                    data = os.pread(file.fileno(), size, start)
                    if len(data) == size and zlib.crc32(data) == checksums[block]:
                        found[block] = data
        return found

    def write(self, blocks: np.ndarray, data: Sequence[bytes]) -> None:
        by_block = dict(zip(blocks.tolist(), data, strict=True))
        for name, places in self._places(blocks):
            path = cache.path_of(name)
            with suppress(OSError):  # the facts are then computed anew for each window, and the cache has warned
                path.parent.mkdir(parents=True, exist_ok=True)
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                    for block, start, _ in places:
                        os.pwrite(file.fileno(), by_block[block], start)

    def _places(self, blocks: np.ndarray) -> Iterator[tuple[str, list[list[int]]]]:
        """Each file, and the number, start and size of those of the blocks that lie in it."""
        numbers = self._first_blocks.searchsorted(blocks, "right") - 1
        starts = self._offsets[blocks] - self._offsets[self._first_blocks[numbers]]
        places = np.column_stack([blocks, starts, self._offsets[blocks + 1] - self._offsets[blocks]]).tolist()
        for start, stop in pairwise(change_edges(numbers).tolist()):
            yield self.name(self._stretches[numbers[start]]), places[start:stop]


def bytes_by_block(records: np.ndarray, block_rows: np.ndarray) -> list[bytes]:
    return [records[start:stop].tobytes() for start, stop in pairwise(edges_of(block_rows))]
