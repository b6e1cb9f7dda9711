"""Sort numbered rows by the hashes of their numbers, in bounded memory.

A spill is up to 48 MiB of rows on disk, in one piece for each of 128 ranges of the hash. To sort a range, read its
piece of every spill. A range that is too large for memory is spilled again, by the next bits of the hash. So a piece
has a few hundred KiB however many rows there are, and each further round serves 128 times as many.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from typing import Any, BinaryIO, TypeVar

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_bytes, chunk_of, columns_of, ids_or_places, take_chunk
from datapipes.chunk.gather import Gather
from datapipes.chunk.objects import object_bytes
from datapipes.chunk.row_ids import RowIds
from datapipes.formats.kinds import kind_of
from datapipes.plan.hashing import Use, key, keys
from datapipes.plan.spans import edges_of
from datapipes.store.codec import Recipe
from datapipes.store.columns import BYTES, CODEC, PLAIN, Form, from_stored
from datapipes.store.encodings import Encoding
from datapipes.store.loads import resized
from datapipes.store.settling import Forms, Settler, forms_of
from datapipes.threads import ordered_map

T = TypeVar("T")
Fill = Callable[[BinaryIO], dict[str, Any]]  # appends one spill to a file, and returns its record

HELD_BYTES = 48 << 20  # of a spill while it is gathered, and of a range while it is sorted
_RANGE_BITS = 7
RANGES = 1 << _RANGE_BITS
_ROW_BYTES = 32  # for a row's number, hash and place
_CHUNKS_HELD = 12  # so rows move 4 MiB at a time


def hashes_of(chunk: Chunk, seed: int | None) -> np.ndarray:
    """[rows] Stores rest on these values: they may never change. No two numbers have the same.

    With no seed, a number is its own hash.
    """
    numbers = ids_or_places(chunk).numbers
    return numbers.view(np.uint64) if seed is None else keys(key(seed, Use.ROWS), numbers)


def in_groups(items: Iterable[T], size: Callable[[T], int], most: int) -> Iterator[list[T]]:
    """Neighbours whose sizes sum to at most `most`, or one item that is larger."""
    group: list[T] = []
    total = 0
    for item in items:
        item_size = size(item)
        if group and total + item_size > most:
            yield group
            group = []
            total = 0
        group.append(item)
        total += item_size
    if group:
        yield group


def write_spills(chunks: Iterable[Chunk], seed: int | None, depth: int, save: Callable[[Fill], T]) -> Iterator[T]:
    """What `save` returns for each spill. `depth` counts the rounds that these rows have been through."""

    def ranged(chunk: Chunk) -> tuple[Chunk, np.ndarray]:
        later_bits = hashes_of(chunk, seed) << np.uint64(_RANGE_BITS * depth)
        ranges = (later_bits >> np.uint64(64 - _RANGE_BITS)).astype(np.uint8)
        return take_chunk(chunk, np.argsort(ranges, kind="stable")), edges_of(np.bincount(ranges, minlength=RANGES))

    even = (chunk for _, alike in groupby(filter(len, chunks), forms_of) for chunk in resized(alike))
    for held in in_groups(map(ranged, even), lambda pair: _held_bytes(pair[0]), HELD_BYTES):
        yield save(partial(_append, held))
        held.clear()  # or it would stay while the next spill is gathered


def _held_bytes(chunk: Chunk) -> int:
    """A thousand bytes a column stand for Python's objects, which count where chunks are tiny."""
    return chunk_bytes(chunk) + object_bytes(chunk) + _ROW_BYTES * len(chunk) + 1000 * len(chunk.keys())


def _append(held: Sequence[tuple[Chunk, np.ndarray]], file: BinaryIO) -> dict[str, Any]:
    """Each chunk comes with the edges of the ranges among its rows. A piece is an Arrow stream, which runs no code."""
    settler = Settler()
    for chunk, _ in held:
        settler.note({name: kind_of(column) for name, column in columns_of(chunk).items()}, forms_of(chunk))
    forms = {name: {**form, "as": _container(form)} for name, form in forms_of(settler.settled(held[0][0])).items()}
    batches = [(_to_batch(settler.settled(chunk), forms), edges.tolist()) for chunk, edges in held]
    rows = np.diff(sum(edges for _, edges in held)).tolist()
    offsets = [file.tell()]
    for number, count in enumerate(rows):
        if count:
            piece = pa.concat_batches([batch[edges[number] : edges[number + 1]] for batch, edges in batches])
            file.write(_serialized(piece))
        offsets.append(file.tell())
    file.flush()
    return {"kinds": settler.kinds, "forms": forms, "rows": rows, "offsets": offsets}


def _serialized(batch: pa.RecordBatch) -> pa.Buffer:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue()


def with_fixed_layout(chunk: Chunk) -> Chunk:
    """Arrow may or may not keep a bitmap for no nulls, and that shows in the manifest's sizes. A stream keeps none."""
    columns = dict(columns_of(chunk))
    for name, form in forms_of(chunk).items():
        if "exact" in form:
            columns[name] = pa.ipc.open_stream(_serialized(pa.record_batch([columns[name]], [""]))).read_next_batch()[0]
    return chunk_of(columns, len(chunk))


def _container(form: Form) -> str:
    """The one that costs least work."""
    if "type" in form or not (form["shape"] or form["values"].startswith("complex")):
        return PLAIN
    return CODEC if 0 in form["shape"] else BYTES


