"""Brace patterns, as WebDataset names its shards: part-{000..003}.tar and {train,valid}.tar."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import product

MOST_PATHS = 1_000_000
_BRACES = re.compile(r"\{(\d+\.\.\d+|[^{}]*,[^{}]*)\}")


def expand_braces(pattern: str) -> list[str]:
    """The paths that a pattern stands for. One with no braces stands for itself."""
    parts = _BRACES.split(pattern)  # text, braces, text, ...
    choices = [_choices(part) if place % 2 else [part] for place, part in enumerate(parts)]
    if (count := math.prod(map(len, choices))) > MOST_PATHS:
        raise ValueError(
            f"The braces in a path stand for {count:,} files, past the limit of {MOST_PATHS:,}. Use a glob."
        )
    widths = [_width(part) if place % 2 else 0 for place, part in enumerate(parts)]
    return ["".join(map(str.zfill, map(str, chosen), widths)) for chosen in product(*choices)]


def _choices(inside: str) -> Sequence[str | int]:
    if "," in inside:
        return inside.split(",")
    first, last = sorted(map(int, inside.split("..")))
    return range(first, last + 1)


def _width(inside: str) -> int:
    """As in a shell, numbers are padded if either end is."""
    ends = [] if "," in inside else inside.split("..")
    return max(map(len, ends)) if any(len(end) > 1 and end.startswith("0") for end in ends) else 0
