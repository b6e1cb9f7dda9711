"""`Points`: the boundaries at which a gzip file is entered. They are kept in the cache, and found again if lost."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import zstandard

from datapipes.files import cache
from datapipes.files.file import File, stamp_of_all
from datapipes.files.gzip.boundaries import HISTORY_BYTES, Boundary, with_boundaries
from datapipes.threads import check_cancelled

_TEXT_PER_HISTORY = 26  # at least, by compressed histories. So they take under 4% of it
_POINTS_AN_ENTRY = 4
_TABLE = -1  # the number of the cache entry that has no histories, but the places of all points


class Points:
    """The places at which a gzip file can be entered.

    Each is the last boundary before a multiple of `grid` in the text, some `spacing` multiples after the one before.
    The order of an epoch rests on them, so they follow from the file's contents alone, and must never change.
    """

    def __init__(self, file: File, grid: int, spacing: int) -> None:
        self._file = file
        self._grid = grid
        self._spacing = spacing
        self._held: dict[int, Any] = {}  # the table, and what the cache could not take

    def table(self) -> np.ndarray:
        """[2, points] the position and the bit of each."""
        self._held[_TABLE] = self._entry(_TABLE)
        return self._held[_TABLE]

    def boundary(self, number: int) -> Boundary:
        position, bit = self.table()[:, number].tolist()
        entry, place = divmod(number, _POINTS_AN_ENTRY)
        return Boundary(position, bit, zstandard.decompress(self._entry(entry)[place]))

    def text(self) -> Iterator[bytes]:
        """All of it, in pieces. The points are stored on the way."""
        table: list[tuple[int, int]] = []
        histories = []
        last = None
        position = 0
        with self._file.open_without_descriptor() as stream:
            for found in with_boundaries(stream):
                if isinstance(found, Boundary):
                    last = found
                    continue
                yield found
                position += len(found)
                if last is None or position // self._grid == last.position // self._grid:
                    continue
                if self._is_due(last, table):
                    table.append((last.position, last.bit))
                    histories.append(np.frombuffer(zstandard.compress(last.history, 1), np.uint8))
                last = None
                if len(histories) == _POINTS_AN_ENTRY:
                    self._store(len(table) // _POINTS_AN_ENTRY - 1, histories)
                    histories = []
        if histories:
            self._store(len(table) // _POINTS_AN_ENTRY, histories)
        self._store(_TABLE, np.array(table, np.int64).reshape(-1, 2).T)

    def _is_due(self, boundary: Boundary, table: list[tuple[int, int]]) -> bool:
        """A history is taken to shrink as much as the file so far."""
        multiples_before = table[-1][0] // self._grid + 1 if table else 0
        is_far = boundary.position // self._grid + 1 >= multiples_before + self._spacing
        history_bytes = HISTORY_BYTES * boundary.bit // (8 * boundary.position)
        return is_far and _TEXT_PER_HISTORY * history_bytes * (len(table) + 1) <= boundary.position

    def _entry(self, number: int) -> Any:
        if (found := self._stored(number)) is not None:
            return found
        with cache.locked(self._name(_TABLE)):
            if self._stored(number) is None:  # another process may have been at it
                for _ in self.text():
                    check_cancelled()
        return self._stored(number)

    def _stored(self, number: int) -> Any:
        if number in self._held:
            return self._held[number]
        data = cache.read(self._name(number), stamp_of_all([self._file]))
        return data and cache.unpack(data)

    def _store(self, number: int, value: Any) -> None:
        if not cache.write(self._name(number), stamp_of_all([self._file]), cache.pack(value)):
            self._held[number] = value

    def _name(self, number: int) -> str:
        return f"{folder_of_points(self._file)}/{self._grid}-{self._spacing}-{number}"


def folder_of_points(file: File) -> str:
    return cache.digest("gzip points", file.location)


points_of = lru_cache(1024)(Points)
