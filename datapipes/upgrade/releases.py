"""The ways in which an earlier release may have read a pipe, and the versions that stand for them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from datapipes.batching.batcher import MixtureOf
from datapipes.batching.by_length import BucketSettings
from datapipes.collate.collator import Axes
from datapipes.errors import DataError
from datapipes.files.listing import Paths
from datapipes.index.growth import CONTENTS_LETTERS, Mark
from datapipes.index.source import Source
from datapipes.mix.mixture import Mixture
from datapipes.ops.input import Input
from datapipes.plan.mixture import Schedule
from datapipes.run.recipe import Recipe
from datapipes.run.revision import AS_IT_IS, Chunker, Identity, Revision
from datapipes.upgrade.first_order import FirstChunker, FirstRecipe
from datapipes.upgrade.random_order import RandomRecipe

STATE_VERSION = 5
_RECIPES = {1: FirstRecipe, 4: RandomRecipe}  # by the version of the states that have their order
READABLE_VERSIONS = (*_RECIPES, STATE_VERSION)


@dataclass(frozen=True)
class Release(Revision):
    version: int = STATE_VERSION
    first_axis: bool = False  # release 0.1 took it for an array's length, even where it is constant
    sorts_lists: bool = False  # of files, as releases up to 0.2 did

    def recipe(self, recipe: Recipe) -> Recipe:
        recipe = super().recipe(recipe)
        if self.first_axis and isinstance(recipe.batching, BucketSettings):
            recipe = replace(recipe, batching=_AlongFirstAxis(**vars(recipe.batching)))
        return _RECIPES.get(self.version, Recipe)(**vars(recipe))

    def source(self, source: Source) -> Source:
        source = source.as_scanned() if self.version in _RECIPES else source
        return super().source(source.in_natural_order() if self.sorts_lists else source)

    def paths(self, paths: Paths) -> Paths:
        return paths.in_natural_order() if self.sorts_lists else paths

    def chunker(self) -> Chunker:
        return FirstChunker() if self.version == 1 else Chunker()

    def saved_schedule(self, saved: Identity, here: Identity) -> Schedule | None:
        """Version 1 has only a hash, of shares that never changed."""
        if "schedule" in here and "schedule" not in saved and saved.get("mix") == here["mix"]:
            return list(here["schedule"][:1])
        return super().saved_schedule(saved, here)

    def fitted(self, saved: Identity, marks: tuple[Mark, ...], identity_of: Callable[[Revision], Identity]) -> Revision:
        """A state does not say which habits its release had. Its hashes tell."""
        release = Release(**vars(super().fitted(saved, marks, identity_of)), version=self.version)
        for name, habit in (("contents", "sorts_lists"), ("buckets", "first_axis")):
            if saved.get(name) != identity_of(release.simplest()).get(name):
                tried = replace(release, **{habit: True})  # type: ignore[arg-type]
                with suppress(DataError):  # as where the first axis is longer than max_tokens
                    release = tried if saved.get(name) == identity_of(tried).get(name) else release
        return release.simplest()

    def simplest(self) -> Revision:
        """So that a pipe is not prepared twice in the same way."""
        has_habits = self != Release(self.schedule, self.cache_bytes, self.marks)
        return self if has_habits else Revision(self.schedule, self.cache_bytes, self.marks)


class _AlongFirstAxis(BucketSettings):
    def measure(self, inputs: Sequence[Input], mixture_of: MixtureOf) -> tuple[Mixture, Axes]:
        return mixture_of(self.along(inputs, (0,) * len(self.columns))), {}


def release_of_state(version: int) -> Release:
    return Release(version=version)


def marks_of_release(identity: Identity) -> tuple[Mark, ...]:
    """For a state that has none. Its count and its hash are those of all sources, so they serve only for one."""
    is_one_source = "files" in identity and "mix" not in identity
    return (Mark(identity["files"], None, identity["contents"][:CONTENTS_LETTERS]),) if is_one_source else ()


def version_of(revision: Revision) -> int:
    return revision.version if isinstance(revision, Release) else STATE_VERSION


def release_of_cache(manifest: Mapping[str, Any] | None) -> Revision:
    """A cache is written again in the order that it had, so that the states which were saved on it hold."""
    if manifest is None:
        return AS_IT_IS
    release = release_of_state(manifest.get("state_version", 1))
    return replace(release, sorts_lists=not manifest.get("lists_keep_order"))


def cache_labels(revision: Revision) -> dict[str, Any]:
    """What a manifest holds for `release_of_cache`."""
    sorts_lists = isinstance(revision, Release) and revision.sorts_lists
    return {"state_version": version_of(revision), "lists_keep_order": not sorts_lists}
