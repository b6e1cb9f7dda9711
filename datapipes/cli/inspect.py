"""Show rows, columns, types and sample rows; for a store, its sizes too."""

from __future__ import annotations

import argparse
import math
from dataclasses import asdict
from typing import Any

import numpy as np

from datapipes.chunk.chunk import columns_of
from datapipes.chunk.columns import describe
from datapipes.chunk.convert import to_python
from datapipes.cli.output import Result, counted, in_units, shown, store_text
from datapipes.cli.source import add_source_arguments, first_rows, pipe_of, source_of
from datapipes.store.reader import StoreSource
from datapipes.store.report import report_on
from datapipes.text_table import table

_SAMPLE_ROWS = 5
_CELL_WIDTH = 28
_MOST_ITEMS = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> Result:
    source = source_of(pipe_of(args))
    index = source.index()
    chunk = first_rows(source, _SAMPLE_ROWS)
    types = {name: describe(column) for name, column in columns_of(chunk).items()}
    cells = {name: _cells(column, chunk[name]) for name, column in columns_of(chunk).items()}
    rows = int(index.sizes.rows.sum())
    nbytes = sum(file.size for file in index.files)
    facts: dict[str, Any] = {
        "files": len(index.files),
        "bytes": nbytes,
        "rows": rows,
        "columns": [{"name": name, "type": kind} for name, kind in types.items()],
        "sample": [{name: values[row] for name, values in cells.items()} for row in range(len(chunk))],
    }
    parts = [
        f"{counted(rows, 'row')} in {counted(len(index.files), 'file')} ({in_units(nbytes)})",
        table(["column", "type"], [[shown(name), shown(kind)] for name, kind in types.items()]),
        table(
            ["row", *map(shown, types)],
            [[number, *map(_short, row.values())] for number, row in enumerate(facts["sample"])],
        ),
    ]
    if isinstance(source, StoreSource) and not source.others:
        report = report_on(source.folder, source.folder.required_manifest())
        facts["store"] = asdict(report)
        parts.append(store_text(report))
    return Result(facts, "\n\n".join(parts))


def _cells(column: Any, values: np.ndarray) -> list[Any]:
    """Arrow's own values where there are any, since NumPy turns whole numbers with nulls into floats."""
    return [_plain(value) for value in (to_python(column) if hasattr(column, "to_pylist") else values)]


def _plain(value: Any) -> Any:
    """A value as JSON can hold it. What is bulky is only described."""
    if isinstance(value, np.ndarray) and value.size > _MOST_ITEMS:
        return f"<{value.dtype} {list(value.shape)}>"
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "mM":
            return str(value)
        value = value.tolist()
    if isinstance(value, bytes):
        return f"<{counted(len(value), 'byte')}>"
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    finite = isinstance(value, float) and math.isfinite(value)
    return value if finite or value is None or isinstance(value, int | str) else str(value)


def _short(value: Any) -> str:
    """Cut in the middle, since paths differ at their end."""
    text = "null" if value is None else str(value)
    half = _CELL_WIDTH // 2 - 2
    return shown(text if len(text) <= _CELL_WIDTH else f"{text[:half]}...{text[-half:]}")
