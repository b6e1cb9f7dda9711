"""Number the folders of an image data set, as torchvision's ImageFolder does."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from datapipes.errors import DataError, listed
from datapipes.files.file import File

_SPLIT = re.compile(r"(train|training|val|valid|validation|dev|eval|test|testing)[-_]?\d*", re.IGNORECASE)


class Classes:
    """The folders directly below the files' common folder. One counts even if all its images are bad rows."""

    def __init__(self, files: Sequence[File]) -> None:
        self._first, self._alone = files[0], len(files) == 1
        self._numbers = {name: number for number, name in enumerate(sorted(set(map(_folder, files)) - {""}))}

    def labels(self, files: Sequence[File]) -> list[int]:
        if self._alone:  # a third-party pipe hands over one file at a time, and each would get 0
            raise DataError(
                f"{self._first.path}: a label is the number of a file's folder among all class folders, which one file "
                "does not show. Pass the folder that holds them to dp.shard_files, right before the parser."
            )
        if not self._numbers:
            return [0] * len(files)
        if loose := [file.path for file in files if not _folder(file)]:
            raise DataError(
                f"{loose[0]}: {len(loose):,} image(s) lie beside the class folders ({listed(self._numbers, 3)}), "
                'and so have no label. Move them, or leave them out with a glob such as "photos/*/".'
            )
        return [self._numbers[_folder(file)] for file in files]

    def doubts(self) -> Iterator[str]:
        """Warnings, where the labels may not be those that the user expects."""
        root = self._first.location.removesuffix(self._first.name)
        if not self._numbers:
            if not self._alone:
                yield f"All images lie in {root}, so every label is 0. Pass the folder that holds one for each class."
            return
        if len(splits := list(filter(_SPLIT.fullmatch, self._numbers))) > 1:
            yield (
                f"The labels number the folders in {root}, but {listed(splits)} look like splits, not like classes. "
                f"Give each split a pipe of its own, as in dp.shard_files({root + splits[0]!r})."
            )
        if not self._first.remote and (unused := sorted(_folders_in(root) - self._numbers.keys())):
            yield (
                f"No image is read from {len(unused):,} folder(s) in {root}: {listed(unused, 5)}. They get no label, "
                "so later classes have lower numbers than in a data set that has them. If that matters, make the "
                "labels from `path` in a map."
            )


def _folder(file: File) -> str:
    folder, slash, _ = file.name.partition("/")
    return folder if slash else ""


def _folders_in(root: str) -> set[str]:
    with os.scandir(root) as entries:
        return {entry.name for entry in entries if entry.is_dir() and not entry.name.startswith(".")}
