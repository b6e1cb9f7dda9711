"""What a reader needs to know about the epoch that it is to read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import Any

from datapipes.collate.group import BatchGroup
from datapipes.plan.dealing import Leg


@dataclass(frozen=True)
class EpochSpec:
    epoch: int
    legs: tuple[Leg, ...]  # the last one runs now, from its `steps` on
    rank: int
    sizes: tuple[int, ...] = ()  # the batch size of each bucket
    long_runs: tuple[int, ...] | None = None  # the sources that are shuffled in long runs; by default the remote ones


class Dataset(ABC):
    """The rows before a sink: an indexed data set, or a stream."""

    @abstractmethod
    def listing(self) -> list[tuple[str, int]]:
        """The names and sizes of the files, which can be had before the long work of `prepare`."""

    @abstractmethod
    def prepare(self) -> None:
        """Do the one-off work, and raise whatever can be known before the first step."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """The data and the settings that decide the order of rows, as plain data."""

    @abstractmethod
    def steps(self, job: EpochSpec) -> int | None:
        """The steps of the job's last leg, if they can be known."""

    @abstractmethod
    def groups(self, job: EpochSpec, worker: int, pad_value: Any, threads: int) -> Generator[BatchGroup, None, None]:
        """One worker's batches."""

    def settle(self, ranks: int, notes: Mapping[str, Any]) -> None:  # noqa: B027
        """Find the batch sizes, where that takes all ranks. `notes` come from a saved state."""

    def adopt(self, notes: Mapping[str, Any]) -> None:  # noqa: B027
        """Take over what a saved state knows, so that it need not be found again."""

    def notes(self, resumed: Mapping[str, Any] | None) -> dict[str, Any]:
        """What a state must keep for an epoch. `resumed` holds the notes that it began with, if it has begun."""
        return {}
