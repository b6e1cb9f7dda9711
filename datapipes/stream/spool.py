"""Parse files that come one by one from a third-party pipe, as paths or as open streams."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from datapipes.chunk.chunk import Chunk, good_row_numbers, with_ids
from datapipes.chunk.row_ids import RowIds
from datapipes.files.compression import MAGIC, compression_of
from datapipes.files.file import File, local_file
from datapipes.files.listing import Paths
from datapipes.files.remote.secrets import redacted
from datapipes.files.remote.storage import is_url
from datapipes.index.build import settle
from datapipes.index.index import Index
from datapipes.index.source import Source
from datapipes.ops.input import Input
from datapipes.run.recipe import Recipe
from datapipes.stream.chunks import read_chunks
from datapipes.stream.stage import StreamPass
from datapipes.threads import check_cancelled


@dataclass(eq=False)
class _Scanned(Source):
    ready: Index | None = None

    def _load(self) -> Index:
        assert self.ready is not None
        return self.ready


def parse_items(items: Iterable[Any], like: Source, this_pass: StreamPass) -> Iterator[Chunk]:
    """The chunks of paths or (name, stream) pairs, read with the options of `like`. Types are settled per file."""
    good_rows = bad_rows = 0  # in the files so far
    for item in items:
        with _as_files(item) as files:
            for file in like.choice.renamed(files):
                for source in _sources_of(file, like):
                    for chunk in read_chunks(Recipe((Input(source),)), this_pass, 0):
                        numbers = good_row_numbers(chunk)
                        skipped = bad_rows + chunk.row_numbers - numbers
                        yield with_ids(chunk, RowIds(good_rows + numbers, skipped=skipped))
                    good_rows += int(source.index().row_edges[-1])
                    bad_rows += len(source.index().good_rows_before_bad)


def _sources_of(file: File, like: Source) -> Iterator[Source]:
    """The file as a source, unless it is empty."""
    chosen = like.choice.for_files([file])
    format = chosen.for_columns(like.columns)
    scan = format.scan(file, like.strict, lambda _: check_cancelled())
    if scan.rows or scan.fault:
        index = settle([file], [scan], format, like.columns)
        yield _Scanned(like.paths, chosen, like.columns, like.strict, like.origin, [file], ready=index)


@contextmanager
def _as_files(item: Any) -> Iterator[list[File]]:
    if isinstance(item, str | os.PathLike):
        yield Paths([item]).files()
        return
    if not (isinstance(item, tuple) and len(item) == 2 and hasattr(item[1], "read")):
        raise TypeError(f"A parser takes paths or (name, stream) pairs, got {item!r:.80}. Put it after shard_files.")
    name, stream = item
    path = redacted(str(name)) if is_url(str(name)) else str(name)
    with tempfile.NamedTemporaryFile() as copy:  # a scan and a read both need the stream from its start
        with closing(stream):
            while data := stream.read(1 << 20):
                copy.write(data.encode() if isinstance(data, str) else data)
        copy.seek(0)
        suffix = compression_of(path)
        unpacked = suffix and not copy.read(8).startswith(MAGIC[suffix])  # by an earlier stage
        yield [replace(local_file(copy.name, path[: -len(suffix)] if unpacked else path), path=path)]
