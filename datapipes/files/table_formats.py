"""Notice a folder of Parquet files that belongs to a table with a log, which alone says which files still count."""

from __future__ import annotations

import glob
import posixpath
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from datapipes.errors import printable, warn
from datapipes.files.file import File
from datapipes.files.remote.file import RemoteFile

_LOGS = {  # a glob below the table's folder, and how to get the current files
    "Delta Lake": ("_delta_log", "deltalake.DeltaTable(path).file_uris()"),
    "Iceberg": ("metadata/*.metadata.json*", "[task.file.file_path for task in table.scan().plan_files()]"),
    "Hudi": (".hoodie", "the base files of its latest snapshot"),
}
_PARTITIONS = re.compile(r"(/[^/=]+=[^/]*)*/[^/]*$")
_MOST_REMOTE_FOLDERS = 2  # each costs a few requests


def warn_of_table_logs(files: Sequence[File]) -> None:
    """For the files that a folder or a glob gave. A list of files is the cure, and gets no warning."""
    parquet = [file for file in files if file.name.endswith(".parquet") and not file.location.startswith("http")]
    by_folder = {_PARTITIONS.sub("", file.location): file for file in parquet}
    folders = {each: file for folder, file in by_folder.items() for each in (folder, posixpath.dirname(folder))}
    for folder, file in list(folders.items())[: _MOST_REMOTE_FOLDERS if parquet and parquet[0].remote else None]:
        for kind, (log, current) in _LOGS.items():
            if _finder(file, folder)(log):
                warn(
                    f"{printable(folder)} holds a {kind} table, whose log ({log.partition('/')[0]}) is not read. So "
                    f"the rows of removed files and deleted rows come too. Pass its current files as a list: {current}."
                )
                return


def _finder(file: File, folder: str) -> Callable[[str], bool]:
    """Tells whether a glob matches below a folder that holds the file."""
    if not isinstance(file, RemoteFile):
        return lambda pattern: bool(glob.glob(f"{glob.escape(folder)}/{pattern}"))
    below = len(file.location) - len(folder)

    def find(pattern: str) -> bool:
        with suppress(OSError):  # credentials may reach just the files
            return file.storage.call(
                file.url.value, lambda store, path: len(path) > below and bool(store.glob(f"{path[:-below]}/{pattern}"))
            )
        return False

    return find
