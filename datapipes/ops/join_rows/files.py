"""The files of a join's table: its rows in parts, and the sorted hashes of their keys with the place of each row."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of, column_of, concat_chunks, slice_chunk, take_chunk, views_of
from datapipes.chunk.groups import text_hashes
from datapipes.chunk.objects import with_own_objects
from datapipes.copies.folder import Folder, is_private, new_private_file
from datapipes.files.pruning import make_room
from datapipes.files.usage import Usage
from datapipes.functions.pickling import packed, unpacked
from datapipes.plan.spans import change_edges, edges_of

KEY = "\0key"
NUMBER = "\0number"  # of a row in its source, for messages
_SORTED_AT_ONCE = 1 << 21
_ROW_BITS = 32  # a row's address is the number of its part, and then its place there
_NAMES = ("rows", "hashes", "addresses", "sizes")


class RepeatedKeyError(Exception):
    def __init__(self, key: bytes, numbers: np.ndarray) -> None:
        self.key = key
        self.numbers = numbers


def key_hashes(keys: pa.Array) -> np.ndarray:
    return text_hashes(keys) if len(keys) else np.zeros(0, np.uint64)


class TableFiles:
    def __init__(self, folder: Folder) -> None:
        rows, hashes, addresses, sizes = (_mapped(folder.path() / name) for name in _NAMES)
        self._hashes = hashes.view(np.uint64)
        self._addresses = addresses.view(np.int64)
        self._packed = [rows[start:stop].data for start, stop in pairwise(edges_of(sizes.view(np.int64)))]
        self._parts: dict[int, Chunk] = {}

    @staticmethod
    def open(name: str, usage: Usage) -> TableFiles | None:
        """None if they are gone."""
        folder = Folder(name)
        folder.keep(usage)
        try:
            return TableFiles(folder) if all(is_private((folder.path() / file).stat()) for file in _NAMES) else None
        except OSError:
            return None

    @staticmethod
    def write(parts: Iterable[Chunk], nbytes: int, usage: Usage) -> str:
        """Gives the name of a new folder. `nbytes` is about what it will take."""
        name = uuid.uuid4().hex
        folder = Folder(name)
        folder.keep(usage)
        make_room(coming=nbytes)
        folder.make()
        try:
            _write(folder.path(), parts)
            TableFiles(folder)._check_keys()
        except BaseException:
            shutil.rmtree(folder.path(), ignore_errors=True)
            raise
        return name

    def first_places(self, hashes: np.ndarray) -> np.ndarray:
        order = np.argsort(hashes)  # so that the searches share their first steps, and pages come in order
        places = np.empty(len(hashes), np.int64)
        places[order] = self._hashes.searchsorted(hashes[order])
        return places

    def has_hash(self, places: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        return (places < len(self._hashes)) & (self._hashes.take(places, mode="clip") == hashes)

    def no_rows(self) -> Chunk:
        return slice_chunk(self._part(0), 0, 0)

    def rows_at(self, places: np.ndarray) -> Chunk:
        """By their places among the hashes."""
        addresses = self._addresses.take(places)
        order = np.argsort(addresses)
        parts, rows = np.divmod(addresses[order], 1 << _ROW_BITS)
        edges = change_edges(parts).tolist()
        taken = [take_chunk(self._part(int(parts[start])), rows[start:stop]) for start, stop in pairwise(edges)]
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        return with_own_objects(take_chunk(concat_chunks(taken), back), True)

    def _part(self, number: int) -> Chunk:
        if number not in self._parts:
            columns = unpacked(self._packed[number])
            self._parts[number] = chunk_of(columns, len(columns[KEY]))
        return self._parts[number]

    def _check_keys(self) -> None:
        for start in range(0, len(self._hashes), _SORTED_AT_ONCE):
            hashes = self._hashes[start : start + _SORTED_AT_ONCE + 1]
            for place in (start + np.flatnonzero(hashes[1:] == hashes[:-1])).tolist():
                stop = self._hashes.searchsorted(self._hashes[place], "right")
                rows = self.rows_at(np.arange(place, stop))
                keys = rows.arrow(KEY).to_pylist()
                if keys[0] in keys[1:]:
                    raise RepeatedKeyError(keys[0], rows[NUMBER][[0, keys.index(keys[0], 1)]])


def _write(folder: Path, parts: Iterable[Chunk]) -> None:
    """Each part's hashes are sorted on their own at first, and then merged a range at a time."""
    sizes = []
    counts = []
    with new_private_file(folder / "rows") as rows, new_private_file(folder / "unmerged") as unmerged:
        for number, part in enumerate(parts):
            sizes.append(rows.write(packed({name: view.sendable() for name, view in views_of(part).items()})))
            counts.append(len(part))
            hashes = key_hashes(column_of(part, KEY))
            order = np.argsort(hashes)
            unmerged.writelines([hashes[order].data, (order + (number << _ROW_BITS)).data])
        _flush(rows)
    pairs = _mapped(folder / "unmerged").view(np.uint64)
    _merge(folder, [pairs[2 * start : 2 * stop].reshape(2, -1) for start, stop in pairwise(edges_of(counts))])
    (folder / "unmerged").unlink()
    with new_private_file(folder / "sizes") as file:
        file.write(np.array(sizes, np.int64).data)
        _flush(file)


def _merge(folder: Path, parts: Sequence[np.ndarray]) -> None:
    """Each part is [2, rows]: rising hashes, and their addresses."""
    ranges = sum(part.shape[1] for part in parts) // _SORTED_AT_ONCE + 1
    bounds = np.arange(1, ranges, dtype=np.uint64) * np.uint64((2**64 - 1) // ranges)
    edges = [[0, *part[0].searchsorted(bounds).tolist(), part.shape[1]] for part in parts]
    with new_private_file(folder / "hashes") as hashes, new_private_file(folder / "addresses") as addresses:
        for number in range(ranges):
            cuts = zip(parts, edges, strict=True)
            pairs = np.concatenate([part[:, cut[number] : cut[number + 1]] for part, cut in cuts], axis=1)
            order = np.argsort(pairs[0], kind="stable")
            hashes.write(pairs[0].take(order).data)
            addresses.write(pairs[1].take(order).data)
        _flush(hashes)
        _flush(addresses)


def _flush(file: BinaryIO) -> None:
    """The files have no checksums, so they must be whole before the cache names them."""
    file.flush()
    os.fsync(file.fileno())


def _mapped(path: Path) -> np.ndarray:
    return np.asarray(np.memmap(path, np.uint8, "r"))
