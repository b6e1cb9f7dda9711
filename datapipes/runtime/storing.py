"""From a pipe to a store: its rows as tasks, and whether the store at a path is already theirs."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch.distributed as dist
from torch.utils.data import IterDataPipe

from datapipes.chunk.chunk import Chunk, chunk_bytes, slice_chunk
from datapipes.errors import listed, warn
from datapipes.functions.fingerprint import fingerprint
from datapipes.index.cache import digest
from datapipes.index.listing import Paths
from datapipes.index.source import SourceReader
from datapipes.index.steps import apply_steps, surveyed
from datapipes.index.survey import Survey, rows_key
from datapipes.index.team import group_store
from datapipes.plan.hashing import Use, key
from datapipes.plan.spans import edges_of
from datapipes.runtime.graph import all_stages, stage_name
from datapipes.runtime.recipe import Feed, recipe_of
from datapipes.runtime.stream import Stream, as_chunks
from datapipes.runtime.topology import find_ranks, reading_threads
from datapipes.store.folder import MANIFEST, Folder
from datapipes.store.writer import Work, Writer, usable_manifest

TASK_BYTES = 32 << 20


def write(pipe: Any, folder: Folder, level: int | None, rows_per_shard: int | None, overwrite: bool) -> dict[str, Any]:
    """Returns the manifest. Ranks may come at any time, so a late one must know its own job's store."""
    work, store = _work(pipe, rows_per_shard), group_store()
    shared_key, job = _shared(folder, _outline(pipe, level, rows_per_shard), [work.key, uuid.uuid4().hex])
    if store is None and find_ranks(None, None).count > 1:
        job = digest(work.key, level, rows_per_shard)

    def done() -> bool:
        return store is not None and store.check([f"stores/done/{job}"])

    old = usable_manifest(folder)
    if old is not None:
        folder.remove_leftovers(old)  # its writer may have been killed just before that
        if old["job"] == job or done():
            return old
    else:
        _check_free(folder)
    if not overwrite and MANIFEST in folder.names() and (usable_manifest(folder) or {}).get("job") != job:
        raise FileExistsError(f"{folder.shown} holds a store already. Pass overwrite=True to replace it.")
    resumable = shared_key if work.nbytes is not None else job  # a stream may give other rows the next time
    work = replace(work, key=resumable, done=done)
    manifest = Writer(folder, work, level, rows_per_shard, {"job": job, "rows_key": ""}, old).run()
    if store is not None:
        store.set(f"stores/done/{job}", "1")
    return manifest


def cache(pipe: Any, feed: Feed | None, folder: Folder, version: Any) -> dict[str, Any]:
    """The manifest of a store with the pipe's rows, which is written if the one there has others."""
    work = _work(pipe, None) if feed is None else _indexed_work(feed, None)
    (wanted,) = _shared(folder, _outline(pipe, fingerprint(version)), [digest(work.key, fingerprint(version))])
    old = usable_manifest(folder)
    if (
        old is not None
        and old["rows_key"] == wanted
        and all(folder.size(s["file"]) == s["bytes"] for s in old["shards"])
    ):
        folder.remove_leftovers(old)
        return old
    if old is not None and not old["rows_key"]:
        raise FileExistsError(f"{folder.shown} holds a store from write_store. Give cache_chunks a folder of its own.")
    if old is None:
        _check_free(folder)
    else:
        warn(f"{folder.shown} is written again: its shards, source or version, or a function or value, changed.")
    return Writer(folder, replace(work, key=wanted), None, None, {"job": "", "rows_key": wanted}, old).run()


def _check_free(folder: Folder) -> None:
    if os.path.isfile(folder.shown):
        raise FileExistsError(f"{folder.shown} is a file. Give the store a folder of its own.")
    if names := folder.foreign_names():
        raise FileExistsError(
            f"{folder.shown} holds other files ({listed(names, 3)}). Give the store a folder of its own."
        )


def _outline(pipe: Any, *options: Any) -> str:
    """What is surely the same on all ranks. It keeps a call that one rank made alone apart from the others' next."""
    recipe = recipe_of(pipe)
    feeds = [
        (feed.source.index().fingerprint, [step.function.name for step in feed.steps if hasattr(step, "function")])
        for feed in (recipe.feeds if recipe else ())
    ]
    return digest(feeds, *options)


def _shared(folder: Folder, outline: str, own: list[str]) -> list[str]:
    """The values of the first rank to come. A function's fingerprint may differ by rank, as through a device."""
    if (store := group_store()) is None:
        return own
    name = f"stores/{digest(folder.shown, outline)}"
    turn = store.add(f"{name}/by/{dist.get_rank()}", 1)
    return store.compare_set(f"{name}/{turn}", "", " ".join(own)).decode().split()


def _work(pipe: Any, rows_per_shard: int | None) -> Work:
    recipe = recipe_of(pipe)
    if recipe is not None and not recipe.mixture and not recipe.shuffle.on:
        return _indexed_work(recipe.feeds[0], rows_per_shard)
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
    """The files that a stage names for a foreign one to open."""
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


def _indexed_work(feed: Feed, rows_per_shard: int | None) -> Work:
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
                applied = apply_steps(steps, chunk, key(Use.SURVEY, blocks[0]))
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
