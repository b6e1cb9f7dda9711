"""The kind of data set that a recipe asks for."""

from __future__ import annotations

from datapipes.runtime.bucketed import Bucketed
from datapipes.runtime.dataset import Dataset
from datapipes.runtime.mixed import Mixed
from datapipes.runtime.recipe import Recipe


def dataset_of(recipe: Recipe) -> Dataset:
    return (Bucketed if recipe.bucketing else Mixed if recipe.mixture else Dataset)(recipe)
