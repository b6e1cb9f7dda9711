"""A Parquet file's points of entry: the blocks that a plan sees, and how their rows are read.

The entries are by row group, for those that are read by page: its `packed` pages, and the `stops` of its runs.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.files.file import File
from datapipes.formats import base
from datapipes.formats.base import JOINED, NBYTES, START, STOP, Entered
from datapipes.formats.columnar import WHOLE_BLOCKS, batch_cursor
from datapipes.formats.cursors import Cursors
from datapipes.formats.parquet.entering import read_pages
from datapipes.formats.parquet.finding import find_pages
from datapipes.formats.parquet.footer import Footer, recent_footer
from datapipes.formats.parquet.groups import stream_groups
from datapipes.formats.parquet.pages import packed, unpacked
from datapipes.formats.parquet.runs import Run, blocks_of, runs_of
from datapipes.formats.part import Part


def stored_names(footer: Footer, detail: Any) -> list[str]:
    """The wanted columns that have pages."""
    unstored = footer.pandas_ranges.keys() | detail["constants"].keys()
    return [name for name in detail["names"] if name not in unstored]


def entered_blocks(
    file: File, detail: Any, blocks: np.ndarray, least_walked_bytes: int, streamed_bytes: Callable[[int], int]
) -> Entered:
    """`streamed_bytes` gives the memory of a cursor that reads a run of that weight from its start."""
    scanned_runs = np.split(blocks, np.flatnonzero(blocks[:, JOINED] == 0)[1:])
    may_cut = bool(detail.get("names")) and not detail["far"]
    long_runs = [run for run in scanned_runs if may_cut and len(run) > 1]
    paged, entries = _by_page(file, detail, long_runs, least_walked_bytes) if long_runs else ({}, {})
    table = []  # [blocks, 6] as `blocks_of` gives them
    for scanned in scanned_runs:
        start = int(scanned[0, START])
        nbytes = int(scanned[:, NBYTES].sum())
        if start in paged:
            table += [block for run in paged[start] for block in blocks_of(run, start)]
        elif len(scanned) > 1:
            table += [[*block, streamed_bytes(nbytes)] for block in scanned.tolist()]
        elif may_cut and nbytes > 2 * base.BLOCK_BYTES:
            table += blocks_of(Run(0, int(scanned[0, STOP]) - start, nbytes, nbytes), start)
        else:
            table.append([*scanned[0].tolist(), 0])
    found = np.array(table, np.int64)
    return Entered(found[:, :-1], found[:, -1], entries)


def _by_page(
    file: File, detail: Any, scanned_runs: Sequence[np.ndarray], least_walked_bytes: int
) -> tuple[dict[int, list[Run]], dict[str, Any]]:
    """The runs that take the place of each scanned one, by its first row, and their entries. Each is one row group."""
    footer = recent_footer(file)
    names = stored_names(footer, detail)
    leaves = footer.leaves(names)
    weights = {bisect_right(footer.edges, run[0, START]) - 1: int(run[:, NBYTES].sum()) for run in scanned_runs}
    groups = list(weights) if leaves else []
    paged = {}
    entries = {}
    for group, pages in find_pages(file, footer, names, groups, least_walked_bytes).items():
        if runs := runs_of(footer, group, leaves, pages, weights[group]):
            paged[footer.edges[group]] = runs
            entries[str(group)] = packed(pages) | {"stops": np.array([run.stop for run in runs])}
    return paged, entries


def entered_batches(
    part: Part, footer: Footer, groups: Sequence[int], leaves: Sequence[int], cursors: Cursors
) -> list[pa.RecordBatch]:
    """The rows of a part, whose blocks are those of `entered_blocks`."""
    is_paged = str(groups[0]) in part.entries
    first_row = part.start if is_paged else footer.edges[groups[0]]
    batches = _batches(part, footer, groups, leaves)
    # However long its run is, a cursor that starts at any page may be closed when memory is short.
    kept_as = replace(part, run_bytes=0) if is_paged else part
    return cursors.read(kept_as, lambda: batch_cursor(batches, first_row))


def _batches(
    part: Part, footer: Footer, groups: Sequence[int], leaves: Sequence[int]
) -> Generator[pa.RecordBatch, None, None]:
    """Up to the end of the part's last run. Only a request for a remote file takes in more than one."""
    file = part.file
    for group in groups:
        if entry := part.entries.get(str(group)):
            first = footer.edges[group]
            stops = entry["stops"]
            last_run = min(stops.searchsorted(part.stop - first), len(stops) - 1)
            wanted = range(max(part.start - first, 0), stops[last_run])
            pages = dict(zip(leaves, unpacked(entry), strict=True))
            yield from read_pages(file, footer, group, pages, wanted, at_once=base.is_short_run(part.run_bytes))
        elif part.run_bytes <= WHOLE_BLOCKS * base.BLOCK_BYTES:
            yield from list(stream_groups(file, footer, [group], leaves, []))  # its rows take less than its stream
        else:
            yield from stream_groups(file, footer, [group], leaves, [])
