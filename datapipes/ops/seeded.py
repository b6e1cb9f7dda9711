"""What maps, filters and splits have in common: each has a place in its pipe, which keeps their seeds apart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from datapipes.chunk.chunk import Chunk, ids_of, was_drawn_from, with_ids
from datapipes.ops.op import Op, TransformOp
from datapipes.plan.hashing import Use, key
from datapipes.rows.transform import MapContext
from datapipes.threads import setting

_filling_cache: ContextVar[str] = ContextVar("filling_cache", default="")  # the stage whose cache it is


@dataclass(frozen=True)
class SeededOp(TransformOp):
    place: int = field(default=0, kw_only=True)

    def after(self, earlier: Sequence[Op], first_place: int) -> SeededOp:
        return replace(self, place=first_place + sum(isinstance(op, SeededOp) for op in earlier))

    @contextmanager
    def seeded(self, chunk: Chunk, context: MapContext) -> Iterator[Chunk]:
        """The chunk as the user's function gets it."""
        epoch = 0 if self.fixes_seeds else context.epoch
        given = with_ids(chunk, ids_of(chunk), key(context.seed, Use.MAPS, epoch, self.place))
        yield given
        if was_drawn_from(given) and not self.fixes_seeds and _filling_cache.get():
            raise random_before_cache(str(self), _filling_cache.get())


def unsqueezed(values: Any) -> Any:
    """What `squeeze()` leaves of a column with one row, as a column again."""
    return values.reshape(1) if getattr(values, "ndim", None) == 0 else values


def filling_cache(stage: str = "cache_chunks") -> AbstractContextManager[None]:
    """Meanwhile a function may not draw anew in each epoch."""
    return setting(_filling_cache, stage)


def random_before_cache(stage: str, keeper: str = "cache_chunks") -> ValueError:
    return ValueError(
        f"{stage} draws random numbers or gives other values each time, and {keeper} would keep one result for "
        f"all epochs. Put the random map after {keeper}. If one result is what you want, pass same_each_epoch=True "
        "to vectorized_map. For a filter that remembers rows, as to drop duplicates, use dp.write_store."
    )
