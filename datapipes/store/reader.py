"""A store as a source. Its manifest is its index, and all that is read is checked against its checksums."""

from __future__ import annotations

import base64
import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import compress, groupby, product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of, columns_of, concat_chunks, with_columns
from datapipes.chunk.columns import concat
from datapipes.chunk.gather import Gather
from datapipes.errors import DataError
from datapipes.files.file import File
from datapipes.formats.base import Format, Scan, Schema, block_table
from datapipes.formats.cursors import Cursors
from datapipes.formats.kinds import conform, settle_kinds
from datapipes.formats.parquet.footer import Footer
from datapipes.formats.parquet.groups import decode_groups, fetch_ranges
from datapipes.formats.part import Part
from datapipes.index.index import Index
from datapipes.index.source import Source
from datapipes.kernels import crc32
from datapipes.kernels.buffers import allocate
from datapipes.store import flat
from datapipes.store.columns import FLAT, from_stored
from datapipes.store.folder import Folder, shuffled_shards
from datapipes.store.shard import span_of


class _Column(NamedTuple):
    name: str  # as its store spells it
    place: int  # among the shard's columns
    form: dict[str, Any]


class _Detail(NamedTuple):
    footer: list[int]  # its size and its checksum
    checksums: str  # of each column of each row group
    columns: list[_Column]  # those that were asked for


class _Fetched(NamedTuple):
    """Row groups whose checksums were right."""

    blocks: dict[str, list[memoryview]]  # of each flat column, its bytes in each group
    counts: list[int]  # the rows of each group
    decode_others: Callable[[], pa.Table] | None

    def batches(self) -> list[pa.RecordBatch]:
        return self.decode_others().to_batches() if self.decode_others else []


class StoreFormat(Format):
    """A block is a row group. START and STOP count row groups."""

    name = "store"
    dtypes: Mapping[str, str] = {}  # of the dense columns that may stay narrow until their rows are taken

    def with_dtypes(self, dtypes: Mapping[str, str]) -> StoreFormat:
        changed = copy.copy(self)
        changed.dtypes = dtypes
        return changed

    def identity(self) -> Any:
        return None

    def scan(self, file: File, strict: bool, advance: Callable[[int], None]) -> Scan:
        raise AssertionError("a store's index comes from its manifest")

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        raise AssertionError("a store's index comes from its manifest")

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> _Fetched:
        file = part.file
        stored = part.detail.columns
        groups = list(range(part.start, part.stop))
        footer, spans = _footer(file, *part.detail.footer)
        checksums = _checksums(part.detail.checksums, len(spans))
        wanted = list(product(groups, stored))
        held = fetch_ranges(file, sorted(spans[group][column.place] for group, column in wanted))
        blocks: dict[str, list[memoryview]] = {column.name: [] for column in stored if column.form["as"] == FLAT}
        for group, column in wanted:
            start, stop = spans[group][column.place]
            first = max(offset for offset in held if offset <= start)
            data = memoryview(held[first])[start - first : stop - first]
            if crc32(data) != checksums[group, column.place]:
                raise _damaged(file, f"column {column.name!r} of row group {group} does not match its checksum")
            if column.name in blocks:
                blocks[column.name].append(data)
        leaves = footer.leaves(column.name for column in stored if column.name not in blocks)
        decode_others = partial(decode_groups, file, footer, groups, leaves, held) if leaves else None
        return _Fetched(blocks, [footer.counts[group] for group in groups], decode_others)

    def decode(self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any]) -> Chunk:
        return self.decode_rows(parts, fetched, columns, None)

    def decode_rows(
        self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any], rows: np.ndarray | None
    ) -> Chunk:
        chunks = []
        for _, pairs in groupby(zip(parts, fetched, strict=True), lambda pair: pair[0].detail.columns):
            alike, data = zip(*pairs, strict=True)
            chunks.append(_decoded(alike, data, columns))
        return concat_chunks(chunks) if rows is None else Gather(chunks).take(rows)

    def finished(self, chunk: Chunk) -> Chunk:
        if not self.dtypes:
            return chunk
        columns = columns_of(chunk)
        return with_columns(chunk, {name: _widened(columns[name], dtype) for name, dtype in self.dtypes.items()})


def _decoded(parts: Sequence[Part], fetched: Sequence[_Fetched], columns: dict[str, Any]) -> Chunk:
    """The rows of parts whose shards store the columns alike."""
    counts = [count for data in fetched for count in data.counts]
    batches = [(part.file, batch) for part, data in zip(parts, fetched, strict=True) for batch in data.batches()]
    found = {}
    for (name, kind), stored in zip(columns.items(), parts[0].detail.columns, strict=True):
        pieces = []
        if stored.form["as"] == FLAT:
            blocks = [block for data in fetched for block in data.blocks[stored.name]]
            with parts[0].file.blamed("a store"):
                column = flat.from_stored(blocks, counts, stored.form)
            pieces.append(column if kind is None or stored.form["ragged"] else _widened(column, stored.form["dtype"]))
        else:
            for file, batch in batches:
                with file.blamed("a store"):
                    pieces.append(from_stored(batch.column(stored.name), stored.form))
        found[name] = concat(name, pieces if kind is None else [conform(piece, kind) for piece in pieces])
    return chunk_of(found, sum(counts))


