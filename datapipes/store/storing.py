"""Write a pipe to a store, unless the store at that path is already the one wanted."""

from __future__ import annotations

import os
import uuid
from dataclasses import replace
from typing import Any

from datapipes.errors import listed
from datapipes.files.cache import digest
from datapipes.functions.reads import watching
from datapipes.index.checks import checks_of
from datapipes.ranks.claims import first_to_come, is_marked, mark
from datapipes.ranks.group import current_group
from datapipes.ranks.topology import find_ranks, launch_token
from datapipes.store.evidence import Evidence, records_in
from datapipes.store.folder import MANIFEST, Folder
from datapipes.store.origins import origin_of
from datapipes.store.outcome import Outcome
from datapipes.store.shuffling import ShufflingWriter
from datapipes.store.tasks import sources_of, work_of
from datapipes.store.writer import Writer, usable_manifest
from datapipes.stream.stage import recipe_of


def write(
    pipe: Any, folder: Folder, level: int | None, rows_per_shard: int | None, shuffle: int | None, overwrite: bool
) -> dict[str, Any]:
    """Returns the manifest. Ranks may come at any time, so a late one must know its own job's store."""
    with watching() as reads:
        origin = origin_of(recipe_of(pipe))
        work = work_of(pipe, rows_per_shard if shuffle is None else None)
        if shuffle is not None:
            work = replace(work, key=digest(work.key, "shuffle", shuffle))
        outline = outline_of(pipe, level, rows_per_shard, shuffle)
        shared_key, job = shared(folder, outline, [digest(work.key, checks_of(sources_of(pipe))), uuid.uuid4().hex])
        evidence = Evidence(job, reads, recipe_of(pipe), in_manifest=False)
        if common_job := job_without_group(digest(work.key, level, rows_per_shard), overwrite):
            job = common_job
            evidence.in_manifest = True  # an earlier run had the same `job`

        def done() -> bool:
            return is_marked(f"stores/done/{job}")

        old = usable_manifest(folder)
        if old is not None:
            folder.remove_leftovers(old)  # its writer may have been killed just before that
            if done() or (old["job"] == job and not evidence.change_since(records_in(old))):
                return old
        else:
            check_free(folder)
        if not overwrite and MANIFEST in folder.names() and (old or (usable_manifest(folder) or {}).get("job") != job):
            raise FileExistsError(
                f"{folder.shown} holds a store already. Pass overwrite=True to replace it, or append=True to add to it."
            )
        resumable = shared_key if work.nbytes is not None else job  # a stream may give other rows the next time
        work = replace(work, key=resumable, done=done)
        writer = Writer if shuffle is None else ShufflingWriter
        labels = {
            "job": job,
            "writes": [{"origin": origin}],
            **({} if shuffle is None else {"shuffle": shuffle}),
        }
        manifest = writer(work, Outcome(folder, old, labels), evidence, level, rows_per_shard).run()
    mark(f"stores/done/{job}")
    return manifest


def job_without_group(work_key: str, overwrite: bool = False) -> str:
    """Ranks that cannot talk know their store by its rows. Empty for all others."""
    if current_group() is not None or find_ranks(None, None, strict=False).count == 1:
        return ""
    launch = launch_token()
    if overwrite and not launch:
        raise RuntimeError(
            "There is no process group, so the ranks cannot tell an earlier run's store from this one's. Start the "
            "process group before write_store(overwrite=True), or write the store before the launch."
        )
    return digest(work_key, launch)


def check_free(folder: Folder) -> None:
    if os.path.isfile(folder.shown):
        raise FileExistsError(f"{folder.shown} is a file. Give the store a folder of its own.")
    if names := folder.other_names():
        raise FileExistsError(
            f"{folder.shown} holds other files ({listed(names, 3)}). Give the store a folder of its own."
        )


def outline_of(pipe: Any, *options: Any) -> str:
    """What is surely the same on all ranks. It keeps a call that one rank made alone apart from the others' next."""
    recipe = recipe_of(pipe)
    inputs = recipe.inputs if recipe else ()
    return digest([(input.source.index().fingerprint, list(map(str, input.ops))) for input in inputs], *options)


def shared(folder: Folder, outline: str, own: list[str]) -> list[str]:
    """The values of the first rank to come. A function's fingerprint may differ by rank, as through a device."""
    return first_to_come(f"stores/{digest(folder.shown, outline)}", " ".join(own)).split()
