"""A store's folder: its manifest, the shards that await one, and the locks of those who write there."""

from __future__ import annotations

import json
import os
import re
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import fsspec

from datapipes.errors import DataError, listed
from datapipes.files.cache import digest
from datapipes.files.clutter import is_hidden
from datapipes.files.file import File, local_file
from datapipes.files.listing import STORE_SHARD, NoFilesError
from datapipes.files.locks import file_lock
from datapipes.ranks import claims
from datapipes.store.columns import FLAT

FORMAT = "datapipes-store"
VERSION = 3
MANIFEST = "_manifest.json"
_LEFTOVERS = "leftovers.json"
_OURS = re.compile(rf"{STORE_SHARD.pattern}|_pending-[0-9a-f]+")


class Folder:
    reading_threads = 0  # that pay for many calls of `read_range`
    _last_read: tuple[bytes | None, dict[str, Any] | None] = None, None  # a manifest, and what was made of it

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.shown = os.path.expanduser(os.fspath(path)).rstrip("/")
        if not self.shown or "://" in self.shown:
            raise ValueError(f"A store needs the path of a folder of its own, got {os.fspath(path)!r}.")
        self.root = os.path.abspath(self.shown)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_last_read"}

    def _call(self, name: str, action: Callable[[Any, str], Any]) -> Any:
        """`action(filesystem, path)` for a name in the folder."""
        return action(fsspec.filesystem("file"), f"{self.root}/{name}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Word what the system raises about this folder, or one above it. An error about other files passes."""
        try:
            yield
        except OSError as error:
            if not isinstance(error.filename, str | Path) or error.errno is None:
                raise
            path = Path(error.filename)
            if not (path.is_relative_to(self.root) or Path(self.root).is_relative_to(path)):
                raise
            raise OSError(
                error.errno,
                f"The store {self.shown} cannot be written ({error.strerror}: {path}). "
                "Pass the path of a folder that you can write to. Once written, a store can be read from any folder.",
            ) from error

    def names(self, inside: str = "") -> list[str]:
        with suppress(FileNotFoundError):
            return sorted(map(os.path.basename, self._call(inside, lambda fs, path: fs.ls(path, detail=False))))
        return []

    def files(self, names: Iterable[str]) -> list[File]:
        return list(map(self._file, names))

    def _file(self, name: str) -> File:
        if not os.path.exists(f"{self.root}/{name}"):
            raise self._missing(name)
        return replace(local_file(f"{self.root}/{name}"), path=f"{self.shown}/{name}")

    def _missing(self, name: str) -> DataError:
        return DataError(f"{self.shown}/{name}: this shard of the store is missing. Fetch or write it again.")

    def size(self, name: str) -> int | None:
        with suppress(FileNotFoundError):
            return self._call(name, lambda fs, path: fs.size(path))
        return None

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return self._call(name, lambda fs, path: fs.cat_file(path))
        return None

    def read_range(self, name: str, start: int, stop: int) -> bytes:
        return self._call(name, lambda fs, path: fs.cat_file(path, start=start, end=stop))

    def write(self, name: str, data: bytes, scratch: str) -> None:
        """All or nothing, also if the machine goes down."""
        partial = self.local_path(scratch, f"{uuid.uuid4().hex}.partial")
        with open(partial, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        self.keep(partial, name)

    def local_path(self, scratch: str, name: str) -> str:
        """Where to make a file that `keep` will take."""
        os.makedirs(f"{self.root}/{scratch}", exist_ok=True)
        return f"{self.root}/{scratch}/{name}"

    def keep(self, local_path: str, name: str) -> None:
        os.replace(local_path, f"{self.root}/{name}")

    def move(self, name: str, to: str) -> None:
        os.replace(f"{self.root}/{name}", f"{self.root}/{to}")

    def remove(self, name: str) -> None:
        with suppress(OSError):  # another rank may be at it too
            self._call(name, lambda fs, path: fs.rm(path, recursive=True))

    def remove_leftovers(self, manifest: dict[str, Any]) -> None:
        """Only what `commit` listed: another rank may have begun the next store here since."""
        pending = f"_pending-{manifest['generation']}"
        for name in filter(_OURS.fullmatch, json.loads(self.read(f"{pending}/{_LEFTOVERS}") or "[]")):
            self.remove(name)
        self.remove(pending)

    def other_names(self) -> list[str]:
        """Other tools have a file of the manifest's name too. Ours says so, or is damaged and has shards beside it."""
        names = self.names()
        others = [name for name in names if not (_OURS.fullmatch(name) or is_hidden(name))]
        if MANIFEST in names and not any(map(_OURS.fullmatch, names)):
            return others if FORMAT.encode() in (self.read(MANIFEST) or b"") else [MANIFEST, *others]
        return others

    def locked(self, scratch: str, name: str, wait: bool) -> AbstractContextManager[bool]:
        """Gives False if another process has the lock and `wait` is off. A killed one lets go of it."""
        path = Path(self.root, scratch, f"{name}.lock")
        return file_lock(path, wait, instead=self._claimed(scratch, name, wait))

    def _claimed(self, scratch: str, name: str, wait: bool) -> AbstractContextManager[bool]:
        """The lock where the folder's file system has none."""
        return claims.locked(digest("lock", self.shown, scratch, name), wait)

    def manifest(self) -> dict[str, Any] | None:
        """None where there is no store."""
        if (data := self.read(MANIFEST)) is None:
            return None
        if data == self._last_read[0]:  # a writer asks before each task
            return self._last_read[1]
        where = f"{self.shown}/{MANIFEST}"
        version = 0
        with suppress(ValueError, KeyError, TypeError, OverflowError):
            manifest = json.loads(data)
            version = int(manifest["version"]) if manifest["format"] == FORMAT else 0
            if version <= VERSION and manifest.pop("checksum") == _checksum(manifest):
                self._last_read = data, manifest
                return manifest
        if version > VERSION:
            raise NewerStoreError(
                f"{where}: the store has version {version}, from a newer release of datapipes. This one "
                f"reads up to version {VERSION}. Upgrade datapipes."
            )
        raise DataError(f"{where}: the manifest is damaged. Fetch it again, or write the store with overwrite=True.")

    def required_manifest(self) -> dict[str, Any]:
        if (manifest := self.manifest()) is not None:
            return manifest
        if any(name.startswith("_pending-") for name in self.names()):
            raise DataError(
                f"{self.shown}: this store was not finished. Run write_store again: it keeps the shards so far."
            )
        found = f"It holds {listed(names, 3)}" if (names := self.names()) else "It is missing or empty"
        raise NoFilesError(
            f"{self.shown} is not a store: it has no {MANIFEST}. {found}. For other files, use shard_files."
        )

    def commit(self, contents: dict[str, Any], scratch: str, replaces: bool) -> None:
        """If it `replaces` the store, the files that it does not list are left for `remove_leftovers`."""
        manifest = {"format": FORMAT, "version": _least_version(contents), **contents}
        text = json.dumps({**manifest, "checksum": _checksum(manifest)}, separators=(",", ":"))
        used = {scratch, *(shard["file"] for shard in [*contents["shards"], *contents.get("spare_shards", ())])}
        leftovers = [name for name in self.names() if _OURS.fullmatch(name) and name not in used] if replaces else []
        self.write(f"{scratch}/{_LEFTOVERS}", json.dumps(leftovers).encode(), scratch)
        self.write(MANIFEST, text.encode(), scratch)


class NewerStoreError(DataError):
    """A store that this release must neither read nor take for damaged."""


def shuffled_shards(manifest: dict[str, Any]) -> int:
    """How many of the first shards hold their rows in one random order."""
    return len(manifest["shards"]) if "shuffle" in manifest else int(manifest.get("shuffled_shards", 0))


def _least_version(contents: dict[str, Any]) -> int:
    """So that earlier releases can open a store that has nothing new to them."""
    if any(column["form"]["as"] == FLAT for shard in contents["shards"] for column in shard["columns"]):
        return 3
    return 2 if any(kind["form"] == "objects" for _, kind in contents["columns"]) else 1


def _checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())
