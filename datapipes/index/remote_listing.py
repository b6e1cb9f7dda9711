"""From a URL of a file, a folder or a glob to remote files."""

from __future__ import annotations

import glob
from typing import Any

from datapipes.formats.file import File
from datapipes.formats.remote.file import remote_file
from datapipes.formats.remote.secrets import redacted
from datapipes.formats.remote.storage import Storage


def list_url(url: str, storage: Storage) -> tuple[list[File], list[File]]:
    """The files that the URL names or matches, and those in the folders that it does. Hidden ones are among them."""

    def find(filesystem: Any, path: str) -> tuple[list[File], list[File]]:
        filesystem.invalidate_cache()
        if not glob.has_magic(redacted(path)):
            matches = {path: filesystem.info(path)}
            if matches[path]["type"] != "directory":
                return [remote_file(url, matches[path], storage)], []
        else:
            matches = filesystem.glob(path, detail=True)
        folders = [] if "**" in path else [name for name, info in matches.items() if info["type"] == "directory"]
        inside = {name: info for folder in folders for name, info in filesystem.find(folder, detail=True).items()}
        named, found = (
            [
                remote_file(_url_of(name, path, url), info, storage)
                for name, info in each.items()
                if _is_file(name, info)
            ]
            for each in (matches, inside)
        )
        return [*named], [*found]

    try:
        return storage.call(url, find)
    except FileNotFoundError:
        return [], []


def _is_file(name: str, info: dict[str, Any]) -> bool:
    return info["type"] == "file" and not name.endswith("/")  # some tools mark a folder with an empty object


def _url_of(name: str, path: str, url: str) -> str:
    """A listed name with what the user's URL has around its path: the protocol, a host, or a chain."""
    if "://" in name:
        return name
    own = path.strip("/")
    before, _, after = url.partition(own) if own else (url[: url.index("://") + 3], "", url[url.index("://") + 3 :])
    return before + name.lstrip("/") + after.lstrip("/")
