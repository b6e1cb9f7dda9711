"""The index of a DataFrame, as pandas saves it in Parquet and Arrow files."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pyarrow as pa

from datapipes.files.file import File
from datapipes.formats.kinds import Kinds

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def range_indexes(schema: pa.Schema, rows: int) -> dict[str, range]:
    """pandas saves an index of evenly spaced whole numbers in its metadata alone."""
    found = {
        str(each["name"]): range(each["start"], each["stop"], each["step"])
        for each in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(each, dict) and each["kind"] == "range" and each["name"] is not None
    }
    # A table that was cut or joined in Arrow keeps metadata that no longer fits. pandas ignores that too.
    return {name: values for name, values in found.items() if len(values) == rows and name not in schema.names}


def without_partial_indexes(files: Sequence[File], kinds: Sequence[Kinds], notices: list[str]) -> list[Kinds]:
    """pandas saves an unnamed index only where it is not a plain range, so files of one table differ in it."""
    indexes = {n: file for file, own in zip(files, kinds, strict=True) for n in own if _PANDAS_INDEX.fullmatch(n)}
    partial = {name: file for name, file in indexes.items() if not all(name in own for own in kinds)}
    notices += [
        f"{file.path}: the pandas index {name!r} is left out, since other files lack it. "
        "Pass columns= to choose the columns yourself."
        for name, file in partial.items()
    ]
    return [{name: kind for name, kind in own.items() if name not in partial} for own in kinds]
