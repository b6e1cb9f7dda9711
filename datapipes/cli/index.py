"""Build the index, and report every bad file."""

from __future__ import annotations

import argparse
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from datapipes.cli.output import Result, UsageError, counted, explained, in_units
from datapipes.cli.replacing import check_replaceable
from datapipes.cli.source import add_source_arguments, pipe_of, source_of
from datapipes.errors import DataError
from datapipes.files.cache import write_atomically
from datapipes.files.file import File
from datapipes.files.remote.storage import is_url
from datapipes.files.usage import Usage
from datapipes.formats.base import Scan, bad_row
from datapipes.index.build import Request, files_in_groups, final_scans, format_key, scan_groups, settle
from datapipes.index.index import Index
from datapipes.index.portable import MAGIC, portable_index, portable_scans
from datapipes.index.source import Source
from datapipes.ranks.parts import Part
from datapipes.store.reader import StoreSource

_MARK = re.compile(rb"\A" + MAGIC)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("--output", metavar="FILE", help="also write the index here, for shard_files(index=FILE)")
    parser.add_argument(
        "--part",
        type=_part,
        default="0/1",
        metavar="I/N",
        help="do only share I, from 0, of N jobs on one cache folder; the last to end reports, and writes --output",
    )


def _part(text: str) -> tuple[int, int]:
    number, _, count = text.partition("/")
    if not (number.isdecimal() and count.isdecimal() and int(number) < int(count)):
        raise argparse.ArgumentTypeError(f"must be I/N with I from 0 to N - 1, as in 3/16, got {text!r}")
    return int(number), int(count)


def run(args: argparse.Namespace) -> Result:
    pipe = pipe_of(args)
    source = source_of(pipe)
    output = None if args.output is None else os.path.expanduser(args.output)
    if output is not None:  # before the long work
        if isinstance(source, StoreSource):
            raise UsageError("A store needs no --output: its manifest is its index.")
        check_replaceable(output, source.paths.storage, _MARK, "an index of datapipes")
    files = source.files()
    try:
        number, count = args.part
        if not Part(repr(pipe), number, count, needs_index=False).run(source.index):
            return Result(
                {"files": len(files), "complete": False}, f"Part {number}/{count} is done. Others are not yet."
            )
    except (DataError, OSError):
        bad = {} if isinstance(source, StoreSource) else _bad_files(source, files)
        if not bad:  # the fault is in no single file
            raise
        return _failure(files, bad)
    if output is not None:
        _write(source, output)
    return _success(source.index())


def _write(source: Source, output: str) -> None:
    format = source.format.for_columns(source.columns)
    files = source.files()
    request = Request(source.columns, source.strict, None, merges_blocks=True)
    scans = portable_scans(files, final_scans(files, format, request, source.usage), format)
    data = portable_index(files, scans, format_key(format))
    if is_url(output):
        source.paths.storage.call(output, lambda filesystem, path: filesystem.pipe_file(path, data))
    else:
        write_atomically(Path(output), data)


def _success(index: Index) -> Result:
    facts: dict[str, Any] = {
        "files": len(index.files),
        "bytes": sum(file.size for file in index.files),
        "rows": int(index.sizes.rows.sum()),
        "skipped": [
            {"path": index.files[int(number)].exact_path, "rows": len(rows), "first": index.faults[number]}
            for number, rows in index.skipped.items()
        ],
        "bad_files": [],
    }
    text = f"Indexed {counted(facts['rows'], 'row')} in {counted(facts['files'], 'file')} ({in_units(facts['bytes'])})."
    skipped = sum(map(len, index.skipped.values()))
    return Result(facts, f"{text} Skipped {counted(skipped, 'bad row')}." if skipped else text)


def _failure(files: list[File], bad: dict[str, str]) -> Result:
    found = [{"path": file.exact_path, "error": bad[file.path]} for file in files if file.path in bad]
    lines = [explained(file["error"]) for file in found]
    lines.append(f"{counted(len(found), 'bad file')} of {len(files):,}. The index is not complete.")
    return Result({"files": len(files), "bad_files": found}, "\n".join(lines), 1)


def _bad_files(source: Source, files: list[File]) -> dict[str, str]:
    """Each bad file's first fault, by path. Good files' scans stay in the cache for the next try."""
    format = source.format.for_columns(source.columns)
    bad: dict[str, str] = {}
    good: dict[str, tuple[File, Scan]] = {}
    known: dict[File, Scan] = {}
    usage = Usage(files)
    for group in files_in_groups(files, format):
        with suppress(DataError, OSError):  # its files are then tried one by one
            known.update(zip(group, scan_groups([group], format, source.strict, usage), strict=True))
    for file in files:
        try:
            scan = known.get(file) or format.scan(file, source.strict, lambda _: None)
            if source.strict and scan.fault:
                raise bad_row(file, scan.fault)
            good[file.path] = file, scan
        except (DataError, OSError) as error:
            bad[file.path] = str(error) if file.path in str(error) else f"{file.path}: {error}"
    # A file that is sound alone may still not fit the others. Such a message starts with its path.
    while good:
        try:
            settle([file for file, _ in good.values()], [scan for _, scan in good.values()], format, source.columns)
            break
        except DataError as error:
            message = str(error)
            if (path := max(filter(message.startswith, good), key=len, default=None)) is None:
                break
            bad[path] = message
            del good[path]
    return bad
