"""`zip_lines`"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.errors import one_of
from datapipes.files.file import File
from datapipes.files.listing import NoFilesError, Paths, guarded
from datapipes.files.remote.pages import CACHE_BYTES
from datapipes.files.remote.storage import Storage
from datapipes.files.zipped import check_file_counts, in_stem_order, partners, sides_of, zip_files
from datapipes.formats.zipped import ZipFormat
from datapipes.index.source import Source
from datapipes.ops.input import Input
from datapipes.pipes.chain import PathLike
from datapipes.pipes.describe import describe, one_or_list
from datapipes.pipes.stage import Stage
from datapipes.run.recipe import Recipe


@dataclass(eq=False)
class ZipSource(Source):
    """Each of its files stands for one file of every side."""

    sides: Mapping[str, Paths] = field(kw_only=True)

    def _list(self) -> list[File]:
        sides = {name: self._files_of(name) for name in self.sides}
        check_file_counts(sides)
        first, *others = sides
        is_list = {name: len(list(paths.given)) == len(sides[name]) for name, paths in self.sides.items()}
        for name in others:
            if not (is_list[first] and is_list[name]):
                sides[name] = partners(sides[first], sides[name])
        return zip_files(sides)

    def listing(self) -> list[tuple[str, int]]:
        return [
            (f"{side.name} ({name})", side.size)
            for file in self.files()
            for name, side in zip(self.sides, sides_of(file), strict=True)
        ]

    def _files_of(self, name: str) -> list[File]:
        """A list keeps its order, and the files of each folder or glob in it are sorted."""
        paths = self.sides[name]
        try:
            by_path = (self.choice.files_in(replace(paths, given=[path])) for path in paths.given)
            return [file for files in by_path for file in in_stem_order(files)]
        except NoFilesError as error:  # a misspelt option ends here too
            raise NoFilesError(f"The side {name}= of zip_lines: {error}") from None


class ZipLines(Stage):
    _state_name = "zip_lines"
    _source: ZipSource

    def __init__(self, source: ZipSource, encoding: str) -> None:
        self._source = source
        self._encoding = encoding

    def __repr__(self) -> str:
        source = self._source
        sides = [f"{name}={one_or_list(paths.shown())}" for name, paths in source.sides.items()]
        encoding = None if self._encoding == "utf-8" else self._encoding
        on_error = None if source.strict else "skip"
        return describe(None, "zip_lines", *sides, encoding=encoding, on_error=on_error, origin=source.origin or None)

    def _recipe(self) -> Recipe:
        return Recipe((Input(self._source),))


def zip_lines(
    *,
    encoding: str = "utf-8",
    on_error: str = "raise",
    origin: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: PathLike | None = None,
    cache_bytes: int = CACHE_BYTES,
    **sides: PathLike | Iterable[PathLike],
) -> Stage:
    """Start a pipe from line-aligned text files. Row n holds line n of every side, in a column for each keyword.

    Args:
        **sides: Two or more, each a file, a folder, a glob, a URL or a list of them. Lists of files are paired in their
            order, and the files of a folder or glob by name. Partners must have the same number of lines.
        encoding: That of all files.
        on_error: "raise", or "skip" to leave a bad line out on every side and report it.
        origin: Add the columns `file`, which is the first side's, and `row`.
        storage_options: As for `shard_files`, like `cache_dir` and `cache_bytes`.

    Example:
        >>> pipe = dp.zip_lines(src="train.de", tgt="train.en").chunk_shuffle().distribute_even(batch_size=64)
    """
    if len(sides) < 2:
        raise TypeError(
            f'zip_lines needs two or more sides, as in zip_lines(src="train.de", tgt="train.en"), got {len(sides)}. '
            "For one, use shard_files(paths).batched_parse_text()."
        )
    if origin and (taken := sorted(sides.keys() & {"file", "row"})):
        raise ValueError(f"origin=True adds a column {taken[0]!r}, but a side has that name. Give the side another.")
    strict = one_of("on_error", on_error, ("raise", "skip")) == "raise"
    storage = Storage(storage_options, cache_dir, cache_bytes)
    paths = {name: Paths(_checked(name, side), storage) for name, side in sides.items()}
    return ZipLines(ZipSource(Paths(()), ZipFormat(list(sides), encoding), None, strict, origin, sides=paths), encoding)


def _checked(name: str, side: Any) -> tuple[Any, ...]:
    several = isinstance(side, Iterable) and not isinstance(side, str | IterDataPipe)
    paths = list(side) if several else [side]
    wrong_types = [type(path).__name__ for path in paths if not isinstance(path, str | os.PathLike)]
    if wrong_types or not paths:
        found = wrong_types[0] if wrong_types else "no paths"
        raise TypeError(
            f"zip_lines takes {name}= for a side, which must be a file, a folder, a glob, a URL or a list of them, "
            f"got {found}."
        )
    return tuple(map(guarded, paths))
