"""The JSON Lines format: its options, and how its files become columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import pyarrow as pa

from datapipes.chunk.chunk import Chunk, concat_chunks
from datapipes.errors import DataError, listed
from datapipes.files.file import File
from datapipes.formats.base import ColumnFormat, Part, Scan, Schema, find_column, match_columns
from datapipes.formats.csv.types import arrow_type
from datapipes.formats.jsonl.read import read_columns, with_leaves
from datapipes.formats.jsonl.scan import JsonlScan
from datapipes.formats.jsonl.types import settle_type
from datapipes.formats.lines import LineFormat
from datapipes.formats.scanner import Scanner


class JsonlFormat(LineFormat, ColumnFormat):
    """Parse JSON Lines files into chunks. Each key is a column, with one type over all files.

    Args:
        types: A type for some columns, such as `{"id": str, "x": "float32"}`, or one for all. Others are inferred.
        encoding: The files' encoding.

    Example:
        >>> dp.shard_files("chats/*.jsonl").batched_parse_jsonl(columns=["tokens", "label"])
    """

    name = "jsonl"
    suffixes = (".jsonl", ".ndjson")

    def __init__(self, *, types: Any = None, encoding: str = "utf-8") -> None:
        super().__init__(encoding)
        by_name = isinstance(types, Mapping)
        self._types = {name: _readable(kind) for name, kind in types.items()} if by_name else {}
        self._every_type = None if by_name or types is None else _readable(types)

    def identity(self) -> Any:
        types = sorted((name, str(kind)) for name, kind in self._types.items())
        return types, str(self._every_type), self._columns, self.encoding

    def scan_rows(self, scanner: Scanner) -> Any:
        asked = set(map(_loose, self._columns or ()))

        def declared(keys: list[str]) -> dict[str, pa.DataType]:
            names = self._columns or (self._types if self._every_type is None else keys)
            types = {name: self._declared(name, names) for name in names}
            return {_spelling(name, keys) or name: kind for name, kind in types.items() if kind is not None}

        return JsonlScan(scanner, lambda key: not asked or _loose(key) in asked, declared).run()

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        key_lists = [tuple(scan.facts["keys"]) for scan in scans]
        distinct = dict.fromkeys(key_lists)
        # Spellings that stand side by side in any file are different columns in all.
        twins = {name for keys in distinct for name, count in Counter(map(_loose, keys)).items() if count > 1}
        union: dict[str, str] = {}
        for key in (key for keys in distinct for key in keys):
            union.setdefault(key if _loose(key) in twins else _loose(key), key)
        names = list(union.values())
        if not names:
            raise DataError(f"{files[0].path}: every row is an empty object, so there are no columns. Check the paths.")
        for name in self._types:
            if find_column(name, names) is None:
                raise DataError(
                    f"{files[0].path}: types= names {name!r}, but the keys are {listed(names)}. Correct it."
                )
        wanted = list(columns or names)
        own = [names[place] for place in match_columns(wanted, names, files[0].path)]
        spelt = {keys: [n if _loose(n) in twins else _spelling(n, keys) or n for n in own] for keys in distinct}
        details, rows = [spelt[keys] for keys in key_lists], sum(scan.rows for scan in scans)
        settled, notices = {}, list[str]()
        for column, name in enumerate(wanted):
            kind, floats = self._declared(name, wanted), False
            if kind is None:
                found = zip(files, (scan.facts["tallies"] for scan in scans), details, strict=True)
                tallies = [(file.path, each[keys[column]]) for file, each, keys in found if keys[column] in each]
                kind, floats = settle_type(name, tallies, rows, notices)
            settled[name] = [pa.schema([("", kind)]).serialize().to_pybytes().hex(), floats]
        return Schema(settled, details, notices)

    def decode(self, parts: Sequence[Part], fetched: Sequence[bytes], columns: dict[str, Any]) -> Chunk:
        types = [pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(kind))).field(0).type for kind, _ in columns.values()]
        chunks = []
        for keys, group in groupby(zip(parts, fetched, strict=True), lambda pair: pair[0].detail):
            found = read_columns([piece for _, piece in group], dict(zip(keys, types, strict=True)))
            named = zip(columns.items(), keys, strict=True)
            chunks.append(
                Chunk({n: _as_floats(found[key]) if floats else found[key] for (n, (_, floats)), key in named})
            )
        return concat_chunks(chunks)

    def _declared(self, name: str, among: Any) -> pa.DataType | None:
        if name in self._types:
            return self._types[name]
        fitting = (kind for each, kind in self._types.items() if _spelling(each, list(among)) == name)
        return next(fitting, self._every_type)


def _readable(declared: Any) -> pa.DataType:
    def checked(leaf: pa.DataType) -> pa.DataType:
        if pa.types.is_nested(leaf) or pa.types.is_null(leaf):
            raise ValueError(f"types= takes plain types, and lists and structs of them, got {declared}.")
        return leaf

    with_leaves(kind := arrow_type(declared), checked)
    return kind


def _loose(name: str) -> str:
    return name.strip().casefold()


def _spelling(name: str, keys: Sequence[str]) -> str | None:
    place = find_column(name, keys)
    return None if place is None else keys[place]


def _as_floats(array: pa.Array) -> pa.Array:
    return array.cast(with_leaves(array.type, lambda _: pa.float64()))
