"""`Transform`: work on one chunk at a time. It maps rows, leaves some out, or takes a fact about each."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from datapipes.chunk.chunk import Chunk, good_row_numbers, take_chunk
from datapipes.chunk.memory import estimated_bytes
from datapipes.chunk.nulls import null_columns
from datapipes.errors import BadRowError, DataError, add_note, listed
from datapipes.index.index import Index
from datapipes.timing import MAPPING, Clock


@dataclass(frozen=True)
class MapContext:
    """Where transforms run: what their seeds come from, and what their errors name."""

    seed: int = 0
    epoch: int = 0
    index: Index | None = None  # a stream has none
    lock: threading.Lock = field(default_factory=threading.Lock)  # a lane's functions never run side by side
    clock: Clock = field(default_factory=Clock)
    failures: dict[object, int] = field(default_factory=dict)  # by map: its failures since the last good row


class Taken(NamedTuple):
    """Rows after their maps."""

    chunk: Chunk
    peak_bytes: int  # the most that its rows took on their way through the maps so far
    shared: np.ndarray | bool = False  # for each row or for all: whether other rows hold its Python objects too
    kept: np.ndarray | None = None  # the places of the chunk's rows among those asked for, if a map has failed on some

    @staticmethod
    def of(chunk: Chunk, shared: np.ndarray | bool = False) -> Taken:
        return Taken(chunk, estimated_bytes(chunk), shared)


@dataclass
class Measured:
    """A fact about the rows of one chunk."""

    values: np.ndarray  # [values, rows] without the rows that later filters reject
    chunk: Chunk  # as it was measured


@dataclass
class Applied:
    """A chunk on its way through some transforms."""

    chunk: Chunk
    peak_bytes: int
    shared: np.ndarray | bool  # as in `Taken`
    rows: np.ndarray  # each row's place in the chunk that was given
    facts: dict[Fact, Measured] = field(default_factory=dict)
    failed: list[tuple[np.ndarray, Exception]] = field(
        default_factory=list
    )  # places, as in `rows`, and the first's error
    # A transform that makes new rows may leave their number here, and a way to take them a few at a time.
    new_rows: tuple[int, Callable[[np.ndarray], Taken]] | None = None
    later: Sequence[Transform] = ()  # those that have yet to run on the new rows

    def keep(self, rows: np.ndarray) -> None:
        """Leave out all other rows."""
        if len(rows) == len(self.chunk):
            return
        self.chunk = take_chunk(self.chunk, rows)
        self.rows = self.rows[rows]
        if isinstance(self.shared, np.ndarray):
            self.shared = self.shared[rows]
        for measured in self.facts.values():
            measured.values = measured.values[:, rows]


class Transform(ABC):
    changes_rows = False  # whether it leaves some out, or makes new ones
    skips_rows = False  # whether it leaves out those that it fails on, which needs no survey
    runs_each_epoch = True  # if not, the survey's answer is trusted
    fixes_seeds = False  # whether it draws the same numbers in each epoch, so that a survey depends on the seed
    if_no_rows = ""  # the message for one that leaves out all `{rows}`

    @abstractmethod
    def key(self) -> tuple[Any, ...]:
        """A name and the arguments that decide the result, as plain data and the user's functions."""

    @abstractmethod
    def apply(self, applied: Applied, context: MapContext) -> None:
        """Work on `applied.chunk`, which has rows."""

    def facts(self) -> tuple[Fact, ...]:
        """Those that it takes."""
        return ()


class Fact(Transform):
    """A few numbers for each row. The survey keeps them, and each epoch checks that they still hold.

    It is a frozen data class. Saved states may rest on the bytes that `dtype` and `absent` give.
    """

    label: str  # its name among the facts of one survey
    dtype = "<f8"
    absent: float = np.nan  # what is stored for a row that a filter rejects
    covers_filters = False  # whether its hash in a state also tells which rows were kept

    @property
    def width(self) -> int:
        """The numbers for each row."""
        return 1

    @abstractmethod
    def measure(self, chunk: Chunk) -> np.ndarray:
        """[width, rows]"""

    def held_bytes(self, chunk: Chunk) -> np.ndarray | int:
        """[rows] what each takes in a window that holds mapped rows. It is 0 where maps run after the window."""
        return 0

    def summary(self, measured: Measured) -> Any:
        """What else the survey is to keep of a chunk, as plain data and arrays."""
        return None

    def merged(self, summaries: Sequence[Any]) -> Any:
        """One summary for several, of which there may be none."""
        return None

    def check_after_map(self, measured: Measured, chunk: Chunk) -> None:
        """Raise if a later map has made the fact untrue."""

    def facts(self) -> tuple[Fact, ...]:
        return (self,)

    def apply(self, applied: Applied, context: MapContext) -> None:
        applied.facts[self] = Measured(self.measure(applied.chunk), applied.chunk)


def apply_all(transforms: Sequence[Transform], taken: Taken, context: MapContext) -> Applied:
    """Stops early where no row is left, or where a transform has made new rows."""
    applied = Applied(taken.chunk, taken.peak_bytes, taken.shared, np.arange(len(taken.chunk)))
    for done, transform in enumerate(transforms, 1):
        if not len(applied.chunk):
            break
        with (
            context.lock,
            context.clock.timing(str(transform), MAPPING),
            _naming_rows(transform, applied.chunk, context.index),
        ):
            transform.apply(applied, context)
        if applied.new_rows is not None:
            applied.later = transforms[done:]
            break
    return applied


def check_amounts(values: np.ndarray, column: str, rule: str, stage: str) -> None:
    """For facts such as lengths and weights, which are finite and not negative."""
    bad = np.flatnonzero(~np.isfinite(values) | (values < 0))
    if len(bad):
        found = "no value" if np.isnan(values[bad[0]]) else f"{values[bad[0]]:g}"
        raise BadRowError(
            bad[0],
            f"column {column!r} has {found}, but {rule} of 0 or more. Mend it in a map, or leave such rows out with a "
            f"vectorized_filter before {stage}.",
        )


@contextmanager
def _naming_rows(transform: Transform, chunk: Chunk, index: Index | None) -> Iterator[None]:
    try:
        yield
    except BadRowError as error:
        origin = f"In {transform}"
        if index is not None and error.row < len(chunk):  # a map may have called ours on a chunk of its own
            origin = index.describe_rows(good_row_numbers(chunk)[[error.row]])
        raise DataError(f"{origin}: {error}") from None
    except StopIteration as error:  # which would end, without a word, whatever loop lies above
        stopped = RuntimeError(f"{transform} raised StopIteration, as next() does when nothing is left.")
        raise stopped.with_traceback(error.__traceback__) from None
    except Exception as error:
        origin = "a stream" if index is None else index.describe_rows(good_row_numbers(chunk))
        add_note(error, f"In {transform}, on {len(chunk):,} row{'s' * (len(chunk) > 1)} from {origin}.")
        if nulls := null_columns(chunk):
            add_note(error, f"These rows hold only None in {listed(map(repr, nulls))}, which therefore has no type.")
        raise
