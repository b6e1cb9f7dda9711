"""`Copy`: a record for each block, of rows that can only be made many blocks at a time."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from datapipes.copies.folder import Folder
from datapipes.copies.segment import Segment
from datapipes.errors import warn
from datapipes.files import cache
from datapipes.files.locks import one_heartbeat
from datapipes.files.pruning import make_room
from datapipes.files.usage import Usage
from datapipes.functions.pickling import packed, unpacked
from datapipes.ranks.group import at_work
from datapipes.ranks.parts import in_rounds
from datapipes.ranks.progress import progress_bar
from datapipes.threads import ordered_map

Make = Callable[[int], Generator[Any, None, None]]  # yields a record for each block of the segment with that number
_LOCKS = 64
_LEAST_SEGMENT_BYTES = 4 << 10  # what a file takes on disk in any case
_ROOMY = 4  # times the bytes of the blocks. With less room, records are compressed harder


class _MakeError(Exception):
    """Carries an error of the source past the handling of the copy's own."""


class Copy:
    """The blocks between two `edges` form a segment, which one process writes and all on its machine then read.

    Where a segment cannot be written, each read makes it again, and keeps only the records that it wants.
    """

    def __init__(
        self,
        key: str,
        edges: np.ndarray,
        nbytes: np.ndarray,
        room: int,
        usage: Usage,
        since: int = 0,
        names: Sequence[str] = (),
    ) -> None:
        """`nbytes` has those of each segment, and `room` is the most that all may take on disk.

        What a user's function gives may rest on things that no key covers. With `since`, only the segments that were
        written after that time are used. With `names` that change with their rows, segments outlast the others.
        """
        self._since = since
        self.nbytes = int(nbytes.sum())
        self._key = key
        self._names = names or list(map(str, range(len(nbytes))))
        self._folder = Folder(key)
        self._folder.keep(usage, [f"{name}-0" for name in names])
        self._has_room = False
        self._edges = edges
        self._segment_bytes = nbytes
        self._room = room
        self._codec = "lz4" if room >= _ROOMY * self.nbytes else "zstd"
        self._unwritable: set[int] = set()

    def fill(self, make: Make, threads: int) -> None:
        """Write the segments that are missing, along with the other processes that make this call."""
        numbers = {name: number for number, name in enumerate(self._names)}
        sizes = dict(zip(self._names, self._segment_bytes.tolist(), strict=True))
        with in_rounds(sizes, lambda name: not self._is_missing(numbers[name])) as rounds:
            for names in rounds:
                if missing := [numbers[name] for name in names if self._is_missing(numbers[name])]:
                    self._write_all(missing, make, threads)

    def _is_missing(self, number: int) -> bool:
        return number not in self._unwritable and self._segment(number).read([]) is None

    def _write_all(self, missing: list[int], make: Make, threads: int) -> None:
        with at_work(), one_heartbeat(), progress_bar("Copying", int(self._segment_bytes[missing].sum())) as bar:

            def with_progress(number: int) -> Generator[Any, None, None]:
                with closing(make(number)) as records:
                    for record in records:
                        bar.update(self._segment_bytes[number] / (self._edges[number + 1] - self._edges[number]))
                        yield record

            for wait in (False, True):  # first take those that are free
                list(ordered_map(lambda number: self._write(number, with_progress, wait=wait), missing, threads))  # noqa: B023

    def read(self, blocks: np.ndarray, make: Make, threads: int, label: str = "", variant: int = 0) -> dict[int, Any]:
        """The record of each block.

        A segment that was written under another `label` is written again. Those of each `variant` lie side by side, as
        far as there is room.
        """
        distinct = np.unique(blocks)
        numbers, starts = np.unique(np.searchsorted(self._edges, distinct, "right") - 1, return_index=True)
        wanted = dict(zip(numbers.tolist(), np.split(distinct, starts[1:]), strict=True))

        def places(number: int) -> list[int]:
            return (wanted[number] - self._edges[number]).tolist()

        def stored(number: int) -> list[Any] | None:
            found = self._segment(number, label, variant).read(places(number))
            try:
                return found and list(map(unpacked, found))
            except Exception as error:  # objects of the user's may raise anything
                self._give_up(number, error)
                return None

        def if_free(number: int) -> list[Any] | None:
            is_written = self._write(number, make, label, variant, places(number), wait=False)
            return stored(number) if is_written else None

        def in_any_case(number: int) -> list[Any]:
            is_just_a_look = len(distinct) == 1 and places(number) == [0]
            if not is_just_a_look and self._write(number, make, label, variant, places(number)):
                return stored(number) or _picked(make(number), places(number))
            return _picked(make(number), places(number))

        records = {number: stored(number) for number in wanted}
        # Readers that want the same segments share the work, by first taking those that no other is writing.
        for get in (if_free, in_any_case) if len(wanted) > 1 else (in_any_case,):
            if missing := [number for number, found in records.items() if found is None]:
                with one_heartbeat():
                    records.update(zip(missing, ordered_map(get, missing, threads * (len(missing) > 1)), strict=True))
        pairs = (zip(wanted[number].tolist(), found or (), strict=True) for number, found in records.items())
        return {block: record for in_segment in pairs for block, record in in_segment}

    def _segment(self, number: int, label: str = "", variant: int = 0) -> Segment:
        count = int(self._edges[number + 1] - self._edges[number])
        return Segment(self._folder.path() / f"{self._names[number]}-{variant}", count, label, self._codec, self._since)

    def _write(
        self, number: int, make: Make, label: str = "", variant: int = 0, needed: Sequence[int] = (), wait: bool = True
    ) -> bool:
        """Whether the segment is there now."""
        variants = max(self._room // (_ROOMY * self.nbytes), 1) if label else 1
        if number in self._unwritable or variant >= variants:
            return False
        segment = self._segment(number, label, variant)
        nbytes = int(self._segment_bytes[number])
        most_bytes = max(self._room * nbytes // self.nbytes // variants, _LEAST_SEGMENT_BYTES)
        if not self._has_room:
            self._has_room = True
            absent = [not self._segment(number).path.exists() for number in range(len(self._names))]
            make_room(coming=int(self._segment_bytes[absent].sum()))
        with cache.locked(cache.digest(self._key, number % _LOCKS), wait) as free:
            if not free or segment.read(needed) is not None:
                return free
            try:
                self._folder.make()
                self._folder.check_free_space(nbytes)
                with closing(make(number)) as records:
                    segment.write(map(packed, _carrying_errors(records)), most_bytes)
            except _MakeError as carried:
                raise carried.args[0] from carried.args[0].__cause__
            except Exception as error:  # of the disk, or of an object that cannot be pickled
                self._give_up(number, error)
                return False
        return True

    def _give_up(self, number: int, error: Exception) -> None:
        self._unwritable.add(number)
        if isinstance(error, OSError):
            cause = f"No copy of the rows can be kept in {cache.folder().parent} ({error.strerror or error})"
            cure = "Set DATAPIPES_CACHE to a folder that has room, or pass another cache_bytes to shard_files."
        else:
            cause = f"No copy of the rows can be kept, since they do not survive pickling ({error})"
            cure = "Make such objects in a later map, or pass cache_bytes=0 to shard_files."
        warn(f"{cause}, so each window reads far more than it takes. {cure}")


def _carrying_errors(records: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from records
    except Exception as error:
        raise _MakeError(error) from None


def _picked(records: Generator[Any, None, None], places: Sequence[int]) -> list[Any]:
    wanted = set(places)
    with closing(records):
        return [record for place, record in enumerate(islice(records, places[-1] + 1)) if place in wanted]
