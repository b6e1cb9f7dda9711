"""Add rows to a store, all or none. The manifest remembers each append, so that the same one again adds nothing."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from datapipes.chunk.chunk import Chunk
from datapipes.errors import DataError, listed
from datapipes.files.cache import digest
from datapipes.files.read_stamps import first_changed
from datapipes.functions.reads import watching
from datapipes.index.checks import checks_of
from datapipes.store.evidence import Evidence
from datapipes.store.folder import Folder, shuffled_shards
from datapipes.store.origins import origin_of, refuse_stored_files
from datapipes.store.outcome import Manifest, Outcome, Shard, without_kinds
from datapipes.store.shuffling import ShufflingWriter
from datapipes.store.storing import check_free, job_without_group, outline_of, shared
from datapipes.store.tasks import sources_of, work_of
from datapipes.store.writer import Advance, RowTask, Writer
from datapipes.stream.stage import recipe_of


def append(pipe: Any, folder: Folder, level: int | None, rows_per_shard: int | None, shuffle: int | None) -> Manifest:
    with watching() as reads:
        recipe = recipe_of(pipe)
        origin = origin_of(recipe)
        work = work_of(pipe, rows_per_shard if shuffle is None else None)
        outline = outline_of(pipe, "append", level, rows_per_shard, shuffle)
        key, job = shared(folder, outline, [digest(work.key, checks_of(sources_of(pipe))), uuid.uuid4().hex])
        job = job_without_group(digest(work.key, level, rows_per_shard)) or job
        old = folder.manifest()
        if old is None:
            check_free(folder)
        elif old["rows_key"]:
            raise FileExistsError(f"{folder.shown} is the cache of a cache_chunks. Append to a store from write_store.")
        # A stream may give other rows each time, so only what it gave can tell whether it is the same append.
        record = {"key": key if recipe else job, "job": job, "origin": origin}
        outcome = _Append(
            folder, old, {} if shuffle is None else {"shuffle": shuffle}, record, is_stream=recipe is None
        )
        if old is not None and outcome.is_in(old, ""):
            folder.remove_leftovers(old)  # its writer may have been killed just before that
            return old
        if old is not None and recipe and origin:
            refuse_stored_files(recipe.inputs[0].source, origin, old.get("writes", ()), folder.shown)
        if old is not None:
            work = replace(work, tasks=[partial(_with_columns_of, folder, old, task) for task in work.tasks])
        work = replace(work, key=digest(key, shuffle) if work.nbytes is not None else job)
        writer = Writer if shuffle is None else ShufflingWriter
        return writer(work, outcome, Evidence(job, reads, recipe, in_manifest=True), level, rows_per_shard).run()


@dataclass
class _Append(Outcome):
    record: dict[str, Any] = field(default_factory=dict)
    is_stream: bool = False

    replaces = False  # since other appends may be under way

    def earlier_generation(self) -> str:
        return "any"

    def locked(self, pending: str) -> AbstractContextManager[bool]:
        return self.folder.locked("", ".append", True)

    def is_in(self, manifest: Manifest, generation: str) -> bool:
        alike = (record for record in manifest.get("writes", ()) if record.get("key") == self.record["key"])
        return any(record["job"] == self.record["job"] or not first_changed(record["files"]) for record in alike)

    def manifest(self, known: Manifest, by_task: Mapping[int, list[Shard]], encodings: dict[str, Any]) -> Manifest:
        shards = [shard for shards in by_task.values() for shard in shards]
        contents = digest([shard["checksums"] for shard in shards]) if self.is_stream else None
        record = {**self.record, "files": known.pop("evidence")["files"], "contents": contents}
        if (old := self.folder.manifest()) is None:
            return known | self.labels | {"writes": [record]} | without_kinds(shards)
        writes = old.get("writes", [])
        if not shards or (contents and any(earlier.get("contents") == contents for earlier in writes)):
            self._remove(shards)
            return old | {"generation": known["generation"], "writes": [*writes, record]}
        try:
            added = without_kinds(shards, dict(old["columns"]))
        except DataError as error:
            self._remove(shards)
            raise DataError(f"These rows do not fit those in {self.folder.shown}, so none was added. {error}") from None
        source_bytes = old["source_bytes"] and known["source_bytes"] and old["source_bytes"] + known["source_bytes"]
        return known | {
            "source_bytes": source_bytes,
            "shuffled_shards": shuffled_shards(old),
            "writes": [*writes, record],
            "columns": added["columns"],
            "shards": old["shards"] + added["shards"],
        }

    def _remove(self, shards: list[Shard]) -> None:
        for shard in shards:
            self.folder.remove(shard["file"])


def _with_columns_of(folder: Folder, old: Manifest, task: RowTask, advance: Advance) -> Iterator[Chunk]:
    names = [name for name, _ in old["columns"]]
    for chunk in task(advance):
        if set(chunk) != set(names):
            raise DataError(
                f"{folder.shown} has the columns {listed(names)}, and the rows to append have {listed(chunk)}. "
                "Pick or rename them with columns= or a map."
            )
        yield chunk
