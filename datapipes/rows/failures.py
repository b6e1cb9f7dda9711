"""Find the rows on which a map fails, and leave them out."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from datapipes.chunk.chunk import Chunk, concat_chunks, good_row_numbers, slice_chunk
from datapipes.chunk.objects import object_columns, with_own_objects
from datapipes.errors import add_note, warn
from datapipes.rows.transform import Applied, MapContext, Transform

_MOST_IN_A_ROW = 1000


class _FailedError(Exception):
    """Tells an error of the user's function from one about its result."""


@contextmanager
def as_failure() -> Iterator[None]:
    try:
        yield
    except (MemoryError, ImportError):  # no fault of a row
        raise
    except Exception as error:
        raise _FailedError(error) from None


def skip_failures(applied: Applied, mapped: Callable[[Chunk], Chunk], map: Transform, context: MapContext) -> None:
    """Stretches that fail are halved, down to single rows."""
    chunk = applied.chunk
    most = min(_MOST_IN_A_ROW, context.index.row_edges[-1] if context.index else math.inf)
    parts = []
    errors: dict[int, Exception] = {}
    stretches = [(0, len(chunk))]
    while stretches:
        start, stop = stretches.pop()
        rows = slice_chunk(chunk, start, stop)
        try:
            parts.append(mapped(with_own_objects(rows, True) if object_columns(rows) else rows))
            context.failures[id(map)] = 0
        except _FailedError as failure:
            if stop - start > 1:
                middle = (start + stop) // 2
                stretches += [(middle, stop), (start, middle)]
                continue
            errors[start] = error = failure.args[0]
            context.failures[id(map)] = context.failures.get(id(map), 0) + 1
            if context.failures[id(map)] >= most:
                add_note(
                    error,
                    f'{map} has failed on {most:,} rows in a row, which on_error="skip" does not excuse. If these rows '
                    "are bad, leave them out with a vectorized_filter before it.",
                )
                raise error from error.__cause__
            error.__traceback__ = error.__traceback__ if len(errors) == 1 else None  # which holds on to the rows
    if errors:
        _leave_out(applied, errors, map, context)
    elif len(parts) > 1:
        warn(f'{map} has failed on a chunk but on none of its rows, which is slow. To see why, pass on_error="raise".')
    if parts:
        applied.chunk = concat_chunks(parts)


def _leave_out(applied: Applied, errors: dict[int, Exception], map: Transform, context: MapContext) -> None:
    bad = np.array(list(errors))
    error = errors[bad[0]]
    numbers = good_row_numbers(applied.chunk)[bad]
    place = context.index.describe_rows(numbers) if context.index else f"a stream, from row {numbers[0]} on"
    warn(f'{map} fails on {place}. on_error="skip" leaves out {len(bad):,} row(s). {type(error).__name__}: {error}')
    applied.failed.append((applied.rows[bad], error))
    applied.keep(np.setdiff1d(np.arange(len(applied.chunk)), bad))
