"""Cached skips the mapped rows, which keep a small summary of each block."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from datapipes.dataset.transforms import Applied, Transform, apply_transforms
from datapipes.errors import DataError, listed
from datapipes.files import cache
from datapipes.functions.fingerprint import fingerprint
from datapipes.index.build import format_key
from datapipes.index.source import Source, SourceReader
from datapipes.plan.buckets import Census, cells_of
from datapipes.plan.hashing import Use, key
from datapipes.plan.spans import edges_of
from datapipes.ranks.sharing import Task, share
from datapipes.threads import cores

TASK_BYTES = 64 << 20
RECHECK_BYTES = 32 << 20
_rebuilds: Counter[str] = Counter()
_Pieces = Iterator[tuple[np.ndarray, Applied]]


def rows_key(source: Source, steps: Sequence[Transform]) -> str:
    """Changes with the files, the way they are parsed, and the steps."""
    index = source.index()
    paths = [file.path for file in index.files] if source.origin or "path" in index.columns else None
    return cache.digest(
        format_key(source.format), index.fingerprint, index.blocks, index.columns, paths, fingerprint(steps)
    )


class Survey:
    """Of a source's rows after `steps`. The first pass runs at once."""

    def __init__(self, source: Source, steps: Sequence[Transform], rebuild: bool = False) -> None:
        self._source, self._steps, self._rebuild = source, steps, rebuild
        index = self._index = source.index()
        self._key = rows_key(source, steps)
        _rebuilds[self._key] += rebuild
        self._entries: list[str] = []
        results = self._pass("rows", self._count)
        self.kept = np.concatenate([result["kept"] for result in results])  # [blocks]
        self.marks = np.concatenate([result["marks"] for result in results])  # [blocks] which rows, in which cells
        # For each measured column, [2, n]: its distinct lengths, and their rows.
        self.histograms = [_summed(each) for each in zip(*(r["lengths"] for r in results if r["lengths"]), strict=True)]
        self._tokens = np.concatenate([result["tokens"] for result in results])  # [blocks]
        if not rebuild:
            self._recheck_emptied()
        if not self.kept.any():
            self.discard()
            raise DataError(
                f"vectorized_filter keeps none of the {index.sizes.rows.sum():,} rows in "
                f"{listed((file.path for file in index.files), 3)}. Its function returns true for the rows that stay."
            )

    def sort(self, edges: Sequence[np.ndarray]) -> tuple[Census, Iterator[np.ndarray], np.ndarray]:
        """The second pass. Gives the cells, their rows as [blocks, cells] in stretches, and each block's widest row."""
        results = self._pass(cache.digest(edges), partial(self._sort, edges))
        self.marks = np.concatenate([result["marks"] for result in results])
        census = Census.joined([Census(**result["census"]) for result in results])
        return census, (result["counts"] for result in results), np.concatenate([r["widest"] for r in results])

    def check(self, blocks: np.ndarray, applied: Applied, cells: np.ndarray | None = None) -> None:
        kept, marks = self._summary(blocks, applied, cells)
        wrong = (kept != self.kept[blocks]) | (marks != self.marks[blocks])
        if wrong.any():
            raise self.outdated(blocks[wrong])

    def discard(self) -> None:
        """Before an error, since the user's cure may be one that the fingerprint does not see."""
        for name in self._entries:
            cache.remove(name)

    def outdated(self, blocks: np.ndarray) -> DataError:
        """Also discards the survey."""
        self.discard()
        file = self._index.files[int(self._index.file_numbers(blocks)[0])]
        return DataError(
            f"{file.path}: the maps and filters now give other rows or lengths than when they were surveyed. Masks and "
            "lengths must depend on the row alone: not on chance, on other rows, or on a file that changes. If you "
            "changed one on purpose, build the pipe again: the old survey has been discarded."
        )

    def _recheck_emptied(self) -> None:
        """No epoch reads a block that kept no row, so none would notice that it keeps some now. Many are sampled."""
        sizes = self._index.sizes
        before = edges_of(sizes.nbytes)[:-1]
        lead_in = before - np.maximum.accumulate(np.where(sizes.joined, 0, before))  # read to get to a block in a run
        blocks = np.flatnonzero((self.kept == 0) & (sizes.rows > 0) & (lead_in < RECHECK_BYTES))
        if sizes.nbytes[blocks].sum() > RECHECK_BYTES:
            blocks = blocks[~sizes.joined[blocks]]
            blocks = blocks[:: int(sizes.nbytes[blocks].sum()) // RECHECK_BYTES + 1]
        if not len(blocks):
            return
        with closing(self._pieces(blocks, lambda _: None)) as pieces:
            for own, applied in pieces:
                self.check(own, applied)

    def _pass(self, name: str, summarize: Callable[[_Pieces], Any]) -> list[Any]:
        """Tasks end where runs do."""
        sizes = self._index.sizes
        before, runs = edges_of(sizes.nbytes), np.flatnonzero(~sizes.joined)
        starts = runs[np.flatnonzero(np.diff(before[runs] // TASK_BYTES, prepend=-1))].tolist()

        def work(start: int, stop: int, advance: Callable[[int], None]) -> bytes:
            with closing(self._pieces(np.arange(start, stop), advance)) as pieces:
                return cache.pack(summarize(pieces))

        tasks = []
        for start, stop in pairwise([*starts, len(sizes.rows)]):
            entry = cache.digest(self._key, name, start, stop)
            shared = partial(str, f"{entry}-{_rebuilds[self._key]}")  # the store keeps results from before a rebuild
            tasks.append(Task(entry, "", shared, partial(work, start, stop), int(before[stop] - before[start])))
            self._entries.append(entry)
            if self._rebuild:
                cache.remove(entry)
        return [cache.unpack(result) for result in share(tasks, "Surveying", 0)]

    def _pieces(self, blocks: np.ndarray, advance: Callable[[int], None]) -> Any:
        with (
            closing(SourceReader(self._source, min(cores() - 1, 4))) as reader,
            closing(reader.pieces(blocks)) as pieces,
        ):
            for own, chunk in pieces:
                yield own, apply_transforms(self._steps, chunk, key(Use.SURVEY, own[0]))
                advance(int(self._index.sizes.nbytes[own].sum()))

    def _count(self, pieces: _Pieces) -> dict[str, Any]:
        summaries, histograms = [], []
        for blocks, applied in pieces:
            kept, marks = self._summary(blocks, applied, None)
            summaries.append((kept, marks, _tokens_of(kept, applied)))
            if applied.lengths is not None:
                histograms.append([np.array(np.unique(own, return_counts=True)) for own in applied.lengths])
        kept, marks, tokens = map(np.concatenate, zip(*summaries, strict=True))
        lengths = [_summed(each) for each in zip(*histograms, strict=True)]
        return {"kept": kept, "marks": marks, "tokens": tokens, "lengths": lengths}

    def _sort(self, edges: Sequence[np.ndarray], pieces: _Pieces) -> dict[str, Any]:
        width, parts, censuses = int(np.prod([len(each) for each in edges])), [], []
        for blocks, applied in pieces:
            lengths = np.zeros((len(edges), 0), np.int64) if applied.lengths is None else applied.lengths
            cells = cells_of(edges, lengths)
            kept, marks = self._summary(blocks, applied, cells)
            wrong = (kept != self.kept[blocks]) | (_tokens_of(kept, applied) != self._tokens[blocks])
            if wrong.any():
                raise self.outdated(blocks[wrong])
            block, widest = np.repeat(np.arange(len(blocks)), kept), np.zeros(len(blocks), np.int64)
            np.maximum.at(widest, block, lengths.sum(axis=0))
            counts = np.bincount(block * width + cells, minlength=len(blocks) * width).reshape(-1, width)
            parts.append((marks, counts.astype(np.min_scalar_type(counts.max())), widest))
            censuses.append(Census.of_rows(lengths).grouped(cells, width))
        marks, counts, widest = map(np.concatenate, zip(*parts, strict=True))
        return {"marks": marks, "counts": counts, "widest": widest, "census": vars(Census.joined(censuses))}

    def _summary(self, blocks: np.ndarray, applied: Applied, cells: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """For each block, how many rows stay, and a hash of which ones they are and of their cells."""
        edges = edges_of(self._index.sizes.rows[blocks])
        rows = np.arange(edges[-1]) if applied.rows is None else applied.rows
        firsts = np.searchsorted(rows, edges)
        kept = np.diff(firsts)
        mixed = ((rows - np.repeat(edges[:-1] - 1, kept) << 16) + (0 if cells is None else cells)) * 0x2545F4914F6CDD1D
        return kept, np.diff(edges_of((mixed ^ mixed >> 31) * mixed)[firsts])


def _tokens_of(kept: np.ndarray, applied: Applied) -> np.ndarray:
    """The measured lengths of each block's rows, summed."""
    if applied.lengths is None:
        return np.zeros(len(kept), np.int64)
    return np.diff(edges_of(applied.lengths.sum(axis=0))[edges_of(kept)])


def _summed(histograms: Sequence[np.ndarray]) -> np.ndarray:
    lengths, counts = np.concatenate(histograms, axis=1)
    distinct, which = np.unique(lengths, return_inverse=True)
    return np.array([distinct, np.bincount(which, counts, len(distinct))], np.int64)
