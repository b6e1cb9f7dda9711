"""`collate_flat`: ragged rows joined, with their offsets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datapipes.chunk.columns import concat
from datapipes.chunk.flat import along_axis, as_ragged
from datapipes.chunk.ragged import Ragged
from datapipes.collate.collator import Axes, Collator, Parts, Widths, name_taken, usual_axis
from datapipes.collate.group import ByRow, Entries
from datapipes.collate.joined import Joined, offsets_entry
from datapipes.errors import column_names, listed

_CURES = {
    0: "If only their last axis differs, name the column in collate_flat(last_axis=...). Else flatten it in a map",
    -1: "Flatten or drop it in a map",
}


@dataclass(frozen=True, repr=False)
class FlatCollator(Collator):
    """Joins ragged rows. Those at hand never decide the axis, since they may all have one shape by chance."""

    last_axis: tuple[str, ...]

    def __repr__(self) -> str:
        return f"collate_flat(last_axis={list(self.last_axis)})" if self.last_axis else "collate_flat()"

    def gather(self, parts: Parts, edges: np.ndarray, widths: Widths, axes: Axes) -> Entries:
        if unknown := [name for name in self.last_axis if name not in parts]:
            raise ValueError(f"last_axis names {listed(unknown)}, but the columns are {listed(parts)}.")
        axes = {**axes, **dict.fromkeys(self.last_axis, -1)}
        entries: Entries = {}
        for name in parts:
            column = concat(name, parts[name])
            rows = as_ragged(column) if name in axes else column
            if not isinstance(rows, Ragged):
                entries[name] = ByRow(column)
                continue
            if f"{name}_offsets" in parts:
                raise name_taken(f"{name}_offsets", f"Joining {name!r}")
            axis = -1 if axes.get(name, usual_axis(name)) == -1 else 0
            flat = along_axis(name, rows, axis, edges, _CURES)
            entries[name] = Joined(flat, edges)
            entries[f"{name}_offsets"] = offsets_entry(flat.lengths, edges, np.int32)
        return entries


def collate_flat(*, last_axis: str | Sequence[str] = ()) -> Collator:
    """For `distribute_even(collate=...)`: join each ragged column with no padding, and add `<name>_offsets`.

    The offsets are `int32`, start at 0, and number one more than the rows. That is FlashAttention's `cu_seqlens`.
    Other columns come as they do by default.

    A null holds no items. To join arrays that all have one shape, let a map return `dp.ragged(*chunk.flat(name))`.

    Args:
        last_axis: Columns such as [80, frames], which are to be joined along their last axis. A column that a budget
            or buckets measure is joined along the axis of its length, and need not be named.

    Example:
        >>> rows = dp.from_table({"tokens": [[5, 6, 7], [8]]})
        >>> next(iter(rows.distribute_even(2, collate=dp.collate_flat())))
        {'tokens': tensor([5, 6, 7, 8]), 'tokens_offsets': tensor([0, 3, 4], dtype=torch.int32)}
    """
    return FlatCollator(column_names("last_axis", last_axis))
