"""`Outcome`: how a writer's shards become the store."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from datapipes.formats.kinds import Kinds
from datapipes.store.folder import Folder
from datapipes.store.settling import merged_kinds

Manifest = dict[str, Any]
Shard = dict[str, Any]  # as a manifest lists it, but that each column still has its own "kind"


@dataclass
class Outcome:
    """By default they replace the `old` store, if there is one."""

    folder: Folder
    old: Manifest | None
    labels: dict[str, Any] = field(default_factory=dict)  # for the manifest

    replaces = True  # whether all files that the new manifest does not list are removed

    def earlier_generation(self) -> str | None:
        """Writers share their work only if they have the same."""
        return self.old and self.old["generation"]  # type: ignore[return-value]

    def encodings(self) -> dict[str, Any]:
        """Those that an earlier writer chose, if this one is to go on with them."""
        return {}

    def has_task(self, number: int) -> bool:
        """Whether the store holds its rows already."""
        return False

    def locked(self, pending: str) -> AbstractContextManager[bool]:
        return self.folder.locked(pending, "manifest", True)

    def is_in(self, manifest: Manifest, generation: str) -> bool:
        return bool(manifest["generation"] == generation)

    def manifest(self, known: Manifest, by_task: Mapping[int, list[Shard]], encodings: dict[str, Any]) -> Manifest:
        """`known` has what the writer knows. The result has no shards if there are no rows."""
        return known | self.labels | without_kinds(shard for shards in by_task.values() for shard in shards)


def with_columns_settled(shards: Iterable[Shard], kinds: Kinds | None = None) -> Manifest:
    """The "shards" of a manifest, and its "columns", which also hold those of `kinds`."""
    shards = list(shards)
    kinds = kinds or {}
    for shard in shards:
        kinds = merged_kinds(kinds, {column["name"]: column["kind"] for column in shard["columns"]})
    return {"columns": list(map(list, kinds.items())), "shards": shards}


def without_kinds(shards: Iterable[Shard], kinds: Kinds | None = None) -> Manifest:
    """As `with_columns_settled`, after which the shards need no kinds of their own."""
    contents = with_columns_settled(shards, kinds)
    for shard in contents["shards"]:
        for column in shard["columns"]:
            del column["kind"]
    return contents
