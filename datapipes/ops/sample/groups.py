"""How often an epoch draws each row, where groups share the epoch equally: classes to balance, or clusters.

The rows of a group take turns, in a fixed order that goes round and on from epoch to epoch. So a row's count follows
from its turn, its group's size, and the draws that its group has had. Finding the turns needs the facts of all rows, so
each machine does it once, and keeps them in its cache: 8 bytes a row.
"""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk
from datapipes.chunk.groups import group_hashes
from datapipes.files import cache
from datapipes.ops.sample.draws import Draws
from datapipes.plan.order import cut_by_bytes
from datapipes.plan.rotation import scattered
from datapipes.plan.spans import edges_of, ranges
from datapipes.ranks.sharing import Task, share
from datapipes.rows.rows import Reader
from datapipes.rows.transform import Fact
from datapipes.survey.survey import Survey

# With one row of each group, `group` is the group's size, which is all that matters of it and spares a look-up.
_RECORD = np.dtype([("turn", "<u4"), ("group", "<u4")])
_ROWS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Groups(Fact):
    """A hash of 62 bits of each row's group."""

    column: str
    label = "groups"
    dtype = "<i8"
    absent = 0x7FF8 << 48

    def __str__(self) -> str:
        return "sample_rows"

    def key(self) -> tuple[Any, ...]:
        return self.label, self.column

    def measure(self, chunk: Chunk) -> np.ndarray:
        hashes = group_hashes(chunk, self.column, str(self), as_spelt=False)
        return (hashes >> np.uint64(2)).view(np.int64)[None]


class GroupDraws(Draws):
    def __init__(self, survey: Survey, epoch_rows: int | None, seed: int) -> None:
        """With no `epoch_rows`, an epoch has one row of each group."""
        self._survey = survey
        self._epoch_rows = epoch_rows
        self._seed = seed
        self._first_rows = edges_of(survey.rows)
        self._name = cache.digest("turns", survey.checksums[Groups.label], survey.rows, epoch_rows is None, seed)
        self._sizes = self._ensure_turns()  # of the classes, if they are balanced
        self.most_copies = self._summary(0)[1]

    def by_block(self, epoch: int) -> np.ndarray:
        return self._summary(epoch)[0]

    def by_row(self, blocks: np.ndarray, reader: Reader) -> np.ndarray:
        return self._counts(self._records(blocks), reader.context.epoch)

    def _counts(self, records: np.ndarray, epoch: int) -> np.ndarray:
        turns = records["turn"]
        groups = records["group"]
        if self._epoch_rows is None:
            return (np.uint32(epoch) % groups == turns).astype(np.int64)
        # The classes take turns too, so that the rows which do not divide among them go to each in time.
        classes = len(self._sizes)
        before, after = ((n * self._epoch_rows + np.arange(classes)) // classes for n in (epoch, epoch + 1))
        (rounds, stops) = np.divmod(after, self._sizes)
        (rounds_before, starts) = np.divmod(before, self._sizes)
        return (rounds - rounds_before).take(groups) + (turns < stops.take(groups)) - (turns < starts.take(groups))

    def _summary(self, epoch: int) -> np.ndarray:
        """[2, blocks] the copies of each, and those of its most frequent row. One process on a machine finds them."""

        def find(advance: Callable[[int], None]) -> bytes:
            found = np.zeros((2, len(self._survey.rows)), np.int64)
            for blocks in self._pieces():
                counts = self._counts(self._records(blocks), epoch)
                firsts = edges_of(self._survey.rows[blocks])[:-1]
                found[:, blocks] = np.add.reduceat(counts, firsts), np.maximum.reduceat(counts, firsts)
                advance(len(counts) * _RECORD.itemsize)
            return cache.pack(found)

        return self._once_a_machine(cache.digest(self._name, self._epoch_rows, epoch), find, "Drawing")

    def _records(self, blocks: np.ndarray) -> np.ndarray:
        if not cache.path_of(self._name).exists():
            self._ensure_turns()
        starts = np.flatnonzero(np.diff(blocks, prepend=-2) != 1)  # neighbouring blocks are read in one call
        first_blocks = blocks[starts]
        last_blocks = np.append(blocks[starts[1:] - 1], blocks[-1])
        lows = self._first_rows[first_blocks] * _RECORD.itemsize
        highs = self._first_rows[last_blocks + 1] * _RECORD.itemsize
        with open(cache.path_of(self._name), "rb") as file:
            data = [os.pread(file.fileno(), high - low, low) for low, high in zip(lows, highs, strict=True)]
        return np.frombuffer(b"".join(data), _RECORD)

    def _ensure_turns(self) -> np.ndarray:
        path = cache.path_of(self._name)
        entry = cache.digest(self._name, "sizes")
        with cache.locked(entry):
            if not path.exists() or path.stat().st_size != self._first_rows[-1] * _RECORD.itemsize:
                cache.remove(entry)
        return self._once_a_machine(entry, self._write_turns, "Grouping")

    def _write_turns(self, advance: Callable[[int], None]) -> bytes:
        names, sizes = self._groups()
        seen = np.zeros(len(names), np.uint32)
        path = cache.path_of(self._name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(unfinished := path.with_name(f".{uuid.uuid4().hex}.partial"), "wb") as file:
            for hashes in self._hashes():
                order = np.argsort(hashes, kind="stable")
                firsts = np.flatnonzero(np.diff(hashes[order], prepend=-1))
                groups = np.searchsorted(names, hashes[order[firsts]])
                counts = np.diff(firsts, append=len(order))
                places = ranges(seen[groups], counts)
                owners = np.arange(len(groups)).repeat(counts)
                seen[groups] += counts.astype(np.uint32)
                records = np.empty(len(order), _RECORD)
                own_sizes = sizes[groups].astype(np.int64)
                records["turn"][order] = scattered(places, owners, own_sizes, names[groups], self._seed)
                records["group"][order] = (own_sizes if self._epoch_rows is None else groups)[owners]
                file.write(records.data)
                advance(records.nbytes)
        unfinished.replace(path)
        class_sizes = sizes[:0] if self._epoch_rows is None else sizes  # with one_per, the records hold the sizes
        return cache.pack(class_sizes.astype(np.int64))

    def _groups(self) -> tuple[np.ndarray, np.ndarray]:
        """Their hashes in rising order, and their sizes."""
        every = np.empty(self._first_rows[-1], np.int64)
        filled = 0
        for hashes in self._hashes():
            every[filled : filled + len(hashes)] = hashes
            filled += len(hashes)
        every.sort()
        firsts = np.flatnonzero(np.append(True, every[1:] != every[:-1]))
        every = every[firsts]  # frees the others
        return every, np.diff(firsts, append=filled).astype(np.uint32)

    def _hashes(self) -> Iterator[np.ndarray]:
        with closing(self._survey.reader()) as reader:
            for blocks in self._pieces():
                yield self._survey.facts(blocks, reader).values[Groups.label][0]

    def _pieces(self) -> list[np.ndarray]:
        blocks = np.flatnonzero(self._survey.rows)
        return cut_by_bytes(blocks, self._survey.rows[blocks], _ROWS_AT_ONCE)

    def _once_a_machine(self, entry: str, work: Callable[[Callable[[int], None]], bytes], title: str) -> np.ndarray:
        task = Task(entry, "", None, work, int(self._first_rows[-1]) * _RECORD.itemsize, leaves=[self._name])
        return np.asarray(cache.unpack(*share([task], self._survey.usage, title)))
