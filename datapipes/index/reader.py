"""Read the blocks of a source by number."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of, columns_of
from datapipes.chunk.columns import take_rows
from datapipes.chunk.convert import Column, is_text
from datapipes.chunk.gather import Gather
from datapipes.chunk.objects import with_own_objects
from datapipes.errors import DataError, listed
from datapipes.files.remote.file import Unconfirmed
from datapipes.files.remote.storage import CONCURRENT_READS
from datapipes.formats.base import UnlikeIndexError, bytes_a_call, kept_rows
from datapipes.formats.cursors import Cursors
from datapipes.formats.part import Part
from datapipes.index.index import Index
from datapipes.index.partitions import key_columns
from datapipes.index.source import Source
from datapipes.plan.interleaving import Limits
from datapipes.plan.order import cut_by_bytes
from datapipes.plan.spans import edges_of
from datapipes.threads import check_cancelled, ordered_map
from datapipes.timing import READING, Clock

PIECE_BYTES = 4 << 20  # smaller pieces mean more calls, and each call hands the GIL to another thread
_SLIVER = 8  # a read that wants less than one row in so many
_UNLIKE_INDEX = (pa.ArrowException, UnlikeIndexError)
_UNSOUND = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, SyntaxError, MemoryError)
_SLOW_PART_S = 0.0005  # threads hand over the GIL several times a part, which costs more than they gain on quicker ones
_FIRST_CREDIT_S = 0.01
_GIL_SLACK = 4  # the clock shows a slow disk, but also the wait for other threads

Loaded = Callable[[np.ndarray], Chunk]  # gives the rows at these places, in memory of their own


@dataclass(frozen=True)
class _Piece:
    """Blocks that are decoded in one call."""

    blocks: np.ndarray
    parts: list[Part]
    rows: np.ndarray | None  # those that are wanted, unless all are
    follows: list[threading.Event | None]  # by part: set once the part before it in its run is fetched
    fetched: list[threading.Event | None]  # by part, where its run goes on
    unconfirmed: Unconfirmed  # shared by the pieces of one read
    data: dict[int, Any] = field(default_factory=dict)  # by part


class BlockReader:
    """Keeps its place in files that are not seekable."""

    def __init__(self, source: Source, index: Index, threads: int, limits: Limits | None = None) -> None:
        """`index` is that of the source, perhaps with other blocks."""
        self._source = source
        self._index = index
        self._keys = key_columns(self._index)
        self._stored = self._index.stored_columns if self._keys else self._index.columns
        self._is_only_keys = bool(self._keys) and not self._stored
        self._limits = limits or Limits(0, 0)
        self._cursors = Cursors(self._limits.runs, self._limits.memory, self._limits.for_short_runs)
        self.may_repeat = False  # set by a caller whose windows cut through many blocks, and not just their last
        self.overlap = 0  # set by a caller whose next read may begin with so many of this one's last blocks
        self.clock = Clock()
        self.reads_once = False  # set by a caller that has no next read
        # Those blocks, and all their rows. Two, since a mixture reads a source in up to two places.
        self._held: deque[tuple[np.ndarray, list[Chunk]]] = deque(maxlen=2)
        self.threads = threads if source.format.thread_safe and not source.format.holds_gil else 0
        self._serial_credit_s = _FIRST_CREDIT_S  # slow parts use it up, and threads then take over
        self._joined = self._index.long_runs if self._index.remote else self._index.sizes.joined
        # A portable index may be wrong in any way.
        self._index_faults = _UNLIKE_INDEX + (_UNSOUND if source.paths.index else ())

    def close(self) -> None:
        self._cursors.close()

    def load(self, blocks: np.ndarray, rows: np.ndarray) -> Loaded:
        """These rows of the blocks, in this order."""
        wanted = np.zeros(self._index.sizes.rows[blocks].sum(), bool)
        wanted[rows] = True
        with self.timing():
            chunks = self.read(blocks, wanted)
        return Gather(chunks, _places(rows, wanted)).take

    def timing(self, is_awaited: bool = False) -> AbstractContextManager[None]:
        return self.clock.timing(f"reading {self._source.format.name}", READING, is_awaited)

    def read(self, blocks: np.ndarray, wanted: np.ndarray) -> list[Chunk]:
        """The rows of the blocks for which `wanted` is true, in order, a few MiB to a chunk.

        The next call may ask for the last block again at little cost, and with `may_repeat` for each run's last.
        """
        if self.reads_once:
            return self._read(blocks, wanted)
        is_sliver = len(blocks) <= 2 and _SLIVER * np.count_nonzero(wanted) < len(wanted)  # the next will be one too
        overlap = self.overlap or int(is_sliver)
        if not overlap or self._index.sizes.nbytes[blocks[-overlap:]].sum() > self._limits.for_short_runs:
            return self._read(blocks, wanted)
        fitting = ((held, chunks) for held, chunks in self._held if np.array_equal(held, blocks[: len(held)]))
        known, chunks = next(fitting, ((), []))
        first = len(known)
        last = max(len(blocks) - overlap, first)
        row_edges = edges_of(self._index.sizes.rows[blocks])
        leading, between, trailing = np.split(wanted, row_edges[[first, last]])
        found = _picked(chunks, leading)
        if first < last:
            found += self._read(blocks[first:last], between)
        if last < len(blocks):
            chunks = self._read(blocks[last:], np.ones_like(trailing))
            self._held.append((blocks[last:], chunks))
            found += _picked(chunks, trailing)
        return found

    def _read(self, blocks: np.ndarray, wanted: np.ndarray) -> list[Chunk]:
        unconfirmed = Unconfirmed()
        pieces = self._pieces(blocks, wanted, unconfirmed)
        if self._index.remote and self._source.format.thread_safe and not self._is_only_keys:
            pieces = self._fetched_ahead(pieces)
        try:
            with closing(pieces):
                chunks = self._decode_all(pieces, self.threads if len(blocks) > 1 else 0)
        except (ConnectionError, PermissionError):
            raise
        except Exception:
            unconfirmed.confirm()  # a file that was replaced would explain the error
            raise
        unconfirmed.confirm()
        return chunks

    def _decode_all(self, pieces: Iterator[_Piece], threads: int) -> list[Chunk]:
        """On this thread, until the files or their format prove slow enough for more threads to pay."""
        chunks = []
        self._serial_credit_s = min(self._serial_credit_s + _FIRST_CREDIT_S / 2, _FIRST_CREDIT_S)  # a stall may be over
        while self._serial_credit_s > 0 and (piece := next(pieces, None)) is not None:
            check_cancelled()
            clock = time.perf_counter()
            cpu = time.thread_time()
            chunks.append(self._decode(piece))
            spent = max(time.thread_time() - cpu, (time.perf_counter() - clock) / _GIL_SLACK)
            self._serial_credit_s += _SLOW_PART_S * len(piece.parts) - spent
        with closing(ordered_map(self._decode, pieces, threads)) as decoded:
            return [*chunks, *decoded]

    def _pieces(
        self, blocks: np.ndarray, wanted: np.ndarray, unconfirmed: Unconfirmed
    ) -> Generator[_Piece, None, None]:
        latest: dict[int, threading.Event] = {}  # by run
        piece_bytes = bytes_a_call(PIECE_BYTES, len(self._index.columns))
        for numbers in cut_by_bytes(blocks, self._index.sizes.nbytes[blocks], piece_bytes):
            parts = self._index.parts(numbers, self._joined, self.may_repeat | (numbers == blocks[-1]))
            follows = []
            fetched = []
            for part in parts:
                follows.append(latest.pop(part.run, None))
                fetched.append(latest.setdefault(part.run, threading.Event()) if part.continues else None)
            kept = wanted[: sum(part.rows for part in parts)]
            wanted = wanted[len(kept) :]
            rows = None if kept.all() else np.flatnonzero(kept)
            yield _Piece(numbers, parts, rows, follows, fetched, unconfirmed)

    def _fetched_ahead(self, pieces: Iterable[_Piece]) -> Generator[_Piece, None, None]:
        """Many requests at once hide their latency. Decoding stays on few threads."""

        def fetch(order: tuple[_Piece, int]) -> _Piece:
            self._fetch(*order)
            return order[0]

        orders = ((piece, number) for piece in pieces for number in range(len(piece.parts)))
        with closing(ordered_map(fetch, orders, CONCURRENT_READS)) as fetched:
            for piece in fetched:
                for _ in piece.parts[1:]:
                    next(fetched)
                yield piece

    def _fetch(self, piece: _Piece, number: int) -> None:
        try:
            if earlier := piece.follows[number]:
                earlier.wait()
            with piece.unconfirmed.collecting():
                piece.data[number] = self._source.format.fetch(piece.parts[number], self._stored, self._cursors)
        except self._index_faults as error:
            _blame_index(piece.parts, error)
        finally:  # after an error, none must wait for the later parts either
            stop = number + 1 if number in piece.data else None
            for event in filter(None, piece.fetched[number:stop]):
                event.set()

    def _decode(self, piece: _Piece) -> Chunk:
        with self.timing(is_awaited=True):
            chunk = Chunk({}) if self._is_only_keys else self._decode_stored(piece)
        return self._with_places(chunk, piece) if self._keys or self._source.origin else chunk

    def _decode_stored(self, piece: _Piece) -> Chunk:
        for number in range(len(piece.data), len(piece.parts)):
            self._fetch(piece, number)
        fetched = [piece.data.pop(number) for number in range(len(piece.parts))]
        try:
            return self._source.format.decode_rows(piece.parts, fetched, self._stored, piece.rows)
        except self._index_faults as error:
            _blame_index(piece.parts, error)

    def _with_places(self, chunk: Chunk, piece: _Piece) -> Chunk:
        """With the columns that follow from where the rows lie: their folders' keys, and their origin."""
        row_numbers = self._index.row_numbers(piece.blocks)
        files, rows = self._index.origins(row_numbers if piece.rows is None else row_numbers[piece.rows])
        distinct, which = np.unique(files, return_inverse=True)
        columns = columns_of(chunk)
        if self._keys:
            keys = {name: _spread(take_rows(by_file, distinct), which) for name, by_file in self._keys.items()}
            found = columns | keys
            columns = {name: found[name] for name in self._index.columns}
        if self._source.origin:
            paths = pa.array([self._index.files[number].path_as_text for number in distinct], pa.string())
            columns = {**columns, "file": _spread(paths, which), "row": rows}
        return chunk_of(columns, len(rows))


