"""The Parquet format: how row groups become blocks, and blocks become chunks."""

from __future__ import annotations

import copy
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.files.file import File
from datapipes.formats.base import Advance, Entered, Scan, Schema, block_table, checksum_with_blocks, power_of_two_below
from datapipes.formats.columnar import Blocks, ColumnarFormat, Fetched, FileColumns, batch_cursor, range_columns
from datapipes.formats.cursors import Cursors
from datapipes.formats.json_columns import json_kinds
from datapipes.formats.kinds import NULL, Kind, Kinds
from datapipes.formats.pandas_index import with_unnamed_index
from datapipes.formats.parquet.columns import column_kinds
from datapipes.formats.parquet.entries import entered_batches, entered_blocks, stored_names
from datapipes.formats.parquet.footer import Footer, read_footer, recent_footer
from datapipes.formats.parquet.groups import decode_groups, fetch_ranges, merge_ranges, stream_groups
from datapipes.formats.parquet.int96 import FAR, NANOSECONDS, settle_far_times
from datapipes.formats.parquet.weights import checked_weights
from datapipes.formats.part import Part

_CONSTANT = "constant"  # in the kind of a column that a file does not store: the value of all its rows
_FINDINGS = {FAR, NANOSECONDS, _CONSTANT}
_ENOUGH_GROUPS = 1024  # a source with more has enough places to start at, without a read for each page


