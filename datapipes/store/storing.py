"""Write a pipe to a store, unless the store at that path is already the one wanted."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from datapipes.errors import add_note, listed, warn
from datapipes.files.cache import digest
from datapipes.functions.fingerprint import fingerprint
from datapipes.functions.reads import watching
from datapipes.index.checks import Checks, checks_of, differing, times_of
from datapipes.index.source import Source
from datapipes.ops.seeded import filling_cache, random_before_cache
from datapipes.ranks.claims import first_to_come, is_marked, mark
from datapipes.ranks.group import current_group
from datapipes.ranks.topology import find_ranks, launch_token
from datapipes.store.evidence import Evidence
from datapipes.store.folder import MANIFEST, Folder
from datapipes.store.shuffling import ShufflingWriter
from datapipes.store.tasks import indexed_work, streamed_work, work_of
from datapipes.store.trial import repeatable_trial, with_draws_fixed
from datapipes.store.writer import Writer, usable_manifest
from datapipes.stream.graph import own_stages
from datapipes.stream.stage import recipe_of
from datapipes.upgrade.releases import cache_labels, release_of_cache


def write(
    pipe: Any, folder: Folder, level: int | None, rows_per_shard: int | None, shuffle: int | None, overwrite: bool
) -> dict[str, Any]:
    """Returns the manifest. Ranks may come at any time, so a late one must know its own job's store."""
    with watching() as reads:
        work = work_of(pipe, rows_per_shard if shuffle is None else None)
        if shuffle is not None:
            work = replace(work, key=digest(work.key, "shuffle", shuffle))
        outline = _outline(pipe, level, rows_per_shard, shuffle)
        shared_key, job = _shared(folder, outline, [digest(work.key, checks_of(_sources(pipe))), uuid.uuid4().hex])
        evidence = Evidence(job, reads, recipe_of(pipe), in_manifest=False)
        if current_group() is None and find_ranks(None, None, strict=False).count > 1:
            job = _job_without_group(digest(work.key, level, rows_per_shard), overwrite)
            evidence.in_manifest = True  # an earlier run had the same `job`

        def done() -> bool:
            return is_marked(f"stores/done/{job}")

        old = usable_manifest(folder)
        if old is not None:
            folder.remove_leftovers(old)  # its writer may have been killed just before that
            if done() or (old["job"] == job and not evidence.change_since(_records_in(old))):
                return old
        else:
            _check_free(folder)
        if not overwrite and MANIFEST in folder.names() and (old or (usable_manifest(folder) or {}).get("job") != job):
            raise FileExistsError(f"{folder.shown} holds a store already. Pass overwrite=True to replace it.")
        resumable = shared_key if work.nbytes is not None else job  # a stream may give other rows the next time
        work = replace(work, key=resumable, done=done)
        writer = Writer if shuffle is None else ShufflingWriter
        labels = {"job": job, "rows_key": "", **({} if shuffle is None else {"shuffle": shuffle})}
        manifest = writer(folder, work, level, rows_per_shard, labels, old, evidence).run()
    mark(f"stores/done/{job}")
    return manifest


def _job_without_group(work_key: str, overwrite: bool) -> str:
    """Ranks that cannot talk know their store by its rows."""
    launch = launch_token()
    if overwrite and not launch:
        raise RuntimeError(
            "There is no process group, so the ranks cannot tell an earlier run's store from this one's. Start the "
            "process group before write_store(overwrite=True), or write the store before the launch."
        )
    return digest(work_key, launch)


