"""An indexed data set whose batches hold rows of like length."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, columns_of
from datapipes.chunk.ragged import Ragged
from datapipes.dataset.bucketing import Buckets
from datapipes.dataset.dataset import EpochSpec
from datapipes.dataset.indexed import IndexedDataset
from datapipes.dataset.lane import Window
from datapipes.dataset.probe import Probe
from datapipes.dataset.transforms import apply_transforms
from datapipes.errors import DataError, warn
from datapipes.files.cache import digest
from datapipes.index.source import SourceReader
from datapipes.plan.buckets import cells_of
from datapipes.plan.hashing import key
from datapipes.plan.pools import PoolLayout
from datapipes.plan.windows import Layout, Visit
from datapipes.ranks.agreement import report_failure, together
from datapipes.ranks.sharing import has_group


class Bucketed(IndexedDataset):
    """Its notes for the state are the epoch's batch sizes, and the probe's key and answers."""

    buckets: Buckets

    @property
    def _probe(self) -> Probe | None:
        return self.recipe.bucketing.probe if self.recipe.bucketing else None

    def _survey_further(self) -> dict[str, Any]:
        (feed,), (survey,), settings = self.recipe.feeds, self._surveys, self.recipe.bucketing
        assert survey is not None and settings is not None
        try:
            self.buckets = Buckets(settings, survey, feed.source.index(), self.sizes[0], self.recipe.shuffle)
        except DataError:
            survey.discard()
            raise
        settings.rebuild = False
        return {"buckets": digest(survey.marks, self.buckets.of_cell, self.buckets.census.max_lengths)}

    def settle(self, ranks: int, notes: Mapping[str, Any]) -> None:
        probe = self._probe
        if probe is None:
            return
        self.adopt(notes)
        if probe.has_answered:  # whether ranks meet must not depend on which of them has prepared this copy of the pipe
            try:
                self.prepare()
            except Exception as error:
                if ranks > 1:
                    report_failure(error)
                raise
            if probe.knows(self.buckets.census.max_lengths):
                return

        def ask() -> list[int]:
            self.prepare()
            tops = self.buckets.census.max_lengths
            return probe.answers(tops) if probe.knows(tops) else probe.ask(tops)

        if ranks > 1 and not has_group():
            warn(
                "There is no process group, so ranks cannot compare the probe's answers. Unless it answers the same on "
                "all of them, they will be uneven and lose rows. Start the process group first."
            )
        everyone = together(ask, patient=False, channel="probes") if ranks > 1 else [ask()]
        count = self.buckets.census.max_lengths.shape[1]  # ranks with other data are told so when the epoch starts
        answers = [min(each) for each in zip(*(own for own in everyone if len(own) == count), strict=True)]
        probe.settle(self.buckets.census.max_lengths, answers)

    def adopt(self, notes: Mapping[str, Any]) -> None:
        probe = self._probe
        if probe is not None and notes.get("answers") and notes["probe_key"] == digest(probe.key):
            self.prepare()
            tops = self.buckets.census.max_lengths
            if notes["tops"] == digest(tops) and not (probe.knows(tops) and probe.answers(tops) == notes["answers"]):
                probe.settle(tops, notes["answers"])

    def notes(self, resumed: Mapping[str, Any] | None) -> dict[str, Any]:
        probe, tops = self.buckets.settings.probe, self.buckets.census.max_lengths
        own = list(self.buckets.batch_sizes())
        notes: dict[str, Any] = {"sizes": resumed["sizes"] if resumed else own}
        if probe is not None:
            if notes["sizes"] != own:
                warn(
                    "The restored epoch keeps its batch sizes, and the probe's new ones apply from the next. To have "
                    "them at once, start that epoch with set_epoch."
                )
            return notes | {"probe_key": digest(probe.key), "tops": digest(tops), "answers": probe.answers(tops)}
        if any(old > new for old, new in zip(notes["sizes"], own, strict=True)):
            raise ValueError(
                "The state was saved with larger batches in bucket_by_length, and an epoch keeps the batches that it "
                "began with. Finish it with the old max_tokens or batch_size, or start the next one with set_epoch."
            )
        if notes["sizes"] != own:
            warn("The restored epoch keeps its batch sizes. The larger ones of bucket_by_length apply from the next.")
        return notes

    def steps(self, job: EpochSpec) -> int:
        return self.plan(job).steps

    def _layout(self, job: EpochSpec) -> Layout:
        sizes = np.array(job.sizes or self.buckets.batch_sizes())
        return PoolLayout(self.buckets.pools, sizes, self.recipe.shuffle, job.epoch)

    def _window(self, visit: Visit, readers: list[SourceReader], seed: int) -> Window:
        buckets, (survey,), chunks, of_rows = self.buckets, self._surveys, list[Chunk](), []
        lengths = []
        assert survey is not None
        with closing(readers[0].pieces(visit.reads[0][1])) as pieces:
            for blocks, chunk in pieces:
                applied = apply_transforms(self.recipe.feeds[0].steps, chunk, key(seed, len(chunks)))
                if applied.lengths is None:
                    raise survey.outdated(blocks)
                cells = cells_of(buckets.edges, applied.lengths)
                survey.check(blocks, applied, cells)
                if (applied.lengths > buckets.cell_tops[:, cells]).any():
                    raise survey.outdated(blocks)
                chunks.append(applied.chunk)
                lengths.append(applied.lengths)
                of_rows.append(buckets.of_cell[cells])
        picks = visit.pick(np.concatenate(of_rows))
        if not buckets.settings.pad_to_bucket:
            return Window(chunks, picks, {})
        tops = buckets.census.max_lengths[:, picks.buckets]
        measured = np.concatenate(lengths, axis=1)
        widths = {name: top for top, own in zip(tops, measured, strict=True) for name in _as_long_as(chunks, own)}
        return Window(chunks, picks, widths | dict(zip(buckets.settings.columns, tops, strict=True)))


def _as_long_as(chunks: list[Chunk], lengths: np.ndarray) -> list[str]:
    """The ragged columns that run parallel to a measured one, as its ids or its labels do."""
    ragged = [name for name, column in columns_of(chunks[0]).items() if isinstance(column, Ragged)]
    return [name for name in ragged if np.array_equal(np.concatenate([c.lengths(name) for c in chunks]), lengths)]
