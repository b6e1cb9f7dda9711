"""Get the bytes of row groups, and decode them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Generator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from datapipes.files.file import File
from datapipes.formats import base
from datapipes.formats.parquet.dictionaries import repetitive_leaves, with_stored_types
from datapipes.formats.parquet.footer import Footer

Held = dict[int, bytes]  # stretches of a file, by where they start, in order
_HELD_BYTES = 16 << 20  # the most of one row group's stored bytes that a stream keeps
_LOCAL_GAP, _REMOTE_GAP = 4 << 10, 512 << 10  # reading through a gap this small is cheaper than another read
_BLOCKS_A_BATCH = 8


def fetch_groups(file: File, footer: Footer, groups: Sequence[int], leaves: Sequence[int]) -> Held:
    """The stored bytes of these leaves of these row groups, in few reads."""
    return fetch_ranges(file, footer.ranges(groups, leaves))


def fetch_ranges(file: File, ranges: Sequence[tuple[int, int]]) -> Held:
    gap = _REMOTE_GAP if file.remote else _LOCAL_GAP
    spans: list[list[int]] = []
    for start, stop in ranges:
        if spans and start - spans[-1][1] <= gap:
            spans[-1][1] = max(stop, spans[-1][1])
        else:
            spans.append([start, stop])
    return {start: file.read(start, stop) for start, stop in spans}


def decode_groups(
    file: File, footer: Footer, groups: Sequence[int], leaves: Sequence[int], held: Held, keep_encoded: bool = False
) -> pa.Table:
    """With `keep_encoded`, repeated text stays dictionary encoded."""
    with file.blamed("Parquet"):
        encoded = repetitive_leaves(footer, groups, leaves, _Sparse(file, held).read_at) if keep_encoded else []
        table = _reader(file, footer, held, encoded).read_row_groups(groups, leaves, use_threads=False)
        return with_stored_types(table, footer) if encoded else table


def stream_group(file: File, footer: Footer, group: int, leaves: Sequence[int]) -> Generator[pa.Table, None, None]:
    """A row group of any size in batches, within bounded memory. Repeated text stays dictionary encoded."""
    small = sum(stop - start for start, stop in footer.ranges([group], leaves)) <= _HELD_BYTES
    held = fetch_groups(file, footer, [group], leaves) if small else {}
    buffer_bytes = 0 if small else max(_HELD_BYTES // max(len(leaves), 4), 64 << 10)  # for each leaf
    rows = footer.groups[group].num_rows * _BLOCKS_A_BATCH * base.BLOCK_BYTES // footer.weight(group, leaves)
    with file.blamed("Parquet"):
        # Each batch comes with the whole dictionary so far, so only a small group's may be kept.
        encoded = repetitive_leaves(footer, [group], _small(footer, group, leaves), _Sparse(file, held).read_at)
        reader = _reader(file, footer, held, encoded, buffer_bytes)
        for batch in reader.iter_batches(max(rows, 1), [group], leaves, use_threads=False):
            yield with_stored_types(pa.Table.from_batches([batch]), footer)


def _small(footer: Footer, group: int, leaves: Sequence[int]) -> list[int]:
    return [leaf for leaf in leaves if footer.groups[group].column(leaf).total_uncompressed_size <= _HELD_BYTES]


def _reader(file: File, footer: Footer, held: Held, encoded: Sequence[int], buffer_bytes: int = 0) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    reader.open(
        pa.PythonFile(_Sparse(file, held), "r"),
        metadata=footer.metadata,
        read_dictionary=encoded,
        buffer_size=buffer_bytes,
        pre_buffer=False,
        page_checksum_verification=True,
    )
    return reader


class _Sparse:
    """A file of which some stretches are in memory already. Those are served without a copy."""

    closed = False

    def __init__(self, file: File, held: Held) -> None:
        self._file, self._held, self._starts, self._position = file, held, list(held), 0

    def close(self) -> None:
        self.closed = True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read_at(self, start: int, count: int) -> bytes:
        self._position = start
        return bytes(self.read(count))

    def read(self, count: int) -> bytes | memoryview:
        start, stop = self._position, min(self._position + count, self._file.size)
        self._position = stop
        if place := bisect_right(self._starts, start):
            first = self._starts[place - 1]
            if stop <= first + len(self._held[first]):
                return memoryview(self._held[first])[start - first : stop - first]
        return self._file.read(start, stop)
