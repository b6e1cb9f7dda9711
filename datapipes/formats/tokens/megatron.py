"""Megatron's and fairseq's pairs of a .bin file of ids, and an .idx file that says where each sequence lies."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from datapipes.errors import DataError
from datapipes.files.file import File
from datapipes.files.remote.storage import CONCURRENT_READS
from datapipes.files.zipped import ZippedFile
from datapipes.formats.tokens.beside import file_beside
from datapipes.plan.spans import edges_of
from datapipes.threads import ordered_map

_MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQQ")  # the magic, a version, a code for the dtype, sequences, documents
_FAIRSEQ_HEADER_BYTES = _HEADER.size - 8  # it knows no documents
DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}  # 6 and 7 are floats
_SEQUENCES_A_READ = 1 << 20


class Idx(NamedTuple):
    """The header is followed by each sequence's length as int32, then its first byte as int64, then the documents."""

    dtype: str
    sequences: int
    header_bytes: int = _HEADER.size

    @staticmethod
    def of(file: File) -> Idx:
        head = file.read(0, min(_HEADER.size, file.size)).ljust(_HEADER.size, b"\0")
        magic, version, code, sequences, documents = _HEADER.unpack(head)
        if magic != _MAGIC or version != 1:
            raise DataError(
                f"{file.path}: this is no index of Megatron's in version 1, as it starts with {head[:10]!r}. Write the "
                "data set with its mmap format, or move this file away and pass a length."
            )
        if code not in DTYPES:
            raise DataError(f"{file.path}: its code {code} names no type of whole numbers. Write the ids as int32.")
        if file.size == _FAIRSEQ_HEADER_BYTES + 12 * sequences:
            return Idx(DTYPES[code], sequences, _FAIRSEQ_HEADER_BYTES)
        size = _HEADER.size + 12 * sequences + 8 * documents
        if file.size not in (size, size + sequences):  # a multimodal one ends with a byte for each sequence
            raise DataError(
                f"{file.path}: its {sequences:,} sequences and {documents:,} documents take {size:,} bytes, but it has "
                f"{file.size:,}. It is cut off or damaged: fetch it again."
            )
        return Idx(DTYPES[code], sequences)

    def between(self, file: File, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The first byte of each of these sequences in the .bin file, and its length."""
        lengths = file.read(self.header_bytes + 4 * start, self.header_bytes + 4 * stop)
        before = self.header_bytes + 4 * self.sequences
        first_bytes = file.read(before + 8 * start, before + 8 * stop)
        return np.frombuffer(first_bytes, "<i8"), np.frombuffer(lengths, "<i4")

    def checked_lengths(self, file: File, tokens: File) -> Iterator[np.ndarray]:
        """All of them, a stretch at a time. The sequences must follow each other, and fill the .bin file."""
        position = 0
        for start in range(0, self.sequences, _SEQUENCES_A_READ):
            stop = min(start + _SEQUENCES_A_READ, self.sequences)
            first_bytes, lengths = self.between(file, start, stop)
            edges = position + edges_of(lengths) * np.dtype(self.dtype).itemsize
            wrong = (lengths < 0) | (first_bytes != edges[:-1])
            if wrong.any():
                raise DataError(
                    f"{file.path}, sequence {start + wrong.argmax():,}: it does not start where the one before it "
                    "ends, or its length is negative. The file is damaged: fetch it again, or write the pair anew."
                )
            position = int(edges[-1])
            yield lengths
        if position != tokens.size:
            raise DataError(
                f"{tokens.path}: it has {tokens.size:,} bytes, but {file.path} describes {position:,}. One is cut off, "
                "or they are not a pair. Fetch both again."
            )


def paired(files: Sequence[File]) -> list[File]:
    """Each .bin and .idx file together with its partner, whichever of them was named."""
    listed = {file.location: file for file in files}

    def partner(file: File, suffix: str) -> File | None:
        location = file.location[: -len(suffix)] + suffix
        return listed.get(location) or file_beside(file, file.name[-len(suffix) :], suffix)

    def pair(file: File) -> File:
        if file.name.endswith(".bin"):
            return file if (index := partner(file, ".idx")) is None else ZippedFile.of([file, index])
        if not file.name.endswith(".idx"):
            return file
        if (tokens := partner(file, ".bin")) is None:
            raise DataError(f"{file.path}: there is no .bin file of the same name beside it. Fetch that too.")
        return ZippedFile.of([tokens, file])

    threads = CONCURRENT_READS if any(file.remote for file in files) else 0
    pairs = ordered_map(pair, files, threads)
    return list({file.location: file for file in pairs}.values())
