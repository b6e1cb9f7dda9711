"""What the text formats share: blocks are stretches of bytes that end where a row ends."""

from __future__ import annotations

import copy
from collections.abc import Generator, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from datapipes.errors import DataError
from datapipes.files.compression import as_stream, checked_encoding, compression_of, decompression_bytes, open_stream
from datapipes.files.file import File
from datapipes.files.gzip.entering import enter
from datapipes.files.gzip.points import Points, folder_of_points, points_of
from datapipes.formats import base
from datapipes.formats.base import JOINED, NBYTES, START, STOP, Advance, Entered, Format, Scan
from datapipes.formats.cursors import Cursor, Cursors
from datapipes.formats.part import Part
from datapipes.formats.piece import LF
from datapipes.formats.scanner import Scanner
from datapipes.formats.together import JointScanner, NotTogetherError
from datapipes.kernels import crc32
from datapipes.kernels.buffers import allocate
from datapipes.plan.order import run_bytes

_TINY_BYTES = 32 << 10
_SLICE_BYTES = 64 << 10  # each of hundreds of cursors may hold one
_ENOUGH_FILES = 256  # to read side by side. Smaller shares of a source need no points of entry
_LEAST_SPACING = 2  # of points, in blocks
_USUAL_POINTS = 8192  # in a large source, for each byte of text that a stored byte holds


def join_lines(pieces: Sequence[bytes | Part]) -> np.ndarray:
    """Stretches of whole rows as one, with a line end after each. A part is read straight into its place."""
    sizes = [piece.stop - piece.start if isinstance(piece, Part) else len(piece) for piece in pieces]
    joined = allocate((sum(sizes) + len(sizes),), np.dtype(np.uint8))
    out = joined.data
    position = 0
    for piece, size in zip(pieces, sizes, strict=True):
        if isinstance(piece, Part):
            piece.file.read_into(piece.start, [out[position : position + size]])
        else:
            out[position : position + size] = piece
        position += size
        if out[position - 1] != LF:
            out[position] = LF
            position += 1
    return joined[:position]


def by_detail(parts: Sequence[Part], fetched: Sequence[Any]) -> Iterator[tuple[Any, int, Sequence[Any]]]:
    """Neighbouring parts whose files are written alike: their detail, their number of rows, and what was fetched."""
    for detail, group in groupby(zip(parts, fetched, strict=True), lambda pair: pair[0].detail):
        alike, stretches = zip(*group, strict=True)
        yield detail, sum(part.rows for part in alike), stretches


def _check_against_index(data: bytes, part: Part) -> None:
    """A portable index knows a copy by its size and its ends, so an edit in its middle shows only here."""
    if part.edge_checksums is None:
        return
    edges, checksums = part.edge_checksums
    before, after = checksums[np.searchsorted(edges, [part.start, part.stop])].tolist()
    if crc32(data, before) != after:
        raise DataError(
            f"{part.file.path}, bytes {part.start:,} to {part.stop:,}: the file differs from the one that the portable "
            "index was written for. Write the index again with datapipes index --output, or leave out index=."
        )


def _without_holes(data: bytes, part: Part) -> bytes:
    """The edges of the holes cut a part's bytes into stretches, which are kept and left out by turns."""
    first, last = np.searchsorted(part.holes, [part.start, part.stop], "right")
    starts_in_hole = first % 2 == 1
    if first == last and not starts_in_hole:
        return data
    edges = [0, *(part.holes[first:last] - part.start).tolist(), len(data)]
    stretches = [data[start:stop] for start, stop in pairwise(edges)]
    return b"".join(stretches[1::2] if starts_in_hole else stretches[::2])


