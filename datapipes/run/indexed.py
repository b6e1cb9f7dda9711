"""A prepared recipe: a mixture of sources, and a batcher."""

from __future__ import annotations

import heapq
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from datapipes.batching.batcher import Batcher
from datapipes.chunk.built_in_map import BuiltInMap
from datapipes.chunk.chunk import slice_chunk
from datapipes.chunk.row_ids import RowIds
from datapipes.chunk.widening import Widener
from datapipes.collate.collator import Batches, collated_bytes
from datapipes.files.cache import digest
from datapipes.mix.mixture import Mixture
from datapipes.plan.dealing import Leg, legs_from
from datapipes.plan.epoch import Choices, PlannedEpoch
from datapipes.plan.windows import Visit
from datapipes.rows.chunking import FIRST_ROWS, batches_a_turn
from datapipes.rows.rows import Reader
from datapipes.run import advice
from datapipes.run.blending import Blending
from datapipes.run.empty_batches import without_empty_batches
from datapipes.run.epoch import Epoch
from datapipes.run.lane import GATHERING, Window, by_first_step, by_lane, lane_batches
from datapipes.run.prepared import Prepared
from datapipes.run.recipe import Recipe
from datapipes.run.revision import AS_IT_IS, Revision
from datapipes.threads import ahead
from datapipes.timing import SHUFFLING

_LANES_A_WINDOW_AHEAD = 8
_TINY_BYTES = 2 << 20
_TINY_CHUNK_ROWS = 4096
_FILE_BYTES = 64 << 10  # to open a file costs about as much as to read so many, and an image far more than its size


