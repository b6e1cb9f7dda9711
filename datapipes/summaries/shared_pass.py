"""A cached pass over a source, shared among the ranks, that gives a summary for each stretch of its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

from datapipes.chunk.chunk import Chunk
from datapipes.files import cache
from datapipes.files.file import stamp_of_all
from datapipes.index.checks import checks_of
from datapipes.ops.input import Input
from datapipes.ranks.sharing import Task, share
from datapipes.rows.in_order import cut_tasks
from datapipes.survey import survey


def summarize(input: Input, seed: int, key: Any, summary_of: Callable[[Iterator[Chunk]], bytes]) -> list[bytes]:
    """In file order, so that all ranks merge them alike. `key` names the summary and its arguments."""
    rows, _ = input.in_order()
    name = cache.digest(key, input.key(), checks_of([input.source]), seed)
    stamps = stamp_of_all([file for source in input.sources() for file in source.files()])

    def work(blocks: range, advance: Callable[[int], None]) -> bytes:
        with closing(input.chunks(blocks, seed, advance)) as chunks:
            return summary_of(chunks)

    tasks = []
    for blocks in cut_tasks(rows, survey.TASK_BYTES):
        entry = cache.digest(name, blocks.start, blocks.stop)
        nbytes = int(rows.sizes(0).nbytes[blocks.start : blocks.stop].sum())
        tasks.append(Task(entry, stamps, entry, partial(work, blocks), nbytes))
    return share(tasks, "Reading the columns", 0)
