"""Find the pages of row groups: in the offset index where there is one, and otherwise from their headers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.files.file import File
from datapipes.formats.parquet.footer import Footer
from datapipes.formats.parquet.groups import Sparse, fetch_ranges, gap_of, stream_groups
from datapipes.formats.parquet.headers import DATA_PAGE, DATA_PAGE_V2, DICTIONARY_ENCODINGS, Header, data_headers
from datapipes.formats.parquet.pages import Pages
from datapipes.formats.parquet.thrift import Struct, Thrift
from datapipes.plan.spans import edges_of
from datapipes.threads import ordered_map

Chunk = tuple[int, int]  # a row group, and a leaf
_REMOTE_WALKS = 16  # at once, in one file
_GROUPS, _CHUNKS = 4, 1  # in FileMetaData, and in a RowGroup
_METADATA, _INDEX_OFFSET, _INDEX_LENGTH = 3, 4, 5  # in a ColumnChunk
_ENCODING_STATS = 13  # in its metadata
_LISTS = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)


def find_pages(
    file: File, footer: Footer, names: Sequence[str], groups: Sequence[int], least_walked_bytes: int
) -> dict[int, list[Pages]]:
    """For each of the groups, the pages of the leaves of these columns, in the order of `Footer.leaves`.

    Headers are walked only in groups whose share of the file is at least `least_walked_bytes`. Others may be left out.
    """
    leaves = footer.leaves(names)
    found = _from_offset_indexes(file, footer, groups, leaves)
    walked = [group for group in groups if file.size * footer.counts[group] >= least_walked_bytes * footer.edges[-1]]
    unknown = [(group, leaf) for group in walked for leaf in leaves if (group, leaf) not in found]
    found |= _from_headers(file, footer, names, unknown)
    known = [group for group in groups if all((group, leaf) in found for leaf in leaves)]
    for group in known:
        for name in names:
            _align(found, [(group, leaf) for leaf in footer.leaves([name])])
    return {group: [found[group, leaf] for leaf in leaves] for group in known}


def _align(found: dict[Chunk, Pages], chunks: Sequence[Chunk]) -> None:
    """Arrow reads the leaves of a column together, so they must start at the same row."""
    if len(chunks) > 1:
        common = reduce(np.intersect1d, [found[chunk].rows for chunk in chunks])
        for chunk in chunks:
            found[chunk] = found[chunk].only(np.isin(found[chunk].rows, common))


def _from_offset_indexes(
    file: File, footer: Footer, groups: Sequence[int], leaves: Sequence[int]
) -> dict[Chunk, Pages]:
    """Arrow does not tell where the indexes lie, so the footer is parsed again."""
    chunks = [(group, leaf) for group in groups for leaf in leaves]
    chunks = [(group, leaf) for group, leaf in chunks if footer.groups[group].column(leaf).has_offset_index]
    if not chunks:
        return {}
    listed = Thrift(footer.data).struct()[_GROUPS]
    fields = [listed[group][_CHUNKS][leaf] for group, leaf in chunks]
    ranges = [(chunk[_INDEX_OFFSET], chunk[_INDEX_OFFSET] + chunk.get(_INDEX_LENGTH, 0)) for chunk in fields]
    source = Sparse(file, fetch_ranges(file, sorted(ranges)))
    found = {}
    for chunk, chunk_fields, (start, stop) in zip(chunks, fields, ranges, strict=True):
        if pages := _indexed_pages(footer, chunk, chunk_fields[_METADATA], source.between(start, stop)):
            found[chunk] = pages
    return found


def _indexed_pages(footer: Footer, chunk: Chunk, metadata: Struct, index: bytes) -> Pages | None:
    """None if the index does not fit the chunk. The file may still be sound, since few readers look at it."""
    group, leaf = chunk
    ((start, stop),) = footer.ranges([group], [leaf])
    try:
        locations = [[page[1], page[2], page[3]] for page in Thrift(index).struct()[1]]
        offsets, sizes, rows = np.array(locations, np.int64).T
    except (LookupError, ValueError, TypeError, OverflowError, RecursionError):
        return None
    offsets = np.append(offsets, stop)
    rows = np.append(rows, footer.counts[group])
    fills_chunk = offsets[0] >= start and sizes.min() > 0 and np.array_equal(np.diff(offsets), sizes)
    if not fills_chunk or rows[0] or np.diff(rows).min() <= 0:
        return None
    plain_start = offsets[_dictionary_users(metadata, len(sizes))]
    return Pages(rows, offsets, np.zeros_like(rows), int(offsets[0]), int(plain_start))


def _dictionary_users(metadata: Struct, pages: int) -> int:
    """How many pages may use the dictionary. They come first, since a writer gives it up for good once it is full."""
    stats = [(stat[1], stat[2], stat[3]) for stat in metadata.get(_ENCODING_STATS, [])]
    counts = [(encoding, count) for kind, encoding, count in stats if kind in (DATA_PAGE, DATA_PAGE_V2)]
    if sum(count for _, count in counts) != pages:
        return pages
    return int(sum(count for encoding, count in counts if encoding in DICTIONARY_ENCODINGS))


def _from_headers(file: File, footer: Footer, names: Sequence[str], chunks: Sequence[Chunk]) -> dict[Chunk, Pages]:
    def walk(chunk: Chunk) -> list[Header]:
        return _headers(file, footer, chunk)

    types = {leaf: footer.types[name] for name in names for leaf in footer.leaves([name])}
    found = {}
    with closing(ordered_map(walk, chunks, _REMOTE_WALKS * file.remote)) as walks:
        for chunk, headers in zip(chunks, walks, strict=True):
            if not headers:
                continue
            rows, splits = _first_rows(file, footer, chunk, types[chunk[1]], headers)
            if rows[-1] != footer.counts[chunk[0]]:
                raise ValueError(f"the pages from byte {headers[0].start:,} on hold other rows than its footer says")
            offsets = np.array([*(header.start for header in headers), headers[-1].stop])
            plain_start = max((header.stop for header in headers if header.uses_dictionary), default=0)
            pages = Pages(rows, offsets, splits, headers[0].start, plain_start).only(rows >= 0)
            found[chunk] = pages.only(np.append(np.diff(pages.rows) > 0, True))
    return found


def _headers(file: File, footer: Footer, chunk: Chunk) -> list[Header]:
    """Those of a chunk's data pages. None at all if they overrun it, as with early versions of parquet-mr."""
    group, leaf = chunk
    ((start, stop),) = footer.ranges([group], [leaf])
    missing = footer.groups[group].column(leaf).num_values
    headers = []
    for header in data_headers(file.read, start, stop, gap_of(file)):
        headers.append(header)
        missing -= header.values
        if not missing:
            return headers if header.stop <= stop else []
    raise ValueError(f"the pages from byte {start:,} on hold another number of values than its footer says")


