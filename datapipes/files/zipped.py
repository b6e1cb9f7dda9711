"""Files that are read side by side, and so count as one."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from datapipes.errors import DataError, listed
from datapipes.files.affixes import shared_ends
from datapipes.files.compression import without_compression
from datapipes.files.file import File, listed_paths, stamp_of_all
from datapipes.files.listing import natural_key

_WORD = re.compile(r"\d+|[^\W\d_]+")


@dataclass(frozen=True)
class ZippedFile(File):
    """Several files as one, whose bytes are read through `sides`. It has the first's path, and changes with any."""

    sides: tuple[File, ...]

    @staticmethod
    def of(sides: Sequence[File]) -> ZippedFile:
        location = repr([side.location for side in sides])
        name = repr([side.name for side in sides])
        size = sum(side.size for side in sides)
        return ZippedFile(sides[0].exact_path, location, name, size, stamp_of_all(sides), tuple(sides))

    @property
    def remote(self) -> bool:  # type: ignore[override]
        return any(side.remote for side in self.sides)

    @property
    def former_stamp(self) -> str:
        return repr([(side.size, side.former_stamp or side.sample()) for side in self.sides])

    def check(self) -> None:
        for side in self.sides:
            side.check()

    def times(self) -> tuple[float, float]:
        return self.sides[0].times()

    def sample(self) -> int:
        return zlib.crc32(repr([(side.size, side.sample()) for side in self.sides]).encode())


def sides_of(file: File) -> tuple[File, ...]:
    assert isinstance(file, ZippedFile)
    return file.sides


def zip_files(sides: Mapping[str, Sequence[File]]) -> list[File]:
    """The first files of all sides as one, then the second files, and so on."""
    return list(map(ZippedFile.of, zip(*sides.values(), strict=True)))


def check_file_counts(sides: Mapping[str, Sequence[File]]) -> None:
    if len(set(map(len, sides.values()))) > 1:
        found = [f"{name} has {len(side):,} ({listed_paths(side)})" for name, side in sides.items()]
        raise DataError(
            f"The sides have different numbers of files: {'; '.join(found)}. Give each file a partner on every side."
        )


def in_stem_order(files: Sequence[File]) -> list[File]:
    """Sorted without the ending that they share, or a.de, a.extra.de would be paired with a.extra.fr, a.fr."""
    stems = dict(zip(files, _stems(files), strict=True))
    return sorted(files, key=lambda file: natural_key(stems[file]))


def partners(first: Sequence[File], second: Sequence[File]) -> list[File]:
    """The second side's files, each in the place of the first side's file of that name."""
    wanted = _telling_words(first)
    found = _telling_words(second)
    if wanted == found:
        return list(second)
    by_words = dict(zip(found, second, strict=True))
    if len(by_words) == len(second) and by_words.keys() == set(wanted):
        return [by_words[words] for words in wanted]
    alone = [file.path for file, words in zip(first, wanted, strict=True) if words not in by_words]
    known = set(wanted)
    alone += [file.path for file, words in zip(second, found, strict=True) if words not in known]
    raise DataError(
        f"zip_lines finds no partner of the same name for {listed(alone or [file.path for file in first], 6)}. Add the "
        "missing files, or pass each side as a list of files, which are paired in the order given."
    )


def _telling_words(files: Sequence[File]) -> list[tuple[str, ...]]:
    """The words and numbers of each name that not all the others have, as ("news", "7") for News.de.07.txt."""
    names = [[word.lstrip("0") for word in _WORD.findall(stem.casefold())] for stem in _stems(files)]
    shared = set.intersection(*map(set, names))
    return [tuple(word for word in words if word.isdigit() or word not in shared) for words in names]


def _stems(files: Sequence[File]) -> list[str]:
    """The part of each name that tells it from the others. A number stays whole."""
    names = [without_compression(file.name) for file in files]
    start, end = shared_ends(names)
    return [name.removesuffix(end).removeprefix(start) for name in names]
