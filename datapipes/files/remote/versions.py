"""Tell one version of a remote object from the next, by what its listing says."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

ARCHIVE = "archive_stamp"  # of the tar file, since its members' times are often all set to one value
# Frozen: saved states and portable indexes hold what these gave.
_TAGS = ("ETag", "etag", "generation", "CRC")
_TIMES = ("Last-Modified", "LastModified", "last_modified", "mtime", "updated", "created")
_OTHERS = ("modify", "modificationTime", "sha")  # of FTP, WebHDFS and GitHub


class ChangedError(FileNotFoundError):
    """The version that was listed is gone."""


@dataclass(frozen=True)
class Version:
    size: int
    stamp: str
    by_http: bool = True  # GCS's zonal buckets serve bytes only over gRPC
    written_at: float = field(default=0, compare=False)  # 0 if the listing does not say

    @staticmethod
    def of(info: Mapping[str, Any]) -> Version:
        return Version(int(info["size"]), stamp_of(info), info.get("storageClass") != "RAPID", _time_of(info))

    def named_by(self, *tags: str | None) -> bool:
        """Whether an answer names this version. One that names another is an error."""
        named = [_bare(tag) for tag in tags if tag and self.stamp]
        if named and _bare(self.stamp) not in named:
            raise ChangedError
        return bool(named)


def stamp_of(info: Mapping[str, Any]) -> str:
    """Empty if the server names no version. GCS's ETag changes with the metadata, and its generation does not."""
    if info.get("blob_id"):  # as the Hub names the file when it is downloaded
        return str(info["lfs"]["sha256"] if info.get("lfs") else info["blob_id"])
    if ARCHIVE in info:
        return str(info[ARCHIVE])
    others = next((info[name] for name in _OTHERS if info.get(name)), "")
    return str(info.get("generation") or former_stamp_of(info) or others)


def former_stamp_of(info: Mapping[str, Any]) -> str:
    """The stamp that the first release took."""
    stamp = next((info[name] for name in _TAGS + _TIMES if info.get(name)), "")
    return str(stamp.timestamp() if isinstance(stamp, datetime) else stamp).strip('"')  # listings give either


def _time_of(info: Mapping[str, Any]) -> float:
    time = next((info[name] for name in _TIMES if info.get(name)), 0)
    with suppress(ValueError, TypeError):
        time = datetime.fromisoformat(time) if isinstance(time, str) else time
        return time.timestamp() if isinstance(time, datetime) else float(time)
    return 0


def _bare(tag: str) -> str:
    """A proxy may mark an ETag as weak in one answer and not in the next."""
    return tag.removeprefix("W/").strip('"')
