"""One remote file, read by ranges."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, BinaryIO, ClassVar

from fsspec.asyn import sync

from datapipes.errors import warn
from datapipes.files.file import File, Ranges
from datapipes.files.remote.secrets import Guarded, redacted
from datapipes.files.remote.storage import Storage, is_s3

_BUFFER_BYTES = 1 << 20
_STAMPS = (
    "ETag",
    "etag",
    "generation",
    "CRC",
    "Last-Modified",
    "LastModified",
    "last_modified",
    "mtime",
    "updated",
    "created",
)


@dataclass(frozen=True)
class RemoteFile(File):
    """`path` and `location` hold no credentials. Each read makes sure that the object is still the one listed."""

    url: Guarded = field(compare=False, repr=False)
    storage: Storage = field(compare=False, repr=False)

    remote: ClassVar[bool] = True

    def read(self, start: int, stop: int) -> bytes:
        stop = min(stop, self.size)
        if stop <= start:
            return b""
        if self.storage.pages is None or not self.stamp:
            return self._fetch(start, stop)
        name = hashlib.sha256(f"{self.location} {self.size} {self.stamp}".encode()).hexdigest()[:24]
        return self.storage.pages.read(name, self.size, start, stop, self._fetch)

    def read_into(self, start: int, buffers: Sequence[Any]) -> None:
        self._fill(start, buffers)

    def open(self) -> BinaryIO:
        return io.BufferedReader(Ranges(self, self.path), _BUFFER_BYTES)

    def open_without_descriptor(self) -> BinaryIO:
        return self.open()

    def check(self) -> None:
        """Every read has done so."""

    def sample(self) -> int:
        return self._sample

    @cached_property
    def _sample(self) -> int:
        """It costs two requests, and several steps of indexing ask for it."""
        return super().sample()

    def _fetch(self, start: int, stop: int) -> bytes:
        def fetch(filesystem: Any, path: str) -> bytes | None:
            if is_s3(self.location) and self.stamp:
                data = sync(filesystem.loop, _get_unchanged, filesystem, path, start, stop, self.stamp)
            else:
                data = filesystem.cat_file(path, start, stop)
                filesystem.invalidate_cache(path)
                now = filesystem.info(path)
                data = data if now["size"] == self.size and stamp_of(now) in ("", self.stamp or stamp_of(now)) else None
            if data is not None and len(data) > stop - start:
                raise NotImplementedError("the server ignores byte ranges")
            if data is not None and len(data) < stop - start:
                raise ConnectionError(f"got {len(data):,} of {stop - start:,} bytes")
            return data

        try:
            data = self.storage.call(self.url.value, fetch)
        except FileNotFoundError:
            data = None
        if data is None:
            raise self.changed()
        return data


async def _get_unchanged(filesystem: Any, path: str, start: int, stop: int, etag: str) -> bytes | None:
    """S3 names the version with the bytes, which saves a second request. s3fs's own reads do not pass that on."""
    bucket, key, version = filesystem.split_path(path)
    asked = {"Range": f"bytes={start}-{stop - 1}", **filesystem.req_kw, **({"VersionId": version} if version else {})}
    try:
        answer = await filesystem._call_s3("get_object", Bucket=bucket, Key=key, **asked)
    except OSError as error:
        if "InvalidRange" in str(error.__cause__):  # the object has shrunk
            return None
        raise
    try:
        return await answer["Body"].read() if stamp_of(answer) == etag else None
    finally:
        answer["Body"].close()


def stamp_of(info: Mapping[str, Any]) -> str:
    stamp = next((info[name] for name in _STAMPS if info.get(name)), "")
    return str(stamp.timestamp() if isinstance(stamp, datetime) else stamp).strip('"')  # listings give either


def remote_file(url: str, info: Mapping[str, Any], storage: Storage) -> RemoteFile:
    shown = redacted(url)
    if info.get("size") is None:
        raise ConnectionError(
            f"{shown}: the server does not tell the file's size, which ranged reads need. Download it."
        )
    if storage.pages is not None and not stamp_of(info):
        warn("cache_dir is not used for files whose server names no version or time: a copy could go stale unnoticed.")
    return RemoteFile(shown, shown, shown.rpartition("/")[2], int(info["size"]), stamp_of(info), Guarded(url), storage)
