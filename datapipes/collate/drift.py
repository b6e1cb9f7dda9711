"""Notice a column that changes its kind in the course of an epoch. Only a map can cause that."""

from __future__ import annotations

from datapipes.collate.group import BatchGroup
from datapipes.errors import warn


class DriftWatch:
    def __init__(self) -> None:
        self._first: dict[str, str | None] = {}

    def see(self, group: BatchGroup) -> BatchGroup:
        for name, column in group.columns.items():
            kind = column.describe()
            first = self._first.setdefault(name, kind)
            if first not in (kind, None):
                self._first[name] = None
                warn(
                    f"Column {name!r} holds {first} in some batches and {kind} in others. Let the map return one "
                    "dtype and shape for every chunk. None among whole numbers makes floats of them."
                )
        return group