class ParquetFormat(ColumnarFormat):
    """Parse Parquet files into chunks, reading only the columns asked for. Each has one type over all files.

    Lists of numbers become ragged columns, and whole numbers become floats if any file has a null among them.

    A column that a file lacks is an error, as is text in one file and numbers in another. Structs that differ between
    files, and Hugging Face's `Json` columns, come as Python objects. Views become plain strings, binary and lists, and
    other extension types than tensors give their storage type. An unnamed pandas index is `__index_level_0__`, unless
    it is a range in every file. If the footer is not encrypted, `columns` can name the columns that are not.

    Indexing reads the footer, and up to 32 MiB of a local file to notice edits. It reads a column only where statistics
    do not settle its type: when they are missing, as for INT96, when a list column has empty or null rows, or when
    `types` converts it.

    A row group whose selected columns decode to at most 4 MiB is read in one piece, and small neighbours are joined up
    to 256 KiB. A larger one is read by page, so that ranks, shuffles and resumes can start within it. They start only
    where that adds about 30% or less, for dictionaries and for pages that are read twice. The pages are found once, in
    the offset index or else from their headers. With neither that index nor pages of version 2, a list column is read
    once for this. A row group is streamed from its start if most of it lies in one page, in deeper lists of that kind,
    or in structs whose fields' pages start at different rows. So is one without an offset index that has under about a
    thousandth of the source's bytes, and one with INT96 times that nanoseconds cannot hold.

    Repeated text and binary values stay dictionary encoded in a shuffle window, except inside lists or structs, where
    the column has over 16 MiB in a row group before decoding, or where a large group's dictionary has about as many
    values as 256 KiB have rows, or more.

    Args:
        types: A type for some columns, such as `{"id": str, "x": "float32"}`, or one for all.

    Example:
        >>> dp.shard_files("proteins/*.parquet").batched_parse_parquet(columns=["sequence", "label"])
    """

    name = "parquet"
    suffixes = (".parquet", ".pq")
    partial_checksum = True
    _least_walked_bytes = 0  # of a row group whose page headers are worth reading

    def for_files(self, files: Sequence[File]) -> ParquetFormat:
        share = sum(file.size for file in files) // _ENOUGH_GROUPS
        knowing = copy.copy(self)
        knowing._least_walked_bytes = power_of_two_below(max(share, 1))
        return knowing

    @property
    def _weighs_keys(self) -> bool:
        """Saved states rest on blocks that weigh one column more with `partitions=True`."""
        return bool(self.partitions and self.partitions.choice)

    def identity(self) -> Any:
        identity = {"columns": self._columns, "partitions": True} if self._weighs_keys else self._columns
        return self._types.added_to(identity)

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        footer = read_footer(file) if file.size else None
        advance(file.size)
        if footer is None or not footer.edges[-1]:
            return Scan(block_table([]), 0)
        columns = FileColumns(file, footer.schema, footer.pandas_ranges, self)
        wanted = columns.wanted
        with file.blamed("Parquet"):
            footer.check(file, wanted)
            leaves = footer.leaves(wanted)
            ranges = footer.ranges(footer.filled_groups, leaves)
            if not all(0 <= start <= stop <= file.size for start, stop in ranges):
                raise EOFError("its footer lists row groups that lie past its end, or before its start")
            weights = checked_weights(file, footer, wanted, leaves)
            kinds = column_kinds(footer, columns)
        blocks = self._blocks(footer, weights, wanted)
        checksum = checksum_with_blocks(blocks, footer.checksum ^ file.sample())
        spread = None if file.remote else file.spread_checksum(merge_ranges(ranges))
        return Scan(blocks, checksum, kinds, spread_checksum=spread)

    def _blocks(self, footer: Footer, weights: Sequence[int], wanted: Sequence[str]) -> np.ndarray:
        """`weights` are the row groups' decoded bytes. A column that has no leaves adds 8 bytes a row."""
        from_folders = len(self._columns or wanted) - len(wanted) + self._weighs_keys  # about, since a scan has no path
        unstored = from_folders + sum(name in footer.pandas_ranges for name in wanted)
        blocks = Blocks()
        for group in footer.filled_groups:
            rows = footer.counts[group]
            blocks.add_whole(rows, weights[group] + 8 * unstored * rows)
        return block_table(blocks.table)

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        """A file's detail also has the count of its columns as `width`, its `constants`, and its `far` times."""
        kinds = with_unnamed_index(files, [scan.facts for scan in scans], self._types)
        kinds = list(map(_with_logged_columns, files, kinds))
        schema = self._settled(files, list(map(_without_findings, kinds)), columns)
        for detail, file_kinds in zip(schema.details, kinds, strict=True):
            wanted = {name: file_kinds[name] for name in detail["names"]}
            detail["width"] = len(detail["names"])
            detail["constants"] = {name: kind[_CONSTANT] for name, kind in wanted.items() if _CONSTANT in kind}
            detail["far"] = [name for name, kind in wanted.items() if FAR in kind]
        settle_far_times(files, kinds, schema, self._types)
        return schema

    def stored_names(self, scan: Scan) -> Collection[str]:
        return scan.facts

    def with_constant(self, scan: Scan, name: str, value: Any, kind: Kind) -> Scan:
        return replace(scan, facts={**scan.facts, name: {**kind, _CONSTANT: value}})

    def with_width(self, detail: Any, width: int) -> Any:
        return {**(detail or {}), "width": width}

    def upgraded(self, file: File, scan: Scan) -> Scan | None:
        """Earlier scans tell too little of INT96 times, and nothing of Json columns. The footer shows both."""
        names = [name for name, kind in (scan.facts or {}).items() if kind["form"] in ("text", "arrow")]
        if not names:
            return scan
        footer = recent_footer(file)
        with file.blamed("Parquet"):
            is_outdated = footer.int96_names.intersection(names) or json_kinds(footer.schema, ())
        return None if is_outdated else scan

    def cursor_bytes(self, file: File, detail: Any, nbytes: int) -> int:
        """The stored bytes that `stream_groups` holds, a page and a dictionary for each column, and a batch or two."""
        return min(nbytes, 16 << 20) + min(nbytes, detail["width"] << 21) + (4 << 20)

    def may_enter(self, file: File) -> bool:
        return True

    def entries_identity(self) -> Any:
        """What `entered` depends on, besides its arguments and `identity`."""
        return self._least_walked_bytes

    def entered(self, file: File, detail: Any, blocks: np.ndarray, advance: Advance) -> Entered:
        streamed_bytes = partial(self.cursor_bytes, file, detail)
        with file.blamed("Parquet"):
            entered = entered_blocks(file, detail, blocks, self._least_walked_bytes, streamed_bytes)
        advance(file.size)
        return entered

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> Fetched:
        """Whole row groups are left for `decode`, where threads need not wait for each other."""
        file = part.file
        footer = recent_footer(file)
        unstored = range_columns(part, footer.pandas_ranges)
        unstored |= {name: pa.repeat(value, part.rows) for name, value in part.detail["constants"].items()}
        leaves = footer.leaves(stored_names(footer, part.detail))
        if not leaves:
            return Fetched(unstored, list)
        first = bisect_right(footer.edges, part.start) - 1
        stop = bisect_left(footer.edges, part.stop)
        groups = [group for group in range(first, stop) if footer.counts[group]]
        far = part.detail["far"]
        if footer.edges[stop] - footer.edges[first] == part.rows and not far:
            held = fetch_ranges(file, footer.ranges(groups, leaves))
            decode = partial(decode_groups, file, footer, groups, leaves, held, keep_encoded=True)
            return Fetched(unstored, lambda: decode().to_batches())
        if part.entries is None or far:
            stream = stream_groups(file, footer, groups, leaves, far)
            batches = cursors.read(part, lambda: batch_cursor(stream, footer.edges[first]))
        else:
            batches = entered_batches(part, footer, groups, leaves, cursors)
        return Fetched(unstored, lambda: batches)


def _with_logged_columns(file: File, kinds: Kinds) -> Kinds:
    """A column that was added to a Delta table is null in the files from before."""
    lacking = {name: {**NULL, _CONSTANT: None} for name in file.logged_columns if name not in kinds}
    return kinds | lacking if lacking else kinds


def _without_findings(kinds: Kinds) -> Kinds:
    """Constants, and what a scan found in INT96 columns, have no bearing on how kinds merge."""
    return {
        name: kind if _FINDINGS.isdisjoint(kind) else {key: kind[key] for key in kind if key not in _FINDINGS}
        for name, kind in kinds.items()
    }
