"""A pipe's rows as tasks for the store's writer, with a key that changes when they do."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from torch.utils.data import IterDataPipe

from datapipes.chunk.chunk import Chunk, chunk_bytes
from datapipes.chunk.widening import Widener
from datapipes.errors import DataError
from datapipes.files.cache import digest
from datapipes.files.file import File
from datapipes.files.listing import Paths
from datapipes.functions.fingerprint import fingerprint
from datapipes.index.checks import checked_in_samples
from datapipes.index.source import Source
from datapipes.ops.input import Input
from datapipes.plan.order import cut_at_runs
from datapipes.plan.spans import edges_of
from datapipes.ranks.topology import reading_threads
from datapipes.rows.chunking import CHUNK_BYTES
from datapipes.rows.files import rows_key
from datapipes.rows.in_order import concat_small, cut_pieces, load_pieces, starting_at, transformed
from datapipes.rows.rows import Reader, Rows
from datapipes.rows.stretches import Stretch, with_row_costs
from datapipes.rows.transform import MapContext, Transform
from datapipes.run.revision import AS_IT_IS, Revision
from datapipes.store.writer import Work
from datapipes.stream.checks import refuse_stages_that_count_chunks
from datapipes.stream.graph import all_stages, inputs_of, own_stages, stage_name
from datapipes.stream.items import all_chunks
from datapipes.stream.stage import OwnStage, StreamPass, recipe_of

TASK_BYTES = 32 << 20


def work_of(pipe: Any, rows_per_shard: int | None) -> Work:
    recipe = recipe_of(pipe)
    if recipe is None or recipe.mix or recipe.shuffle.on:
        return streamed_work(pipe, AS_IT_IS)
    return indexed_work(recipe.inputs[0], rows_per_shard)


def streamed_work(pipe: Any, revision: Revision) -> Work:
    """One task, which walks the whole pipe."""
    stages = all_stages(pipe)
    sources = [revision.source(stage._source) for stage in own_stages(pipe) if stage._source is not None]

    def chunks(advance: Callable[[int], None]) -> Iterator[Chunk]:
        refuse_stages_that_count_chunks(pipe)
        for chunk in all_chunks(pipe, StreamPass(seed=0, revision=revision)):
            yield chunk
            advance(chunk_bytes(chunk))

    key = digest(list(map(rows_key, sources)), list(map(_listed_files, stages)), fingerprint(list(map(_key, stages))))
    return Work(key, [chunks], None, sum(file.size for source in sources for file in source.files()) or None, [0])


def _listed_files(stage: Any) -> list[tuple[str, int, str]]:
    """The files that a stage names for a third-party one to open."""
    if isinstance(stage, OwnStage):
        paths = stage._paths
    elif stage_name(stage) == "list_files":
        paths = Paths(stage)
    else:
        return []
    try:
        return [] if paths is None else [(file.exact_path, file.size, file.stamp) for file in paths.files()]
    except DataError:  # only our own parser can tell which files these paths mean, and its files count anyway
        return []


def _key(stage: Any) -> Any:
    """What decides a stage's items. For a third-party stage, those are its public attributes."""
    if isinstance(stage, OwnStage):
        return stage_name(stage), len(inputs_of(stage)), stage._key()
    public = {name: value for name, value in vars(stage).items() if not name.startswith("_")}
    return type(stage), {name: value for name, value in public.items() if not _is_earlier_stage(value)}


def _is_earlier_stage(value: Any) -> bool:
    """Those count on their own. In a list, as `mix` and `concat` have, ours would count by their private insides."""
    members = value if isinstance(value, list | tuple | dict) else ()
    return isinstance(value, IterDataPipe) or any(
        isinstance(member, IterDataPipe) and own_stages(member) for member in members
    )


def indexed_work(input: Input, rows_per_shard: int | None) -> Work:
    """Tasks end where runs do, and with `rows_per_shard` where shards do. Only that needs a survey."""
    key = input.key()  # before any function runs
    rows, transforms = (input.counted().rows(), []) if rows_per_shard else input.in_order()
    sizes = rows.sizes(0)
    row_edges = edges_of(sizes.rows)
    cuts = row_edges[[blocks.start for blocks in cut_at_runs(with_row_costs(sizes, rows.source), TASK_BYTES)]]
    cuts = np.unique([*(cuts - cuts % (rows_per_shard or 1)), row_edges[-1]])
    tasks = []
    nbytes = []
    for low, high in pairwise(cuts.tolist()):
        blocks = np.arange(np.searchsorted(row_edges, low, "right") - 1, np.searchsorted(row_edges, high))
        before = row_edges[blocks[0]]
        tasks.append(partial(_chunks, rows, blocks, range(low - before, high - before), transforms))
        nbytes.append(int(sizes.nbytes[blocks].sum()))
    counts_hold = len(tasks) == 1 or not any(transform.changes_rows or transform.skips_rows for transform in transforms)
    source_bytes = sum(file.size for file in input.source.files())
    return Work(key, tasks, nbytes, source_bytes, cuts[:-1].tolist() if counts_hold else None)


def work_by_stretch(input: Input) -> tuple[Work, list[Stretch]]:
    """A task for each stretch that has rows. Its key changes with what the task gives."""
    key = input.key()  # before any function runs
    joined = [_times(source, source.files()) for source in input.sources()[1:]]
    ops = fingerprint([op.key() for op in input.ops])
    rows, transforms = input.in_order()
    sizes = rows.sizes(0)
    stretches = [stretch for stretch in rows.stretches(TASK_BYTES) if stretch.of(sizes.rows).any()]
    tasks = [
        partial(_chunks, rows, np.array(stretch.blocks), range(stretch.of(sizes.rows).sum()), transforms)
        for stretch in stretches
    ]
    nbytes = [int(stretch.of(sizes.nbytes).sum()) for stretch in stretches]
    work = Work(key, tasks, nbytes, sum(file.size for file in input.source.files()), None)
    return work, [stretch.then(ops, joined, _times(input.source, stretch.files)) for stretch in stretches]


def _times(source: Source, files: Sequence[File]) -> list[str]:
    return [file.stamp for file in checked_in_samples(source, files)]


def _chunks(
    rows: Rows, blocks: np.ndarray, wanted: range, transforms: Sequence[Transform], advance: Callable[[int], None]
) -> Iterator[Chunk]:
    """What the transforms make of the `wanted` ones among the rows of the blocks."""
    sizes = rows.sizes(0)
    widener = Widener()
    before = 0
    with (
        closing(Reader(rows.origin, reading_threads(0), MapContext())) as reader,
        closing(load_pieces(rows, cut_pieces(sizes, blocks), reader)) as pieces,
    ):
        for piece in pieces:
            start = max(wanted.start - before, 0)
            stop = min(wanted.stop - before, piece.rows)
            chunks = transformed(starting_at(piece.take, start), stop - start, transforms, reader.context)
            yield from concat_small(chunks, widener, CHUNK_BYTES // 2)
            before += piece.rows
            advance(int(sizes.nbytes[piece.blocks].sum()))


def sources_of(pipe: Any) -> list[Source]:
    recipe = recipe_of(pipe)
    if recipe:
        return [source for input in recipe.inputs for source in input.sources()]
    return [stage._source for stage in own_stages(pipe) if stage._source is not None]
