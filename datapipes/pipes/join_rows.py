"""`join_rows`"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch.utils.data import IterDataPipe, functional_datapipe

from datapipes.errors import column_names, one_of
from datapipes.formats.python_tables import is_frame
from datapipes.ops.join_rows.op import Join
from datapipes.ops.join_rows.table import Table
from datapipes.pipes.op_stage import ChunkStage
from datapipes.pipes.stage import single_input


@functional_datapipe("join_rows")
class JoinRows(ChunkStage):
    """Add the columns of the row of `other` that has the same key.

    The first use writes the rows of `other` to the cache folder, where they are looked up through memory maps. So they
    may be larger than memory, unless they hold Python objects. Keys are equal if they are spelt alike: 7, 7.0 and "7".

    Args:
        other: A pipe of one indexed source, with any maps and filters. A key that it has twice is an error.
        on: The column of the key, or several, under the same names on both sides.
        missing: For a row whose key `other` lacks, or that has none: "raise" before the first step, "skip" to leave it
            out, or "null" to give it missing values. With "null", whole numbers become floats in all rows.

    Example:
        >>> labelled = proteins.join_rows(dp.shard_files("labels.csv").batched_parse_csv(), "id")
    """

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        other: IterDataPipe[Any],
        on: str | Sequence[str],
        *,
        missing: str = "raise",
    ) -> None:
        if isinstance(on, Mapping):
            raise TypeError("on takes names that both sides have. Give one side's column the other's name in a map.")
        if is_frame(other):
            raise TypeError("join_rows takes a pipe. Pass dp.from_table(frame).")
        if not (names := column_names("on", on)):
            raise ValueError("on is empty. Name the column of the key.")
        table = Table(single_input(other, "join_rows"), names, f"{other!r:.200}")
        super().__init__(source_datapipe, Join(table, one_of("missing", missing, ("raise", "skip", "null"))))
