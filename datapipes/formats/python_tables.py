"""Rows as Python holds them, whether from a pickle or from memory: records, dicts of columns and DataFrames."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from datapipes.chunk.chunk import Chunk, chunk_from_rows
from datapipes.chunk.ragged import Ragged
from datapipes.errors import BadRowError, DataError, listed
from datapipes.formats.attributes import chunk_of_attributes
from datapipes.formats.spellings import alike_keys, has_several, respelt


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")


def _is_series(value: Any) -> bool:
    return hasattr(value, "iloc") and hasattr(value, "to_frame") and value.ndim == 1


def _has_labels(index: Any) -> bool:
    """Whether a pandas index is more than row numbers."""
    return bool(index.names != [None] or index.dtype.kind not in "iu")


def _shared_labels(columns: Mapping[Any, Any], where: str) -> list[tuple[Any, Any]]:
    """The index of the Series among the columns, as columns."""
    indexes = {name: column.index for name, column in columns.items() if _is_series(column)}
    if not indexes:
        return []
    first, index = next(iter(indexes.items()))
    if others := [name for name, column in indexes.items() if not column.equals(index)]:
        raise DataError(
            f"{where}: the Series {first!r} and {others[0]!r} have different indexes, so their rows may not belong "
            "together. Save pd.DataFrame(columns) to pair them by label, or their .to_numpy() to pair them by position."
        )
    if not _has_labels(index):
        return []
    labels = columns[first].to_frame().iloc[:, :0].reset_index().items()
    return [(name, column) for name, column in labels if name not in columns or list(columns[name]) != list(column)]


def row_count(value: Any) -> int | None:
    """The rows that a value would have as a column."""
    has_axes = hasattr(value, "__array__") and getattr(value, "ndim", 1) > 0 and hasattr(value, "__len__")
    return len(value) if has_axes or isinstance(value, list | tuple | range | Ragged) else None


def lengths_in_words(value: Mapping[Any, Any]) -> str:
    return listed(_length_in_words(name, column) for name, column in value.items())


def _length_in_words(name: Any, column: Any) -> str:
    rows = row_count(column)
    return f"{name} is one {type(column).__name__}" if rows is None else f"{name} has {rows:,} rows"


def check_unique(names: Sequence[str], where: str) -> None:
    if len(set(names)) < len(names):
        raise DataError(f"{where}: a column name is repeated among {listed(names)}. Give each column its own name.")


def _chunk_of_rows(rows: list[Any], unpack: bool) -> Chunk:
    chunk = _unpacked(rows) if unpack else chunk_from_rows(rows)
    if not isinstance(rows[0], dict):
        return chunk
    renames: dict[str, str] = {}
    for spellings in alike_keys(chunk).values():
        if not any(has_several(row, spellings) for row in rows):
            renames |= dict.fromkeys(spellings, spellings[0])
    return chunk_from_rows(respelt(rows, renames)) if renames else chunk


def _unpacked(rows: list[Any]) -> Chunk:
    try:
        return chunk_of_attributes(rows)
    except BadRowError as error:
        cure = "Or leave out unpack= to get the rows in the column 'item'."
        raise DataError(f"unpack=True fails at row {error.row:,}: {error} {cure}") from None


def chunk_of_table(value: Any, where: str, unpack: bool = False) -> Chunk:
    """The rows of a DataFrame, a sequence, an array or a dict of equally long columns.

    With `unpack`, rows that are objects give a column for each attribute.
    """
    if _is_series(value) and (value.name is not None or _has_labels(value.index)):
        value = value.to_frame("item" if value.name is None else value.name)
    if is_frame(value):
        if _has_labels(value.index):
            repeats = [name in value and value[name].tolist() == value.index.tolist() for name in value.index.names]
            value = value.reset_index(drop=all(repeats), allow_duplicates=True)
        columns = list(value.items())
    elif isinstance(value, Mapping):
        columns = [*_shared_labels(value, where), *value.items()]
    elif fields := getattr(getattr(value, "dtype", None), "names", None):
        columns = [(name, value[name]) for name in fields]
    elif isinstance(value, Sequence) or value.dtype == object:
        columns = None
    else:
        columns = [("item", value)]
    check_unique([str(name) for name, _ in columns or ()], where)
    try:
        if columns is None:
            return _chunk_of_rows(list(value), unpack) if len(value) else Chunk({})
        return Chunk({str(name): column for name, column in columns})
    except (TypeError, DataError) as error:
        raise DataError(f"{where}: {error}") from error
