"""Files and their format: the start of an indexed pipe."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of, columns_of
from datapipes.errors import DataError, listed, warn
from datapipes.files.file import File
from datapipes.files.listing import Paths
from datapipes.files.remote.storage import CONCURRENT_READS
from datapipes.formats.base import Format, Part, UnlikeIndexError
from datapipes.formats.cursors import Cursors
from datapipes.formats.registry import BySuffix
from datapipes.index.build import load_index
from datapipes.index.index import Index
from datapipes.threads import ordered_map

PIECE_BYTES = 4 << 20  # smaller pieces mean more calls, and each call hands the GIL to another thread
Choose = Callable[[np.ndarray], np.ndarray | None]


@dataclass(eq=False)
class Source:
    """Lists and indexes its files on first use, and then stays with them."""

    paths: Paths
    choice: Format | BySuffix
    columns: Sequence[str] | None = None
    strict: bool = True
    origin: bool = False
    _files: list[File] | None = field(default=None, repr=False)
    _index: Index | None = field(default=None, repr=False)

    def files(self) -> list[File]:
        if self._files is None:
            self._files = self.paths.files(self.choice.suffixes)
        return self._files

    def listing(self) -> list[tuple[str, int]]:
        return [(file.name, file.size) for file in self.files()]

    @cached_property
    def format(self) -> Format:
        return self.choice.for_files(self.files())

    def index(self) -> Index:
        if self._index is None:
            try:
                self._index = self._checked(self._load())
            finally:
                self._files = self._files if self._index else None  # the user may mend the files and try again
        return self._index

    def forget(self) -> None:
        """Look at the files anew on next use."""
        self._files = self._index = None

    def _load(self) -> Index:
        portable = self.paths.index and (lambda: Paths([self.paths.index], self.paths.storage).files()[0])
        return load_index(self.files(), self.format, self.columns, self.strict, portable)

    def _checked(self, index: Index) -> Index:
        for name in ("file", "row") if self.origin else ():
            if name in index.columns:
                raise DataError(
                    f"{index.files[0].path}: origin=True adds a column {name!r}, but the data has one. "
                    "Leave that one out with columns=, or turn origin off."
                )
        for notice in index.notices:
            warn(notice)
        if index.skipped:
            counts = [
                f"{index.files[int(number)].path}: {len(rows):,} (the first at {index.faults[number]})"
                for number, rows in index.skipped.items()
            ]
            total = sum(map(len, index.skipped.values()))
            warn("\n".join([f'on_error="skip" leaves out {total:,} bad row{"s" * (total > 1)}.', *counts]))
        return index


class SourceReader:
    """Reads blocks by number. It keeps its place in files that are not seekable."""

    def __init__(self, source: Source, threads: int) -> None:
        self._source, self._index = source, source.index()
        self._cursors = Cursors()
        self._threads = threads if source.format.thread_safe else 0
        self._joined = self._index.long_runs if self._index.remote else self._index.sizes.joined

    def close(self) -> None:
        self._cursors.close()

    def pieces(
        self, blocks: np.ndarray, choose: Choose | None = None
    ) -> Generator[tuple[np.ndarray, Chunk], None, None]:
        """The blocks in order, joined into pieces of a good size for parsing and mapping.

        `choose` is given each piece's blocks in turn, on this thread, and may name the rows that are wanted of them.
        """
        pending = self._pieces(self._cut(blocks), choose)
        if self._index.remote and self._source.format.thread_safe:
            pending = self._fetched_ahead(pending)
        with closing(pending), closing(ordered_map(self._read, pending, self._threads)) as pieces:
            yield from pieces

    def _fetched_ahead(self, pending: Iterable[_Piece]) -> Generator[_Piece, None, None]:
        """Many requests at once hide their latency. Decoding stays on few threads."""

        def fetch(order: tuple[_Piece, int]) -> _Piece:
            self._fetch(*order)
            return order[0]

        orders = ((piece, number) for piece in pending for number in range(len(piece.parts)))
        with closing(ordered_map(fetch, orders, CONCURRENT_READS)) as fetched:
            for piece in fetched:
                for _ in piece.parts[1:]:
                    next(fetched)
                yield piece

    def _fetch(self, piece: _Piece, number: int) -> None:
        try:
            if piece.follows and not number:
                piece.follows.wait()
            piece.data[number] = self._source.format.fetch(piece.parts[number], self._index.columns, self._cursors)
        finally:
            if number == len(piece.parts) - 1:
                piece.fetched.set()

    def _cut(self, blocks: np.ndarray) -> list[np.ndarray]:
        sizes = self._index.sizes.nbytes[blocks]
        piece = (np.cumsum(sizes) - sizes) // PIECE_BYTES
        return [blocks[start:stop] for start, stop in pairwise(np.flatnonzero(np.diff(piece, prepend=-1, append=-1)))]

    def _pieces(self, pieces: Iterable[np.ndarray], choose: Choose | None) -> Generator[_Piece, None, None]:
        last = None
        for blocks in pieces:
            parts = self._index.parts(blocks, self._joined)
            follows = last.fetched if last and last.parts[-1].continues and last.parts[-1].run == parts[0].run else None
            yield (last := _Piece(blocks, parts, choose(blocks) if choose else None, follows, threading.Event()))

    def _read(self, piece: _Piece) -> tuple[np.ndarray, Chunk]:
        format, columns = self._source.format, self._index.columns
        try:
            for number in range(len(piece.data), len(piece.parts)):
                self._fetch(piece, number)
        finally:
            piece.fetched.set()
        fetched = [piece.data.pop(number) for number in range(len(piece.parts))]
        try:
            chunk = format.decode_rows(piece.parts, fetched, columns, piece.rows)
        except (pa.ArrowException, UnlikeIndexError) as error:
            raise _unlike_index(piece.parts, str(error)[:200]) from error
        if self._source.origin:
            numbers, rows = (
                each if piece.rows is None else each[piece.rows] for each in self._index.origins(piece.blocks)
            )
            distinct, which = np.unique(numbers, return_inverse=True)
            paths = pa.array([self._index.files[number].path for number in distinct], pa.string()).take(which)
            chunk = chunk_of({**columns_of(chunk), "file": paths, "row": rows}, len(rows))
        return piece.blocks, chunk


@dataclass(frozen=True)
class _Piece:
    blocks: np.ndarray
    parts: list[Part]
    rows: np.ndarray | None
    follows: threading.Event | None  # set once the piece before, in the same run, is fetched
    fetched: threading.Event
    data: dict[int, Any] = field(default_factory=dict)  # by part


def _unlike_index(parts: Sequence[Part], found: str) -> DataError:
    for part in parts:
        part.file.check()
    return DataError(
        f"{listed(dict.fromkeys(part.file.path for part in parts))}: the rows differ from the index ({found}). "
        "If a file changed but kept its size, touch it, and write the file for index= again if you use one. "
        "A parser must give the same rows each time."
    )
