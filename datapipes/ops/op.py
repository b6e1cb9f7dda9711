"""`Op`: what a stage does to the rows of one source. Nothing outside an op's own files knows its type."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from datapipes.chunk.numbering import Numbering
from datapipes.files.cache import digest
from datapipes.functions.fingerprint import fingerprint
from datapipes.functions.portable import Portable
from datapipes.index.source import Source
from datapipes.rows.rows import Rows, WrappedRows
from datapipes.rows.transform import Transform
from datapipes.survey.rows import with_transform

BATCHING_STAGES = ("bucket_by_length", "batch_by_budget")


class Op(ABC):
    """A frozen data class of a stage's arguments."""

    name: str  # of its stage
    changes_rows = True  # false if it gives each row once, under its own number
    multiplies_rows = True  # whether it may make several rows of one
    varies = False  # whether epochs differ in which rows it gives
    skips_rows = False  # as in `Transform`
    overlaps = False  # whether its rows share values with their neighbours

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def key(self) -> tuple[Any, ...]:
        """Its name and arguments, as plain data and the user's functions. Caches rest on it, and not on the class."""

    @abstractmethod
    def wrap(self, rows: Rows) -> Rows:
        """The rows after it. To have a fact about each row, wrap `with_transform(rows, fact)`."""

    def check_next(self, stage: str) -> None:  # noqa: B027
        """Raise unless the stage of this name may stand anywhere after it."""

    def after(self, earlier: Sequence[Op], first_place: int) -> Op:
        """As it is when it follows these ops. `first_place` counts the user's functions before them."""
        return self

    def as_transform(self) -> Transform | None:
        """The same work on one chunk at a time, where that can be done. Writing a store then needs no survey."""
        return None

    def functions(self) -> list[Portable]:
        """The user's."""
        return []

    def counted(self) -> Op:
        """For rows that are written: with a survey of those that it skips."""
        return self

    def sources(self) -> list[Source]:
        """Those that it reads, besides that of its rows."""
        return []

    def numberings(self, sources: Sequence[Source]) -> list[Numbering]:
        """Those that it gives to the rows or values of these sources."""
        return []

    def fill(self) -> None:  # noqa: B027
        """Write what it keeps in the cache, before the first step."""

    def replaying(self) -> Op:
        """For a cache's trial: if it promises the same draws in each epoch, one that repeats its first results."""
        return self


class TransformOp(Op, Transform):
    """An op that is one transform."""

    changes_rows = False
    multiplies_rows = False

    def wrap(self, rows: Rows) -> Rows:
        return with_transform(rows, self)

    def as_transform(self) -> Transform:
        return self


class OpRows(WrappedRows):
    """The rows after an op. A subclass gives `sizes` and `load`. States and caches know it by the op's key."""

    def __init__(self, inner: Rows, op: Op) -> None:
        super().__init__(inner)
        self._op = op
        self.varies = op.varies

    def identity(self) -> dict[str, Any]:
        return self.identity_with(self._op.name, fingerprint(self._op.key()))

    def cache_key(self) -> str:
        return digest(self.inner.cache_key(), fingerprint(self._op.key()))
