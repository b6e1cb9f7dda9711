"""Cut a stream of chunks into shards, and these into loads that fit in memory."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, count, pairwise

from datapipes.chunk.chunk import Chunk, columns_of, concat_chunks, different_columns, slice_chunk
from datapipes.chunk.columns import Column
from datapipes.chunk.objects import object_bytes
from datapipes.formats.parsed import weight
from datapipes.store.columns import Form, form_of
from datapipes.store.encodings import Encoding, choose
from datapipes.store.shard import Shard

LOAD_BYTES = 4 << 20
SHARD_BYTES = 64 << 20


@dataclass(frozen=True)
class Load:
    shard: Shard
    chunk: Chunk
    number: int  # within its shard
    last: bool = False  # of its shard


class Cutter:
    """One writer's encodings are chosen once for each form of a column. `place` gives a new shard's path.

    A small task shows too little for larger ones, so these choose apart.
    """

    def __init__(self, level: int | None, rows_per_shard: int | None, place: Callable[[str], str]) -> None:
        self._level = level
        self._most_rows = rows_per_shard
        self._place = place
        self.chosen: dict[str, Encoding] = {}
        self._fixed: dict[str, Encoding] | None = None
        self._names: list[str] = []
        self._is_small = False
        self.open: set[Shard] = set()  # begun, and not yet kept

    def fix(self, encodings: dict[str, Encoding]) -> None:
        """Start every task from these, so that its shards do not depend on which tasks this writer did before."""
        self._fixed = {_choice(name, encoding.form): encoding for name, encoding in encodings.items()}

    def loads(self, task: int, chunks: Iterable[Chunk]) -> Iterator[Load]:
        """A load is held back until it is known whether its shard ends with it."""
        if self._fixed is not None:
            self.chosen = dict(self._fixed)
        for load, following in pairwise(chain(self._cut(task, chunks), [None])):
            assert load is not None
            yield replace(load, last=following is None or following.number == 0)

    def _cut(self, task: int, chunks: Iterable[Chunk]) -> Iterator[Load]:
        """A shard ends when it is full, or where a map changes a column's form."""
        names = (f"part-{task:05}-{place:04}-{uuid.uuid4().hex[:8]}.parquet" for place in count())
        shard = None
        number = rows = nbytes = 0  # the loads, rows and bytes of this shard so far
        for chunk in resized(chunks):
            if shard is None:
                self._is_small = self._fixed is None and weight(chunk) < LOAD_BYTES // 8
            encodings = self.encodings(chunk)
            while len(chunk):
                full = rows >= self._most_rows if self._most_rows else nbytes >= SHARD_BYTES
                if shard is None or full or shard.encodings != encodings:
                    shard = Shard(self._place(next(names)), encodings)
                    self.open.add(shard)
                    number = rows = nbytes = 0
                load = slice_chunk(chunk, 0, self._most_rows - rows) if self._most_rows else chunk
                yield Load(shard, load, number)
                chunk = slice_chunk(chunk, len(load), len(chunk))
                number += 1
                rows += len(load)
                nbytes += weight(load) + object_bytes(load)

    def encodings(self, chunk: Chunk) -> dict[str, Encoding]:
        self._names = self._names or list(chunk)
        if set(chunk) != set(self._names):
            raise different_columns(self._names, chunk)
        return {name: self._encoding(name, columns_of(chunk)[name]) for name in self._names}

    def _encoding(self, name: str, column: Column) -> Encoding:
        form = form_of(name, column)
        choice = _choice(name, form) + " small" * self._is_small
        if choice not in self.chosen:
            self.chosen[choice] = choose(form, column, self._level)
        return self.chosen[choice]


def _choice(name: str, form: Form) -> str:
    """What an encoding is chosen for. The container is a part of the choice."""
    return repr((name, [item for item in form.items() if item[0] != "as"]))


def resized(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Chunks of about LOAD_BYTES."""
    held: list[Chunk] = []
    nbytes = 0
    for chunk in filter(len, chunks):
        held.append(chunk)
        nbytes += weight(chunk) + object_bytes(chunk)
        if nbytes >= LOAD_BYTES // 2:
            joined = concat_chunks(held)
            step = -(-len(joined) // max(nbytes // LOAD_BYTES, 1))
            yield from (slice_chunk(joined, start, start + step) for start in range(0, len(joined), step))
            held = []
            nbytes = 0
    if held:
        yield concat_chunks(held)
