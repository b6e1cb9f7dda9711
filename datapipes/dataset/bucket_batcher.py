"""Batches of rows of like length."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, columns_of
from datapipes.chunk.ragged import Ragged
from datapipes.collate.collator import Widths
from datapipes.dataset.batcher import Batcher, Picked
from datapipes.dataset.buckets import Buckets, Grid
from datapipes.dataset.dataset import EpochSpec, Notes
from datapipes.dataset.filtered_rows import FilteredRows
from datapipes.dataset.mixture import Mixture
from datapipes.dataset.probe import Probe
from datapipes.dataset.rows import Reader
from datapipes.errors import DataError, warn
from datapipes.files.cache import digest
from datapipes.plan.mixture import strands_of
from datapipes.plan.order import Sizes
from datapipes.plan.pools import PoolLayout, Pools, form_pools, interleaved_for_pools, pool_window_bytes, pooled_order
from datapipes.plan.windows import Layout, Visit
from datapipes.ranks.agreement import reporting_failure, together
from datapipes.ranks.group import has_group


@dataclass
class BucketSettings:
    """The arguments of `bucket_by_length`."""

    grid: Grid
    max_tokens: int | None
    batch_size: int | None
    probe: Probe | None
    safety_factor: float
    pad_to_bucket: bool
    rebuild: bool  # until that has been done

    def batcher(self, mixture: Mixture) -> BucketBatcher:
        return BucketBatcher(mixture, self)


class BucketBatcher(Batcher):
    """Its notes are the epoch's batch `sizes`, and with a probe its `answers` and what they were for."""

    def __init__(self, mixture: Mixture, settings: BucketSettings) -> None:
        super().__init__(mixture)
        self.columns, self._settings = settings.grid.columns, settings
        self._buckets: Buckets | None = None
        self._pools: dict[tuple[int, ...], Pools] = {}  # those of the last epoch that was asked for

    @property
    def buckets(self) -> Buckets:
        assert self._buckets is not None
        return self._buckets

    def prepare(self) -> None:
        if self._buckets is not None:
            return
        self.mixture.prepare(self._settings.rebuild)
        try:
            buckets = Buckets(self._settings.grid, self._sources())
            self._check_budget(buckets)
        except DataError:
            for rows in self._sources():
                rows.survey.discard()
            raise
        buckets.warn_of_dropped()
        self._buckets, self._settings.rebuild = buckets, False

    def identity(self) -> dict[str, Any]:
        return {"buckets": self.buckets.hash}

    def sizes(self, spec: EpochSpec) -> list[Sizes]:
        return self.mixture.sizes(spec, pool_window_bytes(self.mixture.shuffle))

    def window_bytes(self) -> int:
        return pool_window_bytes(self.mixture.shuffle) // 2

    def layout(self, spec: EpochSpec) -> Layout:
        return PoolLayout(self._pools_of(spec), np.array(spec.notes["sizes"]), self.mixture.shuffle, spec.epoch)

    def pick(self, visit: Visit, readers: Sequence[Reader]) -> Picked:
        sources = self._sources()
        facts = [sources[number].survey.facts(blocks, readers[number]) for number, blocks in visit.reads]
        lengths = np.concatenate([each.lengths for each in facts], axis=1)
        picks = visit.pick(self.buckets.of_rows(lengths))
        return Picked(picks, lengths[:, picks.rows] if self._settings.pad_to_bucket else None)

    def widths(self, chunks: Sequence[Chunk], picked: Picked, visit: Visit, which: slice) -> Widths:
        """Ragged columns that run parallel to a measured one, as its ids or its labels do, get its width."""
        if picked.lengths is None or visit.buckets is None:
            return {}
        stop = visit.ends[which][-1]
        measured = picked.lengths[:, stop - sum(map(len, chunks)) : stop]
        max_lengths = self.buckets.census.max_lengths[:, visit.buckets[which]].astype(np.int64)
        widths = {}
        for name in (name for name, column in columns_of(chunks[-1]).items() if isinstance(column, Ragged)):
            lengths = np.concatenate([chunk.lengths(name) for chunk in chunks])
            for width, own in zip(max_lengths, measured, strict=True):
                if np.array_equal(own, lengths):
                    widths[name] = width
        return widths | dict(zip(self.columns, max_lengths, strict=True))

    def count_rows(self, spec: EpochSpec) -> int:
        return int(self._pools_of(spec).counts.sum())

    def shared_cycle_bytes(self, spec: EpochSpec, source: int) -> float:
        for strand in self._pools_of(spec).strands:
            if strand.source == source and strand.cycles is not None:
                nbytes = np.diff(strand.order.bytes_before(strand.cycles))
                return float(np.average(nbytes * (nbytes > self.mixture.shuffle.window_bytes), weights=nbytes))
        return 0

    def steps_vary(self) -> bool:
        return any(share % rows for share, rows in zip(self.mixture.shares, self.mixture.source_rows(), strict=True))

    def pools(self, spec: EpochSpec, shares: Sequence[int]) -> Pools:
        shuffle, strands = self.mixture.shuffle, []
        for number, sizes in enumerate(self.sizes(spec)):
            order = pooled_order(number, sizes, shuffle)
            strands += strands_of(number, sizes, order, shares[number], shuffle, spec.epoch)
        strands = interleaved_for_pools(strands, shuffle, _first_ranks(spec))
        return form_pools(strands, [self.buckets.by_block(strand.source, strand.order) for strand in strands], shuffle)

    def batch_sizes(self) -> list[int]:
        """A probe must have answered by now."""
        settings, max_lengths = self._settings, self.buckets.census.max_lengths
        if settings.probe is not None:
            sizes = settings.probe.answers(max_lengths)
        elif settings.max_tokens is not None:
            tokens = max_lengths.sum(axis=0)
            sizes = (settings.max_tokens // np.where(tokens > 0, tokens, 1)).tolist()
        else:
            sizes = [settings.batch_size or 1] * max_lengths.shape[1]
        return [max(math.floor(size * settings.safety_factor + 1e-9), 1) for size in sizes]

    def find_batch_sizes(self, ranks: int, saved: Notes) -> None:
        probe = self._settings.probe
        if probe is None:
            return
        self.adopt(saved)
        if probe.has_answered:  # whether ranks meet must not depend on which of them has prepared this copy of the pipe
            with reporting_failure(ranks > 1):
                self.prepare()
            if probe.knows(self.buckets.census.max_lengths):
                return

        def ask() -> list[int]:
            self.prepare()
            return probe.ask(self.buckets.census.max_lengths)

        if ranks > 1 and not has_group():
            warn(
                "There is no process group, so ranks cannot compare the probe's answers. Unless it answers the same on "
                "all of them, they will be uneven and lose rows. Start the process group first."
            )
        everyone = together(ask, patient=False, channel="probes") if ranks > 1 else [ask()]
        max_lengths = self.buckets.census.max_lengths
        alike = [own for own in everyone if len(own) == max_lengths.shape[1]]  # the others are told when epochs start
        probe.keep(max_lengths, [min(each) for each in zip(*alike, strict=True)])

    def adopt(self, saved: Notes) -> None:
        probe = self._settings.probe
        if probe is not None and saved.get("answers") and saved["probe_key"] == digest(probe.key):
            self.prepare()
            max_lengths = self.buckets.census.max_lengths
            known = probe.knows(max_lengths) and probe.answers(max_lengths) == saved["answers"]
            if saved["tops"] == digest(max_lengths) and not known:
                probe.keep(max_lengths, saved["answers"])

    def notes(self, resumed: Notes | None) -> dict[str, Any]:
        probe, max_lengths, own = self._settings.probe, self.buckets.census.max_lengths, self.batch_sizes()
        sizes = resumed["sizes"] if resumed else own
        if probe is not None:
            if sizes != own:
                warn(
                    "The restored epoch keeps its batch sizes, and the probe's new ones apply from the next. To have "
                    "them at once, start that epoch with set_epoch."
                )
            answers = probe.answers(max_lengths)
            return {"sizes": sizes, "probe_key": digest(probe.key), "tops": digest(max_lengths), "answers": answers}
        if any(old > new for old, new in zip(sizes, own, strict=True)):
            raise ValueError(
                "The state was saved with larger batches in bucket_by_length, and an epoch keeps the batches that it "
                "began with. Finish it with the old max_tokens or batch_size, or start the next one with set_epoch."
            )
        if sizes != own:
            warn("The restored epoch keeps its batch sizes. The larger ones of bucket_by_length apply from the next.")
        return {"sizes": sizes}

    def settings(self, spec: EpochSpec) -> dict[str, Any]:
        return {"bucket batch sizes": list(spec.notes["sizes"])}

    def _sources(self) -> list[FilteredRows]:
        """Each has a survey, since its lengths are measured."""
        sources = [rows for rows in self.mixture.sources if isinstance(rows, FilteredRows)]
        assert len(sources) == len(self.mixture.sources)
        return sources

    def _pools_of(self, spec: EpochSpec) -> Pools:
        asked = (spec.epoch if self.steps_vary() else 0, spec.version, _first_ranks(spec))
        if (pools := self._pools.get(asked)) is None:
            self._pools = {asked: (pools := self.pools(spec, self.mixture.shares))}
        return pools

    def _check_budget(self, buckets: Buckets) -> None:
        if (budget := self._settings.max_tokens) is None:
            return
        buckets.check_budget(self.columns, budget)
        if self._settings.pad_to_bucket and (padded := buckets.census.max_lengths.sum(axis=0).max()) > budget:
            raise DataError(
                f"A row that is padded to its bucket's maximum lengths has {padded:,} tokens, more than "
                f'max_tokens={budget:,}. Raise max_tokens, or pass pad_to="batch".'
            )


def _first_ranks(spec: EpochSpec) -> int:
    return spec.legs[0].ranks if spec.legs else 1
