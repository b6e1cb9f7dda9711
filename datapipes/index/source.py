"""Files and their format: the start of an indexed pipe."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from datapipes.chunk.numbering import Numbering
from datapipes.errors import DataError, warn
from datapipes.files.file import File
from datapipes.files.listing import Paths, natural_key
from datapipes.files.remote.pages import CACHE_BYTES
from datapipes.files.usage import Usage
from datapipes.formats.base import Format
from datapipes.formats.registry import BySuffix
from datapipes.functions.reads import watching
from datapipes.index.build import Request, load_index, settle
from datapipes.index.index import Index


@dataclass(eq=False)
class Source:
    """Lists and indexes its files on first use, and then stays with them."""

    paths: Paths
    choice: Format | BySuffix
    columns: Sequence[str] | None = None
    strict: bool = True
    origin: bool = False
    shuffled: bool = field(default=False, init=False)  # once indexed: whether the rows are known to lie in random order
    made_at: int = field(default_factory=time.time_ns, kw_only=True, repr=False)  # a worker has that of its pipe
    parser_reads: tuple[str, ...] = field(default=(), init=False, repr=False)  # once indexed: other files that it reads
    merges_blocks: bool = field(default=True, kw_only=True, repr=False)
    only: frozenset[str] | None = field(default=None, kw_only=True, repr=False)  # the locations of the files that count
    _files: list[File] | None = field(default=None, repr=False)
    _index: Index | None = field(default=None, repr=False)

    keeps_files: ClassVar[bool] = True  # whether its files end where those of the user's data do

    def files(self) -> list[File]:
        if self._files is None:
            self._files = list(filter(self._counts, self._list()))
        return self._files

    def growing(self) -> Source:
        """The source to which the user adds files. For a cache it is the one before."""
        return self

    def with_only(self, locations: frozenset[str]) -> Source:
        """As it is with just these files of the `growing` source."""
        changed = replace(self, only=locations, _files=None, _index=None)
        changed.usage = self.usage
        return changed

    def numberings(self) -> list[Numbering]:
        """Those of the stages that made its rows, if it is a cache."""
        return []

    def listing(self) -> list[tuple[str, int]]:
        return [(file.name, file.size) for file in self.files()]

    @cached_property
    def format(self) -> Format:
        return self.choice.for_files(self.files())

    @cached_property
    def usage(self) -> Usage:
        return Usage(self.files())

    @cached_property
    def cache_bytes(self) -> int:
        """The most that a copy of its rows may take."""
        return self.paths.storage.cache_bytes

    def with_cache_bytes(self, cache_bytes: int) -> Source:
        changed = copy.copy(self)
        changed.cache_bytes = cache_bytes
        return changed

    def index(self) -> Index:
        if self._index is None:
            try:
                self._index = self._checked(self._load())
            finally:
                if self._index is None:  # the user may mend the files and try again
                    self._files = None
        return self._index

    def natural_order(self) -> np.ndarray | None:
        """The numbers of the files as they would be sorted. None unless a list gave them in another order."""
        if not self.paths.keeps_order:
            return None
        keys = [natural_key(file.location) for file in self.files()]
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__))
        return order if (np.diff(order) < 0).any() else None

    def in_natural_order(self) -> Source:
        if self.natural_order() is None:
            return self
        return replace(self, paths=self.paths.in_natural_order(), _files=None, _index=None)

    def as_scanned(self) -> Source:
        """With blocks of the usual size, however large it is."""
        return replace(self, merges_blocks=False, _index=None) if self.index().merged_to else self

    def forget(self) -> None:
        """Look at the files anew on next use."""
        self._files = self._index = None
        self.made_at = time.time_ns()

    def _list(self) -> list[File]:
        return self.choice.files_in(self.paths)

    def _counts(self, file: File) -> bool:
        return self.only is None or file.location in self.only

    def _load(self) -> Index:
        vars(self).pop("format", None)  # it may have been chosen for an earlier listing
        files = self.files()
        portable = Paths([self.paths.index], self.paths.storage).files()[0] if self.paths.index else None
        with watching() as reads:
            request = Request(self.columns, self.strict, portable, self.merges_blocks)
            index = load_index(files, self.format, request, self.usage)
        self.parser_reads = tuple(reads.paths - reads.written)
        index.natural_order = self.natural_order()
        return index

    def _checked(self, index: Index) -> Index:
        for name in ("file", "row") if self.origin else ():
            if name in index.columns:
                raise DataError(
                    f"{index.files[0].path}: origin=True adds a column {name!r}, but the data has one. "
                    "Leave that one out with columns=, or turn origin off."
                )
        if index.skipped:
            counts = [
                f"{index.files[int(number)].path}: {len(rows):,} (the first at {index.faults[number]})"
                for number, rows in index.skipped.items()
            ]
            total = sum(map(len, index.skipped.values()))
            warn("\n".join([f'on_error="skip" leaves out {total:,} bad row{"s" * (total > 1)}.', *counts]))
        return index


@dataclass(eq=False)
class UnlistedSource(Source):
    """Rows that lie in no file. Their index is made in memory, and never cached."""

    file: File = field(kw_only=True)

    def files(self) -> list[File]:
        return [self.file]

    def listing(self) -> list[tuple[str, int]]:
        return []  # ranks compare the contents

    def _load(self) -> Index:
        return settle([self.file], self.format.scan_many([self.file], self.strict, lambda _: None), self.format, None)


def cache_sizes(sources: Iterable[Source]) -> dict[str, Any]:
    """For an identity: each `cache_bytes` that is not the default, by the source's contents. Orders rest on them."""
    chosen = {source.index().fingerprint: source.cache_bytes for source in sources if source.cache_bytes != CACHE_BYTES}
    return {"cache_bytes": chosen} if chosen else {}
