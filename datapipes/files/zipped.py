"""Files that are read side by side, and so count as one."""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from datapipes.errors import DataError, listed
from datapipes.files.compression import compression_of
from datapipes.files.file import File
from datapipes.files.listing import natural_key


@dataclass(frozen=True)
class ZippedFile(File):
    """It has the first side's path, and changes when any side does. Its bytes are read through `sides`."""

    sides: tuple[File, ...]

    @staticmethod
    def of(sides: Sequence[File]) -> ZippedFile:
        return ZippedFile(
            path=sides[0].exact_path,
            location=repr([side.location for side in sides]),
            name=repr([side.name for side in sides]),
            size=sum(side.size for side in sides),
            stamp=repr([(side.size, side.stamp or side.sample()) for side in sides]),
            sides=tuple(sides),
        )

    @property
    def remote(self) -> bool:  # type: ignore[override]
        return any(side.remote for side in self.sides)

    def check(self) -> None:
        for side in self.sides:
            side.check()

    def sample(self) -> int:
        return zlib.crc32(repr([(side.size, side.sample()) for side in self.sides]).encode())


def sides_of(file: File) -> tuple[File, ...]:
    assert isinstance(file, ZippedFile)
    return file.sides


def zip_files(sides: Mapping[str, Sequence[File]]) -> list[File]:
    """The first files of all sides as one, then the second files, and so on."""
    if len(set(map(len, sides.values()))) > 1:
        found = [f"{name} has {len(own):,} ({listed((file.path for file in own), 3)})" for name, own in sides.items()]
        raise DataError(
            f"The sides have different numbers of files: {'; '.join(found)}. "
            "They are paired in sorted order, so give each file a partner on every side."
        )
    return [ZippedFile.of(files) for files in zip(*map(_sorted, sides.values()), strict=True)]


def _sorted(files: Sequence[File]) -> list[File]:
    """Without the ending that they share, or a.de, a.extra.de would be paired with a.extra.fr, a.fr."""
    names = [file.name[: len(file.name) - len(compression_of(file.name))] for file in files]
    ending = len(os.path.commonprefix([name[::-1] for name in names]))  # noqa: RUF071 (these are not paths)
    keys = [natural_key(name[: len(name) - ending]) for name in names]
    return [files[number] for number in sorted(range(len(files)), key=keys.__getitem__)]
