"""Folders of Parquet files that belong to a table with a log, which alone says which files still count."""

from __future__ import annotations

import glob
import os
import posixpath
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from datapipes.errors import DataError, printable, require
from datapipes.files.file import File
from datapipes.files.remote.file import RemoteFile
from datapipes.files.remote.storage import CONCURRENT_READS
from datapipes.files.remote.web_listing import WEB, links_to
from datapipes.threads import ordered_map

_DELTA = "Delta Lake"
# Below the table's folder. A Delta table may keep an Iceberg log too, so it comes first.
_LOGS = {_DELTA: "_delta_log/0000*", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie/hoodie.properties"}
_IN_LOG = {
    _DELTA: re.compile(r"(.*)/_delta_log/"),
    "Iceberg": re.compile(r"(.*)/metadata/[^/]*\.metadata\.json"),
    "Hudi": re.compile(r"(.*)/\.hoodie/"),
}
_CURRENT_FILES = {
    _DELTA: "deltalake.DeltaTable(path).file_uris(), with partitions=True in the parser",
    "Iceberg": "[task.file.file_path for task in table.scan().plan_files()], if no task has delete_files",
    "Hudi": "the base files of its latest snapshot, after a compaction",
}
_WILDCARDS_OR_PARTITIONS = re.compile(r"/[^/]*[*?[=].*|/$")
_MOST_REQUESTS = 8  # for current files that a remote listing lacks, as that of one partition does
_EXPORT = "Export its rows to plain Parquet files, with Spark or deltalake.QueryBuilder, and read those."


def current_files(pattern: str, files: Sequence[File], unfiltered: Sequence[File]) -> list[File]:
    """Without those that lie in a Delta table and are no part of it. Other tables are refused.

    `files` came from a folder or a glob, and `unfiltered` is all that a remote listing showed.
    """
    parquet = _by_every_path([file for file in files if file.name.endswith(".parquet")])
    if not parquet:
        return list(files)
    kept = {file.location: file for file in files}
    by_path = kept | parquet
    for folder, kind in _tables(pattern, parquet, unfiltered).items():
        inside = {path: file for path, file in by_path.items() if path.startswith(f"{folder}/")}
        if not inside:
            continue
        if kind != _DELTA or folder.startswith(WEB) or (files[0].remote and "::" in files[0].location):
            raise DataError(
                f"{printable(folder)} holds a table of {kind}, whose log is not read here, so deleted and replaced "
                f"rows would come too. Pass its current files as a list: {_CURRENT_FILES[kind]}."
            )
        current = _read_log(folder, inside)
        for file in inside.values():
            kept.pop(file.location, None)
        kept |= {file.location: file for file in current}
    return list(kept.values())


def _by_every_path(files: Sequence[File]) -> dict[str, File]:
    """Each file under its location, and under the paths to which links lead. A table may lie above any of them."""
    by_path = {file.location: file for file in files}
    real_folder = cache(os.path.realpath)
    for file in files:
        if not file.remote:
            by_path.setdefault(os.path.join(real_folder(os.path.dirname(file.location)), file.name), file)
            if os.path.islink(file.location):
                target = os.path.join(os.path.dirname(file.location), os.readlink(file.location))
                folder, name = os.path.split(os.path.realpath(target) if os.path.islink(target) else target)
                by_path.setdefault(os.path.join(real_folder(folder), name), file)
    return by_path


def _tables(pattern: str, parquet: Mapping[str, File], unfiltered: Sequence[File]) -> dict[str, str]:
    """The kind of table in each folder that holds one."""
    folders = _folders_above(pattern, parquet)

    def kind_in(folder: str) -> str:
        return next((kind for kind, log in _LOGS.items() if _holds(folder, folders[folder], log)), "")

    threads = CONCURRENT_READS * any(file.remote for file in folders.values())
    kinds = zip(folders, ordered_map(kind_in, folders, threads), strict=True)
    tables = {folder: kind for folder, kind in kinds if kind}
    for kind, in_log in _IN_LOG.items():
        for found in filter(None, (in_log.match(file.location) for file in unfiltered)):
            tables.setdefault(found[1], kind)
    return tables


def _folders_above(pattern: str, parquet: Mapping[str, File]) -> dict[str, File]:
    """Each with a file below it. Looking into a remote one costs requests, so only the likely ones count."""
    folders: dict[str, File] = {}
    for path, file in parquet.items():
        folder = posixpath.dirname(path)
        while folder not in folders and (not file.remote or "://" in folder):
            folders[folder] = file
            folder = posixpath.dirname(folder)
    if not file.remote:
        return folders
    given = _WILDCARDS_OR_PARTITIONS.sub("", pattern)
    likely = {given, posixpath.dirname(given)}
    if "::" in file.location:
        return dict.fromkeys(likely, file)
    if pattern.startswith(WEB):
        likely |= {folder for folder in folders if given.startswith(folder)}
    if glob.has_magic(pattern):  # the listing of a folder shows the logs below it, but that of a glob does not
        below = [folder for folder in folders if folder.startswith(given)]
        likely |= {folder for folder in below if "=" not in unquote(posixpath.basename(folder))}
    return {folder: file for folder, file in folders.items() if folder in likely}


def _holds(folder: str, file: File, pattern: str) -> bool:
    """Whether a glob matches below a folder that holds the file."""
    if not isinstance(file, RemoteFile):
        return bool(glob.glob(f"{glob.escape(folder)}/{pattern}"))
    below = len(file.location) - len(folder)
    url = file.url.value
    with suppress(OSError):  # credentials may reach just the files
        if folder.startswith(WEB):
            return links_to(f"{url[:-below]}/{pattern}", file.storage)
        return file.storage.call(url, lambda fs, path: len(path) > below and any(fs.glob(f"{path[:-below]}/{pattern}")))
    return False


def _read_log(folder: str, inside: Mapping[str, File]) -> list[File]:
    """The current ones among the files that were listed `inside` a Delta table, with what it says of their columns."""
    example = next(iter(inside.values()))
    shown = printable(folder)
    deltalake = require("deltalake", "delta", f"The Delta table {shown}")
    with _with_local_log(folder, example) as local:
        try:
            table = deltalake.DeltaTable(local)
            names = list(map(unquote, pa.table(table.get_add_actions())["path"].to_pylist()))
        except Exception as error:
            raise DataError(f"{shown}: deltalake cannot read the table's log ({error}). {_EXPORT}") from error
        if feature := _unread_feature(table, names):
            raise DataError(f"{shown}: this Delta table has {feature}, so its files alone are not its rows. {_EXPORT}")
    current = {f"{folder}/{name}" for name in names}
    unlisted = current - inside.keys()
    for location in sorted(unlisted)[: _MOST_REQUESTS if example.remote else None]:
        if not _holds(folder, example, glob.escape(location[len(folder) + 1 :])):
            raise DataError(f"{printable(location)} is missing, though the Delta table's log lists it. Fetch it again.")
    types = {field.name: field.type for field in table.schema().fields}
    keys = table.metadata().partition_columns
    folder_types = tuple((key, types[key].type) for key in keys)
    columns = tuple(name for name in types if name not in keys)
    files = [file for path, file in inside.items() if path in current]
    return [replace(file, folder_types=folder_types, logged_columns=columns) for file in files]


def _unread_feature(table: Any, names: Sequence[str]) -> str:
    metadata = table.metadata()
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        return "column mapping"
    if any(name.startswith("/") or ":/" in name for name in names):
        return "files outside its folder"
    if any(f"{column}=" not in unquote(name) for column in metadata.partition_columns for name in names):
        return "partitions that its folders do not name"
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return ""
    with suppress(Exception):  # the vectors themselves do not lie beside the copy of a remote log
        if not any(batch.num_rows for batch in table.deletion_vectors()):
            return ""
    return "deletion vectors"


@contextmanager
def _with_local_log(folder: str, file: File) -> Iterator[str]:
    """A local folder with the table's log. deltalake has clients of its own, which `storage_options` do not fit."""
    if not isinstance(file, RemoteFile):
        yield folder
        return
    below = len(file.location) - len(folder)
    with tempfile.TemporaryDirectory() as copy:

        def download(store: Any, path: str) -> None:
            store.invalidate_cache()
            store.get(f"{path[:-below]}/_delta_log/", f"{copy}/_delta_log/", recursive=True)

        file.storage.call(file.url.value, download)
        yield copy
