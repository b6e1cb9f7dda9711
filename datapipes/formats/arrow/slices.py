"""Read some rows and columns of an uncompressed record batch, and none of its other bytes.

A batch's header lists a node (length, nulls) for each array and a place for each of its buffers, depth first. A slice
is a new message with the same header, in which those numbers describe the parts that were read. pyarrow decodes that.
pyarrow itself reads whole columns, unless the file is mapped into memory, which a remote one cannot be.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain

import numpy as np
import pyarrow as pa

from datapipes.chunk.convert import is_bytes, is_text
from datapipes.chunk.nested import is_view
from datapipes.files.file import File
from datapipes.formats.arrow.message import BODY_LENGTH, BUFFERS, COMPRESSION, NODES, ROWS, FlatTable, Message


class Slicer:
    """Cuts slices out of the batches of one file. `places` are those of the wanted columns."""

    def __init__(self, types: Sequence[pa.DataType], places: list[int], is_big_endian: bool) -> None:
        self._types = types
        self._places = places
        by_column = [list(_arrays_in(kind)) for kind in types]
        self._sliceable = not is_big_endian and not any(map(_is_read_whole, chain(*by_column)))
        self._node_edges = [0, *accumulate(map(len, by_column))]
        self._buffer_edges = [0, *accumulate(sum(map(_buffer_count, arrays)) for arrays in by_column)]

    def can_slice(self, message: Message) -> bool:
        fields = message.fields
        nodes = fields.structs(NODES, 2)
        buffers = fields.structs(BUFFERS, 2)  # the offset and the length of each
        if (buffers < 0).any() or (buffers.sum(axis=1) > message.stop - message.body_start).any():
            raise ValueError("a buffer lies outside its record batch")  # which pyarrow 21 lets pass
        fits = len(nodes) == self._node_edges[-1] and len(buffers) == self._buffer_edges[-1]
        return self._sliceable and fits and not fields.place(COMPRESSION)

    def reads(self) -> int:
        """About how many a slice takes. Every array has a buffer for its nulls, which is mostly empty."""
        filled_buffers = np.diff(self._buffer_edges) - np.diff(self._node_edges)
        return int(filled_buffers[self._places].clip(0).sum())

    def slice(self, file: File, message: Message, start: int, stop: int) -> tuple[bytes, bytes]:
        """The header and the body of a message that holds these rows."""
        rows = message.fields.number(ROWS)
        if stop - start == rows and len(self._places) == len(self._types):
            return message.header, file.read(message.body_start, message.stop)
        cut = _Cut(file, message)
        for place in self._places:
            cut.node = self._node_edges[place]
            cut.buffer = self._buffer_edges[place]
            if cut.nodes[cut.node, 0] != rows:
                raise ValueError("a column's length is not that of its record batch")
            cut.add_array(self._types[place], start, stop)
        return cut.finished(stop - start)


class _Cut:
    """A slice in the making. `node` and `buffer` number those whose turn it is."""

    def __init__(self, file: File, message: Message) -> None:
        self._file = file
        self._message = message
        self._header = FlatTable(bytearray(message.header))
        self._batch = self._header.table(2)
        self.nodes = self._batch.structs(NODES, 2)  # a view of the new header, like the next
        self._buffers = self._batch.structs(BUFFERS, 2)
        self._stored = self._buffers.copy()
        self._buffers[:] = 0
        self._body: list[bytes] = []
        self.node = self.buffer = self._body_length = 0

    def finished(self, rows: int) -> tuple[bytes, bytes]:
        header = self._header.data
        struct.pack_into("<q", header, self._batch.place(ROWS), rows)
        struct.pack_into("<q", header, self._header.place(BODY_LENGTH), self._body_length)
        return bytes(header), b"".join(self._body)

    def add_array(self, kind: pa.DataType, start: int, stop: int) -> None:
        kind = _stored_type(kind)
        node = self.nodes[self.node]
        self.node += 1
        length, nulls = node.tolist()
        if not 0 <= start <= stop <= length:
            raise ValueError("an offset lies outside its array")
        node[:] = stop - start  # as if all were null
        if pa.types.is_null(kind):
            return
        if nulls:
            node[1] -= np.count_nonzero(self._add_bits(start, stop))
        else:
            node[1] = 0
            self._add(b"")
        if pa.types.is_boolean(kind):
            self._add_bits(start, stop)
        elif pa.types.is_struct(kind):
            for field in kind:
                self.add_array(field.type, start, stop)
        elif pa.types.is_fixed_size_list(kind):
            self.add_array(kind.value_type, start * kind.list_size, stop * kind.list_size)
        elif is_text(kind) or is_bytes(kind):
            self._add(self._bytes(*self._add_offsets(kind, start, stop)))
        elif isinstance(kind, pa.ListType | pa.LargeListType):
            self.add_array(kind.field(0).type, *self._add_offsets(kind, start, stop))
        else:
            self._add(self._bytes(start * kind.byte_width, stop * kind.byte_width))

    def _add_bits(self, start: int, stop: int) -> np.ndarray:
        packed = np.frombuffer(self._bytes(start // 8, -(-stop // 8)), np.uint8)
        bits = np.unpackbits(packed, bitorder="little")[start % 8 :][: stop - start]
        self._add(np.packbits(bits, bitorder="little").tobytes())
        return bits

    def _add_offsets(self, kind: pa.DataType, start: int, stop: int) -> tuple[int, int]:
        """Returns where the items of these rows start and stop."""
        width = 8 if kind in (pa.large_string(), pa.large_binary()) or pa.types.is_large_list(kind) else 4
        stored = self._bytes(start * width, (stop + 1) * width) if start < stop else bytes(width)
        offsets = np.frombuffer(stored, f"<i{width}")
        self._add((offsets - offsets[0]).tobytes())
        return int(offsets[0]), int(offsets[-1])

    def _bytes(self, start: int, stop: int) -> bytes:
        """Of the buffer whose turn it is."""
        offset, length = self._stored[self.buffer].tolist()
        first = self._message.body_start + offset
        if not (0 <= start <= stop <= length and offset >= 0 and first + length <= self._message.stop):
            raise ValueError("an offset lies outside its buffer")
        return self._file.read(first + start, first + stop) if start < stop else b""

    def _add(self, data: bytes) -> None:
        padding = bytes(-len(data) % 8)
        self._buffers[self.buffer] = self._body_length, len(data)
        self._body += [data, padding]
        self._body_length += len(data) + len(padding)
        self.buffer += 1


def _stored_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _stored_type(kind.storage_type)
    return kind.index_type if pa.types.is_dictionary(kind) else kind


def _arrays_in(kind: pa.DataType) -> Iterator[pa.DataType]:
    kind = _stored_type(kind)
    yield kind
    for number in range(kind.num_fields):
        yield from _arrays_in(kind.field(number).type)


def _buffer_count(kind: pa.DataType) -> int:
    return 0 if pa.types.is_null(kind) else int(kind.num_buffers)


def _is_read_whole(kind: pa.DataType) -> bool:
    """Where a row's values may lie anywhere, and for maps, since saved states rest on their blocks."""
    return bool(is_view(kind) or isinstance(kind, pa.UnionType | pa.RunEndEncodedType | pa.MapType))
