"""An indexed data set: a recipe, with what is needed to plan its epochs."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, take_chunk
from datapipes.collate.group import BatchGroup
from datapipes.dataset.advice import warn_of_runs
from datapipes.dataset.arranging import WIDE_ROW_BYTES, Arranger
from datapipes.dataset.dataset import Dataset, EpochSpec
from datapipes.dataset.lane import Window, lane_groups
from datapipes.dataset.recipe import Recipe
from datapipes.dataset.survey import Survey
from datapipes.dataset.transforms import apply_transforms, surveyed
from datapipes.files.cache import digest
from datapipes.index.source import SourceReader
from datapipes.plan.dealing import batch_sizes
from datapipes.plan.epoch import EpochPlan
from datapipes.plan.hashing import Use, key
from datapipes.plan.order import Sizes
from datapipes.plan.rows import RowLayout, whole_strand
from datapipes.plan.windows import Layout, Visit


class IndexedDataset(Dataset):
    """The `Dataset` whose readers each parse their own blocks alone."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.sizes: list[Sizes] = []
        self._surveys: list[Survey | None] = []
        self._advised: set[int] = set()
        self._identity: dict[str, Any] = {}

    def listing(self) -> list[tuple[str, int]]:
        return [entry for feed in self.recipe.feeds for entry in feed.source.listing()]

    def prepare(self) -> None:
        if self._identity:
            return
        indexes = [feed.source.index() for feed in self.recipe.feeds]
        shuffle, rebuild = self.recipe.shuffle, bool(self.recipe.bucketing and self.recipe.bucketing.rebuild)
        self._surveys = [
            Survey(feed.source, feed.steps[:count], rebuild) if (count := surveyed(feed.steps)) else None
            for feed in self.recipe.feeds
        ]
        self.sizes = [
            index.sizes if survey is None else replace(index.sizes, rows=survey.kept)
            for index, survey in zip(indexes, self._surveys, strict=True)
        ]
        self._identity = {
            "files": sum(int(np.count_nonzero(np.diff(index.file_edges))) for index in indexes),
            "rows": sum(int(sizes.rows.sum()) for sizes in self.sizes),
            "contents": digest([index.fingerprint for index in indexes]),
            "blocks": digest([vars(sizes) for sizes in self.sizes]),
            "shuffle": shuffle.on,
            "seed": shuffle.seed,
            "window_bytes": shuffle.window_bytes,
            **self._survey_further(),
        }

    def _survey_further(self) -> dict[str, Any]:
        """Finish the surveys, and give their part of the identity."""
        marks = [survey.marks for survey in self._surveys if survey is not None]
        return {"filters": digest(marks)} if marks else {}

    def identity(self) -> dict[str, Any]:
        return dict(self._identity)

    def notes(self, resumed: Mapping[str, Any] | None) -> dict[str, Any]:
        """An epoch keeps its order if the data moves between a disk and an object store."""
        remote = [number for number, feed in enumerate(self.recipe.feeds) if feed.source.index().remote]
        long_runs = remote if resumed is None else resumed.get("long_runs")
        return {"long_runs": long_runs} if long_runs else {}

    def long_runs(self, job: EpochSpec) -> list[int]:
        return list(self.notes(None).get("long_runs", ()) if job.long_runs is None else job.long_runs)

    def _planned(self, job: EpochSpec) -> list[Sizes]:
        long_runs, feeds = self.long_runs(job), self.recipe.feeds
        return [
            replace(sizes, joined=feeds[number].source.index().long_runs) if number in long_runs else sizes
            for number, sizes in enumerate(self.sizes)
        ]

    def steps(self, job: EpochSpec) -> int:
        leg = job.legs[-1]
        if len(job.legs) > 1 or leg.steps:
            return self.plan(job).steps
        return batch_sizes(self._identity["rows"], leg.ranks, leg.batch_size, leg.uneven).steps

    def advise(self, job: EpochSpec) -> None:
        lanes = job.legs[-1].lanes
        for feed, sizes in zip(self.recipe.feeds, self.sizes, strict=True):
            if lanes not in self._advised and sizes.joined.any():
                warn_of_runs(feed.source.index(), self.recipe.shuffle, lanes)
        self._advised.add(lanes)

    def plan(self, job: EpochSpec) -> EpochPlan:
        return EpochPlan(self._layout(job), job.legs)

    def _layout(self, job: EpochSpec) -> Layout:
        shuffle = self.recipe.shuffle
        return RowLayout([whole_strand(0, self._planned(job)[0], shuffle, job.epoch)], shuffle, job.epoch)

    def windows(self, job: EpochSpec, worker: int, threads: int) -> Generator[Window, None, None]:
        """Read and map the windows of one lane."""
        with ExitStack() as stack:
            readers = [stack.enter_context(closing(SourceReader(feed.source, threads))) for feed in self.recipe.feeds]
            for visit in self.plan(job).visits(job.rank, worker):
                yield self._window(visit, readers, key(self.recipe.shuffle.seed, Use.MAPS, job.epoch, visit.window))

    def _window(self, visit: Visit, readers: list[SourceReader], seed: int) -> Window:
        picks, chunks = visit.pick(None), list[Chunk]()
        # Rows taken before a resume are mapped too, so that maps see the same chunks and draw the same numbers.
        wanted = picks.rows if picks.earlier is None else np.concatenate([picks.earlier, picks.rows])
        arranger = Arranger(wanted, sum(int(self.sizes[n].rows[blocks].sum()) for n, blocks in visit.reads))
        for source, blocks in visit.reads:
            steps, survey, sizes = self.recipe.feeds[source].steps, self._surveys[source], self.sizes[source]
            choose = partial(self._arrange, arranger, sizes)
            with closing(readers[source].pieces(blocks, None if survey else choose)) as pieces:
                for own, chunk in pieces:
                    if survey is not None:
                        applied = apply_transforms(steps[: surveyed(steps)], chunk, key(seed, len(chunks), 0))
                        survey.check(own, applied)
                        chunk = applied.chunk if (rows := choose(own)) is None else take_chunk(applied.chunk, rows)
                    chunks.append(apply_transforms(steps[surveyed(steps) :], chunk, key(seed, len(chunks))).chunk)
        return Window(chunks, replace(picks, rows=arranger.places(picks.rows)), {})

    def _arrange(self, arranger: Arranger, sizes: Sizes, blocks: np.ndarray) -> np.ndarray | None:
        count = int(sizes.rows[blocks].sum())
        return arranger.arrange(count, self.recipe.shuffle.on and sizes.nbytes[blocks].sum() < WIDE_ROW_BYTES * count)

    def groups(self, job: EpochSpec, worker: int, pad_value: Any, threads: int) -> Generator[BatchGroup, None, None]:
        return lane_groups(self.windows(job, worker, threads), pad_value)
