"""`from_table`"""

from __future__ import annotations

from typing import Any

from datapipes.errors import listed
from datapipes.files.listing import Paths
from datapipes.formats.memory import TableFormat
from datapipes.index.source import UnlistedSource
from datapipes.ops.input import Input
from datapipes.pipes.describe import describe
from datapipes.pipes.stage import Stage
from datapipes.run.recipe import Recipe


class FromTable(Stage):
    _state_name = "from_table"
    _source: UnlistedSource

    def __init__(self, format: TableFormat) -> None:
        self._format = format
        self._source = UnlistedSource(Paths(()), format, file=format.file())

    def __repr__(self) -> str:
        chunk = self._format.snapshot.chunk
        return describe(None, "from_table", f"<{len(chunk):,} row{'s' * (len(chunk) > 1)} of {listed(chunk, 8)}>")

    def _recipe(self) -> Recipe:
        return Recipe((Input(self._source),))


def from_table(data: Any) -> Stage:
    """Start a pipe from rows in memory. They are copied, so later changes to `data` do not reach the pipe.

    Args:
        data: A list of dicts, a dict of columns (lists, arrays or tensors), a DataFrame, an Arrow table or record
            batch, or a `datasets.Dataset`. Every rank must pass the same rows in the same order.

    Example:
        >>> pipe = dp.from_table({"x": features, "y": labels}).chunk_shuffle().distribute_even(batch_size=256)
    """
    return FromTable(TableFormat(data))
