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
    _, hashes = _with_rows(source)
    contents = digest([source.index().fingerprint])[:CONTENTS_LETTERS]
    return Mark(len(hashes), int(hashes.sum()) % _MODULUS, contents)


def is_as_marked(source: Source, mark: Mark) -> bool:
    return mark_of(source).contents == mark.contents


def as_marked(source: Source, mark: Mark) -> Source | None:
    """The source without the files that were added since. None if that does not make it what it was."""
    if is_as_marked(source, mark):
        return source
    found = _found.setdefault(source.index(), {})
    if mark not in found:
        tried = (source.with_only(locations) for locations in earlier_files(source, mark))
        found[mark] = next((earlier for earlier in tried if is_as_marked(earlier, mark)), None)
    return found[mark]


def has_kept_numbers(source: Source, mark: Mark) -> bool:
    """Whether the marked rows are all still there, and come before the new ones when the files are sorted."""
    sorted_source = source.in_natural_order()  # as releases up to 0.2 read a list
    if (earlier := as_marked(source, mark) or as_marked(sorted_source, mark)) is None:
        return False
    files, old_files = (_with_rows(one, in_natural_order=True)[0] for one in (source, earlier))
    return all(file.location == old.location for file, old in zip(files, old_files, strict=False))


def earlier_files(source: Source, mark: Mark) -> Iterator[frozenset[str]]:
    """The locations of files that fit the count and the sum of a mark, if the source has more. Mostly once at most."""
    files, hashes = _with_rows(source)
    added = len(files) - mark.files
    for order in _orders(files) if added > 0 else ():
        starts = [mark.files]
        if mark.total is not None:
            sums = edges_of(hashes[order])
            starts = np.flatnonzero((sums[-1] - (sums[added:] - sums[:-added])) % _MODULUS == mark.total)[-2:].tolist()
        for start in reversed(starts):
            yield frozenset(files[number].location for number in np.delete(order, slice(start, start + added)))


def _orders(files: Sequence[File]) -> Iterator[np.ndarray]:
    yield np.arange(len(files))
    for times in np.array([file.times() for file in files]).T:
        yield np.argsort(times, kind="stable")


def _with_rows(source: Source, in_natural_order: bool = False) -> tuple[list[File], np.ndarray]:
    """The files that the user adds to, and their hashes."""
    index = source.growing().index()
    numbers = index.natural_order if in_natural_order else None
    numbers = np.arange(len(index.files)) if numbers is None else numbers
    numbers = numbers[np.diff(index.file_edges)[numbers] > 0]
    return [index.files[number] for number in numbers.tolist()], index.file_hashes[numbers] % _MODULUS
