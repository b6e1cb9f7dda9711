"""A cached pass over a source, shared among the ranks, that gives a summary for each stretch of its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

from datapipes.chunk.chunk import Chunk
from datapipes.files import cache
from datapipes.files.file import stamp_of_all
from datapipes.functions.fingerprint import fingerprint
from datapipes.ops.input import Input
from datapipes.ranks.sharing import Task, share
from datapipes.survey import survey


def summarize(input: Input, seed: int, key: Any, summary_of: Callable[[Iterator[Chunk]], bytes]) -> list[bytes]:
    """In file order, so that all ranks merge them alike. `key` names the summary and its arguments."""
    name = cache.digest(key, fingerprint([op.key() for op in input.ops]), seed)
    rows, _ = input.in_order()
    joined_stamps = [stamp_of_all(source.files()) for source in input.sources()[1:]]

    def work(blocks: range, advance: Callable[[int], None]) -> bytes:
        with closing(input.chunks(blocks, seed, advance)) as chunks:
            return summary_of(chunks)

    tasks = []
    for stretch in rows.stretches(survey.TASK_BYTES):
        entry = stretch.then(name, stretch.place).key
        stamps = repr([stamp_of_all(stretch.files), joined_stamps])
        nbytes = int(stretch.of(rows.sizes(0).nbytes).sum())
        tasks.append(Task(entry, stamps, entry, partial(work, stretch.blocks), nbytes))
    return share(tasks, input.source.usage, "Reading the columns")
