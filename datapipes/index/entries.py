"""Find the points at which a reader can enter long runs, such as a gzip file or a Parquet row group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from datapipes.files import cache
from datapipes.files.file import File, stamp_of_all
from datapipes.formats.base import Entered
from datapipes.index.build import files_in_groups, format_key, scanning_threads
from datapipes.index.index import Index
from datapipes.index.source import Source
from datapipes.plan.order import run_bytes
from datapipes.plan.spans import edges_of
from datapipes.ranks.sharing import Task, share

_LAYOUT = 1  # of the cached results
_ENOUGH_RUNS = 1024  # of a huge source, where each process could not hold a table of all pages


def with_entries(source: Source) -> Index:
    """The same rows, in blocks whose runs are as short as the format can make them. It is a cached pass."""
    index = source.index()
    format = source.format
    sizes = index.sizes
    short_bytes = max(2 * index.block_bytes, sizes.nbytes.sum() // _ENOUGH_RUNS if index.merged_to else 0)
    in_long_run = np.flatnonzero(run_bytes(sizes.joined, sizes.nbytes) > short_bytes)
    long = np.unique(index.file_numbers(in_long_run)).tolist()
    numbers = {index.files[number]: number for number in long if format.may_enter(index.files[number])}
    if not numbers:
        return index
    tables = np.split(index.blocks.T, index.file_edges[1:-1])
    known = np.zeros_like(sizes.nbytes) if index.cursor_bytes is None else index.cursor_bytes
    cursor_bytes = np.split(known, index.file_edges[1:-1])

    def arguments(file: File) -> tuple[object, np.ndarray]:
        return index.details[index.detail_of[numbers[file]]], tables[numbers[file]]

    def work(group: Sequence[File], advance: Callable[[int], None]) -> bytes:
        return cache.pack([vars(format.entered(file, *arguments(file), advance)) for file in group])

    def task(group: Sequence[File]) -> Task:
        key = cache.digest(
            "entries", _LAYOUT, format_key(format), format.entries_identity(), list(map(arguments, group))
        )
        name = cache.digest(key, [file.location for file in group])
        # What a scan leaves in the cache, each machine needs for itself.
        among_ranks = None if format.scans_entries else cache.digest(name, stamp_of_all(group))
        nbytes = sum(file.size for file in group)
        leaves = [name for file in group for name in format.cached_for(file)]
        return Task(name, stamp_of_all(group), among_ranks, partial(work, group), nbytes, leaves=leaves)

    files = list(numbers)
    tasks = list(map(task, files_in_groups(files, format)))
    results = share(tasks, source.usage, "Finding points of entry", scanning_threads(files, format), is_index=True)
    found = [Entered(**fields) for result in results for fields in cache.unpack(result)]
    entries = {}
    for number, entered in zip(numbers.values(), found, strict=True):
        tables[number] = entered.blocks
        cursor_bytes[number] = entered.cursor_bytes
        entries[str(number)] = entered.entries
    return replace(
        index,
        blocks=np.ascontiguousarray(np.concatenate(tables).T),
        file_edges=edges_of(list(map(len, tables))),
        cursor_bytes=np.concatenate(cursor_bytes),
        most_open=format.most_open,
        entries=entries,
    )
