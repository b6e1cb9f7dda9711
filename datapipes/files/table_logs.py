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
_WILDCARDS_OR_PARTITIONS = re.compile(r"/[^/]*[*?[=].*|/$")


def warn_of_table_logs(pattern: str, files: Sequence[File]) -> None:
    """For the files that a folder or a glob gave. A list of files is the cure, and gets no warning."""
    parquet = [file for file in files if file.name.endswith(".parquet") and not file.location.startswith("http")]
    for folder, file in _folders_above(pattern, parquet).items():
        for kind, (log, current) in _LOGS.items():
            if _finder(file, folder)(log):
                warn(
                    f"{printable(folder)} holds a table of {kind}, whose log ({log.partition('/')[0]}) is not read. So "
                    f"the rows of removed files and deleted rows come too. Pass its current files as a list: {current}."
                )
                return


def _folders_above(pattern: str, files: Sequence[File]) -> dict[str, File]:
    """Each with a file below it. Looking into a remote one costs requests, so only the two likeliest count."""
    if files and files[0].remote:
        folder = _WILDCARDS_OR_PARTITIONS.sub("", pattern)
        return dict.fromkeys((folder, posixpath.dirname(folder)), files[0])
    folders: dict[str, File] = {}
    for file in files:
        folder = posixpath.dirname(file.location)
        while folder not in folders:
            folders[folder], folder = file, posixpath.dirname(folder)
    return folders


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
