"""The way to remote files: fsspec, with passing faults retried."""

from __future__ import annotations

import os
import random
import re
import time
from collections.abc import Callable, Mapping
from tarfile import TarError
from typing import Any, TypeVar
from zipfile import BadZipFile

import fsspec

from datapipes.errors import require, whole_number
from datapipes.files.remote.pages import CACHE_BYTES, Pages
from datapipes.files.remote.secrets import Guarded, redacted
from datapipes.threads import check_cancelled

T = TypeVar("T")
CONCURRENT_READS = 32
_URL = re.compile(r"[a-zA-Z][\w+.-]*(://|::)")
_RETRY_SECONDS, _LONGEST_PAUSE_S = 120, 4
_LASTING = (FileNotFoundError, PermissionError, ValueError, TypeError, ImportError, NotImplementedError, MemoryError)
_KINDS: set[Any] = set()
_INHERITED: dict[int, Any] = {}


def _keep_filesystems() -> None:
    """A forked child that frees one takes its sockets out of the parent's epoll, and the parent's requests stall."""
    for kind in list(_KINDS):
        _INHERITED.update((id(each), each) for each in list(kind._cache.values()))


os.register_at_fork(before=_keep_filesystems)


def is_url(path: str) -> bool:
    return _URL.match(path) is not None and "://" in path


def is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


class Storage:
    """The user's `storage_options`, `cache_dir` and `cache_bytes`."""

    def __init__(
        self, options: Mapping[str, Any] | None = None, cache_dir: Any = None, cache_bytes: int = CACHE_BYTES
    ) -> None:
        if options is not None and not isinstance(options, Mapping):
            raise TypeError(f"storage_options must be a dict, got a {type(options).__name__}.")
        self._options = Guarded(dict(options or {}))
        most = whole_number("cache_bytes", cache_bytes)
        self.pages = None if cache_dir is None else Pages(os.path.abspath(os.path.expanduser(cache_dir)), most)

    def call(self, url: str, action: Callable[[Any, str], T]) -> T:
        """`action(filesystem, path)`. Errors name the URL, and have no cause, which might show credentials."""
        began, pause, tries = time.monotonic(), 0.1, 0
        while True:
            try:
                return action(*self._filesystem(url))
            except Exception as raised:
                error = _true_cause(raised)
                tries, waited = tries + 1, time.monotonic() - began
                if _lasting(error) or waited > float(os.environ.get("DATAPIPES_RETRY_SECONDS") or _RETRY_SECONDS):
                    failure = self._failure(url, error, tries, waited)
                    break
            until, pause = (
                time.monotonic() + pause * random.SystemRandom().uniform(0.5, 1),
                min(2 * pause, _LONGEST_PAUSE_S),
            )
            while time.monotonic() < until:
                check_cancelled()
                time.sleep(0.05)
        raise failure

    def _filesystem(self, url: str) -> tuple[Any, str]:
        """fsspec keeps one for each set of options and each process."""
        options = self._options.value
        if is_s3(url):
            require("s3fs", "s3", "An s3:// URL")
            once = {"total_max_attempts": 1}  # botocore's own retries would overrun the limit on ours
            pool = {"max_pool_connections": CONCURRENT_READS, "retries": once, **options.get("config_kwargs", {})}
            options = {"use_listings_cache": False, **options, "config_kwargs": pool}
        filesystem, path = fsspec.core.url_to_fs(url, **options)
        _KINDS.add(type(filesystem))
        return filesystem, path

    def _failure(self, url: str, error: Exception, tries: int, waited: float) -> Exception:
        found = redacted(f"{url}: {type(error).__name__}: {error}", self._options.value).rstrip(".")
        if isinstance(error, PermissionError) or _status(error) in (401, 403) or "Credentials" in type(error).__name__:
            return PermissionError(f"{found}. Check the credentials in storage_options= or the environment.")
        for kind in (FileNotFoundError, ImportError):
            if isinstance(error, kind):
                return kind(f"{found}.")
        if _lasting(error):
            return ConnectionError(f"{found}. Check the URL and storage_options=.")
        return ConnectionError(
            f"{found}. Gave up after {tries} tries in {waited:.0f} s. Check the server, or set DATAPIPES_RETRY_SECONDS "
            "to wait longer."
        )


def _true_cause(error: Exception) -> Exception:
    """fsspec's HTTP file system reports every failure as a missing file."""
    cause = error.__cause__
    from_http = isinstance(error, FileNotFoundError) and type(cause).__module__.startswith("aiohttp")
    return cause if from_http and isinstance(cause, Exception) and _status(cause) not in (404, 410) else error


def _status(error: Exception) -> int:
    status = getattr(error, "status", 0)
    return status if isinstance(status, int) else 0


def _lasting(error: Exception) -> bool:
    refused = 400 <= _status(error) < 500 and _status(error) not in (408, 429)
    return (
        refused
        or isinstance(error, (*_LASTING, RuntimeError, BadZipFile, TarError))
        or "Credentials" in type(error).__name__
    )
