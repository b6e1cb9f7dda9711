"""From a URL of a file, a folder or a glob to remote files."""

from __future__ import annotations

import glob
import re
from typing import Any

from fsspec.utils import glob_translate

from datapipes.files.file import File
from datapipes.files.remote.file import remote_file
from datapipes.files.remote.secrets import redacted
from datapipes.files.remote.storage import Storage

_ALL_BELOW = re.compile(r"\*\*(/\*)?$")


def list_url(url: str, storage: Storage) -> tuple[list[File], list[File]]:
    """The files that the URL names or matches, and those in the folders that it does. Hidden ones are among them."""

    def find(filesystem: Any, path: str) -> tuple[list[File], list[File]]:
        filesystem.invalidate_cache()
        if not glob.has_magic(redacted(path)):
            matches = {path: filesystem.info(path)}
            if matches[path]["type"] != "directory":
                return [remote_file(url, matches[path], storage)], []
        else:
            matches = _matches(filesystem, path)
        folders = (
            [] if _ALL_BELOW.search(path) else [name for name, info in matches.items() if info["type"] == "directory"]
        )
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


def _matches(filesystem: Any, pattern: str) -> dict[str, Any]:
    """A file or folder that exists is taken as it is spelt, even with brackets in its name."""
    spelt = re.split(r"/[^/]*[*?]", pattern)[0]
    while "[" in spelt and not filesystem.exists(spelt):
        spelt = spelt.rpartition("/")[0]
    if "[" not in spelt:
        return filesystem.glob(pattern, detail=True)
    if spelt == pattern:
        return {spelt: filesystem.info(spelt)}
    rest = re.compile(glob_translate(pattern[len(spelt) + 1 :].rstrip("/")))
    below = filesystem.find(spelt, withdirs=True, detail=True)
    return {name: info for name, info in below.items() if name != spelt and rest.match(name[len(spelt) + 1 :])}


def _is_file(name: str, info: dict[str, Any]) -> bool:
    return info["type"] == "file" and not name.endswith("/")  # some tools mark a folder with an empty object


def _url_of(name: str, path: str, url: str) -> str:
    """A listed name with what the user's URL has around its path: the protocol, a host, or a chain."""
    if "://" in name:
        return name
    own = path.strip("/")
    protocol, _, rest = url.partition("://")
    before, _, after = rest.partition(own) if own else ("", "", rest)
    return f"{protocol}://" + before + name.lstrip("/") + after.lstrip("/")
