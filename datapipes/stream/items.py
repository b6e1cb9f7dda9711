"""The items of any datapipe, as chunks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from itertools import groupby, islice
from typing import Any

import numpy as np
from torch.utils.data import IterDataPipe

from datapipes.chunk.chunk import Chunk, chunk_from_rows, with_ids
from datapipes.chunk.row_ids import RowIds
from datapipes.functions.reads import noting_reads
from datapipes.internals.torch import items_yielded, outside_of_worker
from datapipes.plan.hashing import Use, key
from datapipes.stream.graph import all_stages, stage_name
from datapipes.stream.stage import OwnStage, StreamPass, gives_paths

ROWS_PER_CHUNK = 1024


def as_chunks(pipe: IterDataPipe[Any]) -> Iterator[Chunk]:
    """Pass chunks on, and gather single rows into chunks."""
    checked = False
    for are_chunks, group in groupby(pipe, lambda item: isinstance(item, Chunk)):
        if are_chunks:
            yield from filter(len, group)
        while rows := list(islice(group, ROWS_PER_CHUNK)):
            if not checked:
                _refuse_chunks_as_rows(pipe, rows)
                checked = True
            yield chunk_from_rows(rows)


def _refuse_chunks_as_rows(pipe: IterDataPipe[Any], rows: list[Any]) -> None:
    """A dict of columns looks just like a row of lists. But true rows outnumber the chunks that they were made of."""
    values = rows[0].values() if isinstance(rows[0], Mapping) else rows[:1]
    all_sequences = all(isinstance(value, Sized) and not isinstance(value, str | bytes) for value in values)
    if all_sequences and len(rows) <= _chunks_given(pipe):
        raise TypeError(
            f"The stage {stage_name(pipe)} gives one {type(rows[0]).__name__} for a whole chunk, which would count as "
            "one row. To keep the rows, return dp.Chunk(columns) with a dict of the columns, or use vectorized_map."
        )


def _chunks_given(stage: Any, later: tuple[int, ...] = ()) -> int:
    """How many the last of our stages have given in this pass. `all_stages` would pickle what a running one holds."""
    if not isinstance(stage, IterDataPipe) or id(stage) in later:  # stages may refer to each other
        return 0
    if isinstance(stage, OwnStage):
        return 0 if gives_paths(stage) else items_yielded(stage)
    chunks = 0
    for value in vars(stage).values():
        sources = value if isinstance(value, tuple) else [value]
        chunks += sum(_chunks_given(source, (*later, id(stage))) for source in sources)
    return chunks


def numbered(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Number the rows as they come."""
    first = 0
    for chunk in chunks:
        yield with_ids(chunk, RowIds(np.arange(first, first + len(chunk))))
        first += len(chunk)


def chunks_from(pipe: IterDataPipe[Any]) -> Iterator[Chunk]:
    """The input of one of our stages. A third-party stage may join or repeat pipes, so its rows get new numbers."""
    return as_chunks(pipe) if isinstance(pipe, OwnStage) else numbered(as_chunks(pipe))


def begin(pipe: IterDataPipe[Any], this_pass: StreamPass) -> None:
    """Seed all stages for a pass. Under the seeds that loaders give each worker, a shuffler would lose rows."""
    for place, stage in enumerate(all_stages(pipe)):
        if isinstance(stage, OwnStage):
            stage._next_pass = replace(this_pass, place=place)
        elif hasattr(stage, "set_seed"):
            stage.set_seed(key(this_pass.seed or 0, Use.STAGES, this_pass.epoch, place) >> 1)


def all_chunks(pipe: IterDataPipe[Any], this_pass: StreamPass) -> Iterator[Chunk]:
    """All the rows, even of a source that would shard itself among a loader's workers."""
    begin(pipe, this_pass)
    chunks = as_chunks(pipe)
    while True:
        with outside_of_worker(), noting_reads():
            chunk = next(chunks, None)
        if chunk is None:
            return
        yield chunk
