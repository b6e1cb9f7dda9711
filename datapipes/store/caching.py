"""The store of `cache_chunks`. It is written when it is out of date, and keeps the tasks that are not."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from datapipes.errors import add_note, warn
from datapipes.files.cache import digest
from datapipes.functions.fingerprint import fingerprint
from datapipes.functions.reads import watching
from datapipes.index.checks import Checks, checks_of, differing, times_of
from datapipes.index.growth import Mark, earlier_files, mark_of
from datapipes.ops.input import Input
from datapipes.ops.seeded import filling_cache, random_before_cache
from datapipes.ranks.claims import first_to_come
from datapipes.rows.stretches import Stretch
from datapipes.run.recipe import Recipe
from datapipes.store.comparing import only_bytes_differ
from datapipes.store.evidence import Evidence, joined, records_in
from datapipes.store.folder import Folder
from datapipes.store.outcome import Manifest, Outcome, Shard, with_columns_settled
from datapipes.store.storing import check_free, outline_of, shared
from datapipes.store.tasks import sources_of, streamed_work, work_by_stretch
from datapipes.store.trial import repeatable_trial, with_draws_fixed
from datapipes.store.writer import Work, Writer, usable_manifest
from datapipes.stream.stage import recipe_of
from datapipes.upgrade.releases import cache_labels, release_of_cache


class _Task(NamedTuple):
    key: str  # of its stretch
    place: str  # likewise
    shards: list[Shard]


def cache(pipe: Any, folder: Folder, version: Any) -> Manifest:
    """The manifest of a store with the pipe's rows, which is written if the one there has others."""
    with watching() as reads, filling_cache():
        revision = release_of_cache(usable_manifest(folder))
        recipe = recipe_of(pipe)
        input = None if recipe is None or recipe.mix else revision.recipe(recipe).inputs[0]
        work, stretches = (streamed_work(pipe, revision), []) if input is None else _work(input, version)
        outline = outline_of(pipe, fingerprint(version))
        wanted, job = shared(folder, outline, [digest(work.key, fingerprint(version)), uuid.uuid4().hex])
        evidence = Evidence(job, reads, recipe, in_manifest=True)
        checks = checks_of(sources_of(pipe)) | times_of(sources_of(pipe))
        old = usable_manifest(folder)  # another rank may have written it by now
        if old is None:
            check_free(folder)
        elif not old["rows_key"]:
            raise FileExistsError(
                f"{folder.shown} holds a store from write_store. Give cache_chunks a folder of its own."
            )
        labels = {"rows_key": wanted, **cache_labels(revision), **({"checks": checks} if checks else {})}
        update = _Update(folder, old, labels, stretches)
        with _naming_old_cache(folder, old):
            if old is not None and not (change := update.compare(wanted, checks, evidence)):
                folder.remove_leftovers(old)
                return old
            _refuse_what_varies(evidence)
        if old is not None and not update.kept:
            warn(f"{folder.shown} is written again: {change}.")
        if input is not None:
            update.note_source(input)
        (key,) = shared(folder, digest(wanted, "checked"), [digest(wanted, checks)]) if checks else [wanted]
        return Writer(replace(work, key=key), update, evidence).run()


def earlier_cache(input: Input, folder: Folder, version: Any) -> Manifest:
    """The rows of a cache that is up to date, as they were when its source had only the files of `input`."""
    with watching() as reads, filling_cache():
        old = folder.required_manifest()
        (input,) = release_of_cache(old).recipe(Recipe((input,))).inputs
        work, stretches = _work(input, version)
        spares = _Spares(folder, old, {}, stretches)
        spares.keep_tasks()
        if len(spares.kept) < len(stretches):
            old = Writer(work, spares, Evidence(uuid.uuid4().hex, reads, None, in_manifest=False)).run()
    tasks = _tasks_of(old, stretches)
    return with_columns_settled(shard for task in tasks.values() for shard in task.shards)


def _work(input: Input, version: Any) -> tuple[Work, list[Stretch]]:
    version_key = fingerprint(version)
    work, stretches = work_by_stretch(input)
    return work, [stretch.then(version_key) for stretch in stretches]


