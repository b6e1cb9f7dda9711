"""What a Parquet file's footer says: its columns, its row groups, and where their bytes lie."""

from __future__ import annotations

import mmap
import zlib
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from datapipes.chunk.convert import is_bytes, is_text
from datapipes.errors import DataError, listed
from datapipes.files.compression import compression_of
from datapipes.files.file import File
from datapipes.formats.pandas_index import range_indexes

_TAIL_BYTES = 64 << 10  # holds most footers, which then cost one read
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}


class Footer:
    """A parsed footer. Parquet stores a column as one or more leaves: a struct has one for each field."""

    def __init__(self, data: bytes) -> None:
        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(data))
        self.data = data
        self.checksum = zlib.crc32(data)
        self.metadata = reader.metadata
        self.schema = reader.schema_arrow
        self.types = dict(zip(self.schema.names, self.schema.types, strict=True))
        columns = self.metadata.schema
        self._physical_types = [columns.column(leaf).physical_type for leaf in range(self.metadata.num_columns)]
        self.groups = [self.metadata.row_group(group) for group in range(self.metadata.num_row_groups)]
        self.counts = [group.num_rows for group in self.groups]
        self.edges = [0, *accumulate(self.counts)]  # each group's first row
        self.filled_groups = [group for group, count in enumerate(self.counts) if count]
        self._leaves: dict[str, list[int]] = {}
        for leaf, path in enumerate(reader.column_paths):  # by path, since a name may hold dots
            self._leaves.setdefault(path[0], []).append(leaf)
        self.pandas_ranges = range_indexes(self.schema, self.edges[-1])  # not stored, so they have no leaves
        self._leaves |= {name: [] for name in self.pandas_ranges}

    def leaves(self, names: Iterable[str]) -> list[int]:
        return sorted({leaf for name in names for leaf in self._leaves[name]})

    def list_depth(self, leaf: int) -> int:
        """How many lists or maps lie around a leaf."""
        return int(self.metadata.schema.column(leaf).max_repetition_level)

    def has_width(self, leaf: int) -> bool:
        """Whether it stores numbers or the like, and not bytes."""
        return self._physical_types[leaf] in _WIDTHS

    @cached_property
    def text_leaves(self) -> set[int]:
        """Those that are a whole column of text or bytes."""
        return set(self.leaves(name for name, kind in self.types.items() if is_text(kind) or is_bytes(kind)))

    @cached_property
    def by_arrow(self) -> bool:
        return (self.metadata.created_by or "").startswith("parquet-cpp")

    @cached_property
    def int96_names(self) -> set[str]:
        """The columns that hold INT96 times, at any depth."""
        int96 = {leaf for leaf, kind in enumerate(self._physical_types) if kind == "INT96"}
        return {name for name, leaves in self._leaves.items() if not int96.isdisjoint(leaves)}

    def stored(self, groups: Iterable[int], leaves: Sequence[int]) -> list[Any]:
        """The metadata of these leaves in those of the row groups that have rows.

        Arrow aborts the interpreter if one is encrypted or damaged, so `check` comes first.
        """
        return [self.groups[group].column(leaf) for group in groups if self.counts[group] for leaf in leaves]

    def check(self, file: File, names: Sequence[str]) -> None:
        """Raise if these columns are encrypted, or their metadata is damaged."""
        if self._is_encrypted(file, names):
            encrypted = listed(repr(name) for name in names if self._is_encrypted(file, [name]))
            raise DataError(
                f"{file.path}: these columns are encrypted: {encrypted}. "
                "Leave them out with columns=, or save the file without encryption."
            )

    def _is_encrypted(self, file: File, names: Sequence[str]) -> bool:
        """Arrow raises properly where it plans a read. So it plans one of no rows, from zeros that take no memory."""
        zeros = _zeros(1 << file.size.bit_length())[: file.size]
        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(zeros), metadata=self.metadata, pre_buffer=True)
        try:
            if leaves := self.leaves(names):
                next(reader.iter_batches(0, self.filled_groups, leaves, use_threads=False), None)
        except OSError as error:
            if "crypt" not in str(error):
                raise
            return True
        return False

    def statistics(self, stored: Any, leaf: int) -> Any:
        """None if there are none. Arrow would abort on those of another type than the schema's."""
        if stored.physical_type != self._physical_types[leaf]:
            raise ValueError("its footer gives a column two types")
        return stored.statistics

    def ranges(self, groups: Iterable[int], leaves: Sequence[int]) -> list[tuple[int, int]]:
        """Where in the file these leaves of these row groups lie."""
        found = []
        for stored in self.stored(groups, leaves):
            first_page = stored.data_page_offset
            start = min(first_page, stored.dictionary_page_offset or first_page)
            found.append((start, start + stored.total_compressed_size))
        return sorted(found)

    def weight(self, group: int, leaves: Sequence[int]) -> int:
        """About how many bytes these leaves of a row group take once decoded."""
        return max(sum(map(self._weight, self.stored([group], leaves), leaves)), 1)

    def _weight(self, stored: Any, leaf: int) -> int:
        values: int = stored.num_values
        if width := _WIDTHS.get(self._physical_types[leaf]):
            return values * width
        size: int = stored.total_uncompressed_size
        known = self.statistics(stored, leaf) if stored.has_dictionary_page else None
        if known is not None and known.has_min_max:  # a dictionary holds each value once, however often it occurs
            size = max(size, values * min(len(known.min_raw), len(known.max_raw)))
        return size + 4 * values


@lru_cache(8)
def _zeros(size: int) -> pa.Buffer:
    return pa.py_buffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ))


def read_footer(file: File) -> Footer:
    tail = file.read(max(file.size - _TAIL_BYTES, 0), file.size)
    size = int.from_bytes(tail[-8:-4], "little") + 8
    if not tail.endswith(b"PAR1") or size + 4 > file.size:
        raise DataError(f"{file.path}: {_without_footer(file, tail)}.")
    data = tail[-size:] if size <= len(tail) else file.read(file.size - size, file.size)
    with file.blamed("Parquet"):
        return Footer(data)


recent_footer = lru_cache(32)(read_footer)


def _without_footer(file: File, tail: bytes) -> str:
    if tail.endswith(b"PARE"):
        return "the file is encrypted. Save it without encryption"
    if file.read(0, min(4, file.size)) == b"PAR1":
        return "the Parquet footer is missing, so the file is cut off or still being written. Fetch it again"
    if suffix := compression_of(file.name):
        return f"Parquet is read from its end, which a file compressed as {suffix} does not allow. Decompress it"
    return "this is not a Parquet file, which would start with PAR1. Fetch it again, or use its format's parser"