def _widened(values: Any, dtype: str) -> Any:
    if values.dtype == dtype:
        return values
    wide = allocate(values.shape, np.dtype(dtype))
    wide[:] = values
    return wide


@dataclass(eq=False)
class StoreSource(Source):
    """The rows of `folder`, then those of `others`. `find` gives the first one's manifest, and may write that store."""

    choice: StoreFormat
    folder: Folder = field(kw_only=True)
    others: Sequence[Folder] = field(default=(), kw_only=True)
    find: Callable[[], dict[str, Any]] | None = field(default=None, kw_only=True)
    _manifests: dict[Folder, dict[str, Any]] = field(default_factory=dict, kw_only=True, repr=False)
    keeps_files = False

    @property
    def folders(self) -> list[Folder]:
        return [self.folder, *self.others]

    def _list(self) -> list[File]:
        first = (self.find or self.folder.required_manifest)()
        manifests = [first, *(folder.required_manifest() for folder in self.others)]
        self._manifests = {}
        files = []
        for folder, manifest in zip(self.folders, manifests, strict=True):
            listed = folder.files(shard["file"] for shard in manifest["shards"])
            if shards := list(compress(manifest["shards"], map(self._counts, listed))):
                self._manifests[folder] = {**manifest, "shards": shards}
            files += listed
        return files

    def listing(self) -> list[tuple[str, int]]:
        return []  # ranks that each have a store of their own compare the contents

    def _load(self) -> Index:
        files = self.files()
        manifests = list(self._manifests.values())
        stores = [File(folder.shown, "", "", 0, "") for folder in self._manifests]  # for messages
        self._manifests = {}  # or each worker would be sent a copy
        self.shuffled = all(len(manifest["shards"]) <= shuffled_shards(manifest) for manifest in manifests)
        schema = settle_kinds(stores, [dict(manifest["columns"]) for manifest in manifests], self.columns)
        by_store = zip(manifests, schema.details, strict=True)
        shards = [(shard, names) for manifest, names in by_store for shard in manifest["shards"]]
        indexed = [_indexed(file, *shard) for file, shard in zip(files, shards, strict=True)]
        details, scans = zip(*indexed, strict=True)
        # Only a column whose form differs between shards needs to be given its settled kind.
        columns = {}
        dtypes = {}
        for place, (name, kind) in enumerate(schema.columns.items()):
            forms = [detail.columns[place].form for detail in details]
            differs = len({repr({**form, "as": ""}) for form in forms}) > 1
            columns[name] = kind if differs else None
            if not differs and any(form["as"] == FLAT and not form["ragged"] for form in forms):
                dtypes[name] = forms[0]["dtype"]
        self.format = self.choice.with_dtypes(dtypes)
        return Index.of(files, scans, Schema(columns, list(details)))


def _indexed(file: File, shard: dict[str, Any], names: Sequence[str]) -> tuple[_Detail, Scan]:
    """A shard's detail and scan. `names` are the columns asked for, as its store spells them."""
    if file.size != shard["bytes"]:
        raise _damaged(file, f"it has {file.size:,} bytes, and the manifest says {shard['bytes']:,}")
    stored = {entry["name"]: _Column(entry["name"], n, entry["form"]) for n, entry in enumerate(shard["columns"])}
    detail = _Detail(shard["footer"], shard["checksums"], [stored[name] for name in names])
    # Windows follow the bytes of the columns asked for.
    raw_bytes = [entry["raw"] + 1 for entry in shard["columns"]]  # never 0, since their sum divides
    wanted = sum(raw_bytes[column.place] for column in detail.columns)
    total = sum(raw_bytes)
    blocks = [(n, n + 1, rows, max(size * wanted // total, 1), 0) for n, (rows, size) in enumerate(shard["groups"])]
    return detail, Scan(block_table(blocks), crc32(shard["checksums"].encode()))


@lru_cache(64)
def _footer(file: File, size: int, checksum: int) -> tuple[Footer, list[list[tuple[int, int]]]]:
    """With it comes where each column of each row group lies."""
    data = file.read(file.size - size, file.size)
    if crc32(data) != checksum:
        raise _damaged(file, "its footer does not match its checksum")
    footer = Footer(data)
    groups = range(len(footer.groups))
    return footer, [[span_of(footer, group, name) for name in footer.schema.names] for group in groups]


@lru_cache(64)
def _checksums(text: str, groups: int) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<u4").reshape(groups, -1)


def _damaged(file: File, found: str) -> DataError:
    return DataError(f"{file.path} is damaged: {found}. Fetch the file again, or delete the store and write it anew.")
