"""`Numbering`: numbers on which a trained model rests. They must hold at any resume, also on other data."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from datapipes.errors import DataError

OF_ROWS = "rows"  # the name of the numbers that a split goes by
Record = tuple[Any, ...]  # what a state keeps of one. It starts with the name


class Numbering(ABC):
    name: str  # only those of one name are compared

    @abstractmethod
    def record(self) -> Record: ...

    @abstractmethod
    def keeps(self, record: Record) -> bool:
        """Whether all that had a number then has the same now."""

    @abstractmethod
    def moved(self) -> DataError: ...


def check_kept(saved: Collection[Record], numberings: Sequence[Numbering]) -> None:
    """One may be added or dropped. If one is lost and another of its name is new, it has changed."""
    for name in dict.fromkeys(record[0] for record in saved):
        records = [record for record in saved if record[0] == name]
        named = [numbering for numbering in numberings if numbering.name == name]
        kept = [set(filter(numbering.keeps, records)) for numbering in named]
        if set(records).difference(*kept) and not all(kept):
            raise named[kept.index(set())].moved()


@dataclass(eq=False)
class Vocabulary(Numbering):
    """The ids that a map gives to the values of a column."""

    column: str
    ids: Mapping[Any, int]

    def __post_init__(self) -> None:
        self.name = f"ids of {self.column}"

    def record(self) -> Record:
        return self._up_to(int(max(self.ids.values(), default=0)))

    def keeps(self, record: Record) -> bool:
        return self._up_to(record[1]) == record

    def moved(self) -> DataError:
        return DataError(
            f"encode_categories now gives the values of {self.column!r} other ids than when the state was saved, as "
            "categories() does once the data has changed. Pass the dict that the model was trained with, with any new "
            "values after its ids. If it was not saved, call categories() on the old files."
        )

    def _up_to(self, last_id: int) -> Record:
        pairs = sorted((int(id), str(value)) for value, id in self.ids.items() if id <= last_id)
        return self.name, last_id, zlib.crc32(ascii(pairs).encode())
