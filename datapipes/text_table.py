"""Tables for reports that are printed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from datapipes.errors import printable


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lines for a report, with the first column on the left and the others on the right."""
    lines = [list(map(_cell, row)) for row in (header, *rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in lines)


def _cell(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else printable(str(value))
