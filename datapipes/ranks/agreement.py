"""Let ranks check, once an epoch, that they are about to read the same thing.

They meet in the process group's store and not in a collective. So it works with NCCL alone, from any thread, and
however long one of them needs for its index.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch.distributed as dist

from datapipes.errors import DataError, listed
from datapipes.files.cache import digest
from datapipes.ranks.group import group_store
from datapipes.ranks.sharing import is_busy

_ALONE = "To read on some ranks only, as for evaluation, pass rank= and world_size= to distribute_even."
_GRACE_S = 5


def gather(value: Any, patient: bool = False, channel: str = "epochs") -> list[Any]:
    """Every rank's value. Ranks that are known to be on their way are waited for with no limit, if `patient`."""
    if (shared := group_store()) is None:
        return [value]
    store, rank = dist.PrefixStore(channel, shared), dist.get_rank()
    meeting = store.add(f"meetings/{rank}", 1)
    keys = [f"meeting/{meeting}/{other}" for other in range(dist.get_world_size())]
    store.set(keys[rank], json.dumps(value))
    default: Any = dist.distributed_c10d._get_default_store()
    began, limit = time.monotonic(), default.timeout.total_seconds()
    busy_at = 0.0  # the last time at which a late rank was in a first pass, as `len(pipe)` starts one
    while not store.check(keys):
        waited = time.monotonic() - began
        if waited > _GRACE_S and store.check([f"absent/{meeting}"]):
            raise DataError(store.get(f"absent/{meeting}").decode())
        if waited - busy_at > limit / 2 and not patient:
            absent = [other for other, name in enumerate(keys) if not store.check([name])]
            if any(map(is_busy, absent)):
                busy_at = waited
            elif absent and waited - busy_at > limit:
                raise RuntimeError(f"Ranks {listed(absent)} did not start this epoch within {limit:.0f} s. {_ALONE}")
        time.sleep(min(0.001 + waited / 10, 0.2))
    values = [json.loads(data) for data in store.multi_get(keys)]
    with suppress(RuntimeError):  # not every kind of store can delete
        store.delete_key(f"meeting/{meeting - 2}/{rank}")
    return values


@contextmanager
def reporting_failure(to_other_ranks: bool) -> Iterator[None]:
    """Publish this rank's error, so that the others raise it and do not time out."""
    try:
        yield
    except Exception as error:
        if to_other_ranks and (shared := group_store()) is not None:
            store = dist.PrefixStore("epochs", shared)
            meeting = store.add(f"meetings/{dist.get_rank()}", 0) + 1
            store.set(f"absent/{meeting}", f"Rank {dist.get_rank()} cannot read the data: {error}")
        raise


def agree(listing: Callable[[], list[tuple[str, int]]], settings: Callable[[], dict[str, Any]]) -> None:
    """Raise on all ranks unless they have the same files, and then the same settings."""
    if len(set(together(lambda: digest(listing()), patient=False))) > 1:
        _fail(DataError(_different_files([dict(files) for files in gather(listing())])))
    everyone = together(settings, patient=True)
    for rank, theirs in enumerate(everyone):
        names = [name for name in {**everyone[0], **theirs} if theirs.get(name) != everyone[0].get(name)]
        if names:
            found = [
                f"{name} is {everyone[0].get(name)} on rank 0 and {theirs.get(name)} on rank {rank}" for name in names
            ]
            _fail(
                ValueError(
                    f"The ranks disagree: {'; '.join(found)}. Every rank needs the same data, pipe and loader, "
                    f"and must have started as many epochs. {_ALONE}"
                )
            )


def together(work: Callable[[], Any], patient: bool, channel: str = "epochs") -> list[Any]:
    """Every rank's result. An error on one rank is raised on all."""
    own: Exception | None = None
    try:
        answer = {"value": work()}
    except Exception as error:
        own, answer = error, {"error": f"{type(error).__name__}: {error}"}
    answers = gather(answer, patient, channel)
    for rank, theirs in enumerate(answers):
        if "error" in theirs:
            _fail(own or DataError(f"Rank {rank} cannot read the data. {theirs['error']}"), channel)
    return [theirs["value"] for theirs in answers]


def _fail(error: Exception, channel: str = "epochs") -> None:
    with suppress(RuntimeError):  # one more meeting, so that the store's host outlives everyone's reading
        gather(None, channel=channel)
    raise error


def _different_files(everyone: list[dict[str, int]]) -> str:
    rank, theirs = next(((r, files) for r, files in enumerate(everyone) if files != everyone[0]), (0, everyone[0]))
    ours = everyone[0]
    found = [f"rank {rank} lacks {name}" for name in ours if name not in theirs]
    found += [f"rank 0 lacks {name}" for name in theirs if name not in ours]
    found += [
        f"{name} has {size:,} bytes on rank 0 and {theirs[name]:,} on rank {rank}"
        for name, size in ours.items()
        if theirs.get(name, size) != size
    ]
    return (
        f"The ranks have different files: {listed(found, 5) or 'their order differs'}. Give every rank all the files."
    )
