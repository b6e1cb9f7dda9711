"""Tell whether a cache that was written again holds the rows that it held before."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from typing import Any

from datapipes.chunk.chunk import Chunk, columns_of, slice_chunk
from datapipes.chunk.views import view_of
from datapipes.errors import DataError
from datapipes.files.listing import Paths
from datapipes.ops.input import Input
from datapipes.run.recipe import Recipe
from datapipes.store.folder import Folder
from datapipes.store.outcome import Manifest
from datapipes.store.reader import StoreFormat, StoreSource
from datapipes.stream.chunks import read_chunks
from datapipes.stream.stage import StreamPass


def only_bytes_differ(folder: Folder, old: Manifest, new: Manifest) -> bool:
    """As when another version of pyarrow or zstd has compressed the same rows. The shards of both are in `folder`."""
    if _bytes_of(old) == _bytes_of(new) or _rows_of(old) != _rows_of(new):
        return False
    try:
        with closing(_chunks(folder, old)) as old_chunks, closing(_chunks(folder, new)) as new_chunks:
            held = Chunk({})
            for chunk in old_chunks:
                while len(chunk):
                    held = held or next(new_chunks)
                    count = min(len(chunk), len(held))
                    if _values(slice_chunk(chunk, 0, count)) != _values(slice_chunk(held, 0, count)):
                        return False
                    chunk = slice_chunk(chunk, count, len(chunk))
                    held = slice_chunk(held, count, len(held))
    except DataError:  # the old shards are damaged
        return False
    return True


def _bytes_of(manifest: Manifest) -> list[tuple[int, str]]:
    return [(shard["bytes"], shard["checksums"]) for shard in manifest["shards"]]


def _rows_of(manifest: Manifest) -> int:
    return sum(rows for shard in manifest["shards"] for rows, _ in shard["groups"])


def _chunks(folder: Folder, manifest: Manifest) -> Generator[Chunk, None, None]:
    source = StoreSource(Paths(()), StoreFormat(), folder=folder, find=lambda: manifest)
    return read_chunks(Recipe((Input(source),)), StreamPass(), 0)


def _values(chunk: Chunk) -> list[Any]:
    return [(name, view_of(column).comparable()) for name, column in columns_of(chunk).items()]
