"""The option `types=` of tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.errors import DataError, listed
from datapipes.files.file import File
from datapipes.formats.base import find_columns

_ALIASES = {
    "str": "string",
    "text": "string",
    "int": "int64",
    "float": "float64",
    "bytes": "binary",
    "date": "date32",
    "datetime": "timestamp[us]",
    "timestamp": "timestamp[us]",
}


def arrow_type(declared: Any) -> pa.DataType:
    """A type as users give it: `str`, `float`, a NumPy or torch dtype or its name, or an Arrow type."""
    if isinstance(declared, pa.DataType):
        return declared
    if type(declared).__module__ == "torch":
        declared = str(declared).removeprefix("torch.")
    name = str(getattr(declared, "__name__", declared))
    with suppress(ValueError):
        return pa.type_for_alias(_ALIASES.get(name, name))
    if declared is not None:  # which NumPy takes for float64
        with suppress(TypeError, pa.ArrowException):
            return pa.from_numpy_dtype(np.dtype(declared))
    raise ValueError(
        f'types= takes str, int, float, bool, "date", "datetime", a dtype such as "float32", '
        f"or an Arrow type, got {declared!r}."
    )


def type_of_text(declared: Any) -> pa.DataType:
    """A type as users give it, for values that a file spells out. Arrow cannot parse text into every type."""
    kind = arrow_type(declared)
    try:
        pa.nulls(1, pa.string()).cast(kind)
    except pa.ArrowNotImplementedError:
        raise ValueError(
            f"types= asks for {kind}, which cannot be parsed from text. Pass str, and convert the column in a map."
        ) from None
    return kind


class TypeOption:
    """A type for some columns, or one for all. `parse` checks a type as the user gave it."""

    def __init__(self, types: Any, parse: Callable[[Any], Any] = arrow_type) -> None:
        is_by_name = isinstance(types, Mapping)
        self.by_name = {name: parse(kind) for name, kind in types.items()} if is_by_name else {}
        self.for_all = None if is_by_name or types is None else parse(types)
        for name in self.by_name:
            if not isinstance(name, str):
                raise TypeError(f"types= goes by the names of columns, got the key {name!r}.")

    def __bool__(self) -> bool:
        return bool(self.by_name) or self.for_all is not None

    def identity(self) -> tuple[Any, ...]:
        return sorted((name, str(kind)) for name, kind in self.by_name.items()), str(self.for_all)

    def of_columns(self, names: Iterable[str]) -> dict[str, Any]:
        """The types of those columns that have one. An exact spelling goes before a loose one."""
        if not self.by_name:
            return {} if self.for_all is None else dict.fromkeys(names, self.for_all)
        names = list(names)
        places = zip(find_columns(list(self.by_name), names), self.by_name.values(), strict=True)
        return {names[place]: self.by_name.get(names[place], kind) for place, kind in places if place is not None}

    def check_names(self, file: File, name_lists: Sequence[Iterable[str]], noun: str = "columns") -> None:
        """Some file must have each column that is named. The first list is that of `file`."""
        if not self.by_name:
            return
        distinct = dict.fromkeys(map(tuple, name_lists))
        places = [find_columns(list(self.by_name), names) for names in distinct]  # [distinct, types]
        for name, *found in zip(self.by_name, *places, strict=True):
            if set(found) == {None}:
                known = listed(filter(None, name_lists[0]))
                raise DataError(f"{file.path}: types= names {name!r}, but the {noun} are {known}. Correct it.")
