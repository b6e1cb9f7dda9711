"""Cut one lane's windows into groups of batches, while a thread prepares the next window."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, take_chunk
from datapipes.chunk.ragged import offsets_of
from datapipes.collate.group import BatchGroup
from datapipes.collate.padded import PadCollator
from datapipes.plan.windows import Picks
from datapipes.threads import ahead

GROUP_BYTES = 4 << 20
_GROUP_BATCHES = 256


@dataclass
class Window:
    chunks: list[Chunk]
    picks: Picks
    widths: dict[str, np.ndarray]  # [batches] for the columns that are padded to a set width


def lane_groups(windows: Generator[Window, None, None], pad_value: Any) -> Generator[BatchGroup, None, None]:
    with closing(ahead(_tables(windows, pad_value), 1)) as tables:
        for table, picks, widths in tables:
            edges = np.concatenate([[0], picks.ends])
            per_group = min(max(GROUP_BYTES * len(picks.ends) // (table.row_bytes * int(edges[-1])), 1), _GROUP_BATCHES)
            for first in range(0, len(picks.ends), per_group):
                own = edges[first : first + per_group + 1]
                rows = slice(own[0], own[-1])
                real = None if picks.real is None else picks.real[rows]
                tops = {name: width[first : first + per_group] for name, width in widths.items()}
                yield table.group(picks.rows[rows], own - own[0], real, tops)
            del table, picks  # before the next window is asked for


def _tables(
    windows: Generator[Window, None, None], pad_value: Any
) -> Generator[tuple[PadCollator, Picks, dict[str, np.ndarray]], None, None]:
    """Join each window's chunks. Rows that begin a batch which the next window fills move on to that window."""
    carried: list[Chunk] = []
    with closing(windows):
        for window in windows:
            chunks, picks = [chunk for chunk in window.chunks if len(chunk)], window.picks
            window.chunks.clear()
            used = int(picks.ends[-1]) if len(picks.ends) else 0
            rest = _rows_of(chunks, picks.rows[used:])
            if not used:
                carried += rest
                continue
            if count := sum(map(len, carried)):
                rows = np.concatenate([sum(map(len, chunks)) + np.arange(count), picks.rows])
                real = None if picks.real is None else np.concatenate([np.ones(count, bool), picks.real])
                picks = Picks(rows, picks.ends + count, real)
            ready = [(PadCollator(chunks + carried, pad_value), picks, window.widths)]
            chunks, carried = [], rest
            yield ready.pop()


def _rows_of(chunks: list[Chunk], rows: np.ndarray) -> list[Chunk]:
    """Copies of a few rows, in the order of the chunks."""
    edges = offsets_of([len(chunk) for chunk in chunks])
    picked = [rows[(rows >= start) & (rows < stop)] - start for start, stop in pairwise(edges)] if len(rows) else []
    return [take_chunk(chunk, own) for chunk, own in zip(chunks, picked, strict=False) if len(own)]
