"""The kernels in C. Each function makes the arrays that its kernel fills. `plain.py` says what they give."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

import datapipes.kernels._native as _native  # `from` would blame a circular import where it is not built
from datapipes.kernels.arrays import Cells, Dialect, Masking, Numbers
from datapipes.kernels.buffers import allocate

_BYTE = np.dtype(np.uint8)
_INT32 = np.dtype(np.int32)
_INT64 = np.dtype(np.int64)
_BYTES_PER_MATCH = 16  # a guess. Where matches are closer, the text is searched twice.

# As in c/kernels.h
_NUMBER_TYPES = (_INT64, np.dtype(np.float64), np.dtype(np.float32))
_NO_BYTE = -1
_UNEVEN_ROWS = -2
_MUST_WRITE = -3
_FOLD_BYTES = 64


def describe() -> str:
    return f"compiled kernels ({_native.instruction_set()})"


def find_bytes(text: np.ndarray, members: bytes) -> np.ndarray:
    found = np.empty(len(text) // _BYTES_PER_MATCH, _INT64)
    count = _native.find_bytes(text, members, found)
    if count > len(found):
        found = np.empty(count, _INT64)
        _native.find_bytes(text, members, found)
    return found[:count]


def split_cells(text: np.ndarray, dialect: Dialect, rows: int, width: int) -> Cells | None:
    characters = dialect.delimiter, dialect.quote, dialect.escape
    delimiter, quote, escape = (_NO_BYTE if character is None else ord(character) for character in characters)
    spans = allocate((rows, width, 2), _INT32)
    outcome = _native.split_cells(text, delimiter, quote, escape, width, spans)
    if outcome == _MUST_WRITE:
        copy = allocate(text.shape, _BYTE)
        copy[:] = text
        return split_cells(copy, dialect, rows, width)
    return None if outcome == _UNEVEN_ROWS else Cells(text, spans)


def parse_numbers(cells: Cells, columns: Sequence[int], decimal_mark: str, dtype: np.dtype) -> Numbers:
    rows, width, _ = cells.spans.shape
    numbers = Numbers(allocate((len(columns), rows), dtype), allocate((len(columns), rows), _BYTE))
    places = np.array(columns, _INT64)
    number_type = _NUMBER_TYPES.index(dtype)
    _native.parse_numbers(cells.text, cells.spans, width, places, ord(decimal_mark), number_type, *numbers)
    return numbers


def look_up_letters(
    text: np.ndarray, offsets: np.ndarray, table: np.ndarray, utf8: bool
) -> tuple[np.ndarray, np.ndarray]:
    ids = allocate(text.shape, table.dtype)
    id_offsets = np.empty(len(offsets), _INT64)
    count = _native.look_up_letters(text, _as_int64(offsets), table, table.itemsize, utf8, ids, id_offsets)
    return ids[:count], id_offsets


def gather(parts: tuple[np.ndarray, ...], stretches: np.ndarray) -> np.ndarray:
    out = allocate((int(stretches[:, 2].sum()),), _BYTE)
    _native.gather(parts, _as_int64(stretches), out)
    return out


def pad_rows(values: np.ndarray, offsets: np.ndarray, widths: np.ndarray, padding: Any, out: np.ndarray) -> None:
    kernel_widens = values.dtype == _BYTE and out.dtype.kind in "iu"
    values = np.ascontiguousarray(values, _BYTE if kernel_widens else out.dtype)
    item = np.full(1, padding, out.dtype)
    _native.pad_rows(values, values.itemsize, _as_int64(offsets), _as_int64(widths), item, out)


def first_fit(sizes: np.ndarray, capacity: int) -> np.ndarray:
    most_packs = int(2 * sizes.sum() // capacity) + 1  # all but one are over half full
    room = np.empty(2 << most_packs.bit_length(), _INT64)
    packs = np.empty(len(sizes), _INT64)
    _native.first_fit(_as_int64(sizes), capacity, room, packs)
    return packs


def mask_ids(
    masking: Masking,
    eligible: np.ndarray | None,
    seeds: np.ndarray,
    lengths: np.ndarray,
    ids: np.ndarray,
    labels: np.ndarray,
) -> None:
    gaps, keep, random_ids = map(_as_int64, (masking.gaps, masking.keep, masking.random_ids))
    flags = b"" if eligible is None else np.ascontiguousarray(eligible, bool)
    rows = np.ascontiguousarray(seeds, np.uint64), _as_int64(lengths)
    _native.mask_ids(gaps, keep, random_ids, masking.mask, flags, *rows, ids.itemsize, ids, labels)


def crc32(data: bytes | memoryview, checksum: int = 0) -> int:
    folded = bytearray(_FOLD_BYTES)
    if done := _native.fold_checksum(data, checksum, folded):
        checksum = zlib.crc32(folded, 0xFFFFFFFF)
    return zlib.crc32(memoryview(data)[done:], checksum)


def _as_int64(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, _INT64)
