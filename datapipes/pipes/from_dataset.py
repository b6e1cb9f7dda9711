"""`from_dataset`"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from datapipes.errors import DataError
from datapipes.files.listing import Paths
from datapipes.formats.dataset.format import DatasetFormat
from datapipes.formats.python_tables import is_frame
from datapipes.index.source import UnlistedSource
from datapipes.ops.input import Input
from datapipes.pipes.describe import describe
from datapipes.pipes.stage import Stage, columns_to_read
from datapipes.run.recipe import Recipe


class FromDataset(Stage):
    _state_name = "from_dataset"
    _source: UnlistedSource

    def __init__(self, dataset: Any, columns: Sequence[str] | None, version: Any) -> None:
        format = DatasetFormat(dataset, columns, version)
        self._source = UnlistedSource(Paths(()), format, file=format.file())
        shown = f"<{format.held.name} of {format.held.length:,} rows>"
        self._repr = describe(None, "from_dataset", shown, columns=columns and list(columns), version=version)

    def __repr__(self) -> str:
        return self._repr

    def _recipe(self) -> Recipe:
        return Recipe((Input(self._source),))


def from_dataset(dataset: Any, columns: str | Sequence[str] | None = None, *, version: Any = None) -> Stage:
    """Start a pipe from any object with `len` and `[i]`, such as a torch `Dataset` or an ASE database.

    A row is fetched when its batch is made, through `__getitems__` where there is one. That may give a list of rows, or
    a dict of their columns. Dicts, data classes, named tuples, PyG's graphs and ASE's structures give a column for each
    field. The members of a tuple or list are `item_0`, `item_1` and so on, and any other object is `item`.

    Args:
        dataset: Every rank must pass the same rows in the same order.
        columns: The fields to keep, or a name for each member of a tuple.
        version: Change it when you change the data. Otherwise states and caches know the data only by its length, and
            by those fields of 16 rows that repeat on a second fetch.

    Example:
        >>> pipe = dp.from_dataset(cifar, ["image", "label"]).chunk_shuffle().distribute_even(batch_size=256)
    """
    names = columns_to_read(columns)
    if cure := _cure(dataset):
        raise TypeError(f"from_dataset needs an object with len() and [i], got {type(dataset).__name__}. {cure}.")
    if not len(dataset):
        raise DataError(f"from_dataset needs at least one row, but this {type(dataset).__name__} is empty.")
    return FromDataset(dataset, names, version)


def _cure(dataset: Any) -> str:
    if isinstance(dataset, str | bytes | os.PathLike):
        return (
            "Open a database first, as with ase.db.connect(path). For files, use dp.shard_files(path).batched_parse()"
        )
    is_table = is_frame(dataset) or hasattr(dataset, "__arrow_c_stream__")
    if is_table or (isinstance(dataset, Mapping) and 0 not in dataset):
        return "Pass a table to dp.from_table, and of several splits pass one"
    if not hasattr(dataset, "__len__") or not (hasattr(dataset, "__getitem__") or hasattr(dataset, "__getitems__")):
        return "Wrap it in a class that has __len__ and __getitem__, or pass a list of its rows"
    return ""
