"""The arguments that all subcommands share, and the pipe that they describe."""

from __future__ import annotations

import argparse
import csv
import glob
import importlib
import json
import os
import runpy
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from datapipes.chunk import Chunk
from datapipes.cli.output import UsageError
from datapipes.errors import listed
from datapipes.files.remote.storage import Storage, is_url
from datapipes.formats.registry import ENTRIES
from datapipes.index.source import Source
from datapipes.ops.input import Input
from datapipes.pipes.open_store import open_store
from datapipes.pipes.shard_files import shard_files
from datapipes.run.lookup import look_up
from datapipes.store.folder import MANIFEST
from datapipes.store.remote_folder import folder_at


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATHS", help="files, folders, globs or URLs, or stores")
    add = parser.add_argument_group("reading").add_argument
    add("--format", metavar="NAME", help=f"{listed(ENTRIES)}, or one from --import (default: by suffix)")
    add("--columns", type=_names, metavar="A,B", help="the columns to read (default: all)")
    add("--trust", action="store_true", help="load pickles, which runs whatever code they hold")
    add(
        "--option",
        type=_option,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an option of the parser; VALUE is JSON, or else text (repeatable)",
    )
    add(
        "--storage-option",
        type=_option,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an option of the URLs' file system, such as endpoint_url (repeatable)",
    )
    add("--on-error", choices=("raise", "skip"), default="raise", help="what to do at a bad row (default: raise)")
    add(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or .py file that registers parsers (repeatable)",
    )


def whole(least: int, most: int = 2**31) -> Callable[[str], int]:
    """The type of a flag that takes a whole number."""

    def number(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be a whole number from {least} to {most:,}, got {text!r}")
        return int(text)

    return number


def pipe_of(args: argparse.Namespace) -> Any:
    options = dict(args.option)
    remote = dict(args.storage_option)
    if len(options) < len(args.option):
        raise UsageError(f"--option names an option twice: {listed(name for name, _ in args.option)}.")
    if args.trust:
        options["trust"] = True
    for module in args.modules:
        _load(module)
    stores = [path for path in args.paths if _is_store(path, Storage(remote))] if args.format is None else []
    if stores:
        store = stores[0]
        if other := next((path for path in args.paths if path not in stores), None):
            raise UsageError(f"{store} is a store, and {other} is not. Give it as the only path, or with other stores.")
        if options or args.on_error != "raise":
            raise UsageError(f"{store} is a store, which has no parser. Leave out --option, --trust and --on-error.")
        return open_store(stores, args.columns, storage_options=remote)
    if args.format is not None and args.format not in ENTRIES:
        raise UsageError(f"There is no format {args.format!r}. Pick one of {listed(ENTRIES)}, or --import your own.")
    stage = "batched_parse" if args.format is None else f"batched_parse_{args.format}"
    if args.columns is not None:
        options["columns"] = args.columns
    return getattr(shard_files(args.paths, storage_options=remote), stage)(on_error=args.on_error, **options)


def first_rows(source: Source, most: int) -> Chunk:
    count = min(int(source.index().row_edges[-1]), most)
    return look_up(Input(source), np.arange(count), seed=0, threads=0)


def source_of(pipe: Any) -> Source:
    return pipe._recipe().inputs[0].source


def _is_store(path: str, storage: Storage) -> bool:
    """An unfinished store counts, so that its shards are never taken for the whole."""
    if not (os.path.isdir(os.path.expanduser(path)) or (is_url(path) and not glob.has_magic(path))):
        return False
    names = folder_at(path, storage).names()
    return any(name == MANIFEST or name.startswith("_pending-") for name in names)


def _load(module: str) -> None:
    script = module.endswith(".py")
    folder = os.path.dirname(os.path.abspath(module)) if script else os.getcwd()
    if folder not in sys.path:  # as `python` would have it; an installed command starts without
        sys.path.insert(0, folder)
    try:
        if script:
            runpy.run_path(module)
        else:
            importlib.import_module(module)
    except (Exception, SystemExit) as error:
        raise ImportError(f"--import {module} failed with {type(error).__name__}: {error}") from error


def _names(text: str) -> list[str]:
    try:
        return next(csv.reader([text], strict=True))
    except csv.Error:
        raise argparse.ArgumentTypeError(f"must be names as in one line of CSV, got {text!r}") from None


def _option(text: str) -> tuple[str, Any]:
    """No message quotes the value, which may be a secret."""
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise argparse.ArgumentTypeError("must be NAME=VALUE")
    if name in ("columns", "on_error", "trust"):
        raise argparse.ArgumentTypeError(f"{name} has a flag of its own, --{name.replace('_', '-')}")
    try:
        # As text, Python's False would count as true.
        return name, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        if len(value) > 1 and value[0] in "[{":
            raise argparse.ArgumentTypeError(f"{name} is not valid JSON, which needs double quotes") from None
        return name, "\t" if value == r"\t" else value
