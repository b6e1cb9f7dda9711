"""This process's place in the process group's key-value store.

torchrun keeps that store when it restarts a job, and each node counts restarts for itself. So keys are prefixed with a
token from the store. Each rank notes the token that it has joined, and one that finds its own note makes a new token.
A rank that died before it had joined may at first take the old one: it follows the others once they have moved on.
"""

from __future__ import annotations

import os
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any
from weakref import WeakKeyDictionary

import torch.distributed as dist

from datapipes.errors import listed
from datapipes.internals.torch import default_store
from datapipes.threads import heartbeat
from datapipes.waits import Wait

ALONE = "To evaluate or to look at a batch on one rank alone, pass rank=0, world_size=1 to distribute_even."
_POLLS_A_SECOND = 5000  # of all ranks together
MOST_VALUE_BYTES = 4 << 20  # the store refuses 8 MiB
_FIRST_BEAT_S = 0.1
_LONGEST_BEAT_S = 5.0
_LONGEST_PATIENCE_S = 60
_STARTED = time.time()
_inherited_group = False
_joined: WeakKeyDictionary[Any, Group] = WeakKeyDictionary()
_joining = threading.Lock()


def _note_fork() -> None:
    global _inherited_group
    _inherited_group = dist.is_available() and dist.is_initialized()


os.register_at_fork(after_in_child=_note_fork)


class Group:
    """This rank's view of the store. Each rank keeps one key for good, which holds its token and its heartbeat."""

    def __init__(self, store: Any, rank: int, size: int) -> None:
        self.rank = rank
        self.size = size
        self.confirmed = False  # that all ranks of this start have this token
        self.failure = ""  # that it has published for the next meeting
        self._whole_store = store
        self._root = dist.PrefixStore(f"datapipes/{size}", store)
        self._turns: Counter[str] = Counter()
        self._posted: list[str] = []
        new = uuid.uuid4().hex
        token = self._root.compare_set("token", "", new).decode()
        if self.heartbeats([rank])[0].startswith(token):
            token = self._root.compare_set("token", token, new).decode()
        self._join(token)

    @property
    def timeout_s(self) -> float:
        return float(self._whole_store.timeout.total_seconds())

    @property
    def holder_patience_s(self) -> float:
        """How long a rank may be silent before others take over its claims. A mistake costs only repeated work."""
        return min(self.timeout_s / 4, _LONGEST_PATIENCE_S)

    def follow(self) -> bool:
        """Move to a newer token, if there is one."""
        if self.confirmed or (token := self._root.get("token").decode()) == self._token:
            return False
        self._join(token)
        return True

    def renew_if_older(self, then: float) -> bool:
        """Take a new token, if this one holds an error from before this process began. A wrong clock costs a wait."""
        if self.confirmed or then >= _STARTED:
            return False
        self._join(self._root.compare_set("token", self._token, uuid.uuid4().hex).decode())
        return True

    def next_key(self, name: str) -> str:
        """The same on all ranks for their first call with a name, and a new one for their second."""
        self._turns[name] += 1
        return f"{name}/{self._turns[name]}"

    def post(self, key: str, value: bytes) -> None:
        """Set a key that stays until `tidy`."""
        self.store.set(key, value)
        self._posted.append(key)

    def tidy(self) -> None:
        while self._posted:
            self.delete(self._posted.pop())

    def delete(self, key: str) -> None:
        with suppress(RuntimeError):  # not every kind of store can
            self.store.delete_key(key)

    def heartbeats(self, ranks: Sequence[int]) -> list[str]:
        """A text for each, which ends in "busy" and keeps changing while that rank is at work."""
        keys = [f"ranks/{rank}" for rank in ranks]
        if not self._root.check(keys):
            return [self._root.compare_set(key, "", "absent").decode() for key in keys]
        return [value.decode() for value in self._root.multi_get(keys)]

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """Show the other ranks that this one lives, so that they wait for it with no limit."""
        has_beaten = False

        def beat(state: str = "busy") -> None:
            nonlocal has_beaten
            has_beaten = True
            with suppress(RuntimeError):  # the work itself will find that the store is gone
                self._say(state)

        try:
            with heartbeat(beat, min(self.timeout_s / 20, _LONGEST_BEAT_S), _FIRST_BEAT_S):
                yield
        except dist.DistNetworkError as error:
            raise RuntimeError(
                f"Rank {self.rank} has lost the process group's store. Its host, rank 0 or the launcher, has probably "
                "ended: look at its log, and start the job again."
            ) from error
        finally:
            if has_beaten:
                beat("idle")

    def _join(self, token: str) -> None:
        self._token = token
        self.meetings = 0
        self.store: Any = dist.PrefixStore(token, self._root)
        self._say("idle")

    def _say(self, state: str) -> None:
        self._root.set(f"ranks/{self.rank}", f"{self._token} {time.monotonic_ns()} {state}")


def has_group() -> bool:
    """Whether this process is a member of a process group. A forked worker only has a copy of its parent's."""
    return dist.is_available() and dist.is_initialized() and not _inherited_group


def current_group() -> Group | None:
    """None unless there are other ranks."""
    if not has_group() or dist.get_world_size() == 1:
        return None
    with _joining:
        if (group := _joined.get(dist.group.WORLD)) is None:
            group = _joined[dist.group.WORLD] = Group(default_store(), dist.get_rank(), dist.get_world_size())
        group.follow()
    return group


def at_work() -> AbstractContextManager[None]:
    group = current_group()
    return nullcontext() if group is None else group.at_work()


class RankWait(Wait):
    """A wait that polls the process group's store, whose own `wait` would keep the heartbeat off the connection."""

    def __init__(self, group: Group, awaited: Callable[[], str]) -> None:
        super().__init__(awaited, least_pause_s=group.size / _POLLS_A_SECOND)
        self._group = group

    def silent(self, seconds: float, ranks: Sequence[int] = ()) -> dict[int, bool]:
        """Those of the ranks, or of all, that have given no sign for so long, and whether each was at work."""
        ranks = ranks or range(self._group.size)
        beats = zip(ranks, self._group.heartbeats(ranks), strict=True)
        return {rank: beat.endswith("busy") for rank, beat in beats if self.silence_s(rank, beat) > seconds}


def absence(group: Group, ranks: Iterable[int], task: str) -> str:
    """The message for ranks that never came."""
    found = f"Ranks {listed(ranks)} did not {task} within {group.timeout_s:.0f} s"
    return f"{found}. If they have ended, look at their logs. {ALONE}"
