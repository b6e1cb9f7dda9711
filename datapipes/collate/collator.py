"""What every collator does: gather mapped rows into flat arrays in a worker, and split those in the main process."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from datapipes.chunk.chunk import Chunk, ids_or_places, parts_by_name, slice_chunks, views_of
from datapipes.chunk.columns import Column
from datapipes.chunk.flat import is_index_name
from datapipes.chunk.ragged import Ragged
from datapipes.chunk.row_ids import RowIds
from datapipes.collate.group import Batch, BatchGroup, Entries
from datapipes.errors import BadRowError, DataError
from datapipes.formats.pyg_rules import is_rule

GROUP_BYTES = 4 << 20
_GROUP_BATCHES = 256
_OBJECT_BYTES = 64
ROW_MASK = "row_mask"

Parts = Mapping[str, Sequence[Column]]  # each column, in the parts that the chunks hold
Widths = Mapping[str, np.ndarray]  # [batches] for the columns that are padded to a set width
Axes = Mapping[str, int]  # for the columns of arrays that a batcher has measured, the axis of their length


def usual_axis(name: str) -> int:
    """The axis of a column's length where its shapes cannot tell, as when all graphs have equally many edges."""
    return -1 if is_index_name(name) else 0


@dataclass(frozen=True)
class Batches:
    """The mapped rows of some batches, in order. The batches may keep the chunks' memory."""

    chunks: Sequence[Chunk]
    edges: np.ndarray  # [batches + 1] in rows
    steps: np.ndarray  # [batches] of the rank
    real: np.ndarray | None = None  # [rows] false for repeats; only with uneven="pad"
    widths: Widths = field(default_factory=dict)
    axes: Axes = field(default_factory=dict)


class Collator(ABC):
    name = "collating"  # in a loader's statistics
    reads_rules = False  # the columns that say how PyG joins an attribute

    @abstractmethod
    def gather(self, parts: Parts, edges: np.ndarray, widths: Widths, axes: Axes, /) -> Entries:
        """The entries of the batches between `edges`, from the parts of each column."""

    def split(self, group: BatchGroup) -> list[Batch]:
        return group.split()

    def groups(self, batches: Batches, describe_row: Callable[[RowIds, int], str]) -> Iterator[BatchGroup]:
        count = len(batches.edges) - 1
        nbytes = sum(map(collated_bytes, batches.chunks))
        groups = min(max(round(nbytes / GROUP_BYTES), -(-count // _GROUP_BATCHES)), count)
        for number in range(groups):
            first = count * number // groups
            stop = count * (number + 1) // groups
            edges = batches.edges[first : stop + 1]
            parts = parts_by_name(slice_chunks(batches.chunks, edges[0], edges[-1]))
            parts = {name: parts[name] for name in parts if self.reads_rules or not is_rule(name)}
            if batches.real is not None:
                if ROW_MASK in parts:
                    raise name_taken(ROW_MASK, 'on_error="skip" of a map, or uneven="pad"')
                parts[ROW_MASK] = [batches.real[edges[0] : edges[-1]]]
            widths = {name: width[first:stop] for name, width in batches.widths.items()}
            try:
                columns = self.gather(parts, edges - edges[0], widths, batches.axes)
            except BadRowError as error:
                (chunk,) = slice_chunks(batches.chunks, edges[0] + error.row, edges[0] + error.row + 1)
                raise DataError(f"{describe_row(ids_or_places(chunk), 0)}: {error}") from None
            yield BatchGroup((edges - edges[0]).tolist(), batches.steps[first:stop].tolist(), columns)


def name_taken(name: str, cause: str) -> ValueError:
    return ValueError(f"{cause} adds the column {name!r}, but there is one already. Rename or drop it in a map.")


def collated_bytes(chunk: Chunk) -> int:
    """About the memory that the rows take as batches."""
    nbytes = 0
    for view in views_of(chunk).values():
        if isinstance(view, Ragged):  # its values are widened to their dtype, and padding about doubles them
            nbytes += 2 * view.value_bytes()
        elif view.holds_text:  # it becomes Python objects
            nbytes += view.nbytes + _OBJECT_BYTES * len(chunk)
        else:
            nbytes += view.nbytes
    return nbytes
