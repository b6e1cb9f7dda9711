"""The sources of a pipe, and their shares of an epoch. One source is a mixture of one."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, concat_chunks
from datapipes.chunk.gather import Gather
from datapipes.chunk.segments import SEGMENT_IDS
from datapipes.errors import DataError, listed
from datapipes.files.cache import digest
from datapipes.index.source import cache_sizes
from datapipes.ops.input import Input
from datapipes.plan.epoch import PlannedEpoch
from datapipes.plan.hashing import key
from datapipes.plan.interleaving import Limits
from datapipes.plan.mixture import Schedule, Share, shares_in, shares_of
from datapipes.plan.order import Sizes
from datapipes.plan.rotation import Rotation
from datapipes.plan.spans import edges_of
from datapipes.plan.windows import SHARED_BYTES, WINDOW_BYTES, Picks, Shuffle, Visit, with_rows_capped
from datapipes.rows.access import Room, room_key
from datapipes.rows.rows import Reader, Rows, Selection, Take
from datapipes.rows.transform import MapContext, Taken
from datapipes.timing import Clock

_SAMPLE_ROWS = 8
_SLACK = 1.25  # so that a plan which just fills its limits loses no cursor


@dataclass(frozen=True)
class MixSettings:
    """The arguments of `mix`."""

    weights: tuple[tuple[int, tuple[float, ...] | None], ...] = ((0, None),)  # by the first epoch that has them
    epoch_rows: int | None = None
    schedule: Schedule | None = None  # in place of both


@dataclass(frozen=True)
class Draw:
    """What a source, or what was left over of one, gives to an epoch."""

    rows: Rows
    share: Share  # with no rotation yet
    begun: tuple[int, Share] | None = None  # for leftovers: the epoch and the share that they were first planned with

    def count(self) -> int:
        return self.share.copies * int(self.rows.sizes(0).rows.sum()) + self.share.rest


class Mixture:
    """Making one indexes and surveys its sources."""

    _draws: Sequence[Draw] = ()  # in place of the schedule, for one epoch

    def __init__(
        self, inputs: Sequence[Input], settings: MixSettings | None, shuffle: Shuffle, virtual_ranks: int | None
    ) -> None:
        self.shuffle = shuffle.for_virtual_ranks(virtual_ranks)
        self._declared_window = shuffle.window_bytes  # in the identity, so that virtual ranks can change between epochs
        self.is_mix = settings is not None
        self._all_bytes = sum(int(input.source.index().sizes.nbytes.sum()) for input in inputs)
        self.sources: list[Rows] = []
        for number, input in enumerate(inputs):
            self.sources.append(input.rows(shuffle, number, self.room(input, inputs)))
        self.schedule = self._schedule(settings or MixSettings())
        self.sample = self._joined_samples() if len(inputs) > 1 else None  # a few rows of each source

    def room(self, input: Input, inputs: Sequence[Input]) -> Room | None:
        """That of the next source, after the copies of those before it. One that is read in order needs no copy."""
        source = input.source
        small_bytes = min(self._declared_window, SHARED_BYTES) // len(inputs)
        if not self.shuffle.on and not self.is_mix:
            return Room(0, small_bytes)
        taken = {key: nbytes for rows in self.sources for key, nbytes in rows.room_taken().items()}
        taken.pop(room_key(source), None)  # as for two splits of one file
        return Room(source.cache_bytes - sum(taken.values()), small_bytes, self._all_bytes <= source.cache_bytes)

    def whole(self) -> Mixture:
        """With all the rows of each source, whichever an epoch draws."""
        whole = copy.copy(self)
        whole.sources = [rows.whole() for rows in self.sources]
        return whole

    def drawing(self, draws: Sequence[Draw]) -> Mixture:
        """With these as its sources. The first ones are its own."""
        changed = copy.copy(self)
        changed.sources = [draw.rows for draw in draws]
        changed._draws = draws
        return changed

    def shares(self, epoch: int) -> list[int]:
        """Each source's rows in an epoch. Their sum is the same in all."""
        return [draw.count() for draw in self._draws] or shares_in(self.schedule, epoch)

    def share(self, number: int, epoch: PlannedEpoch) -> Share:
        if self._draws:
            draw = self._draws[number]
            share = draw.share
            epoch = replace(epoch, number=draw.begun[0]) if draw.begun else epoch
        else:
            rows = int(self.sources[number].sizes(epoch.number).rows.sum())
            share = Share.of(self.schedule, number, rows, epoch.number)
        return replace(share, rotation=self.rotation(number, epoch)) if share.rest else share

    def begun(self, number: int, epoch: PlannedEpoch) -> tuple[int, Callable[[], Share]]:
        """The epoch and the share that decide a source's draws, packs and seeds."""
        if self._draws and (begun := self._draws[number].begun):
            return begun[0], lambda: begun[1]
        return epoch.number, cache(partial(self.share, number, epoch))

    def rotation(self, number: int, epoch: PlannedEpoch) -> Rotation:
        rows = self.sources[number]
        # Sampled rows take turns too. A fixed rotation would fall in step with them, and never give some.
        seed = key(self.shuffle.seed, epoch.number) if rows.varies else self.shuffle.seed
        return Rotation.of(rows.origin.number, rows.sizes(epoch.number), self.shuffle, seed)

    def rows_vary(self) -> bool:
        """Whether epochs may differ in which rows they have."""
        rests = (share % rows for share, rows in zip(self.shares(0), self._source_rows(), strict=True))
        return len(self.schedule) > 1 or any(rests) or any(rows.varies for rows in self.sources)

    def identity(self) -> dict[str, Any]:
        by_source = [rows.identity() for rows in self.sources]
        names = dict.fromkeys(name for parts in by_source for name in parts)
        file_edges = [rows.source.index().file_edges for rows in self.sources]
        all_sizes = [rows.sizes(0) for rows in self.sources]
        blocks = [{"rows": sizes.rows, "nbytes": sizes.nbytes, "joined": sizes.joined} for sizes in all_sizes]
        identity = {
            "files": sum(int(np.count_nonzero(np.diff(edges))) for edges in file_edges),
            "rows": sum(self.shares(0)),
            **{name: digest([parts[name] for parts in by_source if name in parts]) for name in names},
            "blocks": digest(blocks),
            "shuffle": self.shuffle.on,
            "seed": self.shuffle.seed,
            "window_bytes": self._declared_window,
            **cache_sizes(rows.source for rows in self.sources),
        }
        if self.is_mix:
            identity["mix"] = digest(self.shares(0))
            identity["schedule"] = [[first, list(shares)] for first, shares in self.schedule]  # as JSON gives it back
        return identity

    def sizes(self, epoch: int, window_bytes: int) -> list[Sizes]:
        """What an epoch is planned with. Only a shuffled one interleaves runs."""
        by_source = [rows.sizes(epoch) for rows in self.sources]
        if not self.shuffle.on:
            by_source = [replace(sizes, cursor_bytes=None) for sizes in by_source]
        if self.shuffle.virtual_ranks:  # their windows are smaller so that all fit, and must have fewer rows too
            window_bytes = WINDOW_BYTES
        return with_rows_capped(by_source, sum(self.shares(0)), window_bytes)

    def limits(self, rows: Rows) -> Limits | None:
        """Room for all the long runs that a plan may open. For short ones the sources share the reader's memory."""
        memory = Limits.of(rows.origin.access.index.sizes, self.shuffle).memory * _SLACK
        limits = rows.limits(self.shuffle) if self.shuffle.on else Limits(0, 0)
        part = min(2 / self._sources_with_runs, 1)  # a source may be two strands
        return replace(limits, for_short_runs=memory * part)

    @cached_property
    def _sources_with_runs(self) -> int:
        return max(sum(rows.origin.access.index.cursor_bytes is not None for rows in self.sources), 1)

    @contextmanager
    def readers(self, epoch: PlannedEpoch, threads: int = 0, clock: Clock | None = None) -> Iterator[list[Reader]]:
        """One for each source."""
        context = MapContext(self.shuffle.seed, epoch.number, clock=clock or Clock())
        with ExitStack() as stack:
            readers = []
            for number, rows in enumerate(self.sources):
                first_epoch, share = self.begun(number, epoch)
                reader = Reader(rows.origin, threads, replace(context, epoch=first_epoch), self.limits(rows), share)
                readers.append(stack.enter_context(closing(reader)))
            yield readers

    def first_rows(self) -> list[Taken]:
        """A few rows of each source, mapped."""
        with self.readers(PlannedEpoch()) as readers:
            return list(map(_first_rows, self.sources, readers))

    def load(self, visit: Visit, picks: Picks, readers: Sequence[Reader]) -> Take:
        """Read a lane's rows of one window. Each source's rows go through its own maps."""
        if len(visit.reads) == 1:
            ((number, blocks),) = visit.reads
            return self.sources[number].load(
                Selection(blocks, picks.rows, picks.copies, may_shrink=True), readers[number]
            )
        epoch = readers[0].context.epoch
        firsts = edges_of([self.sources[number].sizes(epoch).rows[blocks].sum() for number, blocks in visit.reads])
        read_of = np.searchsorted(firsts, picks.rows, "right") - 1  # [picks]
        places = np.empty(len(read_of), np.int64)  # [picks] in the selection of its read
        takes = {}
        for read, (number, blocks) in enumerate(visit.reads):
            in_read = np.flatnonzero(read_of == read)
            if len(in_read):
                places[in_read] = np.arange(len(in_read))
                picked = picks.take(in_read)
                selection = Selection(blocks, picked.rows - firsts[read], picked.copies, may_shrink=True)
                takes[read] = self.sources[number].load(selection, readers[number])

        def take(rows: np.ndarray) -> Taken:
            by_read = np.argsort(read_of[rows], kind="stable")
            reads, starts = np.unique(read_of[rows[by_read]], return_index=True)
            places_by_read = np.split(places[rows[by_read]], starts[1:])
            parts = [takes[read](in_read) for read, in_read in zip(reads, places_by_read, strict=True)]
            asked = np.split(by_read, starts[1:])
            given = [
                wanted if part.kept is None else wanted[part.kept] for wanted, part in zip(asked, parts, strict=True)
            ]
            kept = np.concatenate(given)
            chunk = Gather([part.chunk for part in parts]).take(np.argsort(kept))
            places_kept = np.sort(kept) if len(kept) < len(rows) else None
            return Taken(chunk, sum(part.peak_bytes for part in parts), kept=places_kept)

        return take

    def _source_rows(self) -> list[int]:
        return [int(rows.sizes(0).rows.sum()) for rows in self.sources]

    def _schedule(self, settings: MixSettings) -> Schedule:
        if settings.schedule:
            return settings.schedule
        schedule = []
        for first_epoch, weights in settings.weights:
            shares = shares_of(self._source_rows(), weights, settings.epoch_rows)
            for number, share in enumerate(shares):
                if not share and (weights is None or weights[number]):
                    raise ValueError(
                        f"The share of {self._name(number)} rounds to no rows, so it would never be seen. Raise its "
                        "weight or epoch_rows, or give it the weight 0."
                    )
            schedule.append((first_epoch, shares))
        return schedule

    def _joined_samples(self) -> Chunk:
        """Maps decide the columns, so a few rows of each source go through them."""
        first, *others = [taken.chunk for taken in self.first_rows()]
        for number, other in enumerate(others, 1):
            if set(other) != set(first):
                raise DataError(
                    f"mix needs the same columns in every source, but {self._name(0)} gives {listed(first)}, and "
                    f"{self._name(number)} gives {listed(other)}. Pick or rename them with columns= or a map."
                )
            try:
                concat_chunks([first, other])
            except DataError as error:
                hint = " Packs must have one length in all sources." if SEGMENT_IDS in first else ""
                raise DataError(f"mix cannot join {self._name(0)} and {self._name(number)}. {error}{hint}") from None
        return concat_chunks([first, *others])

    def _name(self, number: int) -> str:
        return f"source {number} ({self.sources[number].source.files()[0].path})"


def _first_rows(rows: Rows, reader: Reader) -> Taken:
    counts = rows.sizes(0).rows
    for block in np.flatnonzero(counts)[:, None]:
        count = int(counts[block[0]])
        for start in range(0, count, _SAMPLE_ROWS):
            rows_tried = np.arange(start, min(start + _SAMPLE_ROWS, count))
            taken = rows.load(Selection(block, rows_tried, may_shrink=True), reader)(rows_tried - start)
            if len(taken.chunk):
                return taken
    raise DataError(f'A map with on_error="skip" fails on all {counts.sum():,} rows of {rows.source.files()[0].path}.')
