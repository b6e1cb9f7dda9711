"""The format of token files: its options, and how their ids become rows."""

from __future__ import annotations

import os
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, chunk_of, columns_of
from datapipes.chunk.convert import as_dtype
from datapipes.chunk.ragged import Ragged
from datapipes.chunk.segments import TOKENS
from datapipes.errors import DataError, listed, whole_number
from datapipes.files.compression import compression_of, plain_name
from datapipes.files.file import File
from datapipes.files.listing import Paths
from datapipes.files.zipped import ZippedFile
from datapipes.formats import base
from datapipes.formats.base import Advance, Format, Scan, Schema, block_table, match_columns
from datapipes.formats.cursors import Cursors
from datapipes.formats.kinds import numbers
from datapipes.formats.part import Part
from datapipes.formats.row_blocks import blocks_between, even_blocks
from datapipes.formats.tokens.flat import find_ids, in_bin, read_ids
from datapipes.formats.tokens.headers import Ids
from datapipes.formats.tokens.megatron import Idx, paired
from datapipes.kernels import gather, pad_rows
from datapipes.kernels.buffers import allocate
from datapipes.plan.spans import change_edges, edges_of

_SUFFIXES = (".bin", ".idx", ".ds", ".npy", ".h5", ".hdf5")  # `batched_parse` does not pick this format by them
# What datatrove, litdata, NeMo and nanoGPT write beside their ids
_SIDE_FILES = (".index", ".metadata", ".loss", "index.json", ".bos.idx", "meta.pkl")


