"""`Revision`: how a pipe differs from the one on which a saved epoch began. The epoch ends on that one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk
from datapipes.chunk.widening import Widener
from datapipes.files.listing import Paths
from datapipes.files.remote.pages import CACHE_BYTES
from datapipes.index.growth import Mark, as_marked, is_as_marked
from datapipes.index.source import Source
from datapipes.mix.mixture import MixSettings
from datapipes.plan.mixture import Schedule
from datapipes.plan.order import Sizes
from datapipes.rows.chunking import CHUNK_BYTES
from datapipes.rows.in_order import JOINED_BYTES, concat_small, cut_pieces
from datapipes.run.lane import Window
from datapipes.run.recipe import Recipe

Identity = Mapping[str, Any]  # the data and the settings that decide the order of rows, as plain data


class Chunker:
    """Where the chunks of a pipe with no sink end."""

    joined_bytes: float = JOINED_BYTES  # of the chunks that are joined again after their maps

    def pieces(self, sizes: Sizes) -> list[np.ndarray]:
        return cut_pieces(sizes, np.arange(len(sizes.rows)))

    def of_window(self, window: Window, widener: Widener) -> Iterator[Chunk]:
        return concat_small(window.mapped(), widener, CHUNK_BYTES // 2)


@dataclass(frozen=True)
class Revision:
    """By default, the pipe as it is."""

    schedule: Schedule | None = None  # of a mixture that has gained sources since
    cache_bytes: tuple[tuple[str, int], ...] | None = None  # as in the identity, if they have changed since
    marks: tuple[Mark, ...] = ()  # of all sources, if some have gained files since

    def recipe(self, recipe: Recipe) -> Recipe:
        inputs = [replace(input, source=self.source(input.source)) for input in recipe.inputs]
        if self.schedule is None:
            return replace(recipe, inputs=tuple(inputs))
        count = len(self.schedule[0][1])
        return replace(recipe, inputs=tuple(inputs[:count]), mix=MixSettings(schedule=self.schedule))

    def source(self, source: Source) -> Source:
        if self.marks and not any(is_as_marked(source, mark) for mark in self.marks):
            largest_first = sorted(self.marks, key=lambda mark: -mark.files)
            source = next(filter(None, (as_marked(source, mark) for mark in largest_first)), source)
        if self.cache_bytes is None:
            return source
        return source.with_cache_bytes(dict(self.cache_bytes).get(source.index().fingerprint, CACHE_BYTES))

    def paths(self, paths: Paths) -> Paths:
        return paths

    def chunker(self) -> Chunker:
        return Chunker()

    def saved_schedule(self, saved: Identity, here: Identity) -> Schedule | None:
        """None unless both are mixtures."""
        return saved.get("schedule") if "schedule" in here else None

    def fitted(self, saved: Identity, marks: tuple[Mark, ...], identity_of: Callable[[Revision], Identity]) -> Revision:
        """The revision whose identity comes closest to a saved one."""
        here = identity_of(AS_IT_IS)
        revision = AS_IT_IS if saved.get("contents") == here.get("contents") else Revision(marks=marks)
        if saved.get("cache_bytes") != here.get("cache_bytes"):
            revision = replace(revision, cache_bytes=tuple(saved.get("cache_bytes", {}).items()))
        schedule = self.saved_schedule(saved, here)
        if schedule is None or len(schedule[0][1]) >= len(here["schedule"][0][1]):
            return revision
        return replace(revision, schedule=tuple((first, tuple(shares)) for first, shares in schedule))


AS_IT_IS = Revision()
