"""What a format is asked to read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from datapipes.files.file import File


@dataclass(frozen=True)
class Part:
    """Neighbouring blocks of one file."""

    file: File
    detail: Any
    start: int
    stop: int
    rows: int
    holes: np.ndarray
    run: int  # names the run that the last block belongs to
    continues: bool  # whether that run has more blocks
    may_repeat: bool  # whether its last block may be asked for again
    cursor_bytes: int  # the memory that it takes to keep a place in the run
