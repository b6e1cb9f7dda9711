"""Make a data set's index, or find it in the cache."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields
from functools import partial
from itertools import pairwise

import numpy as np

from datapipes.errors import DataError, warn
from datapipes.files import cache
from datapipes.files.file import File, listed_paths, stamp_of_all
from datapipes.files.pruning import make_room
from datapipes.files.read_stamps import read_unchanged, stamped, unstamped
from datapipes.files.remote.storage import CONCURRENT_READS
from datapipes.files.usage import Usage
from datapipes.formats import base
from datapipes.formats.base import Format, Scan, bad_row
from datapipes.index import merging
from datapipes.index.index import Index
from datapipes.index.partitions import index_with_keys
from datapipes.index.portable import scans_from
from datapipes.plan.groups import group_edges
from datapipes.ranks.sharing import Task, share
from datapipes.threads import cores

_LAYOUT = 2  # of a cached index
_MOST_THREADS = 16
_TINY_BYTES = 8 << 10


def format_key(format: Format) -> str:
    return cache.digest(format.name, format.identity(), base.BLOCK_BYTES)


def scan_files(files: Sequence[File], format: Format, strict: bool, usage: Usage) -> list[Scan]:
    """Each file's scan. Only the groups with new or changed files are read."""
    return scan_groups(files_in_groups(files, format), format, strict, usage)


def scan_groups(groups: Sequence[Sequence[File]], format: Format, strict: bool, usage: Usage) -> list[Scan]:
    """Each group is one task, and one entry in the cache."""
    key = format_key(format)

    def work(group: Sequence[File], advance: Callable[[int], None]) -> bytes:
        scans = format.scan_many(group, strict, advance)
        for file, scan in zip(group, scans, strict=True):
            if format.partial_checksum and not file.remote and scan.spread_checksum is None:
                scan.spread_checksum = file.spread_checksum()
        return cache.pack([scan.fields_in_use() for scan in scans])

    def samples(group: Sequence[File]) -> str:
        """What a copy on another disk has too. A remote file counts by its version alone."""
        return repr([(file.remote and file.stamp) or file.sample() for file in group])

    tasks = [
        Task(
            _scans_entry(key, group),
            stamp_of_all(group),
            cache.digest(key, [(file.name, file.size) for file in group]),
            partial(work, group),
            sum(file.size for file in group),
            signs=(partial(stamp_of_all, group), partial(samples, group)),
            leaves=[name for file in group for name in format.cached_for(file)],
        )
        for group in groups
    ]
    threads = scanning_threads([file for group in groups for file in group], format)
    results = share(tasks, usage, "Indexing", threads, is_index=True)
    return [Scan(**scan) for result in results for scan in cache.unpack(result)]


def _scans_entry(key: str, group: Sequence[File]) -> str:
    return cache.digest(key, [file.location for file in group])


def scanning_threads(files: Sequence[File], format: Format) -> int:
    if not format.thread_safe:
        return 0
    if any(file.remote for file in files):
        return _MOST_THREADS
    # Tiny files are all Python work. More threads would only hand the GIL about, at twice the cost.
    if sum(file.size for file in files) < len(files) * _TINY_BYTES:
        return 1
    return min(cores(), _MOST_THREADS)


def files_in_groups(files: Sequence[File], format: Format) -> list[Sequence[File]]:
    hashes = np.array([zlib.crc32(os.fsencode(os.path.basename(file.name))) for file in files], np.int64)
    edges = group_edges(hashes, np.array([file.size for file in files], np.int64), format.files_per_task)
    return [files[start:stop] for start, stop in pairwise(edges.tolist())]


def settle(files: Sequence[File], scans: Sequence[Scan], format: Format, columns: Sequence[str] | None) -> Index:
    filled = [number for number, scan in enumerate(scans) if len(scan.blocks)]
    if not filled:
        faults = [f"{file.path}, {scan.fault}" for file, scan in zip(files, scans, strict=True) if scan.fault]
        cause = f"Every row is bad, as in {faults[0]}" if faults else "Check the paths and the parser's options"
        raise DataError(f"There are no rows at all in {listed_paths(files)}. {cause}.")
    if index := index_with_keys(files, scans, format, columns):
        return index
    schema = format.settle([files[number] for number in filled], [scans[number] for number in filled], columns)
    return Index.of(files, scans, schema)


@dataclass(frozen=True)
class Request:
    """What decides an index, besides the files and their format."""

    columns: Sequence[str] | None
    strict: bool
    portable: File | None
    merges_blocks: bool


def load_index(files: Sequence[File], format: Format, request: Request, usage: Usage) -> Index:
    """The index of all files is cached too, so that thousands of files cost one read."""
    format = format.for_columns(request.columns)
    portable = request.portable
    name = cache.digest(
        _LAYOUT,
        format_key(format),
        [request.columns, request.strict, request.merges_blocks and merging.MOST_BLOCKS],
        format.partitions and format.partitions.choice,
        [(file.location, file.path, file.given, file.folder_types, file.logged_columns) for file in files],
        portable and [portable.location, portable.stamp],
    )
    condition = stamp_of_all(files)

    def entries() -> Iterator[str]:
        """The scans too, which are needed once there is another file."""
        yield name
        yield from (entry for file in files for entry in format.cached_for(file))
        if not portable:
            key = format_key(format)
            yield from (_scans_entry(key, group) for group in files_in_groups(files, format))

    usage.keep(name, entries())
    cached = read_unchanged(name, condition)
    if not cached:
        with portable.blamed("a portable index") if portable else nullcontext():
            cached = stamped(partial(_packed_index, files, format, request, usage))
        cache.write(name, condition, cached)
        make_room(written=len(cached))
    return Index(files, **cache.unpack(unstamped(cached)))


def final_scans(files: Sequence[File], format: Format, request: Request, usage: Usage) -> list[Scan]:
    """With the blocks that the index has. Those of a portable index serve unless they were merged to another size."""
    portable = request.portable
    known = scans_from(portable, files, format, format_key(format)) if portable else [None] * len(files)

    def completed(known: Sequence[Scan | None]) -> list[Scan]:
        unknown = [file for file, scan in zip(files, known, strict=True) if not scan]
        fresh = iter(scan_files(unknown, format, request.strict, usage))
        return [scan or next(fresh) for scan in known]

    scans = completed(known)
    block_bytes = merging.block_bytes_for(scans) if request.merges_blocks else base.BLOCK_BYTES
    if portable and any(scan.merged_to not in (None, block_bytes) for scan in scans):
        warn(f"{portable.path} was made for a source of another size, so the files are read. Write it again.")
        scans = completed([None if scan.merged_to else scan for scan in scans])
    return [merging.merged(scan, block_bytes) for scan in scans]


def _packed_index(files: Sequence[File], format: Format, request: Request, usage: Usage) -> bytes:
    scans = final_scans(files, format, request, usage)
    for file, scan in zip(files, scans, strict=True):
        if request.strict and scan.fault:
            raise bad_row(file, scan.fault)
    index = settle(files, scans, format, request.columns)
    del scans  # as large as the index
    index = index.with_cursor_bytes(format, CONCURRENT_READS * index.remote)
    return cache.pack({field.name: getattr(index, field.name) for field in fields(index)[1:]})
