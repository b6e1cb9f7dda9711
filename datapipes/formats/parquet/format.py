"""The Parquet format: how row groups become blocks, and blocks become chunks."""

from __future__ import annotations

import re
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of, concat_chunks
from datapipes.errors import DataError
from datapipes.files.file import File
from datapipes.formats import base
from datapipes.formats.base import (
    NBYTES,
    ROWS,
    STOP,
    ColumnFormat,
    Part,
    Scan,
    Schema,
    block_table,
    find_column,
)
from datapipes.formats.cursors import Cursor, Cursors
from datapipes.formats.kinds import NULL, settle_kinds
from datapipes.formats.parquet.columns import as_kind, column_kind
from datapipes.formats.parquet.footer import Footer, read_footer, recent_footer
from datapipes.formats.parquet.groups import decode_groups, fetch_groups, stream_group

_WHOLE_BLOCKS = 16  # a row group up to this many blocks' bytes is one block, decoded in one call
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


class ParquetFormat(ColumnFormat):
    """Parse Parquet files into chunks, reading only the columns asked for. Each has one type over all files.

    Lists of numbers become ragged columns, and whole numbers become floats if any file has a null among them.

    Example:
        >>> dp.shard_files("proteins/*.parquet").batched_parse_parquet(columns=["sequence", "label"])
    """

    name = "parquet"
    suffixes = (".parquet", ".pq")

    def identity(self) -> Any:
        return self._columns

    def scan(self, file: File, strict: bool, advance: Callable[[int], None]) -> Scan:
        footer = read_footer(file) if file.size else None
        if footer is None or not footer.edges[-1]:
            return Scan(block_table([]), 0)
        names = [*footer.schema.names, *footer.counted]
        places = [find_column(name, names) for name in self._columns] if self._columns else range(len(names))
        wanted = [names[place] for place in places if place is not None]
        if repeated := len(set(names)) < len(names) and [name for name in wanted if names.count(name) > 1]:
            raise DataError(
                f"{file.path}: more than one column is named {repeated[0]!r}. "
                "Rename them, or leave them out with columns=."
            )
        with file.blamed("Parquet"):
            leaves = footer.leaves(wanted)
            if any(stop > file.size for _, stop in footer.ranges(range(len(footer.groups)), leaves)):
                raise EOFError("its footer lists row groups that lie past its end")
            kinds = dict.fromkeys(names, NULL) | {name: column_kind(file, footer, name) for name in wanted}
            blocks = _blocks(footer, leaves, sum(name in footer.counted for name in wanted))
        advance(file.size)
        # The blocks depend on the columns asked for, and a saved state holds only for the same blocks.
        return Scan(blocks, zlib.crc32(blocks.astype("<i8").tobytes(), footer.checksum ^ file.sample()), kinds)

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        kinds = [scan.facts for scan in scans]
        # pandas saves an unnamed index only where it is not a plain range, so files of one table differ in it.
        indexes = {} if columns else {n: f for f, own in zip(files, kinds, strict=True) for n in own if _is_index(n)}
        partial = {name: file for name, file in indexes.items() if not all(name in own for own in kinds)}
        schema = settle_kinds(files, [{n: k for n, k in own.items() if n not in partial} for own in kinds], columns)
        schema.notices += [
            f"{file.path}: the pandas index {name!r} is left out, since other files lack it. "
            "Pass columns= to choose the columns yourself."
            for name, file in partial.items()
        ]
        return schema

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> Callable[[], list[pa.Table]]:
        """Whole row groups are left for `decode`, where threads need not wait for each other."""
        footer = recent_footer(part.file)
        leaves = footer.leaves(part.detail)
        counted = {name: footer.counted[name][part.start : part.stop] for name in part.detail if name in footer.counted}
        if not leaves:
            return lambda: [pa.table({name: _spelt_out(values) for name, values in counted.items()})]
        stored = self._stored(part, footer, leaves, cursors)

        def tables() -> list[pa.Table]:
            table = pa.concat_tables(stored())
            for name, values in counted.items():
                table = table.append_column(name, _spelt_out(values))
            return [table]

        return tables if counted else stored

    def _stored(self, part: Part, footer: Footer, leaves: list[int], cursors: Cursors) -> Callable[[], list[pa.Table]]:
        file, edges = part.file, footer.edges
        first, stop = bisect_right(edges, part.start) - 1, bisect_left(edges, part.stop)
        if (edges[first], edges[stop]) == (part.start, part.stop):
            groups = [group for group in range(first, stop) if edges[group] < edges[group + 1]]
            held = fetch_groups(file, footer, groups, leaves)
            return lambda: [decode_groups(file, footer, groups, leaves, held, keep_encoded=True)]

        def cursor() -> Cursor:
            return Cursor(stream_group(file, footer, first, leaves), lambda table, a, b: table[a:b], edges[first])

        tables = cursors.read(part.run, part.start, part.stop, part.continues, cursor)
        return lambda: tables

    def decode(self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any]) -> Chunk:
        chunks = []
        for part, tables in zip(parts, fetched, strict=True):
            named = list(zip(columns.items(), part.detail, strict=True))
            for batch in (batch for table in tables() for batch in table.to_batches()):
                found = {name: as_kind(batch.column(spelt), kind) for (name, kind), spelt in named}
                chunks.append(chunk_of(found, len(batch)))
        return concat_chunks(chunks or [Chunk({})])


def _spelt_out(values: range) -> pa.Array:
    return pa.array(values.start + values.step * np.arange(len(values), dtype=np.int64))


def _is_index(name: str) -> bool:
    return bool(_PANDAS_INDEX.fullmatch(name))


def _blocks(footer: Footer, leaves: Sequence[int], counted: int) -> np.ndarray:
    """START and STOP count rows. Small row groups share a block, and a large one is a run."""
    blocks: list[list[int]] = []
    room = 0  # in the last block
    for group, (start, stop) in enumerate(pairwise(footer.edges)):
        rows, nbytes = stop - start, footer.weight(group, leaves) + 8 * counted * (stop - start)
        if rows and nbytes <= room:
            blocks[-1][STOP] = stop
            blocks[-1][ROWS] += rows
            blocks[-1][NBYTES] += nbytes
            room -= nbytes
        elif rows:
            count = min(nbytes // base.BLOCK_BYTES, rows) if nbytes > _WHOLE_BLOCKS * base.BLOCK_BYTES else 1
            cuts = pairwise(start + rows * number // count for number in range(count + 1))
            blocks += [[a, b, b - a, max(nbytes * (b - a) // rows, 1), a > start] for a, b in cuts]
            room = base.BLOCK_BYTES - nbytes
    return block_table(blocks)
