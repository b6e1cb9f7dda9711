"""The way to remote files: fsspec, with passing faults retried."""

from __future__ import annotations

import os
import random
import re
import time
from collections.abc import Callable, Collection, Mapping
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from datapipes.errors import whole_number
from datapipes.files.remote.faults import failure, is_lasting, true_cause
from datapipes.files.remote.filesystems import CONCURRENT_READS as CONCURRENT_READS
from datapipes.files.remote.filesystems import filesystem_of
from datapipes.files.remote.pages import CACHE_BYTES, Pages
from datapipes.files.remote.secrets import Guarded
from datapipes.threads import check_cancelled, ordered_map, waiting_for_server

T = TypeVar("T")
_URL = re.compile(r"[a-zA-Z][\w+.-]*(://|::)")
_RETRY_SECONDS = 120
_LONGEST_PAUSE_S = 4


def is_url(path: str) -> bool:
    return _URL.match(path) is not None and "://" in path


def member_and_archive(url: str) -> tuple[str, str]:
    """The two halves of "zip://a.csv::s3://bucket/b.zip". Any other URL or path has no archive."""
    member, _, archive = url.partition("::") if url.startswith(("tar://", "zip://")) else (url, "", "")
    return member, archive


def concurrently(request: Callable[[Any], T], items: Collection[Any]) -> list[T]:
    """`map`, with many requests at once to hide their latency."""
    threads = CONCURRENT_READS if len(items) > 1 else 0
    return list(ordered_map(request, items, threads))


def _retry_seconds() -> float:
    chosen = os.environ.get("DATAPIPES_RETRY_SECONDS") or _RETRY_SECONDS
    try:
        return float(chosen)
    except ValueError:
        raise ValueError(f"DATAPIPES_RETRY_SECONDS must be a number such as 600, got {chosen!r}.") from None


def _back_off(tries: int) -> None:
    """Sleep twice as long after each try, and not in step with other ranks."""
    longest_s = min(0.05 * 2 ** min(tries, 10), _LONGEST_PAUSE_S)
    until = time.monotonic() + longest_s * random.SystemRandom().uniform(0.5, 1)
    while time.monotonic() < until:
        check_cancelled()
        time.sleep(0.05)


class Storage:
    """The user's `storage_options`, `cache_dir` and `cache_bytes`."""

    def __init__(
        self, options: Mapping[str, Any] | None = None, cache_dir: Any = None, cache_bytes: int = CACHE_BYTES
    ) -> None:
        if options is not None and not isinstance(options, Mapping):
            raise TypeError(f"storage_options must be a dict, got a {type(options).__name__}.")
        self._options = Guarded(dict(options or {}))
        self.cache_bytes = whole_number("cache_bytes", cache_bytes, 0)
        self.pages = None if cache_dir is None else Pages(Path(cache_dir).expanduser().absolute(), self.cache_bytes)

    def call(self, url: str, action: Callable[[Any, str], T], fresh: bool = True) -> T:
        """`action(filesystem, path)`. Errors name the URL, and have no cause, which might show credentials.

        Without `fresh`, an archive that was opened before is not looked at again.
        """
        limit_s = _retry_seconds()
        began = time.monotonic()
        for tries in count(1):
            try:
                with waiting_for_server():
                    return action(*filesystem_of(url, self._options.value, fresh))
            except Exception as raised:
                error = true_cause(raised)
            waited = time.monotonic() - began
            if is_lasting(error) or waited > limit_s:
                break
            _back_off(tries)
        raise failure(url, self._options.value, error, f"{tries} tries in {waited:.0f} s")
