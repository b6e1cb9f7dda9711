"""`statistics` and `categories`"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.errors import column_names, whole_number
from datapipes.pipes.stage import indexed_recipe, single_input
from datapipes.summaries.categories import categories_of
from datapipes.summaries.statistics import Statistics, statistics_of


def statistics(pipe: IterDataPipe[Any], columns: str | Sequence[str]) -> dict[str, Statistics]:
    """For each column: `count`, `nulls`, `mean`, `std` (of the population), `min` and `max`, with NaN left out.

    A column of `[rows, n]` or of ragged `[items, n]` gives arrays of `n`, by the last axis where it has more.
    It takes one cached pass, which the ranks share, and is the same on all of them.

    Example:
        >>> age = train.statistics(["age", "income"])["age"]
        >>> scaled = rows.vectorized_map(lambda chunk: {"age": (chunk["age"] - age.mean) / age.std})
    """
    input = single_input(pipe, "statistics")
    return statistics_of(input, indexed_recipe(pipe, "statistics").shuffle.seed, column_names("columns", columns))


def categories(pipe: IterDataPipe[Any], column: str, *, min_count: int = 1) -> dict[Any, int]:
    """A dict from each value of a column to an id. Ids run from 1 by falling count, and then by value.

    In a column of lists, the items count. It takes one cached pass, which the ranks share, and is the same on all.

    Args:
        min_count: Rarer values are left out.

    Example:
        >>> rows.vectorized_map(dp.encode_categories("city", train.categories("city", min_count=5)))
    """
    if not isinstance(column, str):
        raise TypeError(f"column must be the name of one column, got {column!r:.80}.")
    input = single_input(pipe, "categories")
    seed = indexed_recipe(pipe, "categories").shuffle.seed
    return categories_of(input, seed, column, whole_number("min_count", min_count))


IterDataPipe.register_function("statistics", statistics)
IterDataPipe.register_function("categories", categories)
