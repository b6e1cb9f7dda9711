"""What maps and filters have in common."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.chunk import Chunk
from datapipes.dataset.graph import stage_name
from datapipes.dataset.recipe import Recipe, recipe_of
from datapipes.dataset.stream import as_chunks
from datapipes.dataset.transforms import Filter, Map, apply_transforms
from datapipes.pipes.describe import describe, written
from datapipes.pipes.stage import Stage, rows_from
from datapipes.plan.hashing import key


class Stepwise(Stage):
    """A stage that calls the user's function on each chunk."""

    def __init__(self, source_datapipe: IterDataPipe[Any], step: Map | Filter) -> None:
        self.source_datapipe = rows_from(source_datapipe, stage_name(self))
        self._step = step

    def __repr__(self) -> str:
        drop = list(getattr(self._step, "drop", ())) or None
        return describe(self.source_datapipe, stage_name(self), written(self._step.function.function), drop=drop)

    def _recipe(self) -> Recipe | None:
        recipe = recipe_of(self.source_datapipe)
        return recipe and recipe.then(self._step)

    def _stream(self, seed: int) -> Iterator[Chunk]:
        for number, chunk in enumerate(as_chunks(self.source_datapipe)):
            chunk, *_ = apply_transforms([self._step], chunk, key(seed, number))
            if len(chunk):
                yield chunk
