"""Count the bytes that an Arrow file declares and does not store, before any of them are made."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.chunk.convert import is_bytes, is_list, is_text
from datapipes.chunk.nested import children_of, holds
from datapipes.files.file import File
from datapipes.formats.arrow.message import BUFFERS, COMPRESSION, DICTIONARY, NODES, Message
from datapipes.formats.arrow_arrays import is_plain
from datapipes.formats.expansion import check_expansion

_LENGTH = struct.Struct("<q")


class Growth:
    """Adds up what a file's batches grow to, and refuses too much.

    Three things grow: compressed buffers, values that take no bytes, and values that many rows point to.
    """

    def __init__(self, file: File, schema: pa.Schema, places: Sequence[int]) -> None:
        """`places` are those of the columns that are decoded."""
        types = schema.types
        self.shared = [number for number, place in enumerate(places) if _shares_values(types[place])]
        self._file = file
        self._has_free_values = any(map(_has_free_values, types))
        self._nbytes = 0.0

    def add_message(self, message: Message, body: Any) -> None:
        """`body` is only looked at if it is compressed."""
        batch = message.fields.table(1) if message.kind == DICTIONARY else message.fields
        if self._has_free_values:
            lengths = batch.structs(NODES, 2)[:, 0]
            self._add(8 * lengths.clip(0).sum(dtype=float))
        if batch.place(COMPRESSION):  # then each buffer starts with its decompressed length
            starts = [start for start, length in batch.structs(BUFFERS, 2).tolist() if length]
            self._add(sum(max(_LENGTH.unpack_from(body, start)[0], 0) for start in starts))

    def add_batch(self, batch: pa.RecordBatch) -> None:
        for number in self.shared:
            self._add(_row_bytes(batch.column(number)).sum())

    def _add(self, nbytes: float) -> None:
        self._nbytes += nbytes
        check_expansion(self._file, "its record batches", self._nbytes)


def _shares_values(kind: pa.DataType) -> bool:
    """Text that is dictionary encoded is decoded a block at a time, and so does not count."""
    if isinstance(kind, pa.DictionaryType):
        return not (is_text(kind.value_type) or is_bytes(kind.value_type))
    return not is_plain(kind)


def _has_free_values(kind: pa.DataType) -> bool:
    """The first case is quick, for wide tables."""
    return pa.types.is_null(kind) if type(kind) is pa.DataType else holds(kind, _takes_no_bytes)


def _takes_no_bytes(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.FixedSizeListType):
        return not kind.list_size
    if isinstance(kind, pa.FixedSizeBinaryType):
        return not kind.byte_width
    if isinstance(kind, pa.StructType):
        return not kind.num_fields
    return bool(pa.types.is_null(kind) or pa.types.is_run_end_encoded(kind))


def _row_bytes(array: pa.Array) -> np.ndarray:
    """[rows] about what each value takes once it is plain. The values themselves are not copied."""
    kind = array.type
    if not len(array):
        return np.zeros(0)
    if pa.types.is_dictionary(kind):
        sizes = np.append(_row_bytes(array.dictionary), 8)  # the last is for nulls
        return sizes.take(array.indices.cast(pa.int64()).fill_null(-1).to_numpy())
    if pa.types.is_run_end_encoded(kind):
        ends = (array.run_ends.to_numpy().astype(np.int64) - array.offset).clip(0, len(array))
        return _row_bytes(array.values)[: len(ends)].repeat(np.diff(ends, prepend=0))
    if is_text(kind) or is_bytes(kind):
        return 8.0 + pc.binary_length(array).fill_null(0).to_numpy()
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        views = np.frombuffer(array.buffers()[1], "<i4", 4 * len(array), 16 * array.offset)
        return 8.0 + views[::4] * array.is_valid().to_numpy(zero_copy_only=False)
    if is_list(kind) or isinstance(kind, pa.MapType | pa.ListViewType | pa.LargeListViewType):
        before = np.append(0, _row_bytes(array.values).cumsum())
        starts, stops = _item_ranges(array)
        return 8 + before[stops] - before[starts]
    width = kind.byte_width if isinstance(kind, pa.FixedSizeBinaryType) else 8
    return sum(map(_row_bytes, children_of(array)), np.full(len(array), float(width)))


def _item_ranges(lists: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Where each list starts and stops among `lists.values`."""
    if isinstance(lists, pa.FixedSizeListArray):
        starts = (lists.offset + np.arange(len(lists))) * lists.type.list_size
        return starts, starts + lists.type.list_size
    offsets = lists.offsets.to_numpy()
    if isinstance(lists, pa.ListViewArray | pa.LargeListViewArray):
        return offsets, offsets + lists.sizes.to_numpy()
    return offsets[:-1], offsets[1:]