def _places(rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The places of these rows among all that are wanted. Mostly those lie together."""
    first = int(wanted.argmax()) if len(rows) else 0
    if not wanted[first : first + np.count_nonzero(wanted)].all():
        return np.cumsum(wanted).take(rows) - 1
    return rows - first if first else rows


def _spread(by_file: Column, files: np.ndarray) -> Column:
    """A value for each row, from one for each file. Text is held once, however many rows have it."""
    if isinstance(by_file, pa.Array) and is_text(by_file.type):
        return by_file.dictionary_encode().take(files)
    return take_rows(by_file, files)


def _picked(chunks: Sequence[Chunk], wanted: np.ndarray) -> list[Chunk]:
    """The chunks are held on to, so a map must get copies of their Python objects."""
    masks = np.split(wanted, edges_of(list(map(len, chunks)))[1:])
    picked = (kept_rows(chunk, np.flatnonzero(mask)) for chunk, mask in zip(chunks, masks, strict=False))
    return [with_own_objects(chunk, True) for chunk in picked]


def _blame_index(parts: Sequence[Part], error: Exception) -> NoReturn:
    if isinstance(error, DataError):
        raise error
    for part in parts:
        part.file.check()
    paths = listed(dict.fromkeys(part.file.path for part in parts))
    raise DataError(
        f"{paths}: the rows differ from the index ({str(error)[:200]}). "
        "If a file changed but kept its size, touch it, and write the file for index= again if you use one. "
        "A parser must give the same rows each time."
    ) from error
