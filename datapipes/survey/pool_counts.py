"""A cached pass over the lengths in each pool, which ranks share. It counts the pool's batches, or its packs."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from datapipes.files import cache
from datapipes.files.usage import Usage
from datapipes.ranks.sharing import Task, share


def count_by_pool(
    count: Callable[[range], Generator[Any, None, None]],
    pool_bytes: Sequence[int],
    usage: Usage,
    *,
    key: tuple[str, ...],
    pools_a_task: int,
    title: str,
) -> list[Any]:
    """A result for each pool. `count` yields those of some pools, and `key` covers all that they depend on."""

    def work(pools: range, advance: Callable[[int], None]) -> bytes:
        results = []
        with closing(count(pools)) as counted:
            for pool, result in zip(pools, counted, strict=True):
                results.append(result)
                advance(pool_bytes[pool])
        return cache.pack(results)

    tasks = []
    for first in range(0, len(pool_bytes), pools_a_task):
        stop = min(first + pools_a_task, len(pool_bytes))
        entry = cache.digest(*key, first)
        tasks.append(Task(entry, "", entry, partial(work, range(first, stop)), sum(pool_bytes[first:stop])))
    return [result for packed in share(tasks, usage, title) for result in cache.unpack(packed)]
