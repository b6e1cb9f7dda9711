"""A pipe's rows as tasks for the store's writer, with a key that changes when they do."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from torch.utils.data import IterDataPipe

from datapipes.chunk.chunk import Chunk, chunk_bytes, slice_chunk
from datapipes.dataset.graph import all_stages, stage_name
from datapipes.dataset.recipe import Feed, recipe_of
from datapipes.dataset.stream import Stream, as_chunks
from datapipes.dataset.survey import Survey, rows_key
from datapipes.dataset.transforms import apply_transforms, surveyed
from datapipes.files.cache import digest
from datapipes.files.listing import Paths
from datapipes.functions.fingerprint import fingerprint
from datapipes.index.source import SourceReader
from datapipes.plan.hashing import Use, key
from datapipes.plan.spans import edges_of
from datapipes.ranks.topology import reading_threads
from datapipes.store.writer import Work

TASK_BYTES = 32 << 20


def work_of(pipe: Any, rows_per_shard: int | None) -> Work:
    recipe = recipe_of(pipe)
    if recipe is not None and not recipe.mixture and not recipe.shuffle.on:
        return indexed_work(recipe.feeds[0], rows_per_shard)
    stages = all_stages(pipe)
    sources = [source for stage in stages if (source := vars(stage).get("_source")) is not None]

    def chunks(advance: Callable[[int], None]) -> Iterator[Chunk]:
        Stream(pipe).begin(0)
        for chunk in as_chunks(pipe):
            yield chunk
            advance(chunk_bytes(chunk))

    name = digest(
        [rows_key(source, ()) for source in sources],
        list(map(_listed_files, stages)),
        fingerprint(list(map(_settings, stages))),
    )
    return Work(name, [chunks], None, sum(file.size for source in sources for file in source.files()) or None)


def _listed_files(stage: Any) -> list[tuple[str, int, str]]:
    """The files that a stage names for a third-party one to open."""
    lists = stage_name(stage) == "list_files" or isinstance(vars(stage).get("_paths"), Paths)
    return (
        [(file.path, file.size, file.stamp) for file in vars(stage).get("_paths", Paths(stage)).files()]
        if lists
        else []
    )


def _settings(stage: Any) -> Any:
    """What decides a stage's items, without the counters that torch keeps in it."""
    own = {name: value for name, value in vars(stage).items() if not isinstance(value, IterDataPipe)}
    ours = [repr(stage), own.get("_step")] if hasattr(type(stage), "_recipe") else []
    return type(stage), ours, {name: value for name, value in own.items() if not name.startswith("_")}


def indexed_work(feed: Feed, rows_per_shard: int | None) -> Work:
    """Tasks end where runs do, and with `rows_per_shard` where shards do. Only that needs the filters surveyed."""
    source, steps = feed.source, feed.steps
    name, sizes = rows_key(source, steps), source.index().sizes
    before = edges_of(sizes.nbytes)
    runs = np.flatnonzero(~sizes.joined)
    starts = runs[np.flatnonzero(np.diff(before[runs] // TASK_BYTES, prepend=-1))]
    count = surveyed(steps) if rows_per_shard else 0
    survey = Survey(source, steps[:count]) if count else None
    rows = edges_of(sizes.rows if survey is None else survey.kept)

    def chunks(first: int, stop: int, skip: int, most: int, advance: Callable[[int], None]) -> Iterator[Chunk]:
        with (
            closing(SourceReader(source, reading_threads(0))) as reader,
            closing(reader.pieces(np.arange(first, stop))) as pieces,
        ):
            for blocks, chunk in pieces:
                applied = apply_transforms(steps, chunk, key(Use.SURVEY, blocks[0]))
                if survey is not None:
                    survey.check(blocks, applied)
                rows, chunk = len(applied.chunk), applied.chunk
                yield slice_chunk(chunk, min(skip, rows), min(skip + most, rows))
                skip, most = max(skip - rows, 0), most - min(max(rows - skip, 0), most)
                advance(int(sizes.nbytes[blocks].sum()))

    if rows_per_shard:
        cuts = np.unique([*(rows[starts] // rows_per_shard * rows_per_shard), rows[-1]]).tolist()
        spans = [
            (int(np.searchsorted(rows, low, "right")) - 1, int(np.searchsorted(rows, high)), low, high)
            for low, high in pairwise(cuts)
        ]
    else:
        spans = [
            (first, stop, rows[first], rows[stop]) for first, stop in pairwise([*starts.tolist(), len(sizes.rows)])
        ]
    tasks = [partial(chunks, first, stop, int(low - rows[first]), int(high - low)) for first, stop, low, high in spans]
    nbytes = [int(before[stop] - before[first]) for first, stop, _, _ in spans]
    return Work(name, tasks, nbytes, sum(file.size for file in source.files()))