class TokensFormat(Format):
    """Read files of token ids into the column `tokens`, as `int32`, or as `int64` where the files' type needs that.

    In an HDF5 file the ids are the dataset `data`, or the only one. A local Megatron pair may be named with no suffix,
    and is indexed from the .idx and both ends of the .bin. All errors come before the first step, and `on_error="skip"`
    has no effect.

    The headers of llm.c, NeMo AutoModel, Lit-GPT and litdata, and datatrove's .metadata, give the type of the ids. A
    file that states none is refused if its first ids speak against `dtype`. Files of under 32 ids are not judged.

    Args:
        length: The ids in a window of a flat .bin, .npy or HDF5 array. A file's last window is padded with 0, and
            `tokens_length` counts the ids before the padding. With no length, the rows are the sequences of Megatron's
            .bin and .idx.
        dtype: The type of the ids in a file that does not say. By default uint16, as nanoGPT writes.
        stride: From the start of one window to that of the next. By default `length`.

    Example:
        >>> pipe = dp.shard_files("train.bin").batched_parse_tokens(1025, stride=1024)  # inputs and targets
    """

    name = "tokens"
    partial_checksum = True

    def __init__(self, *, length: int | None = None, dtype: Any = None, stride: int | None = None) -> None:
        if length is None and stride is not None:
            raise ValueError("stride moves a window, so it needs a length.")
        self._length = 0 if length is None else whole_number("length", length)
        self._stride = self._length if stride is None else whole_number("stride", stride)
        if self._stride > self._length:
            raise ValueError(f"stride={stride} would skip ids. It must be at most the length, which is {length}.")
        self.overlaps = self._stride < self._length - 1  # one id may end a window and begin the next, as a target does
        self._dtype = None if dtype is None else as_dtype(dtype)
        if self._dtype is not None and self._dtype.kind not in "iu":
            raise ValueError(f'dtype must be the integer type of the ids in the file, such as "uint32", got {dtype}.')

    def identity(self) -> Any:
        return self._length, self._stride, None if self._dtype is None else self._dtype.str

    def files_in(self, paths: Paths) -> list[File]:
        """Megatron names a pair by its path without the suffix."""
        paths = replace(paths, given=list(map(_with_suffix, paths.given)))
        files = _without_side_files(paths.files((*_SUFFIXES, *_SIDE_FILES, ".csv")))
        if not files:
            raise DataError(f"{listed(paths.shown(), 3)}: found only side files. Name the files of token ids.")
        return paired(files)

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        tokens, index = _sides(file)
        if compression_of(tokens.name):
            raise DataError(f"{file.path}: token files are read by seeking, which compression forbids. Decompress it.")
        if index is None and not self._length:
            raise DataError(
                f"{file.path}: no .idx file of Megatron's lies beside it, to tell its sequences apart. Fetch that, or "
                "pass a length to read windows, as in batched_parse_tokens(1024)."
            )
        scan = self._scan_flat(tokens) if index is None else self._scan_pair(tokens, index)
        found = scan.facts and np.dtype(scan.facts["dtype"]).name
        if found and self._dtype is not None and found != self._dtype.name:
            raise DataError(f"{file.path}: it says that it holds {found}, but dtype is {self._dtype}. Leave dtype out.")
        advance(file.size)
        return scan

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        match_columns(columns or (), [TOKENS], files[0].path)
        fit_int32 = all(np.can_cast(scan.facts["dtype"], np.int32) for scan in scans)
        kind = numbers(np.int32 if fit_int32 else np.int64, [self._length or None])
        return Schema({TOKENS: kind}, [scan.facts for scan in scans])

    def upgraded(self, file: File, scan: Scan) -> Scan | None:
        """Earlier releases took some headers for ids. One look at a file's start tells."""
        if not scan.facts or scan.facts.get("offset") != 0 or isinstance(file, ZippedFile):
            return scan
        return scan if in_bin(file, self._dtype) == scan.facts else None

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Ids, and each row's start and length among them."""
        tokens, index = _sides(part.file)
        ids = part.detail
        if self._length:
            starts = np.arange(part.start, part.stop) * self._stride
            lengths = np.minimum(ids["count"] - starts, self._length)
        else:
            assert index is not None
            idx = Idx(*(ids[field] for field in Idx._fields if field in ids))
            first_bytes, lengths = idx.between(index, part.start, part.stop)
            starts = first_bytes // np.dtype(idx.dtype).itemsize
        values = read_ids(tokens, ids, int(starts[0]), int(starts[-1] + lengths[-1]))
        return values, starts - starts[0], lengths

    def decode(self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any]) -> Chunk:
        """The ids stay as narrow as the files hold them."""
        values, starts, lengths = zip(*fetched, strict=True)
        dtype = np.dtype(columns[TOKENS]["dtype"])
        stored = {ids.dtype for ids in values}
        narrow = stored.pop() if len(stored) == 1 else dtype
        part_of = np.arange(len(parts)).repeat(list(map(len, starts)))
        sizes = np.concatenate(lengths, dtype=np.int64)
        stretches = np.column_stack([part_of, np.concatenate(starts), sizes])
        stretches[:, 1:] *= narrow.itemsize
        data = gather(tuple(ids.astype(narrow, copy=False).view(np.uint8) for ids in values), stretches)
        return chunk_of({TOKENS: Ragged(data.view(narrow), edges_of(sizes), dtype)}, len(sizes))

    def finished(self, chunk: Chunk) -> Chunk:
        if not self._length:
            return chunk
        columns = dict(columns_of(chunk))
        rows = columns[TOKENS]
        assert isinstance(rows, Ragged)
        windows = allocate((len(rows), self._length), rows.dtype)
        if len(rows.values) == windows.size:
            windows.reshape(-1)[:] = rows.values
        else:
            pad_rows(rows.values, rows.offsets, np.full(len(rows), self._length), 0, windows.reshape(-1))
        return chunk_of(columns | {TOKENS: windows, f"{TOKENS}_length": rows.lengths()}, len(rows))

    def _scan_flat(self, file: File) -> Scan:
        if not file.size:
            return Scan(block_table([]), 0)
        ids = find_ids(file, self._dtype)
        checksum = zlib.crc32(ids.get("writer", "").encode(), self._checksum(file))
        return Scan(self._windows(ids), checksum, ids)

    def _scan_pair(self, tokens: File, index: File) -> Scan:
        """Of the ids it reads only both ends."""
        idx = Idx.of(index)
        blocks = [block_table([])]
        first = 0
        checksum = self._checksum(tokens)
        item_bytes = np.dtype(idx.dtype).itemsize
        for lengths in idx.checked_lengths(index, tokens):
            before = edges_of(lengths) * item_bytes + 8 * np.arange(len(lengths) + 1)
            edges = change_edges(before[:-1] // base.BLOCK_BYTES)
            blocks.append(blocks_between(first + edges, np.diff(before[edges])))
            first += len(lengths)
            checksum = zlib.crc32(lengths.data, checksum)
        ids = idx._asdict() | {"count": tokens.size // item_bytes, "offset": 0}
        return Scan(self._windows(ids) if self._length else np.concatenate(blocks), checksum, ids, spread_checksum=0)

    def _checksum(self, file: File) -> int:
        """Other windows are other rows, even if there are equally many."""
        return zlib.crc32(f"{self._length} {self._stride}".encode(), file.sample())

    def _windows(self, ids: Ids) -> np.ndarray:
        """The blocks. The last window is the first that reaches the array's end."""
        after_first = max(ids["count"] - self._length, 0)  # the ids that the first window does not reach
        strides = -(-after_first // self._stride)  # rounded up
        count = 1 + strides if ids["count"] else 0
        row_bytes = self._length * np.dtype(ids["dtype"]).itemsize
        return even_blocks(count, max(base.BLOCK_BYTES // row_bytes, 1), row_bytes)


def _sides(file: File) -> tuple[File, File | None]:
    """The file of ids, and Megatron's index if it has one."""
    return (file.sides[0], file.sides[1]) if isinstance(file, ZippedFile) else (file, None)


def _without_side_files(files: Sequence[File]) -> list[File]:
    names = [plain_name(file.name) for file in files]
    sides = {name for name in names if name.endswith(_SIDE_FILES)}
    sides |= {name.removesuffix("npy") + "csv" for name in names if name.endswith(".npy")}  # Dolma's
    return [file for file, name in zip(files, names, strict=True) if name not in sides]


def _with_suffix(path: Any) -> Any:
    is_prefix = isinstance(path, str | os.PathLike) and not os.path.exists(path) and os.path.isfile(f"{path}.idx")
    return f"{path}.idx" if is_prefix else path