class Indexed(Prepared):
    """Each lane reads its own blocks alone, and each worker maps its own rows alone."""

    def __init__(self, recipe: Recipe, revision: Revision = AS_IT_IS) -> None:
        recipe = revision.recipe(recipe)
        self.batcher = recipe.batcher()
        self.mixture = self.batcher.mixture
        self.identity = self.mixture.identity() | self.batcher.identity()
        self.sources = [rows.source for rows in self.mixture.sources]
        self.numberings = [numbering for input in recipe.inputs for numbering in input.numberings()]
        is_tiny = _is_tiny(recipe, self.mixture)
        self.allows_threads = not any(source.format.fetches_rows for source in self.sources)
        self.wants_threads = self.allows_threads and not is_tiny
        self._first_rows = _TINY_CHUNK_ROWS if is_tiny else FIRST_ROWS
        self._ops = recipe.ops()
        self._skips_rows = recipe.skips_rows()
        self._revision = revision
        self._virtual_ranks = recipe.virtual_ranks
        self._row_bytes = self._mapped_row_bytes() if recipe.virtual_ranks else 0
        self._advised: set[int] = set()  # numbers of lanes

    def epoch(self, so_far: PlannedEpoch, leg: Leg, rank: int) -> Epoch:
        count = self._virtual_ranks
        virtual = Choices(virtual_ranks=count, window_bytes=count and self.mixture.shuffle.window_bytes)
        if so_far.legs:
            _check_same_virtual_ranks(so_far.choices, virtual)
        choices = self.batcher.choices(so_far.choices if so_far.legs else None, count or leg.lanes)
        blend = self._blending.blend(so_far) if self.mixture.is_mix else None
        choices = replace(choices, virtual_ranks=count, window_bytes=virtual.window_bytes, blend=blend)
        earlier = blend.earlier_legs if blend else 0
        legs = so_far.legs[:earlier] + legs_from(so_far.legs[earlier:], leg, count)
        epoch = Epoch(so_far.number, legs, choices, rank, self._revision)
        if not count:
            return epoch
        batch_bytes = self._row_bytes * self._batcher_of(epoch).rows_a_batch(epoch.as_planned())
        return replace(epoch, turn=batches_a_turn(batch_bytes, count))

    def count_rows(self) -> int:
        """Of epoch 0, over all ranks."""
        return self.batcher.count_rows(PlannedEpoch())

    def steps(self, epoch: Epoch) -> int:
        planned = self._batcher_of(epoch).steps(epoch.as_planned())
        return planned * epoch.workload.lanes if self._virtual_ranks else planned

    def steps_vary(self) -> bool:
        return self.batcher.steps_vary()

    def settings(self, epoch: Epoch) -> dict[str, Any]:
        return {
            "virtual_ranks": self._virtual_ranks,
            "window_bytes": self.mixture.shuffle.window_bytes,
            "the list of remote sources": list(epoch.choices.long_runs),
            "bucket batch sizes": list(epoch.choices.sizes),
            "the budget": list(epoch.choices.budget),
            "the past of the mix": epoch.choices.blend and digest(repr(epoch.choices.blend)),
        }

    def fill_copies(self) -> None:
        for rows in self.mixture.sources:
            rows.origin.access.fill()
        for op in self._ops:
            op.fill()

    def get_ready(self) -> None:
        self.fill_copies()
        self.batcher.get_ready()

    def advise(self, epoch: Epoch) -> None:
        planned = epoch.as_planned()
        lanes = planned.legs[-1].lanes
        if lanes not in self._advised:
            self._advised.add(lanes)
            advice.advise(self.batcher, planned)

    def describe_row(self, ids: RowIds, row: int) -> str:
        ids = ids.take(slice(row, row + 1))
        return self.sources[ids.sources()[0]].index().describe_rows(ids.numbers)

    def batches(self, epoch: Epoch, worker: int, threads: int) -> Generator[Batches, None, None]:
        """Where a core is left for it, a thread maps the next rows while these are collated."""
        leg = epoch.legs[-1]
        threads *= self.wants_threads
        masked = leg.uneven == "pad" or self._skips_rows

        def mapped() -> Generator[Batches, None, None]:
            with closing(self.windows(epoch, worker, threads)) as windows:
                lanes = {
                    lane: lane_batches(its_windows, self.batcher, Widener(self.mixture.sample), masked)
                    for lane, its_windows in by_lane(windows, epoch.workload.lanes_of(worker)).items()
                }
                if self._skips_rows:
                    lanes = {lane: without_empty_batches(batches, self._one_row) for lane, batches in lanes.items()}
                yield from by_first_step(lanes, epoch.workload, leg.steps)

        return ahead(mapped(), 2) if threads > 2 else mapped()

    def windows(self, epoch: Epoch, worker: int, threads: int) -> Generator[Window, None, None]:
        """Of all a worker's lanes. A thread loads the next while this one is mapped."""
        lanes = epoch.workload.lanes_of(worker)

        def loaded() -> Generator[Window, None, None]:
            with ExitStack() as stack:
                readers = {
                    lane: stack.enter_context(self._batcher_of(epoch).mixture.readers(epoch, threads, epoch.clock))
                    for lane in lanes
                }
                for lane, visit in self._visits(epoch, worker):
                    yield from self._load(visit, epoch, lane, worker, readers[lane])

        return (
            ahead(loaded(), 1 + len(lanes) // _LANES_A_WINDOW_AHEAD)
            if epoch.read_ahead and self.wants_threads
            else loaded()
        )

    @cached_property
    def _blending(self) -> Blending:
        return Blending(self.batcher)

    def _batcher_of(self, epoch: Epoch) -> Batcher:
        return self._blending.batcher(epoch.choices.blend) if epoch.choices.blend else self.batcher

    def _one_row(self) -> Batches:
        row = Widener(self.mixture.sample).widen(slice_chunk(self.mixture.first_rows()[0].chunk, 0, 1))
        return Batches([row], np.arange(2), np.zeros(1, np.int64), axes=self.batcher.axes)

    def _mapped_row_bytes(self) -> int:
        samples = self.mixture.first_rows()
        return 1 + max(max(taken.peak_bytes, collated_bytes(taken.chunk)) // len(taken.chunk) for taken in samples)

    def _visits(self, epoch: Epoch, worker: int) -> Iterator[tuple[int, Visit]]:
        """Each with its lane, in the order in which their first batches are due."""
        plan = self._batcher_of(epoch).plan(epoch.as_planned())
        if not self._virtual_ranks:
            return zip(repeat(worker), plan.visits(epoch.rank, worker))
        leg = epoch.legs[-1]
        lanes = []
        for lane in epoch.workload.lanes_of(worker):
            virtual_rank = lane * leg.ranks + epoch.rank
            steps_done = epoch.workload.batches_before(leg.steps, lane)
            lanes.append(zip(repeat(lane), plan.visits(virtual_rank, 0, steps_done)))
        return heapq.merge(*lanes, key=lambda pair: pair[1].first_batch)

    def _load(self, visit: Visit, epoch: Epoch, lane: int, worker: int, readers: list[Reader]) -> Iterator[Window]:
        """The window, unless other workers map all that is left of it."""
        batcher = self._batcher_of(epoch)
        with epoch.clock.timing(GATHERING, SHUFFLING):
            picked = batcher.pick(visit, readers)
        portion = epoch.workload.portion(visit, len(picked.picks.rows), lane, worker)
        picked = picked.take(portion.rows)
        if portion.visit.done < len(picked.picks.rows):
            with epoch.clock.timing(GATHERING, SHUFFLING):
                take = batcher.mixture.load(visit, picked.picks, readers)
            yield Window(lane, portion, picked, take, self._first_rows, epoch.clock)


def _is_tiny(recipe: Recipe, mixture: Mixture) -> bool:
    """Whether an epoch is too short for threads and chunks to pay. A user's function may take any time and memory."""
    input, *others = recipe.inputs
    index = input.source.index()
    functions = [*input.source.format.functions(), *(function for op in input.ops for function in op.functions())]
    is_slow = index.remote or input.source.format.fetches_rows or any(op.sources() for op in input.ops)
    if others or is_slow or not all(isinstance(portable.function, BuiltInMap) for portable in functions):
        return False
    sizes = mixture.sources[0].sizes(0)
    nbytes = int(sizes.nbytes.sum()) * mixture.shares(0)[0] // int(sizes.rows.sum())
    return nbytes + _FILE_BYTES * len(index.files) <= _TINY_BYTES


def _check_same_virtual_ranks(saved: Choices, here: Choices) -> None:
    for name in ("virtual_ranks", "window_bytes"):
        if getattr(saved, name) != getattr(here, name):
            raise ValueError(
                f"The state was saved within an epoch that has {name}={getattr(saved, name)}, and this pipe has "
                f"{getattr(here, name)}. Finish that epoch as it began, or start the next one with set_epoch."
            )
