"""What a reader needs to know about the epoch that it is to read."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Protocol

from datapipes.plan.dealing import Leg
from datapipes.runtime.batches import Group


@dataclass(frozen=True)
class Job:
    epoch: int
    legs: tuple[Leg, ...]  # the last one runs now, from its `steps` on
    rank: int


class Supply(Protocol):
    """The rows before a sink: an indexed data set, or a stream."""

    def listing(self) -> list[tuple[str, int]]:
        """The names and sizes of the files, which can be had before the long work of `prepare`."""

    def prepare(self) -> None:
        """Do the one-off work, and raise whatever can be known before the first step."""

    def identity(self) -> dict[str, Any]:
        """The data and the settings that decide the order of rows, as plain data."""

    def steps(self, job: Job) -> int | None:
        """The steps of the job's last leg, if they can be known."""

    def groups(self, job: Job, worker: int, pad_value: Any, threads: int) -> Generator[Group, None, None]:
        """One worker's batches."""
