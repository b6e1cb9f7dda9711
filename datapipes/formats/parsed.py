"""Formats that can only be read from a file's start, by a function that yields chunks."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from datapipes.chunk.chunk import Chunk, concat_chunks, slice_chunk, views_of
from datapipes.files.compression import open_stream
from datapipes.files.file import File
from datapipes.formats import base
from datapipes.formats.base import NBYTES, ROWS, STOP, Advance, Format, Scan, Schema, block_table, even_cuts
from datapipes.formats.cursors import Cursor, Cursors
from datapipes.formats.kinds import FileKinds, conformed, settle_kinds
from datapipes.formats.part import Part
from datapipes.formats.pyg_rules import is_rule
from datapipes.kernels import crc32


class ParsedFormat(Format):
    """A file is one run of blocks, whose START and STOP count rows. So a huge file still fills many windows."""

    lists = True  # false where arrays that all have one shape make a column of that shape
    may_lack = False  # true where a file may lack a column

    @abstractmethod
    def parse(self, stream: BinaryIO, file: File) -> Iterator[Chunk]:
        """The rows of a file, whose bytes come decompressed."""

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        kinds = FileKinds(self.lists)
        blocks = run_of_blocks(self._weighed(self._chunks(file), kinds, advance))
        if 0 < (nbytes := int(blocks[:, NBYTES].sum())) < file.size:  # Python objects weigh more than they show
            sixteenths = file.size * 16 // nbytes  # the factor that scales the blocks up to the file's size
            blocks[:, NBYTES] = blocks[:, NBYTES] * sixteenths // 16
        return Scan(blocks, checksum_of(file), kinds.kinds)

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        return settle_kinds(files, [scan.facts for scan in scans], columns, may_lack=self.may_lack, may_mix=True)

    def cursor_bytes(self, file: File, detail: Any, nbytes: int) -> int:
        """A parser may hold the whole file, as objects and as columns."""
        return super().cursor_bytes(file, detail, nbytes) + nbytes

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> list[Chunk]:
        def cursor() -> Cursor:
            return Cursor((self._settled(chunk, part, columns) for chunk in self._chunks(part.file)), slice_chunk)

        stop = part.stop + (not part.continues)  # so that rows past the indexed end are noticed
        found = cursors.read(replace(part, stop=stop), cursor)
        part.file.check()
        return found

    def decode(self, parts: Sequence[Part], fetched: Sequence[list[Chunk]], columns: dict[str, Any]) -> Chunk:
        return concat_chunks([chunk for chunks in fetched for chunk in chunks] or [Chunk({})])

    def _settled(self, chunk: Chunk, part: Part, columns: dict[str, Any]) -> Chunk:
        return conformed(chunk, part.detail, columns)

    def _chunks(self, file: File) -> Generator[Chunk, None, None]:
        with file.blamed(self.name), open_stream(file, long_lived=not self.raw_bytes) as stream:
            yield from filter(len, self.parse(stream, file) if file.size else ())

    @staticmethod
    def _weighed(chunks: Iterable[Chunk], kinds: FileKinds, advance: Advance) -> Iterator[tuple[int, int]]:
        for chunk in chunks:
            kinds.add(chunk)
            advance(nbytes := weight(chunk))
            yield len(chunk), nbytes


def run_of_blocks(stretches: Iterable[tuple[int, int]]) -> np.ndarray:
    """Joined blocks of about the usual size, from the (rows, bytes) of each stretch. None may be without rows."""
    blocks: list[list[int]] = []
    first_row = 0
    for rows, nbytes in stretches:
        for start, stop in even_cuts(first_row, rows, nbytes // base.BLOCK_BYTES):
            if not blocks or blocks[-1][NBYTES] >= base.BLOCK_BYTES:
                blocks.append([start, start, 0, 0, bool(blocks)])
            block = blocks[-1]
            block[STOP] = stop
            block[ROWS] += stop - start
            block[NBYTES] += max(nbytes * (stop - start) // rows, 1)
        first_row += rows
    return block_table(blocks)


def weight(chunk: Chunk) -> int:
    """A chunk's bytes, in a measure that saved states can rest on: it does not depend on how Arrow lays them out."""
    return sum(view.weight() for name, view in views_of(chunk).items() if not is_rule(name))


def checksum_of(file: File) -> int:
    checksum = 0
    with file.open() as stream:
        while data := stream.read(1 << 20):
            checksum = crc32(data, checksum)
    file.check()
    return checksum
