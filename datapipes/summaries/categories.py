"""The values of a column, by how often they occur."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from datapipes.chunk.categories import category_values
from datapipes.chunk.chunk import Chunk, column_of
from datapipes.errors import DataError
from datapipes.ops.input import Input
from datapipes.summaries.shared_pass import summarize


def categories_of(input: Input, seed: int, name: str, min_count: int) -> dict[Any, int]:
    def summary_of(chunks: Iterator[Chunk]) -> bytes:
        counted = (category_values(name, column_of(chunk, name))[0].drop_null().value_counts() for chunk in chunks)
        table = _summed(name, map(pa.Table.from_struct_array, counted))
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return bytes(sink.getvalue())

    summaries = summarize(input, seed, ["categories", name], summary_of)
    table = _summed(name, (pa.ipc.open_stream(summary).read_all() for summary in summaries))
    table = table.filter(table["counts"].to_numpy() >= min_count)
    values = table.sort_by([("counts", "descending"), ("values", "ascending")])["values"].to_pylist() if table else []
    return dict(zip(values, range(1, len(values) + 1), strict=True))


def _summed(name: str, tables: Iterable[pa.Table]) -> pa.Table:
    """Tables are merged once they outgrow the sum so far, so that each value is hashed a few times at most."""
    held = [pa.table({"values": pa.nulls(0), "counts": pa.array([], pa.int64())})]
    waiting = 0
    for table in filter(len, tables):
        held.append(table)
        if (waiting := waiting + len(table)) > 2 * len(held[0]):
            held = [_merged(name, held)]
            waiting = 0
    return _merged(name, held) if waiting else held[0]


def _merged(name: str, tables: list[pa.Table]) -> pa.Table:
    try:
        joined = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"Column {name!r} changes its type between rows ({error}). Give it one, in a map.") from None
    summed = joined.group_by("values", use_threads=False).aggregate([("counts", "sum")])
    return pa.table({"values": summed["values"], "counts": summed["counts_sum"]})
