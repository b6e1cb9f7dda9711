"""The op, and the rows after it. Maps, filters and a batcher's lengths all lie inside it, wherever they stand."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from datapipes.files.cache import digest
from datapipes.files.file import listed_paths
from datapipes.ops.op import BATCHING_STAGES, Op, OpRows
from datapipes.ops.sample.draws import Draws
from datapipes.ops.sample.groups import GroupDraws, Groups
from datapipes.ops.sample.servings import Servings
from datapipes.ops.sample.weights import WeightedDraws, Weights
from datapipes.plan.hashing import Use, key
from datapipes.plan.order import Sizes
from datapipes.plan.spans import edges_of, places_in
from datapipes.rows.rows import Reader, Rows, Selection, Take
from datapipes.rows.transform import Fact, Transform
from datapipes.survey.rows import surveyed, with_transform

RULES = ("weights", "balance", "one_per")
_COPY_BITS = 32  # of a copy's number that count within the draw. The others count a mixture's copies of that.
_CURES = {"sample_rows": "Keep one, with a column of weights", "pack_sequences": "Use batch_by_budget"}


@dataclass(frozen=True)
class Sample(Op):
    rule: str
    column: str
    epoch_rows: int | None
    name = "sample_rows"
    varies = True

    def __str__(self) -> str:
        return str(self.key()[0])

    def key(self) -> tuple[Any, ...]:
        """Saved states rest on this text."""
        rows = f", epoch_rows={self.epoch_rows}" if self.epoch_rows else ""
        return (f"sample_rows({self.rule}={self.column!r}{rows})",)

    def fact(self) -> Fact:
        return Weights(self.column) if self.rule == "weights" else Groups(self.column)

    def wrap(self, rows: Rows) -> Rows:
        return SampledRows(with_transform(rows, self.fact()), self)

    def check_next(self, stage: str) -> None:
        if stage not in ("vectorized_map", "vectorized_filter", "cache_chunks", *BATCHING_STAGES):
            raise TypeError(f"{stage} cannot follow sample_rows. {_CURES.get(stage, 'Put it before that')}.")


class SampledRows(OpRows):
    """Its blocks are servings of the inner blocks."""

    _op: Sample

    def __init__(self, inner: Rows, op: Sample) -> None:
        super().__init__(inner, op)
        self._seed = key(self.origin.shuffle.seed, Use.DRAWS, self.origin.number)
        self._sizes: dict[int, Sizes] = {}  # of epoch 0, and of the last one that was asked for

    @cached_property
    def _draws(self) -> Draws:
        survey = surveyed(self.inner).survey
        epoch_rows = self._op.epoch_rows or int(survey.rows.sum())
        if self._op.rule != "weights":
            return GroupDraws(survey, epoch_rows if self._op.rule == "balance" else None, self._seed)
        where = f"{listed_paths(self.source.files())}, column {self._op.column!r}"
        return WeightedDraws(survey, epoch_rows, self._seed, where)

    @cached_property
    def _servings(self) -> Servings:
        return Servings.of(self.inner.sizes(0), self._draws.by_block(0), self._draws.most_copies)

    def absorb(self, transform: Transform) -> Rows:
        return SampledRows(with_transform(self.inner, transform), self._op)

    def whole(self) -> Rows:
        return self.inner

    def sizes(self, epoch: int) -> Sizes:
        sizes = self._sizes.get(epoch)
        if sizes is None:
            sizes = self._servings.sizes(self.inner.sizes(0), self._draws.by_block(epoch))
            self._sizes = {0: self._sizes[0], epoch: sizes} if 0 in self._sizes else {epoch: sizes}
        return sizes

    def long_runs(self) -> np.ndarray:
        return self.sizes(0).joined

    def inner_block(self, block: int) -> int:
        return int(self._servings.blocks[block])

    def identity(self) -> dict[str, Any]:
        checksums = surveyed(self.inner).survey.checksums[self._op.fact().label]
        return self.identity_with("sampling", digest(*self._op.key(), checksums))

    def cache_key(self) -> str:
        return digest(super().cache_key(), self._seed)

    def load(self, selection: Selection, reader: Reader) -> Take:
        reader.blocks.may_repeat = True  # a window may end within a serving of any of its runs
        drawn = self._drawn(selection.blocks, selection.rows, reader)
        copies = drawn.all_copies() + (selection.all_copies() << _COPY_BITS)
        return self.inner.load(Selection(drawn.blocks, drawn.rows, copies, selection.may_shrink), reader)

    def fact(self, label: str, blocks: np.ndarray, reader: Reader) -> np.ndarray:
        drawn = self._drawn(blocks, slice(None), reader)
        return self.inner.fact(label, drawn.blocks, reader)[:, drawn.rows]

    def _drawn(self, servings: np.ndarray, places: np.ndarray | slice, reader: Reader) -> Selection:
        """The inner rows at these places among the rows of some servings."""
        blocks, which = np.unique(self._servings.blocks[servings], return_inverse=True)
        # All copies of the blocks' rows are numbered straight through. A serving takes every n-th one of its block.
        first_copies = edges_of(self._draws.by_row(blocks, reader))  # [rows + 1]
        first_rows = edges_of(self.inner.sizes(0).rows[blocks])[which]  # [servings] of each one's block
        starts = first_copies[first_rows] + self._servings.turns[servings]
        strides = self._servings.counts[servings]
        sizes = self.sizes(reader.context.epoch).rows[servings]
        in_serving = places_in(sizes)
        copies = starts.repeat(sizes) + in_serving * strides.repeat(sizes)
        rows = np.searchsorted(first_copies, copies, "right") - 1
        return Selection(blocks, rows[places], (copies - first_copies[rows])[places])
