"""The priorities of the built-in suffixes."""

from __future__ import annotations

from collections.abc import Iterable

from datapipes.files.suffixes import FIRST, LAST, LATER, Suffixes

# Release 0.1 knew all others. JSON comes last, since such files mostly describe the ones beside them.
_PRIORITIES = dict.fromkeys((".a2m", ".a3m", ".arrow", ".arrows", ".feather", ".ipc", ".tar"), LATER) | {".json": LAST}


def with_priorities(suffixes: Iterable[str], built_in: bool) -> Suffixes:
    return {suffix: _PRIORITIES.get(suffix, FIRST) if built_in else FIRST for suffix in suffixes}
