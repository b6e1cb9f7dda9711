"""A sink after any datapipe: every reader walks the whole stream, and keeps its share."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import groupby, islice, repeat
from typing import Any

import numpy as np
from torch.utils.data import IterDataPipe

from datapipes.chunk.chunk import Chunk, chunk_from_rows, slice_chunk
from datapipes.collate.group import BatchGroup
from datapipes.collate.padded import PadCollator
from datapipes.dataset.dataset import Dataset, EpochSpec
from datapipes.dataset.graph import all_stages, inputs_of, stage_name
from datapipes.errors import DataError, warn
from datapipes.files.cache import digest
from datapipes.plan.dealing import Leg, batch_sizes
from datapipes.plan.hashing import Use, key
from datapipes.plan.windows import Shuffle

ROWS_PER_CHUNK = 1024


def as_chunks(items: Iterable[Any], rows_per_chunk: int = ROWS_PER_CHUNK) -> Iterator[Chunk]:
    """Pass chunks on, and gather single rows into chunks."""
    for are_chunks, group in groupby(items, lambda item: isinstance(item, Chunk)):
        if are_chunks:
            yield from filter(len, group)
        while rows := list(islice(group, rows_per_chunk)):
            yield chunk_from_rows(rows)


class Stream(Dataset):
    """The `Dataset` without an index."""

    def __init__(self, pipe: IterDataPipe[Any]) -> None:
        self._pipe = pipe
        self._identity: dict[str, Any] = {}

    def listing(self) -> list[tuple[str, int]]:
        return []

    def prepare(self) -> None:
        if self._identity:
            return
        stages = all_stages(self._pipe)
        for stage in stages:
            if hasattr(stage, "apply_sharding") or stage_name(stage) == "sharding_round_robin_dispatch":
                raise ValueError(
                    f"{stage_name(stage)} stands before distribute_even, which shards the rows itself. "
                    "Sharding twice would lose rows: remove it."
                )
        for stage in stages:
            hidden = any(source._is_indexed() for source in _ours(inputs_of(stage)))
            if hidden and not _ours([stage]):
                warn(
                    f"The stage {stage_name(stage)} hides the index from distribute_even, so every worker reads all "
                    "the data, there is no len(), and a resume replays the epoch. Use vectorized_map, "
                    "vectorized_filter or chunk_shuffle in its place, or move it after distribute_even."
                )
                break
        shuffle = next((stage._shuffle for stage in _ours(stages) if hasattr(stage, "_shuffle")), Shuffle())
        sources = [stage._source.index().fingerprint for stage in _ours(stages) if getattr(stage, "_source", None)]
        self._identity = {"stages": key(*"/".join(map(stage_name, stages)).encode()) >> 32, "seed": shuffle.seed}
        self._identity |= {"contents": digest(sources) if sources else "", "window_bytes": shuffle.window_bytes}

    def identity(self) -> dict[str, Any]:
        return dict(self._identity)

    def steps(self, job: EpochSpec) -> None:
        return None

    def groups(self, job: EpochSpec, worker: int, pad_value: Any, threads: int) -> Generator[BatchGroup, None, None]:
        self.begin(job.epoch)
        *earlier, leg = job.legs
        rows = _Rows(as_chunks(self._pipe))
        if not rows.fill(1):
            raise DataError(f"There are no rows at all in {self._pipe!r}. Check its source and its filters.")
        for done in earlier:
            _replay(rows, _step_sizes(rows, done), done.steps)
        steps = _step_sizes(rows, leg)
        _replay(rows, steps, leg.steps)
        for step, sizes in enumerate(steps, leg.steps):
            before, count = sum(sizes[: job.rank]), sizes[job.rank]
            if step % leg.workers != worker:
                rows.take(sum(sizes))
                continue
            spare = rows.take(before)
            own = rows.take(count)
            rows.take(sum(sizes) - before - count)
            size = leg.batch_size if leg.uneven == "pad" else count
            chunks = own + spare if count < size else own
            picks = np.arange(size) % sum(map(len, chunks))
            real = np.arange(size) < count if leg.uneven == "pad" else None
            yield PadCollator(chunks, pad_value).group(picks, np.array([0, size]), real, {})

    def begin(self, epoch: int) -> None:
        """Loaders give each worker its own seeds, under which a shuffler would repeat some rows and lose others."""
        seed = self._identity.get("seed", 0)
        for number, stage in enumerate(all_stages(self._pipe)):
            if _ours([stage]):
                stage._begin(seed, epoch, number)
            elif hasattr(stage, "set_seed"):
                stage.set_seed(key(seed, Use.STAGES, epoch, number) >> 1)


def _ours(stages: list[Any]) -> list[Any]:
    return [stage for stage in stages if hasattr(type(stage), "_recipe")]


def _replay(rows: _Rows, steps: Iterator[list[int]], count: int) -> None:
    for step in range(count):
        if (sizes := next(steps, None)) is None:
            raise DataError(
                f"The state was saved with other data: it has taken {count:,} steps, and this pipe ends after "
                f"{step:,}. Resume with the same data, or call set_epoch on a new loader."
            )
        rows.take(sum(sizes))


def _step_sizes(rows: _Rows, leg: Leg) -> Iterator[list[int]]:
    """The rows of each rank's batch, step by step. The caller takes them before it asks again."""
    full = [leg.batch_size] * leg.ranks
    while rows.fill(2 * sum(full) + 1):  # only the last two steps can be short
        yield full
    sizes = batch_sizes(rows.count, leg.ranks, leg.batch_size, leg.uneven)
    tail = sizes.tail.reshape(-1, leg.ranks).tolist()
    yield from repeat(full, sizes.steps - len(tail))
    yield from tail


class _Rows:
    """The rows of a stream that have been read and not yet taken."""

    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self._chunks = chunks
        self._held: deque[Chunk] = deque()
        self._used = self.count = 0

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
            self._used, count = self._used + len(taken[-1]), count - len(taken[-1])
            if self._used == len(self._held[0]):
                self._held.popleft()
                self._used = 0
        return taken
