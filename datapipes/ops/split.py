"""One part of `split_rows`. Which part a row is in may never change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from datapipes.chunk.chunk import good_row_numbers
from datapipes.chunk.groups import group_hashes
from datapipes.functions.reads import note_row_numbers
from datapipes.ops.op import Op
from datapipes.ops.seeded import SeededOp
from datapipes.plan.hashing import Use, key, keys
from datapipes.rows.transform import Applied, MapContext

HASH_BITS = 53


@dataclass(frozen=True)
class Split(SeededOp):
    """Each row gets a hash below 2**53. The part has the rows from `low` up to `high`."""

    low: int
    high: int
    by: str | None
    seed: int
    splits_before: int  # with their hash, the rows of a part would all fall on one side
    runs_each_epoch: bool = True
    name = "split_rows"
    changes_rows = True
    if_no_rows = (
        "A part of split_rows gets none of the {rows}. Raise its fraction, or check the filters. To split a stored "
        "part again, pass another seed."
    )

    @property
    def splits_by_number(self) -> bool:  # type: ignore[override]
        return self.by is None

    def key(self) -> tuple[Any, ...]:
        return self.name, self.low, self.high, self.by, self.seed, self.splits_before

    def after(self, earlier: Sequence[Op], first_place: int) -> SeededOp:
        """Right after the parser, its answers follow from the files alone."""
        follows_parser = all(isinstance(op, Split) for op in earlier)
        return replace(super().after(earlier, first_place), runs_each_epoch=not follows_parser)  # type: ignore[call-arg]

    def apply(self, applied: Applied, context: MapContext) -> None:
        if self.by is not None:
            names = group_hashes(applied.chunk, self.by, self.name, as_spelt=True)
        else:
            assert context.index is not None
            note_row_numbers()
            names = context.index.natural_numbers(good_row_numbers(applied.chunk))  # whatever the order of a list
        seed = key(self.seed, Use.SPLITS, self.splits_before)
        hashes = (keys(seed, names) >> np.uint64(64 - HASH_BITS)).view(np.int64)
        applied.keep(np.flatnonzero((hashes >= self.low) & (hashes < self.high)))