class LineFormat(Format):
    """A text format. Subclasses say where rows end, and parse them."""

    reads_in_place = False  # whether `decode` hands all that was fetched to `join_lines`
    scans_together = False  # whether tiny files may go to `scan_together`
    encoding_note = ""  # see `Scanner`
    scans_entries = True
    _source_bytes: int | None = None  # of all the files, rounded down to a power of two

    def __init__(self, *, encoding: str = "utf-8") -> None:
        self.encoding = checked_encoding(encoding)

    def identity(self) -> Any:
        return self.encoding

    def for_files(self, files: Sequence[File]) -> Format:
        knowing = copy.copy(self)
        knowing._source_bytes = base.power_of_two_below(sum(file.size for file in files))
        return knowing

    def scan_rows(self, scanner: Scanner) -> Any:
        """Feed the scanner every piece, and return the facts for `settle`."""
        raise NotImplementedError

    def skip_header(self, scanner: Scanner) -> Hashable:
        """Move the scanner to the first row. Files for which this gives the same can be scanned together."""
        return None

    def scan_together(self, joint: JointScanner, header: Any) -> Sequence[Any]:
        """What `scan_rows` gives for each of the files."""
        return [self.scan_rows(joint)] * len(joint.members)

    def scan_many(self, files: Sequence[File], strict: bool, advance: Advance) -> list[Scan]:
        tiny = [file for file in files if file.size < _TINY_BYTES]
        scans = self._scans_of_tiny(tiny, strict, advance) if self.scans_together and len(tiny) > 1 else {}
        return [scans.get(file) or self.scan(file, strict, advance) for file in files]

    def _scans_of_tiny(self, files: Sequence[File], strict: bool, advance: Advance) -> dict[File, Scan]:
        """The scans of those files that can be scanned together with others."""
        by_header: dict[Hashable, list[Scanner]] = {}
        for file in files:
            # A faulty one is left for `scan`, so that the first fault is the one raised.
            with suppress(DataError), self.scanning(file, strict, advance) as scanner:
                header = self.skip_header(scanner)
                if scanner.is_one_block():
                    by_header.setdefault(header, []).append(scanner)
        return {file: scan for header, alike in by_header.items() for file, scan in self._by_halves(alike, header)}

    def _by_halves(self, members: Sequence[Scanner], header: Any) -> list[tuple[File, Scan]]:
        """Scan the files together, or failing that each half of them. Those that are left need a scan of their own."""
        if len(members) < 2:
            return []
        try:
            joint = JointScanner(members)
            scans = joint.finish_each(self.scan_together(joint, header))
        except NotTogetherError:
            half = len(members) // 2
            return self._by_halves(members[:half], header) + self._by_halves(members[half:], header)
        return [(member.file, scan) for member, scan in zip(members, scans, strict=True)]

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        with self.scanning(file, strict, advance) as scanner:
            return scanner.finish(self.scan_rows(scanner))

    @contextmanager
    def scanning(self, file: File, strict: bool, advance: Advance) -> Iterator[Scanner]:
        opened = as_stream(self._points(file).text()) if self.may_enter(file) else open_stream(file, self.encoding)
        with file.blamed(self.name), opened as stream:
            yield Scanner(file, stream, strict, self.is_sequential(file), advance, self.encoding_note)

    def edge_checksums(self, file: File, scan: Scan) -> np.ndarray:
        """[2, edges] each place where a block starts or stops, and the CRC-32 of all bytes before it."""
        edges = np.unique(scan.blocks[:, [START, STOP]])
        checksums = [0]
        with file.blamed(self.name), open_stream(file, self.encoding) as stream:
            for count in np.diff(edges, prepend=0).tolist():
                checksums.append(crc32(stream.read(count), checksums[-1]))
        file.check()
        return np.array([edges, checksums[1:]], np.int64)

    def cursor_bytes(self, file: File, detail: Any, nbytes: int) -> int:
        return decompression_bytes(file, nbytes)

    def may_enter(self, file: File) -> bool:
        if self._source_bytes is None or compression_of(file.name) != ".gz" or self.encoding != "utf-8":
            return False
        return file.size > max(self._source_bytes // _ENOUGH_FILES, _TINY_BYTES)

    def cached_for(self, file: File) -> list[str]:
        return [folder_of_points(file)] if self.may_enter(file) else []

    def entries_identity(self) -> int:
        """The blocks from one point to the next, at least."""
        return max((self._source_bytes or 0) // (_USUAL_POINTS * base.BLOCK_BYTES), _LEAST_SPACING)

    def entered(self, file: File, detail: Any, blocks: np.ndarray, advance: Advance) -> Entered:
        with file.blamed(self.name):
            positions, _ = self._points(file).table()
        advance(file.size)
        joined = np.diff(positions.searchsorted(blocks[:, START], "right"), prepend=-1) == 0
        in_long_run = run_bytes(joined, blocks[:, NBYTES]) > blocks[:, NBYTES]
        blocks = blocks.copy()
        blocks[:, JOINED] = joined
        return Entered(blocks, in_long_run * decompression_bytes(file, 0), entries=True)

    def _points(self, file: File) -> Points:
        return points_of(file, base.BLOCK_BYTES, self.entries_identity())

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> bytes | Part:
        """The bytes of the good rows, or the part itself where `join_lines` can read it in place."""
        file = part.file
        as_stored = not (len(part.holes) or self.is_sequential(file))
        if self.reads_in_place and as_stored and not file.remote and part.edge_checksums is None:
            return part
        if self.is_sequential(file):
            with file.blamed(self.name):
                found = cursors.read(part, lambda: self._cursor(part))
            file.check()
            data = b"".join(found)
        else:
            data = file.read(part.start, part.stop)
        if len(data) != part.stop - part.start:
            raise file.changed()
        _check_against_index(data, part)
        return _without_holes(data, part) if len(part.holes) else data

    def is_sequential(self, file: File) -> bool:
        """Whether a file can be read only from its start."""
        return bool(compression_of(file.name)) or self.encoding != "utf-8"

    def _cursor(self, part: Part) -> Cursor:
        if part.entries:
            stop = max(part.stop, part.start + part.run_bytes)
            start, slices = enter(part.file, self._points(part.file), part.start, stop, _SLICE_BYTES)
        else:
            start = 0
            slices = self._from_start(part.file)
        return Cursor(slices, lambda data, start, stop: memoryview(data)[start:stop], start)

    def _from_start(self, file: File) -> Generator[bytes, None, None]:
        with open_stream(file, self.encoding, long_lived=True) as stream:
            while data := stream.read(_SLICE_BYTES):
                yield data
