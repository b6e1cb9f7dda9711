"""The other side of a join: its rows in the cache folder, found by their keys through memory maps."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.chunk.chunk import Chunk, chunk_of, column_of, columns_of, concat_chunks, good_row_numbers, take_chunk
from datapipes.chunk.groups import spelt_keys
from datapipes.chunk.widening import Widener
from datapipes.errors import DataError, printable
from datapipes.files import cache
from datapipes.files.file import stamp_of_all
from datapipes.index.source import Source
from datapipes.ops.input import Input
from datapipes.ops.join_rows.files import KEY, NUMBER, RepeatedKeyError, TableFiles, key_hashes
from datapipes.ops.seeded import filling_cache
from datapipes.ranks.sharing import Task, share
from datapipes.rows.in_order import concat_small

_PART_BYTES = 32 << 20


class Table:
    def __init__(self, input: Input, on: Sequence[str], shown: str) -> None:
        self.on = on
        self.shown = shown  # for messages
        self._input = input
        self._files: TableFiles | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self._input, self.on, self.shown)

    def key(self) -> str:
        return cache.digest("join", self._input.rows().cache_key(), self.on)

    def sources(self) -> list[Source]:
        return self._input.sources()

    def opened(self) -> TableFiles:
        """One process on each machine writes them."""
        with self._lock:
            if self._files is None:
                self._files = self._written()
            return self._files

    def look_up(self, keys: pa.Array) -> tuple[np.ndarray, Chunk]:
        """The places of the keys that it has, and its other columns for those."""
        files = self.opened()
        asked = _rows_with_a_key(keys)
        hashes = key_hashes(keys.drop_null())
        places = files.first_places(hashes)
        matched = [asked[:0]]
        found = [files.no_rows()]
        while len(left := np.flatnonzero(files.has_hash(places, hashes))):  # more than once only if hashes collide
            asked, hashes, places = asked[left], hashes[left], places[left]
            rows = files.rows_at(places)
            is_equal = pc.equal(column_of(rows, KEY), keys.take(asked)).to_numpy(zero_copy_only=False)
            matched.append(asked[is_equal])
            found.append(rows if is_equal.all() else take_chunk(rows, np.flatnonzero(is_equal)))
            asked, hashes, places = asked[~is_equal], hashes[~is_equal], places[~is_equal] + 1
        rows = concat_chunks(found)
        matches = np.concatenate(matched)
        if len(matched) > 2:
            rows = take_chunk(rows, np.argsort(matches))
        columns = {name: column for name, column in columns_of(rows).items() if name not in (KEY, NUMBER)}
        return np.sort(matches), chunk_of(columns, len(matches))

    def _written(self) -> TableFiles:
        """The task's entry in the cache knows the files that the maps read, and names the folder."""
        name = self.key()
        stamps = stamp_of_all([file for source in self.sources() for file in source.files()])
        task = Task(name, stamps, None, self._write, int(self._input.source.index().sizes.nbytes.sum()))
        for _ in range(2):
            (folder,) = share([task], self._input.source.usage, "Preparing the join")
            if files := TableFiles.open(folder.decode(), self._input.source.usage):
                return files
            cache.remove(name)
        raise OSError(f"join_rows cannot read what it wrote to {cache.folder().parent}. Set DATAPIPES_CACHE elsewhere.")

    def _write(self, advance: Any) -> bytes:
        nbytes = int(self._input.source.index().sizes.nbytes.sum())
        try:
            with filling_cache("join_rows"), closing(self._input.chunks(advance=advance)) as chunks:
                parts = concat_small(self._keyed(chunks), Widener(), _PART_BYTES)
                return TableFiles.write(parts, nbytes, self._input.source.usage).encode()
        except RepeatedKeyError as repeated:
            raise DataError(
                f"{self._input.source.index().describe_rows(repeated.numbers)}: {shown_key(self.on, repeated.key)} "
                "stands there twice, and join_rows needs one row for each key. Remove one, or add columns to on=."
            ) from None

    def _keyed(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Rows with no key match nothing."""
        has_rows = False
        for chunk in chunks:
            keys = spelt_keys(chunk, self.on, "join_rows")
            columns = {name: column for name, column in columns_of(chunk).items() if name not in self.on}
            keyed = chunk_of(columns | {KEY: keys, NUMBER: good_row_numbers(chunk)}, len(chunk))
            if keys.null_count < len(keys):
                has_rows = True
                yield take_chunk(keyed, _rows_with_a_key(keys)) if keys.null_count else keyed
        if not has_rows:
            raise DataError(f"{self.shown} has no row with a key. Check on=, and its filters.")


def _rows_with_a_key(keys: pa.Array) -> np.ndarray:
    return np.flatnonzero(keys.is_valid().to_numpy(zero_copy_only=False))


def shown_key(names: Sequence[str], key: bytes | None) -> str:
    if key is None:
        return f"this one's key, since {' or '.join(map(repr, names))} has no value"
    values = key.decode(errors="backslashreplace").split("\0")
    return printable(" and ".join(f"{name} = {value[:80]}" for name, value in zip(names, values, strict=False)))
