"""`Rows`: a source that can be read by block, with its counts known beforehand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from datapipes.index.source import Source
from datapipes.plan.interleaving import Limits
from datapipes.plan.mixture import Share
from datapipes.plan.order import Sizes, cut_at_runs
from datapipes.plan.windows import Shuffle
from datapipes.rows.access import Access, Room, access_to, room_key
from datapipes.rows.stretches import Stretch, with_row_costs
from datapipes.rows.transform import MapContext, Taken, Transform


@dataclass(frozen=True)
class Origin:
    """A source, and its place in a pipe."""

    source: Source
    shuffle: Shuffle = field(default_factory=Shuffle)  # as the pipe declares it, whatever the virtual ranks
    number: int = 0  # among the sources of a mixture
    rebuild: bool = False  # whether cached surveys are to be ignored
    room: Room | None = None  # None where no plan reads it

    @cached_property
    def access(self) -> Access:
        return access_to(self.source, self.room)


@dataclass(frozen=True)
class Selection:
    """The rows that a lane wants of a window. A row may stand here several times."""

    blocks: np.ndarray
    rows: np.ndarray  # [n] among the rows of those blocks
    copies: np.ndarray | None = None  # [n] which copy of its row each one is, unless all are copy 0
    may_shrink: bool = False  # whether `Take` may leave out the rows that a map skips. If not, those are an error

    def all_copies(self) -> np.ndarray:
        return np.zeros_like(self.rows) if self.copies is None else self.copies


Take = Callable[[np.ndarray], Taken]  # maps the rows at these places of a selection


class Reader:
    """One lane's open files of one source, and the context of its maps."""

    def __init__(
        self,
        origin: Origin,
        threads: int,
        context: MapContext,
        limits: Limits | None = None,
        share: Callable[[], Share] | None = None,
    ) -> None:
        """`limits` are those of the plan, if it interleaves runs. `share` gives the source's part of a mixture."""
        self.blocks = origin.access.reader(threads, limits)
        self.blocks.clock = context.clock
        self.context = replace(context, index=origin.source.index())
        self.share = share or (lambda: Share(1, copies_before=context.epoch))
        self._origin = origin
        self._limits = limits
        self._survey_reader: Reader | None = None

    def for_survey(self, seed: int, epoch: int) -> Reader:
        """A reader for a survey of the blocks that this one is about to read. Each keeps its own place in the files."""
        if self._survey_reader is None:
            context = replace(self.context, seed=seed, epoch=epoch)
            self._survey_reader = Reader(self._origin, self.blocks.threads, context, self._limits)
        return self._survey_reader

    def close(self) -> None:
        self.blocks.close()
        if self._survey_reader is not None:
            self._survey_reader.close()


class Rows(ABC):
    """Making one reads nothing. The index and any survey are made when the sizes are first asked for."""

    origin: Origin
    varies = False  # whether epochs differ in which rows they hold

    @property
    def source(self) -> Source:
        return self.origin.source

    @abstractmethod
    def sizes(self, epoch: int) -> Sizes:
        """The rows and bytes of each block, which is all that the plan knows of them."""

    @abstractmethod
    def load(self, selection: Selection, reader: Reader) -> Take:
        """Read the selection into memory. Leave to `Take` whatever can wait, since maps may make rows far larger."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """What decides which rows these are, by its name in a state. Maps are no part of it."""

    @abstractmethod
    def cache_key(self) -> str:
        """A hash that changes with the values of the rows, and so with maps too."""

    @abstractmethod
    def long_runs(self) -> np.ndarray:
        """[blocks] true where a block of a remote file stays behind the one before it, to save requests."""

    @abstractmethod
    def first_row_number(self, block: int) -> int:
        """The number of a source row in this block's file, for messages."""

    @abstractmethod
    def limits(self, shuffle: Shuffle) -> Limits:
        """How many files a lane may have open."""

    @abstractmethod
    def sizes_as_read(self, planned: Sizes) -> Sizes:
        """The sizes that tell how well the rows mix. They differ where a block draws on many parts of the files."""

    def stretches(self, nbytes: int) -> list[Stretch]:
        """All the blocks, in stretches of up to about `nbytes`. By default, each key changes with all the rows."""
        whole = self.cache_key()
        sizes = self.sizes(0)
        cuts = cut_at_runs(with_row_costs(sizes, self.source), nbytes)
        return [Stretch(blocks, whole, self.source.files()).then(blocks.start, sizes.rows[blocks]) for blocks in cuts]

    def room_taken(self) -> dict[str, int]:
        """About the bytes of each of their copies, by a key."""
        taken = self.origin.access.room_taken
        return {room_key(self.source): taken} if taken else {}

    def absorb(self, transform: Transform) -> Rows | None:
        """These rows after one more transform, if they can run it without another wrapper and another survey."""
        return None

    def whole(self) -> Rows:
        """All the rows, of which an epoch may hold only some."""
        return self

    def fact(self, label: str, blocks: np.ndarray, reader: Reader) -> np.ndarray:
        """[values, rows of the blocks] of a fact that these rows have absorbed."""
        raise NotImplementedError


class WrappedRows(Rows):
    """Rows that are made of other rows. By default they have the same blocks."""

    def __init__(self, inner: Rows) -> None:
        self.origin = inner.origin
        self.inner = inner

    def inner_block(self, block: int) -> int:
        """The inner block from which this one's first row comes."""
        return block

    def sizes(self, epoch: int) -> Sizes:
        return self.inner.sizes(epoch)

    def long_runs(self) -> np.ndarray:
        return self.inner.long_runs()

    def first_row_number(self, block: int) -> int:
        return self.inner.first_row_number(self.inner_block(block))

    def limits(self, shuffle: Shuffle) -> Limits:
        return self.inner.limits(shuffle)

    def sizes_as_read(self, planned: Sizes) -> Sizes:
        return self.inner.sizes_as_read(planned)

    def room_taken(self) -> dict[str, int]:
        return self.inner.room_taken()

    def identity_with(self, name: str, value: Any) -> dict[str, Any]:
        """The inner identity and one more entry. An earlier entry of that name is not lost."""
        identity = self.inner.identity()
        return identity | {name: [identity[name], value] if name in identity else value}
