"""Turn messages into record batches that are safe to use."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from datapipes.files.file import File
from datapipes.formats.arrow.message import Message, framed
from datapipes.formats.arrow.slices import Slicer
from datapipes.formats.columnar import wanted_names


class Decoder:
    """Feeds pyarrow's stream reader, which keeps the dictionaries. It serves one thread at a time."""

    # Sees each batch before its values are checked, which takes long if many views share them.
    weigh: Callable[[pa.RecordBatch], None] | None = None

    def __init__(self, file: File, schema: Message, columns: Sequence[str] | None) -> None:
        """If the file stores none of the `columns`, its first one stands in."""
        data = framed(schema.header)
        self.schema = pa.ipc.read_schema(pa.py_buffer(data))
        self._is_big_endian = bool(schema.fields.number(0, "<h"))
        names = self.schema.names
        wanted = set(wanted_names(file, names, columns))
        places = [place for place, name in enumerate(names) if name in wanted]
        self.places = places or ([0] if names else [])  # of the columns that are decoded
        self._feed = _Feed([memoryview(data)])
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=self.places)
        self._reader = pa.ipc.open_stream(pa.PythonFile(self._feed, "r"), options=options)

    @cached_property
    def slicer(self) -> Slicer:
        return Slicer(self.schema.types, self.places, self._is_big_endian)

    def add(self, *pieces: Any) -> None:
        """`pieces` together are a dictionary's message, which takes effect with the next batch."""
        self._feed.extend(map(memoryview, filter(len, pieces)))

    def decode(self, *pieces: Any) -> list[pa.RecordBatch]:
        """`pieces` together are the messages of some record batches."""
        self.add(*pieces)
        batches = []
        while self._feed:
            batches.append(self._next_batch())
        return batches

    def _next_batch(self) -> pa.RecordBatch:
        """Arrow trusts offsets and indices, so a damaged one that is not found here would crash the process later."""
        dictionaries = self._reader.stats.num_dictionary_batches
        batch = self._reader.read_next_batch()
        if self.weigh:
            batch.validate()
            self.weigh(batch)
        if not dictionaries or dictionaries != self._reader.stats.num_dictionary_batches:
            batch.validate(full=True)
            return batch
        batch.validate()  # the dictionaries were checked in full with an earlier batch
        for column in batch.columns:
            if isinstance(column, pa.DictionaryArray):  # whose values may be far larger than the batch
                column.indices.validate(full=True)
                pa.DictionaryArray.from_arrays(column.indices, column.dictionary, safe=True)
            else:
                column.validate(full=True)
        return batch


class _Feed(deque[memoryview]):
    """Pieces of bytes as a stream, which serves them without a copy."""

    closed = False

    def read(self, count: int) -> Any:
        if not count or not self:
            return b""
        piece = self.popleft()
        if len(piece) > count:
            self.appendleft(piece[count:])
        return piece[:count]
