"""Let one rank have or decide something, with no meeting."""

from __future__ import annotations

import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from datapipes.files import cache
from datapipes.ranks.group import Group, RankWait, current_group

_CLAIMED = b"claimed by "


def first_to_come(name: str, value: str) -> str:
    """The value of the first rank to make this call. Each rank's second call under a name gets a new one."""
    if (group := current_group()) is None:
        return value
    return str(group.store.compare_set(group.next_key(name), "", value).decode())


def mark(name: str) -> None:
    if (group := current_group()) is not None:
        group.store.set(name, "1")


def is_marked(name: str) -> bool:
    """Whether any rank has called `mark` with this name."""
    return (group := current_group()) is not None and bool(group.store.check([name]))


@contextmanager
def locked(name: str, wait: bool) -> Iterator[bool]:
    """A lock among the ranks, or else on this machine. Yields False if another has it and `wait` is off.

    Its holder must be `at_work`, or it is taken for dead.
    """
    if (group := current_group()) is None:
        with cache.locked(name, wait) as free:
            yield free
        return
    is_ours = claim(group, name, "a store", wait) is True
    try:
        yield is_ours
    finally:
        if is_ours:
            group.delete(name)


def claim(group: Group, key: str, work: str, wait: bool, patience_s: float = math.inf) -> bool | bytes:
    """True once the key is this caller's, or the bytes that its holder has put there instead of deleting it.

    False if another holds it and `wait` is off. A holder that falls silent or outlasts `patience_s` loses the key.
    """
    ours = _CLAIMED + f"{group.rank} {uuid.uuid4()}".encode()
    waiting = RankWait(group, lambda: f"rank {holder} to finish its part of {work}")
    replaceable = b""
    while True:
        group.follow()
        found = group.store.compare_set(key, replaceable, ours)
        if found == ours:
            return True
        if not found.startswith(_CLAIMED):
            return bytes(found)
        if not wait:
            return False
        holder = int(found.removeprefix(_CLAIMED).split()[0])
        has_lost = waiting.pause() > patience_s or waiting.silent(group.holder_patience_s, [holder])
        # If the key is gone, the store echoes the value that was expected. So each is tried only once.
        replaceable = found if has_lost and not replaceable else b""
