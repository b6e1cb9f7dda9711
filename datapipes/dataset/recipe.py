"""What a chain of our stages asks for, in a form that can be planned and read by block."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from datapipes.dataset.probe import Probe
from datapipes.dataset.transforms import Transform
from datapipes.index.source import Source
from datapipes.plan.windows import Shuffle


@dataclass(frozen=True)
class Feed:
    """A source, and the maps and filters on it."""

    source: Source
    steps: tuple[Transform, ...] = ()


@dataclass
class Bucketing:
    """The arguments of `bucket_by_length`."""

    columns: tuple[str, ...]
    num_buckets: int
    max_tokens: int | None
    batch_size: int | None
    probe: Probe | None
    safety_factor: float
    min_samples: int
    merge: bool
    pad_to_bucket: bool
    rebuild: bool  # until that has been done


@dataclass(frozen=True)
class Mixture:
    weights: tuple[float, ...] | None
    epoch_rows: int | None


@dataclass(frozen=True)
class Recipe:
    feeds: tuple[Feed, ...]
    shuffle: Shuffle = field(default_factory=Shuffle)
    bucketing: Bucketing | None = None
    mixture: Mixture | None = None

    def then(self, step: Transform) -> Recipe:
        return replace(self, feeds=tuple(replace(feed, steps=(*feed.steps, step)) for feed in self.feeds))


def recipe_of(pipe: Any) -> Recipe | None:
    """The recipe of a pipe that is made of our stages alone, else None."""
    return pipe._recipe() if hasattr(type(pipe), "_recipe") else None  # type: ignore[no-any-return]
