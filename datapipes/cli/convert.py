"""Write the rows as a compressed store, and report where the bytes went."""

from __future__ import annotations

import argparse
import os
from dataclasses import asdict

from datapipes.cli.output import Result, UsageError, store_text
from datapipes.cli.source import add_source_arguments, pipe_of, whole
from datapipes.files.remote.storage import Storage, is_url
from datapipes.pipes.write_store import HIGHEST_LEVEL, write_store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("out", metavar="OUT", help="a folder for the store alone")
    parser.add_argument("--level", type=whole(1, HIGHEST_LEVEL), help="zstd's level (default: chosen for each column)")
    parser.add_argument(
        "--shuffle", type=whole(0, 2**64 - 1), metavar="SEED", help="store the rows in a random order, from this seed"
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--overwrite", action="store_true", help="replace a store at OUT once the new one is complete")
    add("--append", action="store_true", help="add the rows to a store at OUT")


def run(args: argparse.Namespace) -> Result:
    if _is_file(args.out, Storage(dict(args.storage_option))):  # as after `convert *.csv`
        raise UsageError(f"{args.out} is a file. The last argument must be the folder for the store.")
    report = write_store(
        pipe_of(args),
        args.out,
        level=args.level,
        shuffle=args.shuffle,
        overwrite=args.overwrite,
        append=args.append,
        storage_options=dict(args.storage_option),
    )
    return Result(asdict(report), store_text(report))


def _is_file(path: str, storage: Storage) -> bool:
    if is_url(path):
        return storage.call(path, lambda filesystem, name: bool(filesystem.isfile(name)))
    return os.path.isfile(os.path.expanduser(path))
