"""From the windows of a worker's lanes to its batches."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from datapipes.batching.batcher import Batcher, Picked
from datapipes.chunk.chunk import Chunk, slice_chunk, slice_chunks
from datapipes.chunk.widening import Widener
from datapipes.collate.collator import Batches
from datapipes.plan.spans import edges_of
from datapipes.plan.workload import Portion, Workload
from datapipes.rows.chunking import FIRST_ROWS, in_chunks, in_turns
from datapipes.rows.rows import Take
from datapipes.timing import SHUFFLING, Clock

GATHERING = "shuffling and gathering rows"


@dataclass(frozen=True)
class Window:
    """A worker's rows of one window, in memory and not yet mapped."""

    lane: int  # among those of the rank
    portion: Portion
    picked: Picked
    take: Take
    first_rows: int = FIRST_ROWS  # of its first chunk
    clock: Clock = field(default_factory=Clock)

    def __len__(self) -> int:
        return len(self.picked.picks.rows)

    def mapped(self) -> Iterator[Chunk]:
        """The rows that the worker has yet to deliver, in order."""
        return (chunk for chunk, _ in self.mapped_or_skipped() if len(chunk))

    def mapped_or_skipped(self) -> Iterator[tuple[Chunk, np.ndarray]]:
        """With each chunk, for each row that was due: whether it is there, or a map has skipped it."""
        visit = self.portion.visit
        turn_edges = self.portion.turn_edges
        if turn_edges is None:
            chunks = in_chunks(self.take, len(self), visit.ends, visit.done, self.first_rows)
        else:
            chunks = in_turns(self.take, turn_edges, visit.done)
        for rows, taken in self.clock.timing_each(chunks, GATHERING, SHUFFLING):
            kept = np.ones(len(rows), bool) if taken.kept is None else np.isin(np.arange(len(rows)), taken.kept)
            done = max(visit.done - rows[0], 0)
            yield slice_chunk(taken.chunk, int(kept[:done].sum()), len(taken.chunk)), kept[done:]


def by_lane(windows: Iterator[Window], lanes: Iterable[int]) -> dict[int, Iterator[Window]]:
    """Each lane's windows. They come in about the order in which they are needed, so few have to wait."""
    waiting: dict[int, deque[Window]] = {lane: deque() for lane in lanes}

    def fetch() -> bool:
        if (window := next(windows, None)) is not None:
            waiting[window.lane].append(window)
        return window is not None

    def of_lane(lane: int) -> Iterator[Window]:
        while waiting[lane] or fetch():
            if waiting[lane]:
                yield waiting[lane].popleft()

    return {lane: of_lane(lane) for lane in waiting}


def by_first_step(lanes: Mapping[int, Iterator[Batches]], workload: Workload, step: int) -> Iterator[Batches]:
    """The batches of several lanes from `step` on. Only the lane whose turn it is maps rows."""
    due = sorted((workload.batches_before(step, lane) * workload.lanes + lane, lane) for lane in lanes)  # so a heap
    while due:
        _, lane = heapq.heappop(due)
        if (batches := next(lanes[lane], None)) is not None:
            heapq.heappush(due, (int(batches.steps[-1]) + workload.lanes, lane))
            yield batches


def lane_batches(
    windows: Iterable[Window], batcher: Batcher, widener: Widener, masked: bool
) -> Generator[Batches, None, None]:
    """Map rows, and pass on the batches that each chunk completes. With `masked`, repeats are marked.

    Rows past a window's last whole batch stay held, and begin the first batch of the next window.
    """
    held: list[Chunk] = []
    kept = np.zeros(0, bool)  # for each row that was due there
    for window in windows:
        visit = window.portion.visit
        first = visit.done - len(kept)  # of the held rows, among the window's
        for chunk, kept_here in window.mapped_or_skipped():
            held += [widener.widen(chunk)] if len(chunk) else []
            kept = np.concatenate([kept, kept_here])
            which = slice(*visit.ends.searchsorted([first, first + len(kept)], "right"))
            ends = visit.ends[which]
            if not len(ends):
                continue
            last = int(ends[-1])
            in_batches = kept[: last - first]
            real = (np.arange(first, last) < len(window) - visit.repeats)[in_batches] if masked else None
            edges = np.append(first, ends) - first
            edges = edges if in_batches.all() else edges_of(in_batches)[edges]
            chunks = slice_chunks(held, 0, edges[-1])
            held = slice_chunks(held, edges[-1], len(kept))
            kept = kept[last - first :]
            first = last
            widths = batcher.widths(chunks, window.picked, visit, which, in_batches)
            yield Batches(chunks, edges, window.portion.steps[which], real, widths, batcher.axes)
        del window  # before the next one is asked for
