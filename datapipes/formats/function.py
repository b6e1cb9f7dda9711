"""A user's parser function as a format."""

from __future__ import annotations

import inspect
import io
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, own_columns
from datapipes.errors import DataError
from datapipes.formats import base
from datapipes.formats.base import Part, Scan, block_table
from datapipes.formats.cursors import Cursors
from datapipes.formats.file import File
from datapipes.formats.kinds import FileKinds, conformed
from datapipes.formats.parsed import ParsedFormat, checksum_of, weight
from datapipes.formats.streams import compression_of
from datapipes.functions.fingerprint import fingerprint
from datapipes.functions.portable import Portable
from datapipes.threads import user_code

_END = object()


class FunctionFormat(ParsedFormat):
    """With `split`, a block's START and STOP are bytes, and the file's one hole is its header."""

    thread_safe = False

    def __init__(
        self, name: str, suffixes: tuple[str, ...], parse: Portable, split: Portable | None, /, **options: Any
    ) -> None:
        try:
            inspect.signature(parse.function).bind(None, **options)
        except TypeError as error:
            raise TypeError(
                f"batched_parse_{name}: {error}. The parser is {parse.name}{inspect.signature(parse.function)}."
            ) from None
        self.name, self.suffixes = name, suffixes
        self._parse, self._split = parse, split
        self._options = Portable(lambda: options)  # they may hold lambdas too
        self._identity = ""

    def identity(self) -> Any:
        self._identity = self._identity or fingerprint(self._parse, self._split, self._options.function())
        return self._identity

    def parse(self, stream: BinaryIO, file: File) -> Iterator[Chunk]:
        result = self._parse(stream, **self._options.function())
        items = iter([result] if _is_table(result) or result is None else result)
        while True:
            with user_code():
                item = next(items, _END)
            if item is _END:
                return
            yield self._chunk(item, file)

    def scan(self, file: File, strict: bool, advance: Callable[[int], None]) -> Scan:
        if not self._splits(file):
            return super().scan(file, strict, advance)
        kinds, blocks, edges = FileKinds(), [], self._edges(file)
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
        return [conformed(chunk, part.detail, columns) for chunk in chunks]

    def _splits(self, file: File) -> bool:
        return self._split is not None and file.size > 0 and not compression_of(file.name)

    def _edges(self, file: File) -> list[int]:
        """Some of the places where the user says that a row starts, and the file's end."""
        assert self._split is not None
        edges: list[int] = []
        last = 0
        with file.blamed(self.name), file.open() as stream:
            takes = inspect.signature(self._split.function).parameters
            every = any(each.kind == each.VAR_KEYWORD for each in takes.values())
            options = {name: value for name, value in self._options.function().items() if every or name in takes}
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
        stream.name = file.path
        with file.blamed(f"{self.name} from byte {start:,} to {stop:,}"):
            return list(filter(len, self.parse(stream, file)))

    def _chunk(self, item: Any, file: File) -> Chunk:
        if isinstance(item, Chunk):
            return item
        if isinstance(item, pa.Table | pa.RecordBatch):
            item = dict(zip(item.column_names, item.columns, strict=True))
        try:
            if not _is_table(item):
                raise TypeError(f"It gave {type(item).__name__}.")
            return Chunk(own_columns(item))
        except (TypeError, DataError) as error:
            raise DataError(
                f"{file.path}: the parser {self._parse.name} must yield dicts of columns, each with one value a row, "
                f'such as {{"x": [1, 2, 3]}}. {error}'
            ) from None


def _is_table(value: Any) -> bool:
    return isinstance(value, Mapping | Chunk | pa.Table | pa.RecordBatch) or hasattr(value, "items")
