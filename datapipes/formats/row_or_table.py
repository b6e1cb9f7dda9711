"""Tell whether a value that was loaded from a pickle or a .pt file is one row, or a table of rows.

`where` starts each message. `unit` is the user's word for what holds one such value: "pickle" or "file".
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from datapipes.errors import DataError, listed
from datapipes.files.splits import split_of
from datapipes.formats.python_tables import is_frame, lengths_in_words, row_count


def is_row(value: Any, alone: bool, where: str, unit: str) -> bool:
    """Raises where it may be either. `alone` says that its file holds nothing else."""
    if isinstance(value, Mapping):
        return _is_record(value, alone, where, unit)
    if isinstance(value, tuple) and alone and any(row_count(item) is not None for item in value):
        raise DataError(
            f"{where}: a tuple of arrays or lists may be columns, rows or one row. Save columns as a dict. "
            f'If its items are rows, pass each="table". {row_hint(unit)}'
        )
    if is_list_or_frame(value):
        return False
    return not alone or row_count(value) is None


def _is_record(value: Mapping[Any, Any], alone: bool, where: str, unit: str) -> bool:
    if getattr(value.get("edge_index"), "ndim", None) == 2:  # a graph with two nodes would pass for two rows
        return True
    if alone:
        _check_not_splits(value, where, unit)
    if _has_one_length(value):
        return False
    if not alone:
        return True
    # Alone in its file, it may as well be columns beside metadata, or records by their ids.
    if all(isinstance(entry, Mapping) for entry in value.values()):
        raise DataError(f"{where}: {why_not_columns(value, unit)}")
    return all(row_count(entry) is None for entry in value.values())


def _has_one_length(value: Mapping[Any, Any]) -> bool:
    lengths = set(map(row_count, value.values()))
    return len(lengths) <= 1 and None not in lengths


def _check_not_splits(value: Mapping[Any, Any], where: str, unit: str) -> None:
    if len(value) > 1 and (are_splits(value) or all(map(_holds_records, value.values()))):
        raise DataError(
            f"{where}: {listed(value)} may be the splits of a data set, or columns. Save each split to a file of its "
            f'own. If they are columns, to be read side by side, pass each="table". {row_hint(unit)}'
        )


def _holds_records(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and isinstance(value[0], Mapping)


def are_splits(names: Iterable[Any]) -> bool:
    splits = [split_of(str(name)) for name in names]
    return len(splits) > 1 and all(splits)


def is_list_or_frame(value: Any) -> bool:
    return isinstance(value, list) or is_frame(value)


def check_is_table(value: Any, where: str, unit: str) -> None:
    if isinstance(value, Mapping):
        if not _has_one_length(value):
            raise DataError(f"{where}: {why_not_columns(value, unit)}")
    elif not is_frame(value) and row_count(value) is None:
        raise DataError(f"{where}: expected rows, but found one {type(value).__name__}. {row_hint(unit)}")


def why_not_columns(value: Mapping[Any, Any], unit: str) -> str:
    return f"a dict of columns needs columns of one length, but {lengths_in_words(value)}. {row_hint(unit)}"


def row_hint(unit: str) -> str:
    return f'If each {unit} is one row, pass each="row".'
