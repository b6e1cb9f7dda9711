"""Find the files that a source had earlier, from a few numbers that were saved then.

The sum of their hashes tells what the new files' hashes must add up to. New files mostly follow each other: in the
listing, or else by their times. So each stretch of the right length is tried, in those orders.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from datapipes.files.cache import digest
from datapipes.files.file import File
from datapipes.index.index import Index
from datapipes.index.source import Source
from datapipes.plan.spans import edges_of

_MODULUS = 1 << 32
CONTENTS_LETTERS = 8
_found: WeakKeyDictionary[Index, dict[Mark, Source | None]] = WeakKeyDictionary()  # by the index of the grown source


class Mark(NamedTuple):
    """Of a source. Only files with rows count."""

    files: int
    total: int | None  # of their hashes. The states of releases up to 0.2 have none
    contents: str  # a hash of the rows


def mark_of(source: Source) -> Mark:
    _, hashes = files_with_rows(source)
    return Mark(len(hashes), int((hashes % _MODULUS).sum()) % _MODULUS, _contents_of(source))


def is_as_marked(source: Source, mark: Mark) -> bool:
    return _contents_of(source) == mark.contents


def _contents_of(source: Source) -> str:
    return digest([source.index().fingerprint])[:CONTENTS_LETTERS]


def as_marked(source: Source, mark: Mark) -> Source | None:
    """The source without the files that were added since. None if that does not make it what it was."""
    if is_as_marked(source, mark):
        return source
    found = _found.setdefault(source.index(), {})
    if mark not in found:
        tried = (source.with_only(locations) for locations in earlier_files(source, mark))
        found[mark] = next((earlier for earlier in tried if is_as_marked(earlier, mark)), None)
    return found[mark]


def earlier_files(source: Source, mark: Mark) -> Iterator[frozenset[str]]:
    """The locations of files that fit the count and the sum of a mark, if the source has more. Mostly once at most."""
    files, hashes = files_with_rows(source)
    added = len(files) - mark.files
    for order in _orders(files) if added > 0 else ():
        starts = [mark.files]
        if mark.total is not None:
            sums = edges_of(hashes[order] % _MODULUS)
            starts = np.flatnonzero((sums[-1] - (sums[added:] - sums[:-added])) % _MODULUS == mark.total)[-2:].tolist()
        for start in reversed(starts):
            yield frozenset(files[number].location for number in np.delete(order, slice(start, start + added)))


def _orders(files: Sequence[File]) -> Iterator[np.ndarray]:
    yield np.arange(len(files))
    for times in np.array([file.times() for file in files]).T:
        yield np.argsort(times, kind="stable")


def files_with_rows(source: Source) -> tuple[list[File], np.ndarray]:
    """The files that the user adds to, and their hashes."""
    index = source.growing().index()
    numbers = index.filled_files()
    return [index.files[number] for number in numbers.tolist()], index.file_hashes[numbers]
