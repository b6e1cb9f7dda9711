"""Settle each CSV column's type over all its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.errors import DataError
from datapipes.formats.csv.cells import Cell, classify

# For one column of one file: {"plain": bool, "<CELL>": [count, first line, first value], ...}
Tally = dict[str, Any]
_LABELS = [kind.name for kind in Cell]


def arrow_type(declared: Any) -> pa.DataType:
    """A type as users give it: `str`, `float`, a NumPy or torch dtype or its name, or an Arrow type."""
    if isinstance(declared, pa.DataType):
        return declared
    if type(declared).__module__ == "torch":
        declared = str(declared).removeprefix("torch.")
    names = {"str": "string", "text": "string", "int": "int64", "float": "float64", "bytes": "binary"}
    names |= {"date": "date32", "datetime": "timestamp[us]", "timestamp": "timestamp[us]"}
    name = str(getattr(declared, "__name__", declared))
    try:
        return pa.type_for_alias(names.get(name, name))
    except ValueError:
        try:
            return pa.from_numpy_dtype(np.dtype(declared))
        except (TypeError, pa.ArrowException):
            raise ValueError(
                f'types= takes str, int, float, bool, "date", "datetime", a dtype such as "float32", '
                f"or an Arrow type, got {declared!r}."
            ) from None


def count_cells(tally: Tally, cells: pa.Array, decimal: str, line_of: Callable[[int], int], known: Cell | None) -> None:
    """`known` is what all the cells are, if they have been found to be plain numbers."""
    kinds, plain = classify(cells, decimal) if known is None else (np.full(len(cells), known, np.uint8), True)
    tally["plain"] = tally.get("plain", True) and plain
    for kind, count in enumerate(np.bincount(kinds).tolist()):
        if count and Cell(kind).name not in tally:
            first = int(np.argmax(kinds == kind))
            tally[Cell(kind).name] = [0, line_of(first), cells[first].as_py()[:60]]
        if count:
            tally[Cell(kind).name][0] += count


def count_cells_by_file(
    tallies: Sequence[Tally], cells: pa.Array, decimal: str, files: np.ndarray, lines: np.ndarray
) -> None:
    """Fill a new tally for each file. `files` and `lines` say where each cell stands."""
    kinds, plain = classify(cells, decimal)
    whole = np.asarray(pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-")))
    kinds[whole & (kinds == Cell.FLOAT)] = Cell.INT  # a fraction in one file says nothing of the others
    _, firsts, counts = np.unique(files * len(Cell) + kinds, return_index=True, return_counts=True)
    found = (files[firsts].tolist(), kinds[firsts].tolist(), counts.tolist(), lines[firsts].tolist())
    for file, kind, count, line, value in zip(*found, cells.take(firsts).to_pylist(), strict=True):
        tallies[file].update({"plain": plain, _LABELS[kind]: [count, line, value[:60]]})


def settle_type(name: str, tallies: Iterable[tuple[str, Tally]], decimal: str, notices: list[str]) -> tuple[str, bool]:
    """A column's type, and whether Arrow's CSV reader can produce it directly."""
    counts = dict.fromkeys(Cell, 0)
    firsts: dict[Cell, str] = {}  # in the order of the files
    plain = True
    for path, tally in tallies:
        plain &= tally["plain"]
        for label in sorted(tally.keys() - {"plain"}, key=lambda label: tally[label][1]):
            count, line, value = tally[label]
            counts[kind := Cell[label]] += count
            if kind not in firsts:
                firsts[kind] = f"{path}, line {line:,}: column {name!r} holds {value!r}"
    numbers = counts[Cell.INT] + counts[Cell.HUGE] + counts[Cell.FLOAT]
    as_text = f"types={{{name!r}: str}}"
    if counts[Cell.OTHER_DECIMAL] and not (counts[Cell.WORD] or counts[Cell.CODE] or counts[Cell.BOOL]):
        other = "," if decimal == "." else "."
        raise DataError(
            f'{firsts[Cell.OTHER_DECIMAL]}, but the decimal mark is "{decimal}". If it is a number with a decimal '
            f'mark, pass decimal="{other}". If the mark separates thousands, or this is text, pass {as_text}.'
        )
    if counts[Cell.CODE]:
        return "string", True
    odd = [Cell.WORD, Cell.STYLED, Cell.OTHER_DECIMAL] + ([Cell.BOOL] if numbers else [])
    if any(counts[kind] for kind in odd):
        if numbers + counts[Cell.STYLED] + counts[Cell.OTHER_DECIMAL] >= counts[Cell.WORD] + counts[Cell.BOOL]:
            first = next(place for kind, place in firsts.items() if kind in odd)
            notices.append(
                f"{first}, which is not a plain number, so the whole column is read as text. Pass {as_text} if it is "
                f'text, or types={{{name!r}: float}} with on_error="skip" to leave such rows out.'
            )
        return "string", True
    if counts[Cell.BOOL] and not counts[Cell.INFINITE]:
        return "bool" if not counts[Cell.MISSING] else "bool?", plain
    if not numbers:
        return "string", True
    floating = next((p for kind, p in firsts.items() if kind in (Cell.FLOAT, Cell.MISSING, Cell.INFINITE)), None)
    if floating and counts[Cell.HUGE]:
        raise DataError(
            f"{firsts[Cell.HUGE]}, which a float cannot hold, but the column must be one of floats ({floating}). "
            f"Pass {as_text}, or types={{{name!r}: float}} to accept the rounding."
        )
    return "double" if floating else "int64", plain
