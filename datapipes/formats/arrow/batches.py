"""Get the record batches that hold a part's rows."""

from __future__ import annotations

import os
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterator
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any

import pyarrow as pa

from datapipes.files.compression import compression_of
from datapipes.files.file import File
from datapipes.formats.arrow.decoder import Decoder
from datapipes.formats.arrow.messages import (
    DICTIONARY,
    Message,
    Read,
    damage_at,
    message_at,
    messages_of,
    opened,
    schema_at,
)
from datapipes.formats.arrow.scan import Dictionary, Stretch
from datapipes.formats.arrow.slices import Slicer
from datapipes.formats.cursors import Cursor, Cursors
from datapipes.formats.part import Part

_FIRST_ROW = itemgetter(0)


def batches_of(part: Part, cursors: Cursors) -> Iterator[list[pa.RecordBatch]]:
    """A stretch at a time. The batches may hold on to all the bytes of their stretch."""
    file, detail = part.file, part.detail

    def in_order(batches: Generator[pa.RecordBatch, None, None], first_row: int) -> list[pa.RecordBatch]:
        cursor = Cursor(batches, lambda batch, start, stop: batch[start:stop], first_row)
        return cursors.read(part, lambda: cursor)

    if compression_of(file.name):
        yield in_order(_from_start(file, detail["names"]), 0)
        file.check()
        return
    stretches = detail["stretches"]
    first = bisect_right(stretches, part.start, key=_FIRST_ROW) - 1
    for number in range(first, bisect_left(stretches, part.stop, key=_FIRST_ROW)):
        stretch = Stretch(*stretches[number])
        stop_row = stretches[number + 1][0] if number + 1 < len(stretches) else detail["rows"]
        start, stop = max(part.start, stretch.first_row), min(part.stop, stop_row)
        if stretch.body_start:
            yield list(_decoded(file, detail, stretch, range(start - stretch.first_row, stop - stretch.first_row)))
        elif (start, stop) == (stretch.first_row, stop_row):
            yield list(_decoded(file, detail, stretch))
        else:  # a run, for all of whose blocks it is decoded once
            yield in_order(_decoded(file, detail, stretch), stretch.first_row)


def _from_start(file: File, names: list[str]) -> Generator[pa.RecordBatch, None, None]:
    with opened(file) as read:
        messages = messages_of(file, read)
        with damage_at(file, 0):
            decoder = Decoder(file, next(messages), names)
        for message in messages:
            with damage_at(file, message.start):
                if message.kind == DICTIONARY:
                    decoder.add_dictionary(message, message.body(read))
                    continue
                batch = decoder.decode(message.header, message.body(read))
            yield batch


def _decoded(
    file: File, detail: dict[str, Any], stretch: Stretch, rows: range | None = None
) -> Generator[pa.RecordBatch, None, None]:
    """The batches of a stretch, or a slice of these rows. No work is done before the first is asked for."""
    try:
        with damage_at(file, stretch.start):
            reader = _recent_reader(file, *detail["schema"], tuple(detail["names"]), os.getpid(), threading.get_ident())
            reader.load_dictionaries(detail["dictionaries"], stretch.first_row)
            batches = reader.whole(stretch) if rows is None else [reader.slice(stretch, rows)]
    except BaseException:
        _recent_reader.cache_clear()  # this one may have stopped halfway through a message
        raise
    yield from batches


class _Reader:
    """Decodes the stretches of one file in any order. It keeps the dictionaries that it used last."""

    def __init__(self, file: File, schema: Message, names: tuple[str, ...]) -> None:
        self._file, self._decoder = file, Decoder(file, schema, names)
        self._loaded: dict[int, int] = {}  # for each dictionary, which of its versions

    @cached_property
    def _slicer(self) -> Slicer:
        return Slicer(self._decoder)

    def load_dictionaries(self, dictionaries: list[list[Any]], row: int) -> None:
        spans = []
        for number, versions in enumerate(dictionaries):
            version = max(bisect_right(versions, row, key=_FIRST_ROW) - 1, 0)
            if self._loaded.get(number) != version:
                self._loaded[number] = version
                spans += Dictionary(*versions[version]).spans
        for start, stop in sorted(spans):
            read = self._fetched(start, stop)
            message = _message_at(read, start)
            self._decoder.add_dictionary(message, message.body(read))

    def whole(self, stretch: Stretch) -> list[pa.RecordBatch]:
        read, start, batches = self._fetched(stretch.start, stretch.stop), stretch.start, []
        while start < stretch.stop:
            message = _message_at(read, start)
            batches.append(self._decoder.decode(message.header, message.body(read)))
            start = message.stop
        return batches

    def slice(self, stretch: Stretch, rows: range) -> pa.RecordBatch:
        message = _message_at(self._fetched(stretch.start, stretch.body_start), stretch.start)
        return self._decoder.decode(*self._slicer.slice(message, self._file.read, rows.start, rows.stop))

    def _fetched(self, start: int, stop: int) -> Read:
        data = memoryview(self._file.read(start, stop))
        return lambda first, last: data[first - start : last - start]


@lru_cache(32)
def _recent_reader(file: File, start: int, stop: int, names: tuple[str, ...], process: int, thread: int) -> _Reader:
    """Each thread has its own. `start` and `stop` are the schema's."""
    return _Reader(file, schema_at(file, start, stop), names)


def _message_at(read: Read, start: int) -> Message:
    if (message := message_at(read, start)) is None:
        raise ValueError("a message is missing")
    return message
