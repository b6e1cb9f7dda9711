"""The NumPy format: which arrays make up a file's table, and how they become blocks."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, chunk_of, concat_chunks, slice_chunk
from datapipes.errors import DataError, listed
from datapipes.files.compression import decompression_bytes
from datapipes.files.file import File
from datapipes.formats import base
from datapipes.formats.arrays import settle_arrays
from datapipes.formats.base import (
    Advance,
    ColumnFormat,
    Placed,
    Scan,
    Schema,
    block_table,
    checksum_with_blocks,
    match_columns,
)
from datapipes.formats.by_id import ids_among, rows_or_columns
from datapipes.formats.cursors import Cursor, Cursors
from datapipes.formats.kinds import NULL, Kind, conform, kind_of
from datapipes.formats.numpy.array import Array
from datapipes.formats.numpy.bare import BARE_SUFFIXES, bare_array, stated_row
from datapipes.formats.numpy.columns import column_of, named_fields
from datapipes.formats.numpy.headers import find_arrays
from datapipes.formats.part import Part
from datapipes.formats.row_blocks import even_blocks

_MOST_LOADED_BYTES = 256 << 20
_MOST_ROW_BYTES = 4 << 30
_MOST_EMPTY_ITEMS = 1 << 31
_BLOCKS_A_READ = 4  # of a stream
_BY_ID_CURES = (
    "If each is one row, save them as np.savez(path, key=list(arrays), value=list(arrays.values())). "
    "If they are columns, name them, as in columns=np.load(path).files."
)


class NumpyFormat(ColumnFormat):
    """Parse .npy and .npz files into chunks, with a row for each place on the first axis.

    An .npy file gives the column `array`, or a column for each field of a structured array. An .npz file gives a
    column for each of its arrays. Arrays of Python objects are refused. So are many like arrays that look like rows
    named by id, unless `columns` names them.

    Nested fields are named `outer.inner`, and those in an .npz file `name.field`. Members that are not arrays are
    left out, and so are scalars that all files share. `U` strings become text, `S` and `V` become bytes, and dates and
    durations become Arrow's. Fortran order is read through a memory map, or loaded whole if it is compressed.

    These are errors: longdouble, which torch lacks, several arrays saved into one .npy file, and integers beyond 2^53
    in a column that other files hold as floats. So are bytes after an array that could be rows. A compressed
    member's checksum is checked when its last rows are read.

    Args:
        dtype: For files with no header, as `np.memmap` and `tofile` write them: the type of their values.
        shape: The shape of one of their rows. Pass `()` for single numbers.

    Example:
        >>> dp.shard_files("tokens/*.npz").batched_parse_numpy(columns=["input_ids", "label"])
    """

    name = "numpy"
    suffixes: tuple[str, ...] = (".npy", ".npz")
    partial_checksum = True
    places_rows = True

    def __init__(self, *, dtype: Any = None, shape: int | Sequence[int] | None = None) -> None:
        self._row = stated_row(dtype, shape)
        if self._row is not None:
            self.suffixes = BARE_SUFFIXES

    def identity(self) -> Any:
        return self._columns if self._row is None else [self._columns, self._row]

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        contents = bare_array(file, self._row, advance) if self._row else find_arrays(file, advance)
        every = [(name, array, fields) for array in contents.arrays for name, fields in named_fields(array)]
        names = [name for name, _, _ in every]
        wanted = [(name, array, fields) for name, array, fields in every if array.shape] or every
        if self._columns and every:
            wanted = [every[place] for place in match_columns(self._columns, names, file.path)]
        counts = Counter(names)
        if repeated := [name for name, _, _ in wanted if counts[name] > 1]:
            raise DataError(f"{file.path}: more than one column is named {repeated[0]!r}. Save each name once.")
        used = list({array.member: array for _, array, _ in wanted}.values())
        rows = _rows(file, used)
        if not rows:
            return Scan(block_table([]), 0)
        kinds = dict.fromkeys(names if self._columns else (), NULL)
        kinds |= {name: _kind(file, name, array, fields) for name, array, fields in wanted}
        sources = {name: [array, fields] for name, array, fields in wanted}
        facts = {"kinds": kinds, "sources": sources, "scalars": {} if self._columns else contents.scalars}
        is_one_run = any(array.streamed for array in used)
        blocks = even_blocks(rows, _rows_a_block(used), max(_row_bytes(used), 1), is_one_run)
        return Scan(blocks, checksum_with_blocks(blocks, contents.checksum), facts)

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        if columns is None:
            _check_arrays_are_columns(files, scans)
        schema = settle_arrays(files, scans, columns, _read_through)
        _check_scalars(files, scans)
        return schema

    def without_cells(self, facts: Sequence[Any]) -> list[Any]:
        """A single value could be found from its checksum, so those are numbered."""
        numbers: dict[int, int] = {}
        portable = []
        for of_file in facts:
            scalars = {name: numbers.setdefault(crc, len(numbers)) for name, crc in of_file["scalars"].items()}
            portable.append(of_file | {"scalars": scalars})
        return portable

    def upgraded(self, file: File, scan: Scan) -> Scan | None:
        """Earlier scans left out single values and the bytes after an array, with a notice."""
        if scan.facts is None:
            return scan
        if scan.facts["left_out"] or "unread" in scan.facts:
            return None
        return replace(scan, facts=scan.facts | {"scalars": {}})

    def cursor_bytes(self, file: File, detail: Any, nbytes: int) -> int:
        arrays = [Array(*array) for array, _ in detail]
        whole = sum(array.nbytes for array in arrays if array.fortran)
        step = min(_rows_a_block(arrays) * _BLOCKS_A_READ * _row_bytes(arrays), nbytes)
        streams = len({array.member for array in arrays})
        return streams * decompression_bytes(file, nbytes) + whole + 2 * step

    def reads_any_rows(self, detail: Any) -> bool:
        return True

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> list[Chunk]:
        file = part.file
        sources = [(Array(*array), fields) for array, fields in part.detail]
        arrays = {array.member: array for array, _ in sources}

        def chunk(rows: Sequence[np.ndarray]) -> Chunk:
            of_member = dict(zip(arrays, rows, strict=True))
            with file.blamed("NumPy arrays"):
                found = [column_of(of_member[array.member], fields) for array, fields in sources]
            conformed = map(conform, found, columns.values())
            return chunk_of(dict(zip(columns, conformed, strict=True)), len(rows[0]))

        def cursor() -> Cursor:
            step = _rows_a_block(list(arrays.values())) * _BLOCKS_A_READ
            streams = (array.stream(file, part.start, step) for array in arrays.values())
            return Cursor((chunk(rows) for rows in zip(*streams, strict=True)), slice_chunk, part.start)

        if not any(array.streamed for array in arrays.values()):
            return [chunk([array.read(file, part.start, part.stop) for array in arrays.values()])]
        found = cursors.read(part, cursor)
        file.check()
        return found

    def decode(self, parts: Sequence[Part], fetched: Sequence[list[Chunk]], columns: dict[str, Any]) -> Chunk:
        return concat_chunks([chunk for chunks in fetched for chunk in chunks] or [Chunk({})])

    def placed(self, detail: Any, rows: np.ndarray) -> list[Placed] | None:
        arrays = [Array(*array) for array, _ in detail]
        if any(array.streamed or array.fortran or array.dtype.names for array in arrays):
            return None
        return [Placed(array.dtype, array.shape[1:], array.offset + rows * array.row_bytes) for array in arrays]


def _check_arrays_are_columns(files: Sequence[File], scans: Sequence[Scan]) -> None:
    for file, scan in zip(files, scans, strict=True):
        plain = [name for name, (_, fields) in scan.facts["sources"].items() if not fields]
        if ids := ids_among({name: scan.facts["kinds"][name] for name in plain}, scan.rows):
            raise rows_or_columns(file, ids, _BY_ID_CURES)


def _check_scalars(files: Sequence[File], scans: Sequence[Scan]) -> None:
    """A value that all files share describes the data. One that differs is data, and would be lost."""
    first: dict[str, tuple[File, int]] = {}
    for file, scan in zip(files, scans, strict=True):
        for name, checksum in scan.facts["scalars"].items():
            other, other_checksum = first.setdefault(name, (file, checksum))
            if checksum != other_checksum:
                raise DataError(
                    f"{file.path}: {name!r} is a single value, which differs from that in {other.path} and belongs to "
                    f"no row. To read rows without it, pass columns={list(scan.facts['sources'])}. If each file is "
                    "one sample, read it with a function under @dp.register_parser."
                )


def _rows(file: File, arrays: Sequence[Array]) -> int:
    """The length that the arrays share, once they have proved fit to be read."""
    for array in arrays:
        if array.dtype.hasobject:
            fault = (
                "the array holds Python objects, which are saved as a pickle, and loading a pickle runs code. Save "
                "numbers or fixed-width strings, or pickle the rows and use batched_parse_pickle(trust=True)"
            )
        elif not array.shape:
            fault = "the array is a single value, so it has no rows. Save it with a first axis"
        elif array.row_bytes > _MOST_ROW_BYTES:
            fault = f"a row takes {array.row_bytes:,} bytes, past the limit of {_MOST_ROW_BYTES:,}. Save smaller rows"
        elif not array.row_bytes and math.prod(max(size, 1) for size in array.shape) > _MOST_EMPTY_ITEMS:
            fault = f"the shape {tuple(array.shape)} holds no bytes, and is past the limit for that. Save it again"
        elif array.fortran and array.streamed and array.nbytes > _MOST_LOADED_BYTES:
            fault = (
                f"a compressed array in Fortran order must be loaded whole, and its {array.nbytes:,} bytes are past "
                f"the limit of {_MOST_LOADED_BYTES:,}. Save it uncompressed, or save np.ascontiguousarray(array)"
            )
        else:
            continue
        other_cure = ", or leave it out with columns=" if array.member else ""
        raise DataError(f"{array.place_in(file)}: {fault}{other_cure}.")
    if len({array.shape[0] for array in arrays}) > 1:
        found = listed(f"{array.member.removesuffix('.npy')} has {array.shape[0]:,}" for array in arrays)
        raise DataError(
            f"{file.path}: the arrays differ in their number of rows: {found}. "
            "Pass columns= with arrays that share their first axis."
        )
    return arrays[0].shape[0] if arrays else 0


def _kind(file: File, name: str, array: Array, fields: Sequence[str]) -> Kind:
    try:
        return _kind_of_rows(array.dtype, tuple(array.shape[1:]), tuple(fields))
    except TypeError as error:
        raise DataError(f"{file.path}: column {name!r} cannot be read ({error}). Save it as another type.") from None


@lru_cache(256)
def _kind_of_rows(dtype: np.dtype, shape: tuple[int, ...], fields: tuple[str, ...]) -> Kind:
    return kind_of(column_of(np.zeros((0, *shape), dtype), fields))


def _read_through(file: File, scan: Scan, name: str) -> Iterator[Any]:
    stored, fields = scan.facts["sources"][name]
    array = Array(*stored)
    for rows in array.stream(file, 0, _rows_a_block([array]) * _BLOCKS_A_READ):
        yield column_of(rows, fields)


def _row_bytes(arrays: Sequence[Array]) -> int:
    return sum(array.row_bytes for array in arrays)


def _rows_a_block(arrays: Sequence[Array]) -> int:
    return max(base.BLOCK_BYTES // max(_row_bytes(arrays), 1), 1)
