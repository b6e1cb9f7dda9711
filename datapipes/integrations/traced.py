"""An epoch in which each batch comes with its rows' places in the source, so that results can be put in that order."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from datapipes.chunk.chunk import ids_or_places
from datapipes.chunk.convert import Column
from datapipes.chunk.row_ids import RowIds
from datapipes.collate.collator import Axes, Batches, Collator, Widths
from datapipes.collate.group import BatchGroup, ByRow, GroupColumn
from datapipes.integrations.loader import Loader
from datapipes.loader.after_sink import split_pipe, through
from datapipes.loader.devices import checked_device
from datapipes.loader.nested import with_leaves
from datapipes.loader.sink import Sink
from datapipes.ranks.topology import Ranks
from datapipes.run.prepared import Prepared

_ORIGINS = "origins of the rows"


class Topology(NamedTuple):
    """The settings of a run that decide which rows form each batch."""

    ranks: int
    workers: int
    batch_size: int


@dataclass(frozen=True)
class TracedBatch:
    batch: Any
    number: int  # among the batches of all ranks
    places: np.ndarray  # [rows, 5] which sort the rows of all ranks. No rows, if the batch only keeps the ranks even.


class TracedEpoch:
    """Epoch 0 of a pipe, with each row once whatever its `uneven` says, and equally many steps on each rank."""

    def __init__(self, pipe: Any, workers: int, context: Any = None, device: Any = None) -> None:
        after_sink = split_pipe(pipe)
        settings = after_sink.engine.settings
        tracer = _Tracer(settings.collator, keeps_row_mask=after_sink.engine.masks_rows)
        sink = Sink(after_sink.engine.pipe, replace(settings, uneven="pad", collator=tracer, virtual_ranks=None))  # type: ignore[abstract]
        self.loader = Loader(sink, workers, multiprocessing_context=context)
        self._engine = sink._engine
        self._device = checked_device(device)
        self._stages = after_sink.stages
        self.ranks = self._engine.ranks()
        self.topology = Topology(self.ranks.count, workers, settings.batch_size)

    def __iter__(self) -> Iterator[TracedBatch]:
        self.loader.set_epoch(0)
        return self._batches()

    def batches_after(self, state: Mapping[str, Any], steps: int) -> Generator[TracedBatch, None, None]:
        """The rest of the epoch, from so many steps after a state."""
        self.loader.load_state_dict(state)
        self.loader.skip(steps)
        return self._batches()

    def prepared(self) -> Prepared:
        return self._engine.prepared()

    def first_state(self) -> dict[str, Any]:
        """The state before any batch is taken. All ranks must make the call, since it may ask a probe."""
        self._engine.settle(self.loader._position, self.ranks)
        return self.loader.state_dict()

    def state_after(self, state: Mapping[str, Any], steps: int, topology: Topology) -> dict[str, Any]:
        """Where a run on that topology is, so many steps after a state."""
        engine = self._engine.with_batch_size(topology.batch_size)
        return engine.position_after(state, steps, Ranks(0, topology.ranks), topology.workers).state()

    def steps_left(self, state: Mapping[str, Any]) -> int:
        """From a state to the end of the epoch."""
        self.loader.load_state_dict(state)
        if state["epoch"]:
            return 0
        return self._engine.steps_left(self.loader._position, self.ranks, self.topology.workers)

    def first_batch(self, topology: Topology) -> Any:
        """The batch with which rank 0 begins a run on that topology."""
        engine = self._engine.with_batch_size(topology.batch_size)
        batch, _ = engine.batch_at(0, 0, Ranks(0, topology.ranks), topology.workers)
        return self._finished(batch)

    def _batches(self) -> Generator[TracedBatch, None, None]:
        lanes = max(self.topology.workers, 1) * self.ranks.count
        with self.loader:
            for step, (batch, origins) in enumerate(self.loader):
                number = step * self.ranks.count + self.ranks.rank
                source, row, item = origins.numpy().T
                # The packs of one long row stand in the order of their lanes, and the rows of a stream as they come.
                keys = (source, row, item, number % lanes) if self._engine.is_indexed else (0, 0, 0, 0)
                places = np.stack(np.broadcast_arrays(*keys, np.full(len(row), number)), axis=1)
                yield TracedBatch(self._finished(batch), number, places)

    def _finished(self, batch: Any) -> Any:
        (batch,) = through(self._stages, [[batch]])
        return batch if self._device is None else with_leaves(batch, "to", lambda leaf: leaf.to(self._device))


@dataclass(frozen=True)
class _Tracer(Collator):
    """Gives (batch, [rows, 3] each row's source, number and item). It takes out the repeats of uneven="pad".

    A batch of repeats alone stays whole, since all ranks must call the model, and has no rows in the second part.
    """

    inner: Collator
    keeps_row_mask: bool

    def gather(
        self, parts: Mapping[str, Sequence[Column]], edges: np.ndarray, widths: Widths, axes: Axes
    ) -> dict[str, GroupColumn]:
        return self.inner.gather(parts, edges, widths, axes)

    def groups(self, batches: Batches, describe_row: Callable[[RowIds, int], str]) -> Iterator[BatchGroup]:
        assert batches.real is not None
        edges = batches.edges.copy()
        real_rows = int(np.flatnonzero(batches.real).max(initial=-1)) + 1  # repeats are the last rows of the last batch
        if real_rows > edges[-2]:
            edges[-1] = real_rows
        ids = RowIds.concat(list(map(ids_or_places, batches.chunks)))
        assert ids is not None
        origins = np.stack([ids.sources(), ids.numbers, ids.all_places(), batches.real], axis=1)
        batches = replace(batches, edges=edges, real=batches.real if self.keeps_row_mask else None)
        for group in super().groups(batches, describe_row):
            of_group, origins = np.split(origins, [group.edges[-1]])
            yield replace(group, columns={**group.columns, _ORIGINS: ByRow(of_group)})

    def split(self, group: BatchGroup) -> list[Any]:
        columns = dict(group.columns)
        origins: list[torch.Tensor] = columns.pop(_ORIGINS).split(group.row_ranges())  # source, row, item, is real
        of_real_rows = [rows[rows[:, 3] > 0, :3] for rows in origins]
        batches = self.inner.split(replace(group, columns=columns))
        return list(zip(batches, of_real_rows, strict=True))