@dataclass
class _Update(Outcome):
    """The new manifest lists each task's shards. Without `stretches`, there is one task, which cannot be kept.

    A new file may join a group of old ones, whose shards are then written again. A job that began on the old files
    still needs the earlier ones, so they stay as spares while the source only grows.
    """

    stretches: Sequence[Stretch] = ()
    kept: dict[int, _Task] = field(default_factory=dict)  # by number
    _keeps_spares: bool = False

    def compare(self, wanted: str, checks: Checks, evidence: Evidence) -> str:
        """Why the old cache is out of date, or nothing. The tasks of it that still hold are `kept`."""
        old = self.old
        assert old is not None
        is_same = old["rows_key"] == wanted
        if not is_same and not _tasks_of(old, self.stretches):
            return "its source or version, or a function or value, changed"
        recipe = evidence.recipe
        if "evidence" not in old and (recipe is None or recipe.mix or recipe.ops()):
            return "the release that wrote it did not note what its maps read and draw"
        # One rank decides for all, since a trial's floats differ between devices, and the checks between hosts.
        findings = [evidence.change_since(records_in(old)), bool(differing(old.get("checks", {}), checks))]
        decided = first_to_come(f"stores/{digest(evidence.job, old['generation'])}", json.dumps(findings))
        change, is_edited = json.loads(decided)
        if change:
            return str(change)
        self.keep_tasks()
        if is_edited or not is_same:
            return "its source changed"
        return "" if self._intact.issuperset(_files(old["shards"])) else "a shard is missing or damaged"

    def keep_tasks(self) -> None:
        assert self.old is not None
        tasks = _tasks_of(self.old, self.stretches)
        self.kept = {number: task for number, task in tasks.items() if self._intact.issuperset(_files(task.shards))}

    def note_source(self, input: Input) -> None:
        mark = mark_of(input.source)
        self.labels["source"] = mark
        if self.old is not None and self.kept:
            then = Mark(*self.old["source"])
            self._keeps_spares = then == mark or any(earlier_files(input.source, then))

    def encodings(self) -> dict[str, Any]:
        """So that it has the bytes of a cache that was written in one go, as on another machine."""
        return dict(self.old["encodings"]) if self.old and self.kept else {}

    def has_task(self, number: int) -> bool:
        return number in self.kept

    def manifest(self, known: Manifest, by_task: Mapping[int, list[Shard]], encodings: dict[str, Any]) -> Manifest:
        tasks = self._all_tasks(by_task)
        contents = with_columns_settled(shard for task in tasks for shard in task.shards)
        if self.old and not self.kept and only_bytes_differ(self.folder, self.old, contents):
            return known | self.labels | {name: self.old[name] for name in contents}  # states rest on its bytes
        spares = []
        if self.old and self.kept:
            known["evidence"] = joined([known["evidence"], *records_in(self.old)])
            spares = _newest(tasks, _all_tasks_in(self.old)) if self._keeps_spares else []
        return known | self.labels | contents | _listed(tasks, spares) | {"encodings": encodings}

    def _all_tasks(self, by_task: Mapping[int, list[Shard]]) -> list[_Task]:
        if not self.stretches:
            return [_Task("", "", by_task[0])]
        numbered = enumerate(self.stretches)
        return [self.kept.get(number) or _Task(one.key, one.place, by_task[number]) for number, one in numbered]

    @cached_property
    def _intact(self) -> set[str]:
        assert self.old is not None
        shards = [*self.old["shards"], *self.old.get("spare_shards", ())]
        return {shard["file"] for shard in shards if self.folder.size(shard["file"]) == shard["bytes"]}


class _Spares(_Update):
    """It adds tasks to the spares, and leaves the cache's rows as they are."""

    replaces = False

    def is_in(self, manifest: Manifest, generation: str) -> bool:
        return len(_tasks_of(manifest, self.stretches)) == len(self.stretches)

    def manifest(self, known: Manifest, by_task: Mapping[int, list[Shard]], encodings: dict[str, Any]) -> Manifest:
        old = self.folder.required_manifest()
        new = [task for number, task in enumerate(self._all_tasks(by_task)) if number in by_task]
        added = _listed([], new)
        return old | {name: added[name] + old.get(name, []) for name in added}


def _listed(tasks: Sequence[_Task], spares: Sequence[_Task]) -> Manifest:
    return {
        "tasks": [[key, place, _files(shards)] for key, place, shards in [*tasks, *spares]],
        "spare_shards": [shard for task in spares for shard in task.shards],
    }


def _all_tasks_in(manifest: Manifest) -> list[_Task]:
    shards = {shard["file"]: shard for shard in [*manifest["shards"], *manifest.get("spare_shards", ())]}
    return [_Task(key, place, [shards[name] for name in names]) for key, place, names in manifest.get("tasks", ())]


def _tasks_of(manifest: Manifest, stretches: Sequence[Stretch]) -> dict[int, _Task]:
    """By the number of each stretch whose rows it has. They must lie where they lay, if a function used row numbers."""
    has_numbers = any(record["row_numbers"] for record in records_in(manifest))
    known = {(task.key, has_numbers and task.place): task for task in reversed(_all_tasks_in(manifest))}
    found = (known.get((stretch.key, has_numbers and stretch.place)) for stretch in stretches)
    return {number: task for number, task in enumerate(found) if task}


def _newest(tasks: Sequence[_Task], old_tasks: Sequence[_Task]) -> list[_Task]:
    """The old tasks that are no longer in use, up to the size of those that are."""
    in_use = {(task.key, task.place) for task in tasks}
    spares = [task for task in old_tasks if (task.key, task.place) not in in_use]
    room = sum(map(_bytes, tasks))
    return [task for task, total in zip(spares, accumulate(map(_bytes, spares)), strict=True) if total <= room]


def _bytes(task: _Task) -> int:
    return sum(shard["bytes"] for shard in task.shards)


def _files(shards: Sequence[Shard]) -> list[str]:
    return [shard["file"] for shard in shards]


@contextmanager
def _naming_old_cache(folder: Folder, old: Manifest | None) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        if old is not None:
            cure = f"To read it as it is, use dp.open_store({folder.shown!r})."
            add_note(error, f"Without this file, cache_chunks can neither check its cache nor write it again. {cure}")
        raise


def _refuse_what_varies(evidence: Evidence) -> None:
    """A map that draws from its chunk raises by itself."""
    if (recipe := evidence.recipe) is None:
        return
    if repeatable_trial(with_draws_fixed(recipe)) is None:
        suspects = [str(op) for op in recipe.ops() if op.functions()]
        raise random_before_cache(" or ".join(dict.fromkeys(suspects)))
    evidence.try_maps(also_last_file=True)
    if recipe.mix and recipe.mixture(recipe.inputs).rows_vary():
        raise ValueError(
            "This mix draws other rows in each epoch, and cache_chunks would keep one draw for all. Put "
            "cache_chunks on each source, before the mix. To keep one draw, use dp.write_store, or "
            "dp.open_store on a cache that has one."
        )
