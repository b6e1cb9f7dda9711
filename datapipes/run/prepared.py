"""`Prepared`: a pipe whose one-off work is done. It makes epochs, and their batches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable
from functools import cached_property
from typing import Any

import pyarrow as pa

from datapipes.chunk.chunk import Chunk, columns_of, ids_or_places
from datapipes.chunk.numbering import Numbering, Record
from datapipes.chunk.row_ids import RowIds
from datapipes.chunk.times import TIME_CURE, first_time_beyond_python
from datapipes.collate.collator import Batches
from datapipes.errors import DataError
from datapipes.index.checks import checks_of
from datapipes.index.growth import Mark, mark_of
from datapipes.index.source import Source
from datapipes.plan.dealing import Leg
from datapipes.plan.epoch import PlannedEpoch
from datapipes.run.epoch import Epoch
from datapipes.run.revision import Identity


class Prepared(ABC):
    """An indexed pipe, or a stream. Making one raises whatever can be known before the first step."""

    identity: Identity
    sources: list[Source]
    numberings: list[Numbering]
    allows_threads = False  # to read ahead. Third-party stages and data sets may rely on their thread
    wants_threads = False  # tiny epochs gain nothing

    @abstractmethod
    def epoch(self, so_far: PlannedEpoch, leg: Leg, rank: int) -> Epoch:
        """An epoch as it goes on with `leg`. If `so_far` has no legs, it begins there."""

    @abstractmethod
    def steps(self, epoch: Epoch) -> int | None:
        """The steps of the last leg, if they can be known."""

    @abstractmethod
    def batches(self, epoch: Epoch, worker: int, threads: int) -> Generator[Batches, None, None]:
        """One worker's batches, by the first step of each."""

    @abstractmethod
    def describe_row(self, ids: RowIds, row: int) -> str:
        """Where one of these rows comes from, for a message."""

    @abstractmethod
    def settings(self, epoch: Epoch) -> dict[str, Any]:
        """What ranks must agree on besides the identity, by its name in messages."""

    def checks(self) -> dict[str, str]:
        """What is known of the files' contents beyond the identity."""
        return checks_of(self.sources)

    @cached_property
    def marks(self) -> tuple[Mark, ...]:
        """By which a later run finds the files that were added."""
        return tuple(map(mark_of, self.sources))

    @cached_property
    def numbering_records(self) -> tuple[Record, ...]:
        return tuple(dict.fromkeys(numbering.record() for numbering in self.numberings))

    def steps_vary(self) -> bool:
        """Whether epochs may differ in their number of steps."""
        return False

    def fill_copies(self) -> None:  # noqa: B027
        """Write them before the first step, along with the other ranks of this machine."""

    def get_ready(self) -> None:  # noqa: B027
        """Do all that a later run would find in the cache folder."""

    def advise(self, epoch: Epoch) -> None:  # noqa: B027
        """Warn of what makes this epoch slow."""

    def check_times(self, chunks: Iterable[Chunk]) -> None:
        """Batches hold times as Python objects, whose range is narrower than Arrow's."""
        for chunk in chunks:
            for name, column in columns_of(chunk).items():
                if isinstance(column, pa.Array) and (found := first_time_beyond_python(column)):
                    row, fault = found
                    place = self.describe_row(ids_or_places(chunk), row)
                    raise DataError(f"{place}: column {name!r} {fault}. {TIME_CURE}")
