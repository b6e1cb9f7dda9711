"""Write a store in the order of a hash of each row's number.

The first pass spills the rows into the pending folder, and the second sorts them into shards. Between the two, one
writer makes the plan. All of these are the writer's tasks, so ranks share them and a rerun keeps them.

The plan and all cuts follow from the sorted rows alone, never from how they came or how they were spilled.
"""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property, partial
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np

from datapipes.chunk.chunk import Chunk, concat_chunks, ids_or_places, slice_chunk, with_ids
from datapipes.chunk.memory import row_weights
from datapipes.chunk.row_ids import RowIds
from datapipes.plan.spans import edges_of
from datapipes.store import loads
from datapipes.store.encodings import Encoding
from datapipes.store.spills import Fill, Spills, with_fixed_layout, write_spills
from datapipes.store.writer import Action, Advance, Record, RowTask, Work, Writer
from datapipes.stream.items import numbered

MOST_TASKS = 1024  # of the first pass. Every rank reads all their receipts.
_LEAST_ROW_BYTES = 16


class ShufflingWriter(Writer):
    """The seed is the label "shuffle"."""

    _most_threads = 4  # each holds several loads

    def _prepare(self) -> Work:
        self._spilled = self._spill_rows()
        self._share("Planning", {"plan": self._plan}, None)
        (plan,) = self._records("plan")
        self._cutter.fix({name: Encoding.of(fields) for name, fields in plan["encodings"].items()})
        spans = list(pairwise(plan["cuts"]))
        tasks: list[RowTask] = [partial(self._sorted, start, stop, plan["row_bytes"]) for start, stop in spans]
        return replace(self._work, tasks=tasks, nbytes=[(stop - start) * plan["row_bytes"] for start, stop in spans])

    def _spill_rows(self) -> list[str]:
        """The first pass. Returns the names of its receipts."""
        work = self._work
        group_size = -(-len(work.tasks) // MOST_TASKS) or 1  # so many neighbouring tasks become one
        starts = range(0, len(work.tasks), group_size)
        tasks: list[RowTask] = [partial(_chained, work.tasks[start : start + group_size]) for start in starts]
        nbytes = work.nbytes and [sum(work.nbytes[start : start + group_size]) for start in starts]
        if work.first_rows is not None:
            first_rows = work.first_rows[::group_size]
        else:
            # A row's number is known only once the tasks before it have run. So rows wait on disk until then, under
            # their numbers within their task. A survey would run the maps twice, and refuse a random filter.
            names = self._spill_all("Counting", "counted", tasks, nbytes)
            counts = [sum(sum(record["rows"]) for record in self._records(name)) for name in names]
            first_rows = edges_of(np.array(counts, np.int64))[:-1].tolist()
            tasks = [partial(self._read_back, name, nbytes[n] if nbytes else 0) for n, name in enumerate(names)]
        tasks = [partial(_numbered_from, task, first) for task, first in zip(tasks, first_rows, strict=True)]
        return self._spill_all("Shuffling", "spill", tasks, nbytes)

    def _spill_all(self, title: str, prefix: str, tasks: Sequence[RowTask], nbytes: Sequence[int] | None) -> list[str]:
        """Returns the names of the receipts."""
        names = [f"{prefix}-{number}" for number in range(len(tasks))]
        self._share(title, {name: partial(self._spill, name, tasks[n]) for n, name in enumerate(names)}, nbytes)
        return names

    def _spill(self, name: str, task: RowTask, advance: Advance) -> Iterator[Action]:
        return write_spills(task(advance), self._outcome.labels.get("shuffle"), 0, partial(self._save, name))

    def _save(self, task_name: str, fill: Fill) -> Record:
        name = f"{task_name}-{uuid.uuid4().hex[:8]}.arrows"
        path = self._folder.local_path(self._pending, f"{name}.partial")
        try:
            with open(path, "wb") as file:
                record = fill(file)
                os.fsync(file.fileno())
            self._folder.keep(path, f"{self._pending}/{name}")
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)
        return {**record, "file": name, "bytes": record["offsets"][-1]}

    def _opened(self, names: Iterable[str]) -> Spills:
        """For use within a task. At any other time, another rank may finish the store and remove the spills."""
        spills = Spills(
            self._outcome.labels.get("shuffle"),
            self._folder.local_path(self._pending, ""),
            self._folder.reading_threads,
        )
        for name in names:
            for record in self._records(name):
                spills.add(record, partial(self._folder.read_range, f"{self._pending}/{record['file']}"))
        return spills

    @cached_property
    def _spills(self) -> Spills:
        return self._opened(self._spilled)

    def _read_back(self, name: str, nbytes: int, advance: Advance) -> Iterator[Chunk]:
        yield from self._opened([name]).unsorted()
        advance(nbytes)

    def _plan(self, advance: Advance) -> Iterator[Action]:
        """The first load shows how to encode each column, and how many rows fill a shard."""
        edges = edges_of(self._spills.rows)
        plan: Record = {"cuts": [], "row_bytes": 0, "encodings": {}}
        if sample := next(self._sorted(0, int(edges[-1]), 0, advance), None):
            row_bytes = int(_weights(sample).sum()) // len(sample)
            # Tasks end where ranges do, or else where shards must. A range that two tasks share is sorted by both.
            shard_numbers = edges // max(loads.SHARD_BYTES // row_bytes, 1)
            cuts = edges[np.flatnonzero(np.diff(shard_numbers, prepend=-1))]
            cuts = np.unique([*(cuts - cuts % (self._rows_per_shard or 1)), edges[-1]])
            encodings = {name: asdict(chosen) for name, chosen in self._cutter.encodings(sample).items()}
            plan = {"cuts": cuts.tolist(), "row_bytes": row_bytes, "encodings": encodings}
        yield plan

    def _sorted(self, start: int, stop: int, row_bytes: int, advance: Advance) -> Iterator[Chunk]:
        for chunk in _even_loads(self._spills.sorted(start, stop)):
            yield chunk
            advance(len(chunk) * row_bytes)


def _chained(tasks: Sequence[RowTask], advance: Advance) -> Iterator[Chunk]:
    """The rows of all the tasks, numbered from 0."""
    return numbered(chunk for task in tasks for chunk in task(advance))


def _numbered_from(task: RowTask, first: int, advance: Advance) -> Iterator[Chunk]:
    return (with_ids(chunk, RowIds(ids_or_places(chunk).numbers + first)) for chunk in task(advance))


def _weights(chunk: Chunk) -> np.ndarray:
    return np.maximum(row_weights(chunk), _LEAST_ROW_BYTES)


def _even_loads(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Cut where the rows' bytes so far pass a multiple of LOAD_BYTES, wherever the given chunks end."""

    def slices() -> Iterator[tuple[int, Chunk]]:
        before = 0
        for chunk in chunks:
            edges = before + edges_of(_weights(chunk))
            numbers = edges[:-1] // loads.LOAD_BYTES
            before = int(edges[-1])
            for start, stop in pairwise([*np.flatnonzero(np.diff(numbers, prepend=-1)).tolist(), len(chunk)]):
                yield int(numbers[start]), slice_chunk(chunk, start, stop)

    for _, load in groupby(slices(), itemgetter(0)):
        yield with_fixed_layout(concat_chunks([chunk for _, chunk in load]))
