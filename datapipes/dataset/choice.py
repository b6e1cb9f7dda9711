"""The kind of data set that a recipe asks for."""

from __future__ import annotations

from datapipes.dataset.bucketed import Bucketed
from datapipes.dataset.indexed import IndexedDataset
from datapipes.dataset.mixed import Mixed
from datapipes.dataset.recipe import Recipe


def dataset_of(recipe: Recipe) -> IndexedDataset:
    return (Bucketed if recipe.bucketing else Mixed if recipe.mixture else IndexedDataset)(recipe)
