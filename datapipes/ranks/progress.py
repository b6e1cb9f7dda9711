"""The progress bar for long work."""

from __future__ import annotations

import os
import threading
from typing import Any

from tqdm import tqdm


class _Bar(tqdm):
    # tqdm's own lock would fix multiprocessing's start method, and its monitor thread would outlive the bar.
    _lock = threading.RLock()
    monitor_interval = 0


def progress_bar(title: str, nbytes: int | None) -> Any:
    """A bar that counts bytes. It shows after two seconds, once on each machine."""
    quiet = os.environ.get("LOCAL_RANK", "0") != "0"
    return _Bar(desc=title, total=nbytes, unit="B", unit_scale=True, delay=2, mininterval=0.5, disable=quiet)
