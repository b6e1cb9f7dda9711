"""A store as a source. Its manifest is its index, and all that is read is held against its checksums."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, chunk_of, concat_chunks
from datapipes.chunk.gather import Gather
from datapipes.errors import DataError
from datapipes.files.file import File
from datapipes.formats.base import Format, Part, Scan, Schema, block_table, match_columns
from datapipes.formats.cursors import Cursors
from datapipes.formats.kinds import conform
from datapipes.formats.parquet.footer import Footer
from datapipes.formats.parquet.groups import decode_groups, fetch_ranges
from datapipes.index.index import Index
from datapipes.index.source import Source
from datapipes.store.columns import from_stored
from datapipes.store.folder import Folder
from datapipes.store.shard import span_of


class StoreFormat(Format):
    """A block is a row group. START and STOP count row groups."""

    name = "store"

    def identity(self) -> Any:
        return None

    def scan(self, file: File, strict: bool, advance: Callable[[int], None]) -> Scan:
        raise AssertionError("a store's index comes from its manifest")

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        raise AssertionError("a store's index comes from its manifest")

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> Callable[[], Any]:
        file, detail, groups = part.file, part.detail, list(range(part.start, part.stop))
        footer, spans = _footer(file, *detail["footer"])
        checksums = _checksums(detail["checksums"], detail["width"])
        leaves = footer.leaves(name for name, _, _ in detail["columns"])
        held = fetch_ranges(file, sorted(spans[group][place] for group in groups for _, place, _ in detail["columns"]))
        for group in groups:
            for name, place, _ in detail["columns"]:
                start, stop = spans[group][place]
                first = max(each for each in held if each <= start)
                if zlib.crc32(memoryview(held[first])[start - first : stop - first]) != checksums[group, place]:
                    raise _damaged(file, f"column {name!r} of row group {group} does not match its checksum")
        return lambda: decode_groups(file, footer, groups, leaves, held)

    def decode(self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any]) -> Chunk:
        return self.decode_rows(parts, fetched, columns, None)

    def decode_rows(
        self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any], rows: np.ndarray | None
    ) -> Chunk:
        chunks = []
        for part, table in zip(parts, fetched, strict=True):
            for batch in table().to_batches():
                found = {}
                for (name, kind), (spelt, _, form) in zip(columns.items(), part.detail["columns"], strict=True):
                    column = from_stored(batch.column(spelt), form)
                    found[name] = column if kind is None else conform(column, kind)
                chunks.append(chunk_of(found, len(batch)))
        return concat_chunks(chunks) if rows is None else Gather(chunks).take(rows)


@dataclass(eq=False)
class StoreSource(Source):
    """`find` gives the manifest, and may write the store first."""

    folder: Folder = field(kw_only=True)
    find: Callable[[], dict[str, Any]] | None = field(default=None, kw_only=True)
    _manifest: dict[str, Any] | None = field(default=None, kw_only=True, repr=False)

    def files(self) -> list[File]:
        if self._files is None:
            self._manifest = (self.find or self.folder.required_manifest)()
            self._files = self.folder.files(shard["file"] for shard in self._manifest["shards"])
        return self._files

    def listing(self) -> list[tuple[str, int]]:
        return []  # ranks that each have a store of their own compare the contents

    def _load(self) -> Index:
        files, manifest = self.files(), self._manifest
        assert manifest is not None
        shards, kinds, self._manifest = manifest["shards"], dict(manifest["columns"]), None
        stored = [
            list(kinds)[place] for place in match_columns(self.columns or list(kinds), list(kinds), self.folder.shown)
        ]
        details, scans = [], []
        for file, shard in zip(files, shards, strict=True):
            if file.size != shard["bytes"]:
                raise _damaged(file, f"it has {file.size:,} bytes, and the manifest says {shard['bytes']:,}")
            own = {column["name"]: (place, column) for place, column in enumerate(shard["columns"])}
            found = [[name, own[name][0], own[name][1]["form"]] for name in stored]
            details.append(
                {"footer": shard["footer"], "checksums": shard["checksums"], "width": len(own), "columns": found}
            )
            # Windows follow the bytes of the columns asked for.
            wanted, total = (sum(own[name][1]["raw"] + 1 for name in names) for names in (stored, own))
            blocks = [
                (n, n + 1, rows, max(size * wanted // total, 1), 0) for n, (rows, size) in enumerate(shard["groups"])
            ]
            scans.append(Scan(block_table(blocks), zlib.crc32(shard["checksums"].encode())))
        # Only a column whose form differs between shards needs to be given its settled kind.
        forms = [{repr({**detail["columns"][n][2], "as": ""}) for detail in details} for n in range(len(stored))]
        settled = [kinds[name] if len(each) > 1 else None for name, each in zip(stored, forms, strict=True)]
        return Index.of(files, scans, Schema(dict(zip(self.columns or stored, settled, strict=True)), details))


@lru_cache(64)
def _footer(file: File, size: int, checksum: int) -> tuple[Footer, list[list[tuple[int, int]]]]:
    """With it comes where each column of each row group lies."""
    data = file.read(file.size - size, file.size)
    if zlib.crc32(data) != checksum:
        raise _damaged(file, "its footer does not match its checksum")
    footer = Footer(data)
    return footer, [
        [span_of(footer, group, name) for name in footer.schema.names] for group in range(len(footer.groups))
    ]


@lru_cache(64)
def _checksums(text: str, columns: int) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<u4").reshape(-1, columns)


def _damaged(file: File, found: str) -> DataError:
    return DataError(f"{file.path} is damaged: {found}. Fetch the file again, or delete the store and write it anew.")
