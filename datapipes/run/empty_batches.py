"""Keep the ranks' steps even where a map has skipped all the rows of a batch."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from datapipes.chunk.chunk import detached, slice_chunks
from datapipes.collate.collator import Batches
from datapipes.errors import DataError

_MOST_IN_A_ROW = 100


def without_empty_batches(lane: Iterable[Batches], any_batch: Callable[[], Batches]) -> Generator[Batches, None, None]:
    """An empty batch repeats the one before it, as no real rows.

    Those at a lane's start repeat its first good one, or `any_batch` if it has none.
    """
    spare: Batches | None = None
    waiting: list[np.ndarray] = []  # the steps of empty batches
    in_a_row = 0
    for batches in lane:
        is_empty = np.diff(batches.edges) == 0
        for start, stop in pairwise(
            np.flatnonzero(np.diff(is_empty, prepend=~is_empty[0], append=~is_empty[-1])).tolist()
        ):
            if is_empty[start]:
                waiting += list(batches.steps[start:stop, None])
                if (in_a_row := in_a_row + stop - start) >= _MOST_IN_A_ROW:
                    raise _all_skipped(in_a_row)
            elif spare is None:
                spare = _between(batches, start, start + 1)
            while waiting and spare is not None:
                yield _repeated(spare, waiting.pop(0))
            if not is_empty[start]:
                in_a_row = 0
                last = _between(batches, stop - 1, stop)
                spare = replace(last, chunks=list(map(detached, last.chunks)))  # the user may edit the batch
                yield _between(batches, start, stop)
    for steps in waiting:
        spare = spare or any_batch()
        yield _repeated(spare, steps)


def _repeated(batch: Batches, steps: np.ndarray) -> Batches:
    return replace(batch, chunks=list(map(detached, batch.chunks)), steps=steps, real=np.zeros(batch.edges[-1], bool))


def _between(batches: Batches, start: int, stop: int) -> Batches:
    first, last = batches.edges[[start, stop]].tolist()
    real = None if batches.real is None else batches.real[first:last]
    widths = {name: width[start:stop] for name, width in batches.widths.items()}
    edges = batches.edges[start : stop + 1] - first
    return Batches(
        slice_chunks(batches.chunks, first, last), edges, batches.steps[start:stop], real, widths, batches.axes
    )


def _all_skipped(batches: int) -> DataError:
    return DataError(
        f'A map with on_error="skip" has failed on every row of {batches:,} batch(es) in a row. The warnings name the '
        "rows and the errors. Mend the map, or leave those rows out with vectorized_filter."
    )
