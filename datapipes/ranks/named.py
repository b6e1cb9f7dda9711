"""Ranks that `rank=` and `world_size=` name.

Several processes may have one such rank, as under tensor parallelism, and some none, as pipeline stages that read
nothing. So there is no meeting of all processes. Each waits only until some process has answered for every rank.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from datapipes.errors import listed
from datapipes.files.cache import digest
from datapipes.ranks.group import Group, RankWait, absence
from datapipes.ranks.topology import Ranks

PATIENCE_S = 15  # for a rank that has never read this data. If it comes later, it finds a difference by itself.
_FIRST_LOOK_S = 0.2


class _Start(NamedTuple):
    """The last epoch that a process has come to."""

    rank: int
    world_size: int
    settings: dict[str, Any]

    @property
    def key(self) -> str:
        return f"named/{digest(self.world_size, self.settings)}"

    @property
    def data_key(self) -> str:
        return f"named/{digest(self.world_size, self.settings['contents'])}"


def find_rival(group: Group, ranks: Ranks, settings: dict[str, Any]) -> tuple[int, dict[str, Any]] | None:
    """Wait until every rank has come with these settings. Returns one that has come with others instead, and those."""
    if ranks.count > group.size:  # some ranks are outside the group
        return None
    ours = _Start(ranks.rank, ranks.count, settings)
    group.store.append(ours.data_key, f"{ranks.rank} ")
    group.store.append(ours.key, f"{ranks.rank} ")
    group.store.set(f"named/start/{group.rank}", json.dumps(ours))
    next_look = _FIRST_LOOK_S
    for missing, waited in _polls(group, ours.key, ours.world_size, "start this epoch"):
        if waited < next_look:
            continue
        next_look = waited + min(waited, PATIENCE_S / 3)
        stuck = _stuck_starts(group)
        rivals = [start for start in stuck if start.world_size == ours.world_size and start.rank in missing]
        all_are_stuck = len(stuck) == group.size
        for rival in rivals:
            is_overdue = waited > PATIENCE_S and rival.data_key == ours.data_key
            if rival.key != ours.key and (all_are_stuck or is_overdue):
                return rival.rank, rival.settings
        if all_are_stuck and all(start.key == ours.key for start in stuck):
            raise ValueError(
                f"No process has rank={listed(missing, 8)} of world_size={ours.world_size}, so a share of the rows "
                "would never be read. Pass each process's data-parallel rank to distribute_even, or leave both out."
            )
        if waited > PATIENCE_S and set(missing) <= set(_missing(group, ours.data_key, ours.world_size)):
            break
    return None


def gather(group: Group, ranks: Ranks, topic: str, answer: Any) -> dict[int, Any]:
    """Each rank's answer, which is that of its first process."""
    name = group.next_key(f"named/{topic}/{ranks.count}")
    keys = [f"{name}/{rank}" for rank in range(ranks.count)]
    group.store.compare_set(keys[ranks.rank], "", json.dumps(answer))
    group.store.append(name, f"{ranks.rank} ")
    for _ in _polls(group, name, ranks.count, topic):
        pass
    return dict(enumerate(map(json.loads, group.store.multi_get(keys))))


def _missing(group: Group, key: str, count: int) -> list[int]:
    """The ranks that have not added their number to the key."""
    return sorted(set(range(count)) - set(map(int, group.store.compare_set(key, "", "").split())))


def _stuck_starts(group: Group) -> list[_Start]:
    """The starts of the processes whose last start has not been matched by every rank."""
    posted = (group.store.compare_set(f"named/start/{process}", "", "") for process in range(group.size))
    starts = [_Start(*json.loads(text)) for text in posted if text]
    counts = {start.key: start.world_size for start in starts}
    unmatched = {key for key, count in counts.items() if _missing(group, key, count)}
    return [start for start in starts if start.key in unmatched]


def _polls(group: Group, key: str, count: int, task: str) -> Iterator[tuple[list[int], float]]:
    """The ranks that the key still lacks and the seconds so far, again and again until it lacks none.

    Raises once no process has been at work for the group's timeout.
    """
    waiting = RankWait(group, lambda: f"ranks {listed(missing, 8)} to {task}")
    next_look = 1.0
    while missing := _missing(group, key, count):
        if (waited := waiting.pause()) > next_look:
            next_look = waited + 1 + group.timeout_s / 20
            if len(waiting.silent(group.timeout_s)) == group.size:
                raise RuntimeError(absence(group, missing, task))
        yield missing, waited
