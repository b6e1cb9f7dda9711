"""Walk the page headers of a column chunk. Each tells where the next one lies."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from datapipes.formats.parquet.thrift import Struct, Thrift
from datapipes.threads import check_cancelled

DATA_PAGE = 0
DATA_PAGE_V2 = 3
DICTIONARY_ENCODINGS = (2, 8)
_TYPE, _SIZE, _STORED_SIZE = 1, 2, 3  # in a PageHeader
_DATA_HEADER, _DICTIONARY_HEADER, _DATA_HEADER_V2 = 5, 7, 8  # likewise
_VALUES, _ENCODING, _ROWS_V2, _ENCODING_V2 = 1, 2, 3, 4  # in those three
_DICTIONARY_HEADER_BYTES = 32  # at most, since it has no statistics
_USUAL_BYTES = 16 << 10  # of a header, with statistics
_MOST_BYTES = 16 << 20  # as in Arrow
_GAPS_AHEAD = 4


class Header(NamedTuple):
    """What the header of a data page says."""

    start: int  # of the header, in the file
    stop: int  # of the page
    values: int  # with one for each null and each empty list
    rows: int | None  # only version 2 tells
    uses_dictionary: bool


def data_headers(read: Callable[[int, int], Any], start: int, stop: int, gap: int = 0) -> Iterator[Header]:
    """The data pages from `start` to `stop`. After a page of at most `gap` bytes, one read takes in several."""
    ahead = memoryview(b"")
    size = 0
    while start < stop:
        check_cancelled()
        wanted = max(_GAPS_AHEAD * gap if size <= gap else 0, _USUAL_BYTES)
        while (parsed := _parsed(ahead)) is None:
            if len(ahead) >= min(stop - start, _MOST_BYTES):
                raise ValueError(f"the page header at byte {start:,} has no end")
            wanted = max(wanted, 4 * len(ahead))
            ahead = memoryview(read(start, min(start + wanted, stop)))
        fields, header_size = parsed
        size = header_size + _count(fields, _STORED_SIZE, start)
        if header := _data_header(fields, start, start + size):
            yield header
        ahead = ahead[size:]
        start += size


def dictionary_size(read: Callable[[int, int], Any], start: int) -> tuple[int, int]:
    """The decompressed bytes and the number of values of the dictionary page at `start`. Zeros if there is none."""
    data = read(start, start + _DICTIONARY_HEADER_BYTES)
    try:
        fields = Thrift(data).struct()
        return _count(fields, _SIZE, start), _count(fields.get(_DICTIONARY_HEADER), _VALUES, start)
    except (IndexError, ValueError):  # Arrow names any damage when it reads the page
        return 0, 0


def _parsed(data: memoryview) -> tuple[Struct, int] | None:
    """A header's fields and its size. None if there is more of it."""
    thrift = Thrift(data)
    try:
        return thrift.struct(), thrift.position
    except IndexError:
        return None


def _data_header(fields: Struct, start: int, stop: int) -> Header | None:
    kind = _count(fields, _TYPE, start)
    if kind not in (DATA_PAGE, DATA_PAGE_V2):
        return None
    is_v2 = kind == DATA_PAGE_V2
    page = fields.get(_DATA_HEADER_V2 if is_v2 else _DATA_HEADER)
    rows = _count(page, _ROWS_V2, start) if is_v2 else None
    encoding = _count(page, _ENCODING_V2 if is_v2 else _ENCODING, start)
    return Header(start, stop, _count(page, _VALUES, start), rows, encoding in DICTIONARY_ENCODINGS)


def _count(fields: Any, number: int, start: int) -> int:
    """A field that is required, and cannot be negative."""
    count = fields.get(number) if isinstance(fields, dict) else None
    if type(count) is not int or not 0 <= count < 2**31:
        raise ValueError(f"the page header at byte {start:,} is damaged")
    return count
