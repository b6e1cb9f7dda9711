"""A sink after any datapipe: every lane walks the whole stream, and keeps its share."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from torch.utils.data import IterDataPipe

from datapipes.chunk.chunk import Chunk, concat_chunks, slice_chunk, take_chunk
from datapipes.chunk.row_ids import RowIds
from datapipes.collate.collator import Batches
from datapipes.errors import DataError, listed
from datapipes.files.cache import digest
from datapipes.files.listing import in_natural_order
from datapipes.index.source import cache_sizes
from datapipes.plan.dealing import Leg, batch_sizes, legs_from
from datapipes.plan.epoch import PlannedEpoch
from datapipes.plan.hashing import key
from datapipes.plan.windows import Shuffle
from datapipes.run.epoch import Epoch
from datapipes.run.prepared import Prepared
from datapipes.run.revision import Revision
from datapipes.stream import checks
from datapipes.stream.graph import all_stages, numberings_of, own_stages, stage_name
from datapipes.stream.items import all_chunks, begin
from datapipes.stream.stage import StreamPass
from datapipes.timing import MAPPING


class Stream(Prepared):
    def __init__(self, pipe: IterDataPipe[Any], revision: Revision) -> None:
        checks.refuse_sharding(pipe)
        checks.warn_of_hidden_index(pipe)
        self._pipe = pipe
        self._revision = revision
        ours = own_stages(pipe)
        shuffle = next((stage._shuffle for stage in ours if stage._shuffle), Shuffle())
        self.sources = [revision.source(stage._source) for stage in ours if stage._source]
        self.numberings = numberings_of(pipe)
        contents = [source.index().fingerprint for source in self.sources]
        if not self.sources:  # a third-party stage opens the files
            all_paths = [revision.paths(stage._paths) for stage in ours if stage._paths]
            lists = [paths.files() for paths in all_paths if paths.keeps_order]
            contents = [digest([file.name for file in files]) for files in lists if files != in_natural_order(files)]
        names = "/".join(map(stage_name, all_stages(pipe)))
        self.identity = {
            "stages": key(*names.encode()) >> 32,
            "seed": shuffle.seed,
            "contents": digest(contents) if contents else "",
            "window_bytes": shuffle.window_bytes,
            **cache_sizes(self.sources),
        }

    def epoch(self, so_far: PlannedEpoch, leg: Leg, rank: int) -> Epoch:
        if not so_far.legs:  # an epoch that has begun may end as it began
            checks.refuse_stages_that_count_chunks(self._pipe)
        return Epoch(so_far.number, legs_from(so_far.legs, leg, None), rank=rank, revision=self._revision)

    def steps(self, epoch: Epoch) -> None:
        return None

    def describe_row(self, ids: RowIds, row: int) -> str:
        paths = [file.path for source in self.sources for file in source.files()]
        return f"A row from {listed(paths, 3) or repr(self._pipe)}"

    def settings(self, epoch: Epoch) -> dict[str, Any]:
        is_read_again = any(leg.lanes > 1 or leg.steps for leg in epoch.legs)  # by other lanes, or by a resume
        return {checks.FIRST_ROWS: self._first_rows} if is_read_again else {}

    def batches(self, epoch: Epoch, worker: int, threads: int) -> Generator[Batches, None, None]:
        *earlier, leg = epoch.legs
        chunks_read = all_chunks(self._pipe, self._pass(epoch.number))
        rows = _Buffer(epoch.clock.timing_each(chunks_read, "the stages before distribute_even", MAPPING))
        if not rows.fill(1):
            raise DataError(f"There are no rows at all in {self._pipe!r}. Check its source and its filters.")
        if leg.uneven == "drop" and not (earlier or leg.steps or rows.fill(leg.batch_size * leg.ranks)):
            raise epoch.no_step_error()
        for done in earlier:
            _replay(rows, _step_sizes(rows, done), done.steps)
        steps = _step_sizes(rows, leg)
        _replay(rows, steps, leg.steps)
        for step, sizes in enumerate(steps, leg.steps):
            if step % leg.workers != worker:
                rows.take(sum(sizes))
                continue
            count = sizes[epoch.rank]
            of_lower_ranks = rows.take(sum(sizes[: epoch.rank]))
            chunks = rows.take(count)
            rows.take(sum(sizes[epoch.rank + 1 :]))
            size = leg.batch_size if leg.uneven == "pad" else count
            if count < size:
                chunks += of_lower_ranks
            chunk = take_chunk(concat_chunks(chunks), np.arange(size) % sum(map(len, chunks)))  # a copy, in any case
            real = np.arange(size) < count if leg.uneven == "pad" else None
            yield Batches([chunk], np.array([0, size]), np.array([step]), real)

    def _pass(self, epoch: int) -> StreamPass:
        return StreamPass(self.identity["seed"], epoch, revision=self._revision)

    @cached_property
    def _first_rows(self) -> str:
        begin(self._pipe, self._pass(0))
        return checks.hash_of_first_rows(self._pipe)


def _replay(rows: _Buffer, steps: Iterator[list[int]], count: int) -> None:
    for step in range(count):
        if (sizes := next(steps, None)) is None:
            raise DataError(
                f"The state was saved with other data: it has taken {count:,} steps, and this pipe ends after "
                f"{step:,}. Resume with the same data, or call set_epoch on a new loader."
            )
        rows.take(sum(sizes))


def _step_sizes(rows: _Buffer, leg: Leg) -> Iterator[list[int]]:
    """The rows of each rank's batch, step by step. The caller takes them before it asks again."""
    full = [leg.batch_size] * leg.ranks
    while rows.fill(2 * sum(full) + 1):  # only the last two steps can be short
        yield full
    sizes = batch_sizes(rows.count, leg.ranks, leg.batch_size, leg.uneven)
    last = sizes.last.reshape(-1, leg.ranks).tolist()
    yield from repeat(full, sizes.steps - len(last))
    yield from last


class _Buffer:
    """The rows of a stream that have been read and not yet taken."""

    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self._chunks = chunks
        self._held: deque[Chunk] = deque()
        self._used = 0  # of the first chunk that is held
        self.count = 0

    def fill(self, wanted: int) -> bool:
        while self.count < wanted and (chunk := next(self._chunks, None)) is not None:
            self._held.append(chunk)
            self.count += len(chunk)
        return self.count >= wanted

    def take(self, count: int) -> list[Chunk]:
        taken = []
        self.count -= count
        while count:
            taken.append(slice_chunk(self._held[0], self._used, self._used + count))
            self._used += len(taken[-1])
            count -= len(taken[-1])
            if self._used == len(self._held[0]):
                self._held.popleft()
                self._used = 0
        return taken
