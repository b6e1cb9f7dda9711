"""Make a data set's index, or find it in the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial

from datapipes.errors import DataError, listed
from datapipes.formats import base
from datapipes.formats.base import Format, Scan
from datapipes.formats.file import File
from datapipes.formats.lines import bad_row
from datapipes.index import cache
from datapipes.index.index import Index
from datapipes.index.team import Task, share
from datapipes.threads import cores


def format_key(format: Format) -> str:
    return cache.digest(format.name, format.identity(), base.BLOCK_BYTES)


def scan_files(files: Sequence[File], format: Format, strict: bool) -> list[Scan]:
    """Each file's scan. Only new and changed files are read."""
    key = format_key(format)

    def work(file: File, advance: Callable[[int], None]) -> bytes:
        return cache.pack(vars(format.scan(file, strict, advance)))

    def shared_name(file: File) -> str:
        return cache.digest(key, file.name, file.size, file.sample())

    tasks = [
        Task(cache.digest(key, f.location), f"{f.size} {f.stamp}", partial(shared_name, f), partial(work, f), f.size)
        for f in files
    ]
    threads = 16 if any(file.remote for file in files) else min(cores(), 16)
    return [Scan(**cache.unpack(result)) for result in share(tasks, "Indexing", threads if format.thread_safe else 0)]


def settle(files: Sequence[File], scans: Sequence[Scan], format: Format, columns: Sequence[str] | None) -> Index:
    filled = [number for number, scan in enumerate(scans) if len(scan.blocks)]
    if not filled:
        fault = next((f"{f.path}, {scan.fault}" for f, scan in zip(files, scans, strict=True) if scan.fault), None)
        cause = f"Every row is bad, as in {fault}" if fault else "Check the paths and the parser's options"
        raise DataError(f"There are no rows at all in {listed((file.path for file in files), 3)}. {cause}.")
    schema = format.settle([files[number] for number in filled], [scans[number] for number in filled], columns)
    return Index.of(files, scans, schema)


def load_index(files: Sequence[File], format: Format, columns: Sequence[str] | None, strict: bool) -> Index:
    """The index of all files is cached too, so that thousands of files cost one read."""
    format = format.for_columns(columns)
    name = cache.digest(format_key(format), columns, [(file.location, file.path) for file in files])
    condition = cache.digest([(file.size, file.stamp) for file in files])
    cached = cache.read(name, condition)
    if cached is None:
        scans = scan_files(files, format, strict)
        for file, scan in zip(files, scans, strict=True):
            if strict and scan.fault:
                raise bad_row(file, scan.fault)
        index = settle(files, scans, format, columns)
        cached = cache.pack({field.name: getattr(index, field.name) for field in fields(index)[1:]})
        cache.write(name, condition, cached)
    index = Index(files, **cache.unpack(cached))
    for number, fault in index.faults.items() if strict else ():
        raise bad_row(files[int(number)], fault)
    return index