def _first_rows(
    file: File, footer: Footer, chunk: Chunk, kind: pa.DataType, headers: Sequence[Header]
) -> tuple[np.ndarray, np.ndarray]:
    """For each page: its first row, and whether it begins within a row. The row is -1 where reading cannot start."""
    group, leaf = chunk
    count = footer.counts[group]
    values = edges_of(np.array([header.values for header in headers]))
    no_splits = np.zeros_like(values)
    kind = getattr(kind, "storage_type", kind)
    if not footer.list_depth(leaf):
        return values, no_splits
    if all(header.rows is not None for header in headers):
        return edges_of(np.array([header.rows for header in headers])), no_splits
    is_flat = kind.num_fields == 1 and not pa.types.is_nested(kind.field(0).type)
    if is_flat and isinstance(kind, pa.FixedSizeListType) and values[-1] == count * kind.list_size:
        rows, rest = np.divmod(values, kind.list_size)
        return np.where(rest, -1, rows), no_splits  # Arrow refuses a part of such a row
    if not is_flat or not isinstance(kind, _LISTS):
        return np.array([0, *[-1] * (len(headers) - 1), count]), no_splits
    row_starts = _row_starts(file, footer, chunk)
    if row_starts[-1] != values[-1]:
        raise ValueError(f"the pages from byte {headers[0].start:,} on hold other values than their headers say")
    rows = row_starts.searchsorted(values)
    return rows, (row_starts[rows] != values).astype(np.int64)


def _row_starts(file: File, footer: Footer, chunk: Chunk) -> np.ndarray:
    """[rows + 1] how many values come before each row of a list column. Only the pages' contents tell."""
    group, leaf = chunk
    lengths = []
    for batch in stream_groups(file, footer, [group], [leaf], []):
        lists = getattr(batch[0], "storage", batch[0])
        lengths.append(pc.list_value_length(lists).fill_null(0).to_numpy())
    return edges_of(np.maximum(np.concatenate(lengths), 1, dtype=np.int64))
