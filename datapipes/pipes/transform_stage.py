"""What maps and filters have in common."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.chunk import Chunk
from datapipes.dataset.graph import stage_name
from datapipes.dataset.recipe import Recipe
from datapipes.dataset.stage import StreamPass, recipe_of
from datapipes.dataset.stream import chunks_from
from datapipes.dataset.transforms import Transform
from datapipes.dataset.unbatched import transform_chunks
from datapipes.pipes.stage import Stage, rows_from


class TransformStage(Stage):
    """A stage that works on each chunk of each source."""

    _transform: Transform

    def __init__(self, source_datapipe: IterDataPipe[Any], transform: Transform) -> None:
        self.source_datapipe = rows_from(source_datapipe, stage_name(self))
        self._transform = transform

    def _recipe(self) -> Recipe | None:
        recipe = recipe_of(self.source_datapipe)
        return recipe and recipe.then(self._transform)

    def _stream(self, this_pass: StreamPass) -> Iterator[Chunk]:
        return transform_chunks(chunks_from(self.source_datapipe), self._transform, this_pass)
