"""The chunk that maps and filters receive, and the operations on whole chunks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, KeysView, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.columns import Column, View, concat, describe, view_of
from datapipes.chunk.convert import as_column, objects
from datapipes.chunk.flat import checked_axis, lengths_along, values_and_offsets
from datapipes.chunk.ragged import Ragged
from datapipes.chunk.row_ids import RowIds
from datapipes.errors import DataError, listed
from datapipes.functions.reads import note_row_numbers
from datapipes.plan.hashing import key


class Chunk:
    """Thousands of rows, held by column.

    Example:
        >>> chunk = dp.Chunk({"sequence": ["MKV", "GA"], "label": [1, 0]})
        >>> len(chunk), chunk.lengths("sequence").tolist()
        (2, [3, 2])
    """

    __slots__ = ("_columns", "_copies", "_drawn", "_ids", "_key", "_rng", "_rows")
    _ids: RowIds  # unset in a chunk that no source has numbered
    _drawn: bool  # unset until `seeds` or `rng` is used

    def __init__(self, columns: Mapping[str, Any]) -> None:
        converted = convert_columns(columns)
        counts = {len(column) for column in converted.values()}
        if len(counts) > 1:
            found = listed(f"{name} has {len(column):,}" for name, column in converted.items())
            raise DataError(f"Every column needs the same number of rows, but {found}.")
        self._hold(converted, counts.pop() if counts else 0, 0)

    def _hold(self, columns: dict[str, Column], rows: int, map_key: int) -> None:
        self._columns = columns
        self._rows = rows
        # What `chunk[name]` handed out, and a snapshot that reveals writes to it. None where it is the column itself.
        self._copies: dict[str, tuple[np.ndarray, np.ndarray | None]] = {}
        self._key = map_key  # of the map that receives the chunk, for its seeds
        self._rng: np.random.Generator | None = None

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, name: str) -> np.ndarray:
        """A column as NumPy. Text and ragged columns are object arrays, which cost Python work per row."""
        if not isinstance(name, str) or name not in self._copies:
            column = view_of(column_of(self, name)).copy()  # since a reader may hand the same memory out again
            if not self._copies:  # until now, other chunks may have shared the dict
                self._columns = dict(self._columns)
            self._columns[name] = column
            array = view_of(column).to_numpy()
            array = array if array.flags.writeable else array.copy()
            self._copies[name] = array, None if array is column else array.copy()
        return self._copies[name][0]

    def __setitem__(self, name: str, values: Any) -> None:
        raise TypeError(f"A chunk takes no new columns. Let the map return them, as in {{{name!r}: values}}.")

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __repr__(self) -> str:
        kinds = ", ".join(f"{name}: {describe(column)}" for name, column in self._columns.items())
        return f"Chunk({self._rows} rows; {kinds})"

    def keys(self) -> KeysView[str]:
        """The names of the columns."""
        return self._columns.keys()

    def items(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each column's name, and its values as NumPy."""
        return ((name, self[name]) for name in list(self._columns))

    def arrow(self, name: str) -> pa.Array:
        """A column as an Arrow array: the fast way to text and ragged rows.

        Python objects that one Arrow type would change, such as dicts with differing keys, come in an extension type:
        its `to_pylist()` gives the objects, and its `storage` their JSON text.
        """
        return view_of(column_of(self, name)).to_arrow()

    def flat(self, name: str, *, axis: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """A column of arrays joined into one, and its rows' offsets from 0. `dp.ragged` is the way back.

        Both are copies. A null holds no items. For an `edge_index` of [2, edges], pass `axis=-1`.
        """
        return values_and_offsets(name, column_of(self, name), axis)

    def lengths(self, name: str, *, axis: int = 0) -> np.ndarray:
        """Each row's length: characters of text, items of a ragged row. `axis=-1` gives the edges of [2, edges]."""
        return lengths_along(name, column_of(self, name), checked_axis(axis))

    @property
    def row_numbers(self) -> np.ndarray:
        """Each row's number in its source: in file order, with the rows that were skipped or filtered out."""
        note_row_numbers()
        ids = ids_or_places(self)
        return ids.numbers + (0 if ids.skipped is None else ids.skipped)

    @property
    def seeds(self) -> np.ndarray:
        """A `uint64` a row, for random draws that do not depend on ranks, workers or batch size.

        It is new for each seed of the pipe, epoch, source, map and row, and for each copy of a repeated row.
        """
        self._drawn = True
        note_row_numbers()
        return ids_or_places(self).seeds(self._key)

    @property
    def rng(self) -> np.random.Generator:
        """A generator for augmentation. It repeats for the same seed, epoch, NumPy, batch size, ranks and workers.

        With virtual ranks, their number counts in place of the ranks and workers.
        """
        self._drawn = True
        note_row_numbers()
        if self._rng is None:
            first_seed = ids_or_places(self).take(slice(1)).seeds(self._key).tolist()
            self._rng = np.random.default_rng(key(self._rows, *first_seed))
        return self._rng


def convert_columns(columns: Mapping[str, Any]) -> dict[str, Column]:
    converted = {}
    for name, values in columns.items():
        if not isinstance(name, str):
            raise TypeError(f"Column names must be text, got {name!r}.")
        try:
            converted[name] = as_column(values)
        except (TypeError, DataError) as error:
            raise type(error)(f"Column {name!r}: {str(error).rstrip('.')}.") from None
    return converted


def own_columns(columns: Mapping[str, Any]) -> dict[str, Column]:
    """Convert what the user's code gave. Numbers are copied, since it may write into the same buffer again."""
    converted = convert_columns(columns)
    for name, given in columns.items():
        if not isinstance(given, list | Ragged):
            converted[name] = view_of(converted[name]).copy()
    return converted


def chunk_of(columns: dict[str, Column], rows: int, ids: RowIds | None = None, map_key: int = 0) -> Chunk:
    """Wrap columns that are already converted. With the ids, `map_key` gives the seeds."""
    chunk = Chunk.__new__(Chunk)
    chunk._hold(columns, rows, map_key)
    if ids is not None:
        chunk._ids = ids
    return chunk


def with_columns(chunk: Chunk, columns: Mapping[str, Column]) -> Chunk:
    """The same rows and seeds, with some columns replaced."""
    return chunk_of({**chunk._columns, **columns}, len(chunk), ids_of(chunk), chunk._key)


def ids_of(chunk: Chunk) -> RowIds | None:
    return getattr(chunk, "_ids", None)


def was_drawn_from(chunk: Chunk) -> bool:
    return hasattr(chunk, "_drawn")


def ids_or_places(chunk: Chunk) -> RowIds:
    """A chunk that no source has numbered counts its rows from 0."""
    return ids_of(chunk) or RowIds(np.arange(len(chunk)))


def good_row_numbers(chunk: Chunk) -> np.ndarray:
    """As the index numbers the rows: it does not count the bad ones that `on_error="skip"` left out."""
    return ids_or_places(chunk).numbers


def with_ids(chunk: Chunk, ids: RowIds | None, map_key: int = 0) -> Chunk:
    return chunk_of(columns_of(chunk), len(chunk), ids, map_key)


def columns_of(chunk: Chunk) -> dict[str, Column]:
    """The columns, with whatever the user has written into `chunk[name]`."""
    for name in chunk._copies:
        column_of(chunk, name)
    return chunk._columns


def views_of(chunk: Chunk) -> dict[str, View]:
    return {name: view_of(column) for name, column in columns_of(chunk).items()}


def column_of(chunk: Chunk, name: str) -> Column:
    if not isinstance(name, str):
        raise TypeError(
            f"A chunk is indexed by column name, got {name!r:.80}. Its columns are {listed(chunk)}. "
            "To leave rows out, use vectorized_filter."
        )
    if name not in chunk._columns:
        cure = " For the attributes of pickled objects, pass unpack=True to the parser." * ("item" in chunk)
        raise KeyError(f"There is no column {name!r}. The columns are {listed(chunk)}.{cure}")
    # Take over what the user has written into `chunk[name]`. The bytes of an object array are its objects' addresses.
    handed_out, snapshot = chunk._copies.get(name, (None, None))
    if handed_out is not None and snapshot is not None and handed_out.tobytes() != snapshot.tobytes():
        chunk._columns[name] = as_column(handed_out)
        snapshot[:] = handed_out
    return chunk._columns[name]


def chunk_bytes(chunk: Chunk) -> int:
    return sum(view_of(column).nbytes for column in chunk._columns.values())


def slice_chunk(chunk: Chunk, start: int, stop: int) -> Chunk:
    stop = min(stop, len(chunk))
    if (start, stop) == (0, len(chunk)):
        return chunk
    columns = {name: column[start:stop] for name, column in columns_of(chunk).items()}
    ids = ids_of(chunk)
    return chunk_of(columns, stop - start, ids and ids.take(slice(start, stop)))


def slice_chunks(chunks: Sequence[Chunk], start: int, stop: int) -> list[Chunk]:
    """`slice_chunk` of chunks that follow one another."""
    sliced = []
    for chunk in chunks:
        if max(start, 0) < min(stop, len(chunk)):
            sliced.append(slice_chunk(chunk, max(start, 0), stop))
        start -= len(chunk)
        stop -= len(chunk)
    return sliced


def take_chunk(chunk: Chunk, rows: np.ndarray) -> Chunk:
    columns = {name: view_of(column).take(rows) for name, column in columns_of(chunk).items()}
    ids = ids_of(chunk)
    return chunk_of(columns, len(rows), ids and ids.take(rows))


def detached(chunk: Chunk) -> Chunk:
    """The same rows, in memory of their own."""
    return chunk_of({name: view.detached() for name, view in views_of(chunk).items()}, len(chunk), ids_of(chunk))


def different_columns(names: Iterable[str], other_names: Iterable[str]) -> DataError:
    return DataError(
        f"Some rows have the columns {listed(names)}, and others {listed(other_names)}. "
        "Give all rows the same columns, with columns= or a map."
    )


def parts_by_name(chunks: Sequence[Chunk]) -> dict[str, list[Column]]:
    """Each column's parts, from chunks that must have the same columns."""
    first = chunks[0]
    for chunk in chunks:
        if chunk.keys() != first.keys():
            raise different_columns(first, chunk)
    tables = [columns_of(chunk) for chunk in chunks]
    return {name: [table[name] for table in tables] for name in first}


def concat_chunks(chunks: Sequence[Chunk]) -> Chunk:
    chunks = [chunk for chunk in chunks if len(chunk)] or chunks[:1]
    if len(chunks) == 1:
        return chunks[0]
    columns = {name: concat(name, parts) for name, parts in parts_by_name(chunks).items()}
    return chunk_of(columns, sum(map(len, chunks)), RowIds.concat([ids_of(chunk) for chunk in chunks]))


def chunk_from_rows(rows: Sequence[Any]) -> Chunk:
    """Dicts give a column a key, null where a row lacks it. Anything else goes into the column `item`."""
    if not all(issubclass(kind, dict) for kind in set(map(type, rows))):
        if isinstance(rows[0], tuple):  # its fields are not a ragged row
            return chunk_of({"item": objects(rows)}, len(rows))
        return Chunk({"item": list(rows)})
    return chunk_of(convert_columns(values_by_key(rows)), len(rows))


def values_by_key(records: Sequence[dict[Any, Any]]) -> dict[str, list[Any]]:
    """With None where a record lacks a key. No Python runs for each record."""
    names = dict.fromkeys(records[0])
    if set(map(len, records)) == {len(names)} and type(records[0]) is dict:
        with suppress(KeyError):  # the quick way, for records that all have the same keys
            return {str(name): list(map(itemgetter(name), records)) for name in names}
    if len(set().union(*records)) > len(names):
        names = dict.fromkeys(chain.from_iterable(records))
    return {str(name): list(map(methodcaller("get", name), records)) for name in names}
