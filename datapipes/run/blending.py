"""Let a mixture go on under other weights than its run has had, with each source carrying on where it stopped.

New weights cut an epoch short. Its plan tells which rows each source still owed, and those leftovers come before any
further row of that source, in this epoch and in later ones. A state holds only the phases, which are planned again.

A source of 1,000 rows has given 150 of its share of 400. If the rest of the epoch needs 100 rows of it, they are
leftovers, and the other 150 open the next epoch. If it needs 300, they are all the leftovers and rows 400 to 450.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from datapipes.batching.batcher import Batcher
from datapipes.files.cache import digest
from datapipes.mix.leftovers import Leftovers, RowSpans
from datapipes.mix.mixture import Draw
from datapipes.plan.dealing import check_whole_global_batches
from datapipes.plan.epoch import Blend, Choices, Phase, PlannedEpoch
from datapipes.plan.mixture import Share, shares_of
from datapipes.plan.spans import edges_of

_MOST_NUMBERS = 300  # in a blend at an epoch's start. With more, leftovers wait for their source's next pass

# For each source: its leftovers, the next ones first, and then itself. A `share` only says what each has given so far.
_Queues = list[list[Draw]]


class Blending:
    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher
        self._mixture = mixture = batcher.mixture
        identity = {
            name: value for name, value in mixture.identity().items() if name not in ("rows", "mix", "schedule")
        }
        self._key = digest(identity, batcher.identity(), mixture.shuffle.window_bytes, mixture.shuffle.virtual_ranks)[
            :8
        ]
        self._leftovers: dict[str, dict[int, Draw]] = {}  # of each cut, by the number of the draw
        self._latest: tuple[Blend, Batcher] | None = None

    def blend(self, so_far: PlannedEpoch) -> Blend | None:
        """That of the epoch from here on. None if the schedule gives the same."""
        blend = so_far.choices.blend
        number = so_far.number
        if blend is None or blend.phases[0].epoch > number or len(blend.before) > len(self._mixture.sources):
            return None
        if not so_far.legs:
            return self._at_start(blend, number)
        if blend.weights != tuple(self._mixture.shares(number)):
            return self._reweighted(blend, so_far)
        return None if blend == Blend.of_schedule(self._mixture.schedule, number) else blend

    def batcher(self, blend: Blend) -> Batcher:
        latest = self._latest
        if latest is None or latest[0] != blend:
            draws = _draws(self._replayed(blend), blend.phases[-1].shares, _is_rest(blend, len(blend.phases) - 1))
            self._latest = latest = blend, self._batcher.over(self._mixture.drawing(draws))
        return latest[1]

    def _at_start(self, earlier: Blend, number: int) -> Blend | None:
        """It needs its phases only while a source has leftovers. After that, what each has given says it all."""
        blend = self._continued(earlier, number)
        queues = self._replayed(blend)
        numbers = sum(len(phase.shares) + 5 * len(phase.legs) + len(phase.choices.sizes) for phase in blend.phases)
        if any(len(queue) > 1 for queue in queues) and numbers <= _MOST_NUMBERS:
            return blend
        if _given(queues) == _given(self._replayed(Blend.of_schedule(self._mixture.schedule, number))):
            return None
        return Blend(number, blend.weights, _given(queues), (Phase(number, blend.weights),))

    def _continued(self, blend: Blend, number: int) -> Blend:
        """Up to the start of that epoch. Those since count as the schedule has them."""
        added = len(self._mixture.sources) - len(blend.before)
        phases = [replace(phase, shares=phase.shares + (0,) * added) for phase in blend.phases if phase.epoch < number]
        first = min(blend.epoch + 1, number)
        for epoch in sorted({first, number, *(epoch for epoch, _ in self._mixture.schedule if first < epoch < number)}):
            shares = tuple(self._mixture.shares(epoch))
            if not phases or phases[-1].shares != shares or (len(phases) > 1 and phases[-2].legs):
                phases.append(Phase(epoch, shares))
        return Blend(number, phases[-1].shares, blend.before + ((0, 0),) * added, tuple(phases), blend.key)

    def _reweighted(self, blend: Blend, so_far: PlannedEpoch) -> Blend:
        weights = tuple(self._mixture.shares(so_far.number))
        *phases, running = blend.phases
        rows_left = sum(running.shares)
        if legs := so_far.legs[blend.earlier_legs :]:
            if virtual_ranks := so_far.choices.virtual_ranks:
                check_whole_global_batches(legs[-1], virtual_ranks)
                legs = tuple(leg.as_planned(virtual_ranks) for leg in legs)
            choices = Choices(so_far.choices.long_runs, so_far.choices.sizes, so_far.choices.budget)
            phases += [running] if running.epoch < so_far.number else []
            phases.append(Phase(so_far.number, running.shares, legs, choices))
            left = self._left_by(phases, blend, self.batcher(blend))
            rows_left = sum(_size(draw) for draw in left.values())
        if not rows_left:
            return replace(blend, weights=weights)
        rest = Phase(so_far.number, tuple(shares_of(weights, weights, rows_left)))
        return Blend(so_far.number, weights, blend.before, (*phases, rest), self._key)

    def _replayed(self, blend: Blend) -> _Queues:
        """As they are when the last phase begins, or else its epoch. On other data, no phase has leftovers."""
        by_source = zip(self._mixture.sources, blend.before, strict=True)
        queues = [[Draw(rows, Share(0, 0, *before))] for rows, before in by_source]
        stops = [*(phase.epoch for phase in blend.phases[1:]), blend.epoch]
        for number, (phase, stop) in enumerate(zip(blend.phases, stops, strict=True)):
            epochs = 1 if phase.legs else stop - phase.epoch
            while epochs:
                draws = _draws(queues, phase.shares, _is_rest(blend, number))
                left = {}
                if phase.legs and blend.key == self._key:
                    batcher = self._batcher.over(self._mixture.drawing(draws))
                    left = self._left_by(blend.phases[: number + 1], blend, batcher)
                times = 1 if any(draw.begun and draw.count() for draw in draws) else epochs
                queues = _queues_after(draws, times, left)
                epochs -= times
        return queues

    def _left_by(self, phases: Sequence[Phase], blend: Blend, batcher: Batcher) -> dict[int, Draw]:
        """By the last of these phases of the blend, which ran on this batcher."""
        key = digest(repr(tuple(phases)), blend.before)
        if key not in self._leftovers:
            epoch = PlannedEpoch(phases[-1].epoch, phases[-1].legs, phases[-1].choices)
            left = {}
            for number, spans in _spans_left(batcher, epoch).items():
                first_epoch, share = batcher.mixture.begun(number, epoch)
                rows = Leftovers(batcher.mixture.sources[number], first_epoch, spans, key)
                left[number] = Draw(rows, Share(0), (first_epoch, share()))
            self._leftovers[key] = left
        return self._leftovers[key]


def _spans_left(batcher: Batcher, epoch: PlannedEpoch) -> dict[int, list[RowSpans]]:
    """By the number of each source that has any."""
    untouched, visits = batcher.plan(epoch).left_over()
    spans: dict[int, list[RowSpans]] = defaultdict(list)
    for strand, start, stop in untouched:
        if start < stop:
            spans[strand.source] += RowSpans.of_strand(strand, start, stop)
    with batcher.mixture.readers(epoch) as readers:
        for visit in visits:
            picks = batcher.pick(visit, readers).picks
            copies = np.zeros_like(picks.rows) if picks.copies is None else picks.copies
            sizes = [batcher.mixture.sources[number].sizes(epoch.number) for number, _ in visit.reads]
            edges = edges_of([one.rows[blocks].sum() for one, (_, blocks) in zip(sizes, visit.reads, strict=True)])
            for (number, blocks), one, (start, stop) in zip(visit.reads, sizes, pairwise(edges), strict=True):
                if (is_read := (picks.rows >= start) & (picks.rows < stop)).any():
                    spans[number].append(RowSpans.of_rows(one, blocks, picks.rows[is_read] - start, copies[is_read]))
    return spans


def _draws(queues: _Queues, shares: Sequence[int], is_rest: bool) -> list[Draw]:
    """Those of the sources themselves, and then those of their leftovers."""
    of_sources = []
    of_leftovers = []
    for (*leftovers, source), share in zip(queues, shares, strict=True):
        has_all_rows = not is_rest and share >= _size(source)  # so they come in any case
        for draw in () if has_all_rows else leftovers:
            count = min(share, _size(draw) - draw.share.rest_before)
            of_leftovers.append(_giving(draw, count))
            share -= count
        of_sources.append(_giving(source, share))
    return of_sources + of_leftovers


def _giving(draw: Draw, count: int) -> Draw:
    copies, rest = divmod(count, _size(draw))
    return replace(draw, share=replace(draw.share, copies=copies, rest=rest))


def _queues_after(draws: Sequence[Draw], times: int, left: dict[int, Draw]) -> _Queues:
    """What is `left` of a draw comes before its further rows."""
    queues: dict[int, list[Draw]] = defaultdict(list)
    for number, draw in sorted(enumerate(draws), key=lambda pair: not pair[1].begun):
        share = draw.share
        given = Share(0, 0, share.copies_before + times * share.copies, share.rest_before + times * share.rest)
        queue = queues[draw.rows.origin.number]
        queue += [left[number]] if number in left else []
        if not draw.begun or (not given.copies_before and given.rest_before < _size(draw)):
            queue.append(replace(draw, share=given))
    return [queues[number] for number in sorted(queues)]


def _is_rest(blend: Blend, phase: int) -> bool:
    return phase > 0 and bool(blend.phases[phase - 1].legs)


def _given(queues: _Queues) -> tuple[tuple[int, int], ...]:
    return tuple((queue[-1].share.copies_before, queue[-1].share.rest_before) for queue in queues)


def _size(draw: Draw) -> int:
    return int(draw.rows.sizes(0).rows.sum())
