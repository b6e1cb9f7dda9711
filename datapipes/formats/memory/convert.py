"""Turn what the user holds in memory into columns."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from datapipes.chunk.chunk import columns_of
from datapipes.chunk.convert import Column, is_bytes, is_text
from datapipes.errors import DataError, listed
from datapipes.formats.arrow_arrays import joined
from datapipes.formats.kinds import conform, kind_of
from datapipes.formats.pandas_index import named_ranges, range_indexes
from datapipes.formats.python_tables import check_unique, chunk_of_table, is_frame, lengths_in_words, row_count
from datapipes.formats.typed_arrays import column_of_array

_WHERE = "from_table"
_MOST_MAPPED_BYTES = 1 << 30  # of a data set on disk. A larger one is better read from there.
_SAVE = "and read that with dp.shard_files(path).batched_parse_arrow()"


def columns_from(data: Any) -> dict[str, Column]:
    """They may share memory with `data`."""
    if _is_dataset(data):
        data = _table_of_dataset(data)
    if is_frame(data) or _is_structured_array(data):
        columns = _from_python(data)
    elif isinstance(data, Mapping):
        columns = _from_mapping(data)
    elif isinstance(data, list | tuple):
        columns = _from_python(_records(data))
    elif hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):  # one column has none
        columns = _from_arrow_table(pa.table(data))
    else:
        raise TypeError(
            "from_table takes a list of dicts, a dict of columns, a DataFrame or an Arrow table, "
            f"got {type(data).__name__}. {_cure(data)}"
        )
    if not columns or not len(next(iter(columns.values()))):
        raise DataError(f"from_table needs at least one row and one column, but this {type(data).__name__} is empty.")
    return columns


def _is_structured_array(data: Any) -> bool:
    fields = getattr(getattr(data, "dtype", None), "names", None)
    return bool(fields) and row_count(data) is not None


def _cure(data: Any) -> str:
    if isinstance(data, str | os.PathLike):
        return "To read files, use dp.shard_files(path).batched_parse()."
    if row_count(data) is not None:
        return 'Name the column, as in from_table({"x": values}).'
    return "If it gives dicts, pass list(data)."


def _records(rows: list[Any] | tuple[Any, ...]) -> list[Any]:
    kinds = set(map(type, rows))
    if all(issubclass(kind, Mapping) for kind in kinds):
        check_unique(list(map(str, set().union(*rows))), _WHERE)
        return list(rows if kinds == {dict} else map(dict, rows))
    number, row = next((number, row) for number, row in enumerate(rows) if not isinstance(row, Mapping))
    cure = 'For one column of such values, pass {"item": rows}.'
    if number:
        cure = "Make it a dict, or leave it out."
    elif isinstance(row, tuple | list):
        cure = f'Name the fields, as in [dict(zip(["x", "y"], row)) for row in rows]. {cure}'
    elif isinstance(row, str | os.PathLike):
        cure += " To read files, use dp.shard_files(paths).batched_parse()."
    raise TypeError(f"from_table needs each row of a list to be a dict, but row {number:,} is {row!r:.80}. {cure}")


def _from_mapping(data: Mapping[Any, Any]) -> dict[str, Column]:
    if data and all(map(_is_dataset, data.values())):
        raise TypeError(f"from_table got the splits {listed(data)}. Pass one, as in data[{next(iter(data))!r}].")
    data = {name: list(values) if _is_lazy_column(values) else values for name, values in data.items()}
    lengths = set(map(row_count, data.values()))
    if None in lengths or len(lengths) > 1:
        found = lengths_in_words(data)
        raise DataError(
            f"from_table needs columns of one length, but {found}. Give each a list or an array of all rows."
        )
    check_unique(list(map(str, data)), _WHERE)
    in_arrow = {name for name in data if isinstance(data[name], pa.Array | pa.ChunkedArray)}
    columns = _from_python({name: data[name] for name in data if name not in in_arrow})
    columns |= {str(name): _from_arrow(name, data[name]) for name in data if name in in_arrow}
    given = {str(name): columns.pop(str(name)) for name in data}
    return columns | given  # what is left comes from the index of the pandas Series among the values


def _is_lazy_column(values: Any) -> bool:
    """Such as `dataset["text"]` of `datasets`."""
    return isinstance(values, Sequence) and not isinstance(values, str | bytes | bytearray | list | tuple | range)


def _from_python(data: Any) -> dict[str, Column]:
    """As from a pickle of the same object: rows that all have one shape make an array of that shape."""
    try:
        columns = columns_of(chunk_of_table(data, _WHERE))
    except UnicodeEncodeError as error:
        raise DataError(
            f"{_WHERE}: the text {error.object!a:.80} is not valid Unicode ({error.reason}). "
            'Mend it, as with text.encode(errors="replace").decode().'
        ) from None
    return {
        name: _from_arrow(name, rows) if isinstance(rows, pa.Array) else conform(rows, kind_of(rows, lists=False))
        for name, rows in columns.items()
    }


def _from_arrow_table(table: pa.Table) -> dict[str, Column]:
    check_unique(table.column_names, _WHERE)
    columns = {name: _from_arrow(name, table[name]) for name in table.column_names}
    return columns | _from_python(named_ranges(range_indexes(table.schema, len(table))))


def _from_arrow(name: str, values: pa.Array | pa.ChunkedArray) -> Column:
    if (is_text(values.type) or is_bytes(values.type)) and values.nbytes >= 2**31:
        values = values.cast(pa.large_string() if is_text(values.type) else pa.large_binary())
    arrays = (values.chunks or [pa.nulls(0)]) if isinstance(values, pa.ChunkedArray) else [values]
    try:
        return column_of_array(joined(arrays))
    except DataError as error:
        raise DataError(f"{_WHERE}: Column {name!r}: {error}.") from None
    except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:
        raise DataError(
            f"{_WHERE}: column {name!r} does not fit into one array ({error}). "
            f"Save the table as an Arrow file, {_SAVE}."
        ) from error


def _is_dataset(data: Any) -> bool:
    """Of the `datasets` library."""
    return hasattr(data, "cache_files") and hasattr(data, "features")


def _table_of_dataset(data: Any) -> pa.Table:
    """With its selection and order of rows."""
    if data.format["type"] == "custom":
        raise TypeError(
            "from_table takes the stored values of a Dataset, and would not run its transform. "
            "Pass data.with_format(None), and give the transform to vectorized_map."
        )
    nbytes = data.data.nbytes * len(data) // max(data.data.num_rows, 1)
    if data.cache_files and nbytes > _MOST_MAPPED_BYTES:
        raise ValueError(
            f"This Dataset lies on disk, and from_table would copy its {nbytes / 1e9:.1f} GB into memory. "
            f"Call its save_to_disk(path), {_SAVE}."
        )
    table = data.with_format("arrow")[:]
    return table if data.format["output_all_columns"] else table.select(data.format["columns"])
