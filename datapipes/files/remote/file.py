"""One remote file, read by ranges."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, BinaryIO, ClassVar

from datapipes.files.file import File
from datapipes.files.remote.ranges import Range, confirm
from datapipes.files.remote.secrets import Guarded, redacted
from datapipes.files.remote.storage import Storage, concurrently, member_and_archive
from datapipes.files.remote.versions import Version, former_stamp_of
from datapipes.threads import setting

_unconfirmed: ContextVar[set[RemoteFile] | None] = ContextVar("unconfirmed", default=None)


@dataclass(frozen=True)
class RemoteFile(File):
    """`path` and `location` hold no credentials. Each read makes sure that the object is still the one listed."""

    url: Guarded = field(compare=False, repr=False)
    storage: Storage = field(compare=False, repr=False)
    version: Version = field(compare=False, repr=False)
    former: str = field(compare=False, repr=False)

    remote: ClassVar[bool] = True
    buffer_bytes: ClassVar[int] = 1 << 20

    @property
    def former_stamp(self) -> str:
        return self.former

    @property
    def former_base_name(self) -> str:
        return member_and_archive(self.location)[1].rpartition("/")[2] or super().former_base_name

    def read(self, start: int, stop: int) -> bytes:
        stop = min(stop, self.size)
        if stop <= start:
            return b""
        if self.storage.pages is None or not self.stamp:
            return self._fetch(start, stop)
        name = hashlib.sha256(f"{self.location} {self.size} {self.stamp}".encode()).hexdigest()[:24]
        return self.storage.pages.read(name, start, stop, self._fetch)

    def read_into(self, start: int, buffers: Sequence[Any]) -> None:
        self._fill(start, buffers)

    def open(self) -> BinaryIO:
        return self.open_without_descriptor()

    def check(self) -> None:
        """Every read has done so, or has left it to `Unconfirmed`."""

    def times(self) -> tuple[float, float]:
        return self.version.written_at, self.version.written_at

    def sample(self) -> int:
        return self._sample

    @cached_property
    def _sample(self) -> int:
        """It costs two requests, and several steps of indexing ask for it."""
        return super().sample()

    def _fetch(self, start: int, stop: int) -> bytes:
        asked = Range(start, min(stop, self.size), self.version)
        data, confirmed = self._call(asked.fetch)
        if not confirmed:
            later = _unconfirmed.get()
            if later is None or self.storage.pages is not None:  # a page outlasts the window
                self.confirm(time.monotonic())
            else:
                later.add(self)
        return data

    def confirm(self, since: float) -> None:
        """Raise unless the object was still the one listed after that time."""
        self._call(partial(confirm, version=self.version, since=since))

    def _call(self, action: Any) -> Any:
        try:
            return self.storage.call(self.url.value, action, fresh=False)
        except FileNotFoundError:
            raise self.changed() from None


class Unconfirmed:
    """The files whose server did not name their version with the bytes. Each is asked about once, after many reads."""

    def __init__(self) -> None:
        self._files: set[RemoteFile] = set()

    def collecting(self) -> AbstractContextManager[None]:
        """What is read in here is not to be trusted until `confirm` has returned."""
        return setting(_unconfirmed, self._files)

    def confirm(self) -> None:
        concurrently(partial(RemoteFile.confirm, since=time.monotonic()), self._files)


def remote_file(url: str, info: Mapping[str, Any], storage: Storage) -> RemoteFile:
    shown = redacted(url)
    if info.get("size") is None:
        raise ConnectionError(
            f"{shown}: the server does not tell the file's size, which ranged reads need. Download it."
        )
    version = Version.of(info)
    name = member_and_archive(shown)[0].rpartition("/")[2]
    former = former_stamp_of(info)
    return RemoteFile(shown, shown, name, version.size, version.stamp, Guarded(url), storage, version, former)