def _to_batch(chunk: Chunk, forms: Forms) -> pa.RecordBatch:
    """The rows' numbers, then the columns."""
    arrays = [pa.array(ids_or_places(chunk).numbers)]
    for name, form in forms.items():
        encoding = Encoding(form, recipe=Recipe(planes=False) if form["as"] == CODEC else None)
        arrays.append(encoding.stored(columns_of(chunk)[name]))
    return pa.RecordBatch.from_arrays(arrays, [""] * len(arrays))


def _from_batch(batch: pa.RecordBatch, forms: Forms) -> Chunk:
    numbers, *arrays = batch.columns
    columns = {name: from_stored(array, form) for (name, form), array in zip(forms.items(), arrays, strict=True)}
    return chunk_of(columns, len(batch), RowIds(numbers.to_numpy()))


@dataclass(frozen=True)
class _Spill:
    read: Callable[[int, int], bytes]  # from a start to a stop in its file
    offsets: np.ndarray  # [RANGES + 1] of its pieces
    forms: Forms


class Spills:
    """Rows on disk, which `threads` read ahead. A further round goes to a nameless file in the folder `scratch`."""

    def __init__(self, seed: int | None, scratch: str, threads: int = 0, depth: int = 0) -> None:
        self._seed = seed
        self._scratch = scratch
        self._threads = threads
        self._depth = depth
        self._spills: list[_Spill] = []
        self._settler = Settler()
        self.rows = np.zeros(RANGES, np.int64)
        self._nbytes = np.zeros(RANGES, np.int64)  # in memory

    def add(self, record: dict[str, Any], read: Callable[[int, int], bytes]) -> None:
        forms = record["forms"]
        offsets = np.array(record["offsets"])
        if self._spills and list(forms.items()) == list(self._spills[-1].forms.items()):
            forms = self._spills[-1].forms  # one copy serves thousands of spills
        self._spills.append(_Spill(read, offsets, forms))
        self._settler.note(record["kinds"], forms)
        self.rows += record["rows"]
        self._nbytes += np.diff(offsets) + _ROW_BYTES * np.array(record["rows"])

    def unsorted(self) -> Iterator[Chunk]:
        for ranges in self._grouped(range(RANGES)):
            yield from self._read(ranges)

    def sorted(self, start: int, stop: int) -> Iterator[Chunk]:
        """The rows from `start` to `stop` in the order of the hashes."""
        edges = edges_of(self.rows)
        overlapping = np.flatnonzero((edges[1:] > start) & (edges[:-1] < stop) & (self.rows > 0)).tolist()
        for ranges in self._grouped(overlapping):
            before = int(edges[ranges.start])
            rows = int(self.rows[ranges].sum())
            fits = rows == 1 or self._nbytes[ranges].sum() <= HELD_BYTES
            sort = self._sorted_in_memory if fits else self._sorted_on_disk
            yield from sort(ranges, max(start - before, 0), min(stop - before, rows))

    def _grouped(self, numbers: Iterable[int]) -> Iterator[range]:
        """Small ranges are read together."""
        for group in in_groups(numbers, lambda number: int(self._nbytes[number]), HELD_BYTES // _CHUNKS_HELD):
            yield range(group[0], group[-1] + 1)

    def _sorted_in_memory(self, ranges: range, start: int, stop: int) -> Iterator[Chunk]:
        chunks = list(self._read(ranges))
        order = np.argsort(np.concatenate([hashes_of(chunk, self._seed) for chunk in chunks]))
        step = -(-len(order) // len(chunks))
        gather = Gather(chunks)
        del chunks  # of which it has copied the narrow columns
        for low, high in pairwise([*range(start, stop, step), stop]):
            yield gather.take(order[low:high])

    def _sorted_on_disk(self, ranges: range, start: int, stop: int) -> Iterator[Chunk]:
        finer = Spills(self._seed, self._scratch, depth=self._depth + 1)
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            for record in write_spills(self._read(ranges), self._seed, finer._depth, lambda fill: fill(file)):
                finer.add(record, lambda low, high: os.pread(file.fileno(), high - low, low))
            yield from finer.sorted(start, stop)

    def _read(self, ranges: range) -> Iterator[Chunk]:
        def pieces(spill: _Spill) -> list[tuple[pa.RecordBatch, Forms]]:
            offsets = np.unique(spill.offsets[ranges.start : ranges.stop + 1]).tolist()
            data = pa.py_buffer(spill.read(offsets[0], offsets[-1]))
            streams = (data[low - offsets[0] : high - offsets[0]] for low, high in pairwise(offsets))
            return [(pa.ipc.open_stream(stream).read_next_batch(), spill.forms) for stream in streams]

        wanted = [spill for spill in self._spills if spill.offsets[ranges.start] < spill.offsets[ranges.stop]]
        with closing(ordered_map(pieces, wanted, self._threads)) as results:
            for _, alike in groupby((piece for result in results for piece in result), lambda piece: id(piece[1])):
                for group in in_groups(alike, lambda piece: piece[0].nbytes, HELD_BYTES // _CHUNKS_HELD):
                    batches, forms = zip(*group, strict=True)
                    yield self._settler.settled(_from_batch(pa.concat_batches(batches), forms[0]))
