"""A user's parser function as a format."""

from __future__ import annotations

import copy
import inspect
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import islice, pairwise
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, columns_of, own_columns, slice_chunk
from datapipes.chunk.convert import to_numpy
from datapipes.errors import DataError
from datapipes.files.compression import compression_of
from datapipes.files.file import File
from datapipes.formats import base
from datapipes.formats.base import Advance, Scan, block_table
from datapipes.formats.blame import parser_blamed
from datapipes.formats.cursors import Cursors
from datapipes.formats.kinds import NULL, FileKinds, conformed, in_words, kind_of, merge
from datapipes.formats.parsed import ParsedFormat, checksum_of, weight
from datapipes.formats.part import Part
from datapipes.functions.fingerprint import fingerprint
from datapipes.functions.portable import Portable

_END = object()
_COMPARED_ROWS = 64
_SAME_ROWS = "A parser must give the same rows each time. Leave chance to chunk_shuffle and to chunk.rng in a map."


class FunctionFormat(ParsedFormat):
    """Reads files with a function that the user has registered.

    With `split`, a block's START and STOP are bytes, and the file's one hole is its header.
    """

    thread_safe = False
    raw_bytes = True
    most_open = 64  # the parser gets real files, whose number the system limits
    _identity = ""
    _compared = False

    def __init__(
        self, name: str, suffixes: tuple[str, ...], parse: Portable, split: Portable | None, /, **options: Any
    ) -> None:
        signature = inspect.signature(parse.function)
        try:
            signature.bind(None, **options)
        except TypeError as error:
            raise TypeError(f"batched_parse_{name}: {error}. The parser is {parse.name}{signature}.") from None
        self.name = name
        self.suffixes = suffixes
        self._parse = parse
        self._split = split
        self._options = Portable(lambda: options)  # they may hold lambdas too

    def for_columns(self, columns: Sequence[str] | None) -> FunctionFormat:
        fresh = copy.copy(self)  # a helper may have been mended since an attempt that failed
        fresh._identity = ""
        return fresh

    def identity(self) -> Any:
        options = sorted(self._options.function().items())
        self._identity = self._identity or fingerprint(self._parse, self._split, options)
        return self._identity

    def functions(self) -> list[Portable]:
        return [self._parse]

    def parse(self, stream: BinaryIO, file: File, place: str = "") -> Iterator[Chunk]:
        parser = f"the parser {self._parse.name}"
        with parser_blamed(parser, file, place):
            result = self._parse(stream, **self._options.function())
            items = iter([result] if _is_table(result) or result is None else result)
        while True:
            with parser_blamed(parser, file, place), self._parse.running():
                item = next(items, _END)
            if item is _END:
                return
            yield self._chunk(item, file)

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        if not self._splits(file):
            self._compare(file, lambda: self._first_chunk(file))
            return super().scan(file, strict, advance)
        edges = self._edges(file)
        self._check_header(file, edges[0])
        self._compare(file, lambda: self._block(file, edges[0], edges[0], edges[1]))
        kinds = FileKinds()
        blocks = []
        for start, stop in pairwise(edges):
            chunks = self._block(file, edges[0], start, stop)
            for chunk in chunks:
                kinds.add(chunk)
            if chunks:
                blocks.append((start, stop, sum(map(len, chunks)), sum(map(weight, chunks)), False))
            advance(stop - start)
        return Scan(block_table(blocks), checksum_of(file), kinds.kinds, np.array([0, edges[0]]))

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> list[Chunk]:
        if not self._splits(part.file):
            return super().fetch(part, columns, cursors)
        chunks = self._block(part.file, int(part.holes[1]), part.start, part.stop)
        return [self._settled(chunk, part, columns) for chunk in chunks]

    def _settled(self, chunk: Chunk, part: Part, columns: dict[str, Any]) -> Chunk:
        found = columns_of(chunk)
        for (name, kind), spelt in zip(columns.items(), part.detail, strict=True):
            given = kind_of(found[spelt]) if spelt in found else NULL
            if kind["form"] != "objects" and merge(kind, given) != kind:
                raise DataError(
                    f"{part.file.path}: the parser {self._parse.name} now gives {in_words(given)} in column {name!r}, "
                    f"unlike the {in_words(kind)} when the file was indexed. {_SAME_ROWS}"
                )
        return conformed(chunk, part.detail, columns)

    def _first_chunk(self, file: File) -> list[Chunk]:
        with closing(self._chunks(file)) as chunks:
            return list(islice(chunks, 1))

    def _compare(self, file: File, read: Callable[[], list[Chunk]]) -> None:
        """Parse the first rows of one file twice. Were they to differ, workers would lose some and repeat others."""
        if self._compared or not (first := _sample(read())):
            return
        if first != _sample(read()):
            raise DataError(f"{file.path}: the parser {self._parse.name} gave other rows the second time. {_SAME_ROWS}")
        self._compared = True

    def _check_header(self, file: File, header: int) -> None:
        chunks = []
        with suppress(DataError):  # a parser need not cope with a header alone
            chunks = self._block(file, 0, 0, header) if header else []
        if chunks:
            raise DataError(
                f"{file.path}: split gave {header:,} as its first offset, but there are rows before it, which every "
                "block would repeat. Give the offset of the first row too: 0 if there is no header."
            )

    def _splits(self, file: File) -> bool:
        return self._split is not None and file.size > 0 and not compression_of(file.name)

    def _edges(self, file: File) -> list[int]:
        """Some of the places where the user says that a row starts, and the file's end."""
        assert self._split is not None
        edges: list[int] = []
        last = 0
        with file.open() as stream, parser_blamed(f"the split function {self._split.name}", file):
            takes = inspect.signature(self._split.function).parameters
            takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in takes.values())
            options = {name: value for name, value in self._options.function().items() if takes_all or name in takes}
            for offset in self._split(stream, **options):
                if not isinstance(offset, int | np.integer) or not last <= offset <= file.size:
                    raise DataError(
                        f"{file.path}: {self._split.name} gave {offset!r:.40} after {last}. It must give the byte "
                        f"offsets at which rows start, in order, within the file's {file.size:,} bytes."
                    )
                last = int(offset)
                if last < file.size and (not edges or last - edges[-1] >= base.BLOCK_BYTES):
                    edges.append(last)
        return [*(edges or [0]), file.size]

    def _block(self, file: File, header: int, start: int, stop: int) -> list[Chunk]:
        stream = io.BytesIO((file.read(0, header) if header else b"") + file.read(start, stop))
        stream.name = file.exact_path
        place = f" from byte {start:,} to {stop:,}"
        with file.blamed(self.name + place):
            return list(filter(len, self.parse(stream, file, f",{place}")))

    def _chunk(self, item: Any, file: File) -> Chunk:
        if isinstance(item, Chunk):
            return item
        if isinstance(item, pa.Table | pa.RecordBatch):
            item = dict(zip(item.column_names, item.columns, strict=True))
        try:
            if not _is_table(item):
                raise TypeError(f"It gave {type(item).__name__}.")
            return Chunk(own_columns(item))
        except (TypeError, ValueError) as error:
            raise DataError(
                f"{file.path}: the parser {self._parse.name} must yield dicts of columns, each with one value a row, "
                f'such as {{"x": [1, 2, 3]}}. {error}'
            ) from None


def _sample(chunks: list[Chunk]) -> str:
    """A hash of the first rows. Objects are left out, since equal ones need not look alike inside."""
    if not chunks:
        return ""
    columns = columns_of(slice_chunk(chunks[0], 0, _COMPARED_ROWS))
    names = [name for name in sorted(columns) if kind_of(columns[name])["form"] != "objects"]
    return fingerprint({name: to_numpy(columns[name]) for name in names})


def _is_table(value: Any) -> bool:
    return isinstance(value, Mapping | Chunk | pa.Table | pa.RecordBatch) or hasattr(value, "items")
