"""One rank's part in a call of `write_results`."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, chunk_of
from datapipes.chunk.row_ids import RowIds
from datapipes.errors import DataError, warn
from datapipes.files.cache import digest
from datapipes.integrations.traced import Topology, TracedBatch, TracedEpoch
from datapipes.ranks.claims import first_to_come
from datapipes.ranks.group import at_work, current_group
from datapipes.results.function import ROW, Function
from datapipes.store.folder import Folder
from datapipes.store.outcome import Manifest
from datapipes.store.results import Attempt, ResultsWriter
from datapipes.store.storing import check_free
from datapipes.waits import Wait


class Job:
    def __init__(self, epoch: TracedEpoch, function: Function, folder: Folder) -> None:
        self._epoch = epoch
        self._function = function
        self._folder = folder
        self._ranks = epoch.ranks
        pipe = epoch.prepared()
        self._index = pipe.sources[0].index()
        self._key = digest("results", pipe.identity, pipe.checks())
        self._writer = ResultsWriter(folder, self._key)
        self._has_group = self._ranks.count > 1 and current_group() is not None

    def run(self) -> Manifest | None:
        """None if ranks with which it has no process group have yet to finish."""
        if (old := self._folder.manifest()) is not None:
            self._check_finished(old)
            self._folder.remove_leftovers(old)
            return old
        check_free(self._folder)
        if self._writer.has_other_work() and not self._ranks.rank:
            warn(f"{self._folder.shown} holds unfinished work on other files or settings, so all rows are done again.")
        attempt = self._join()
        self._check_unfinished(attempt)
        self._save_results(attempt)
        waiting = Wait(lambda: f"the other ranks' results in {self._folder.shown}")
        with at_work():
            while self._writer.steps_done(attempt, range(attempt.ranks)) < attempt.steps:
                if self._writer.is_finished():
                    break
                if not self._has_group:
                    return None
                waiting.pause(most_s=2)
        return self._writer.run()

    def _join(self) -> Attempt:
        """Ranks that cannot talk share an attempt for as long as they keep their settings, each at its own pace."""
        epoch = self._epoch
        job = self._of_first_rank("job", uuid.uuid4().hex) if self._has_group else digest(tuple(epoch.topology))
        first_state = epoch.first_state()

        def begin(last: Attempt | None, steps_done: int) -> Attempt:
            state = first_state if last is None else epoch.state_after(last.state, steps_done, _topology_of(last))
            number = last.number + 1 if last else 0
            return Attempt(number, job, *epoch.topology, state, epoch.steps_left(state), steps_done, uuid.uuid4().hex)

        attempt = self._writer.join(job, begin)
        if self._has_group and self._of_first_rank("folder", attempt.token) != attempt.token:
            raise DataError(f"The ranks see different folders at {self._folder.shown}. Pass one that they share.")
        return attempt

    def _check_finished(self, old: Manifest) -> None:
        if "results" not in old:
            found = "another store"
        elif old["results"]["key"] != self._key:
            found = "the results of other files or settings"
        elif change := self._change_since(old["results"]["sample"]):
            found = f"the results of {change}"
        else:
            return
        raise FileExistsError(f"{self._folder.shown} holds {found}. Delete it, or pass another path.")

    def _check_unfinished(self, attempt: Attempt) -> None:
        is_resumed = attempt.steps_before or attempt.state["legs"] or attempt.state["epoch"]
        if not self._has_group:
            is_resumed = is_resumed or self._writer.steps_done(attempt, [0])
        if is_resumed and (change := self._change_since(self._writer.sample())):
            raise DataError(
                f"{self._folder.shown} holds the unfinished results of {change}. Delete it to start again, or pass "
                "another path."
            )

    def _of_first_rank(self, topic: str, value: str) -> str:
        return first_to_come(f"results/{digest(self._folder.shown, topic)}", value)

    def _change_since(self, sample: dict[str, Any]) -> str:
        first_batch = partial(self._epoch.first_batch, Topology(*sample["run"]))
        return self._function.change_since(sample, first_batch, is_first_rank=not self._ranks.rank)

    def _save_results(self, attempt: Attempt) -> None:
        rank = self._ranks.rank
        done = 0 if self._has_group else self._writer.steps_done(attempt, [rank])
        if done == attempt.steps:
            return
        with closing(self._epoch.batches_after(attempt.state, done)) as batches:
            for start, stop in pairwise([0, *attempt.stops()]):
                if start >= done:
                    is_first = not (rank or start or attempt.state["legs"])
                    chunks = self._results(islice(batches, stop - start), attempt if is_first else None)
                    self._writer.save(attempt.receipt(rank, stop), chunks)

    def _results(self, batches: Iterable[TracedBatch], sampled: Attempt | None) -> Iterator[Chunk]:
        """Each row's id is a number that sorts it: its own in the high bits, and then its place in an exploded row."""
        low_bits = 64 - max(int(self._index.row_edges[-1]) - 1, 1).bit_length()
        for traced in batches:
            _, rows, items, *_ = traced.places.T
            columns = self._function.columns(traced.batch, len(rows))
            if sampled:
                run = list(_topology_of(sampled))
                self._writer.save_sample({**self._function.sample(columns), "run": run})
            if len(rows):
                bad_rows = self._index.bad_rows_before(rows)
                row_numbers = rows if bad_rows is None else rows + bad_rows
                ids = RowIds(rows << low_bits | np.minimum(items, (1 << low_bits) - 1))
                yield chunk_of({ROW: row_numbers, **columns}, len(rows), ids)


def _topology_of(attempt: Attempt) -> Topology:
    return Topology(attempt.ranks, attempt.workers, attempt.batch_size)
