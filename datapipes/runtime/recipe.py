"""What a chain of our stages asks for, in a form that can be planned and read by block."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from datapipes.index.source import Source
from datapipes.index.steps import Step
from datapipes.plan.windows import Shuffle


@dataclass(frozen=True)
class Feed:
    """A source, and the maps and filters on it."""

    source: Source
    steps: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Recipe:
    feeds: tuple[Feed, ...]
    shuffle: Shuffle = field(default_factory=Shuffle)

    def then(self, step: Step) -> Recipe:
        return replace(self, feeds=tuple(replace(feed, steps=(*feed.steps, step)) for feed in self.feeds))


def recipe_of(pipe: Any) -> Recipe | None:
    """The recipe of a pipe that is made of our stages alone, else None."""
    return pipe._recipe() if hasattr(type(pipe), "_recipe") else None  # type: ignore[no-any-return]