def cache(pipe: Any, folder: Folder, version: Any) -> dict[str, Any]:
    """The manifest of a store with the pipe's rows, which is written if the one there has others."""
    with watching() as reads, filling_cache():
        old = usable_manifest(folder)
        revision = release_of_cache(old)
        recipe = recipe_of(pipe)
        if recipe is None or recipe.mix:
            work = streamed_work(pipe, revision)
        else:
            work = indexed_work(revision.recipe(recipe).inputs[0], None)
        outline = _outline(pipe, fingerprint(version))
        wanted, job = _shared(folder, outline, [digest(work.key, fingerprint(version)), uuid.uuid4().hex])
        evidence = Evidence(job, reads, recipe, in_manifest=True)
        checks = checks_of(_sources(pipe)) | times_of(_sources(pipe))
        old = usable_manifest(folder)  # another rank may have written it by now
        if old is None:
            _check_free(folder)
        elif not old["rows_key"]:
            raise FileExistsError(
                f"{folder.shown} holds a store from write_store. Give cache_chunks a folder of its own."
            )
        with _naming_old_cache(folder, old):
            if old is not None and not (change := _change_since(old, folder, wanted, checks, evidence)):
                folder.remove_leftovers(old)
                return old
            _refuse_what_varies(evidence)
        if old is not None:
            warn(f"{folder.shown} is written again: {change}.")
        labels = {"job": "", "rows_key": wanted, **cache_labels(revision)}
        labels |= {"checks": checks} if checks else {}
        (key,) = _shared(folder, digest(wanted, "checked"), [digest(wanted, checks)]) if checks else [wanted]
        return Writer(folder, replace(work, key=key), None, None, labels, old, evidence).run()


@contextmanager
def _naming_old_cache(folder: Folder, old: dict[str, Any] | None) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        if old is not None:
            cure = f"To read it as it is, use dp.open_store({folder.shown!r})."
            add_note(error, f"Without this file, cache_chunks can neither check its cache nor write it again. {cure}")
        raise


def _change_since(old: dict[str, Any], folder: Folder, wanted: str, checks: Checks, evidence: Evidence) -> str:
    """Why a cache is out of date. Empty if it is not."""
    if old["rows_key"] != wanted:
        return "its source or version, or a function or value, changed"
    if any(folder.size(shard["file"]) != shard["bytes"] for shard in old["shards"]):
        return "a shard is missing or damaged"
    recipe = evidence.recipe
    if "evidence" not in old and (recipe is None or recipe.mix or recipe.ops()):
        return "the release that wrote it did not note what its maps read and draw"
    # One rank decides for all, since a trial's floats differ between devices, and the checks between hosts.
    edited = differing(old.get("checks", {}), checks)
    change = "its source changed" if edited else evidence.change_since(_records_in(old))
    decided = first_to_come(f"stores/{digest(evidence.job, old['generation'])}", json.dumps(change))
    return str(json.loads(decided))


def _records_in(manifest: dict[str, Any]) -> list[dict[str, Any]]:
    return [manifest["evidence"]] if "evidence" in manifest else []


def _refuse_what_varies(evidence: Evidence) -> None:
    """A map that draws from its chunk raises by itself."""
    if (recipe := evidence.recipe) is None:
        return
    if repeatable_trial(with_draws_fixed(recipe)) is None:
        suspects = [str(op) for op in recipe.ops() if op.functions()]
        raise random_before_cache(" or ".join(dict.fromkeys(suspects)))
    evidence.try_maps()
    if recipe.mix and recipe.mixture(recipe.inputs).rows_vary():
        raise ValueError(
            "This mix draws other rows in each epoch, and cache_chunks would keep one draw for all. Put "
            "cache_chunks on each source, before the mix. To keep one draw, use dp.write_store, or "
            "dp.open_store on a cache that has one."
        )


def _sources(pipe: Any) -> list[Source]:
    recipe = recipe_of(pipe)
    if recipe:
        return [source for input in recipe.inputs for source in input.sources()]
    return [stage._source for stage in own_stages(pipe) if stage._source is not None]


def _check_free(folder: Folder) -> None:
    if os.path.isfile(folder.shown):
        raise FileExistsError(f"{folder.shown} is a file. Give the store a folder of its own.")
    if names := folder.other_names():
        raise FileExistsError(
            f"{folder.shown} holds other files ({listed(names, 3)}). Give the store a folder of its own."
        )


def _outline(pipe: Any, *options: Any) -> str:
    """What is surely the same on all ranks. It keeps a call that one rank made alone apart from the others' next."""
    recipe = recipe_of(pipe)
    inputs = recipe.inputs if recipe else ()
    return digest([(input.source.index().fingerprint, list(map(str, input.ops))) for input in inputs], *options)


def _shared(folder: Folder, outline: str, own: list[str]) -> list[str]:
    """The values of the first rank to come. A function's fingerprint may differ by rank, as through a device."""
    return first_to_come(f"stores/{digest(folder.shown, outline)}", " ".join(own)).split()
