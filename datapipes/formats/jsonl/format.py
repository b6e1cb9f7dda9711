"""The JSON Lines format: its options, and how its files become columns."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of, concat_chunks, convert_columns
from datapipes.errors import DataError
from datapipes.files.file import File
from datapipes.formats.arrow_arrays import with_leaves
from datapipes.formats.base import NBYTES, ColumnFormat, Scan, Schema, by_loose_name, loose_name, match_columns
from datapipes.formats.jsonl.array import ARRAY
from datapipes.formats.jsonl.key_limit import check_not_sparse
from datapipes.formats.jsonl.layout import LINES, Layout, with_blank_rows_marked
from datapipes.formats.jsonl.pretty import PRETTY
from datapipes.formats.jsonl.read import JSON, ColumnType, read_columns, read_objects
from datapipes.formats.jsonl.scan import SMALL_BYTES, JsonScan, twins_in_options
from datapipes.formats.jsonl.tally import upgraded_tally
from datapipes.formats.jsonl.types import inferred_type
from datapipes.formats.kinds import type_from_hex, type_to_hex
from datapipes.formats.lines import LineFormat, by_detail
from datapipes.formats.part import Part
from datapipes.formats.scanner import Scanner
from datapipes.formats.spellings import alike_keys
from datapipes.formats.together import JointScanner, NotTogetherError
from datapipes.formats.type_option import TypeOption, arrow_type, type_of_text

LAYOUTS = {layout.name: layout for layout in (ARRAY, PRETTY, LINES)}


class JsonlFormat(LineFormat, ColumnFormat):
    """Parse JSON Lines files into chunks. Each key is a column, with one type over all files.

    Blank lines, byte order marks and any line end are fine. Keys outside `columns` need only be valid JSON, and each
    set of columns has its own index. Half of a surrogate pair makes a bad row, and so does null in a declared integer
    or boolean column.

    A column whose values no one type can hold as they were written is a "json" column. That is an object array in
    chunks and a list in batches. Such columns, and blocks that Arrow refuses, go through Python's much slower `json`.

    Args:
        types: A type for some columns, such as `{"id": str, "x": "float32"}`, or one for all. Others are inferred.
            `"json"` gives the Python objects that were written.
        encoding: The files' encoding.

    Example:
        >>> dp.shard_files("chats/*.jsonl").batched_parse_jsonl(columns=["tokens", "label"])
    """

    name = "jsonl"
    suffixes: tuple[str, ...] = (".jsonl", ".ndjson")
    scans_together = True
    layouts: tuple[Layout, ...] = (PRETTY, LINES)  # the first whose opening fits a file counts

    def __init__(self, *, types: Any = None, encoding: str = "utf-8") -> None:
        super().__init__(encoding=encoding)
        self._types = TypeOption(types, _readable)

    def identity(self) -> Any:
        return *self._types.identity(), self._columns, self.encoding

    def scan_rows(self, scanner: Scanner) -> Any:
        layout = self._layout(scanner)
        return self._scan(scanner, layout).run(layout.pieces(scanner))

    def skip_header(self, scanner: Scanner) -> bool:
        """There is none, so this gives whether the file is so few lines that Python parses them sooner than Arrow."""
        return len(scanner.head) <= SMALL_BYTES and self._layout(scanner) is LINES

    def scan_together(self, joint: JointScanner, header: bool) -> Sequence[Any]:
        if not header:
            raise NotTogetherError
        (piece,) = map(with_blank_rows_marked, joint.pieces())
        joint.add(piece, holes=piece.bad)
        rows = piece.good_rows().tolist()
        by_file = [rows[first:stop] for first, stop in pairwise(joint.row_edges)]
        return [self._scan(joint, LINES).run_on_rows(piece, file_rows) for file_rows in by_file]

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        key_lists = [tuple(scan.facts["keys"]) for scan in scans]
        distinct = dict.fromkeys(key_lists)
        twins = self._twins(scans)
        union: dict[str, str] = {}
        for key in chain.from_iterable(distinct):
            union.setdefault(key if loose_name(key) in twins else loose_name(key), key)
        names = list(union.values())
        if not names:
            raise DataError(f"{files[0].path}: every row is an empty object, so there are no columns. Check the paths.")
        self._types.check_names(files[0], [names], "keys")
        wanted = list(columns or names)
        meant = [names[place] for place in match_columns(wanted, names, files[0].path)]
        spelt = {keys: _spellings(meant, keys, twins) for keys in distinct}
        spellings_by_file = [spelt[keys] for keys in key_lists]
        rows = sum(scan.rows for scan in scans)
        nbytes = sum(int(scan.blocks[:, NBYTES].sum()) for scan in scans)
        check_not_sparse(files[0].path, len(wanted), rows, nbytes)
        declared = self._types.of_columns(wanted)
        tallies_by_file = [scan.facts["tallies"] for scan in scans]
        settled = {}
        for column, name in enumerate(wanted):
            by_file = zip(tallies_by_file, spellings_by_file, strict=True)
            tallies = [found[key] for found, keys in by_file for key in keys[column] if key in found]
            kind, floats = (declared[name], False) if name in declared else inferred_type(tallies, rows)
            settled[name] = [JSON if kind == JSON else type_to_hex(kind), floats]
        layouts = (next(filter(scan.facts.get, LAYOUTS), LINES.name) for scan in scans)
        return Schema(settled, [[layout, keys] for layout, keys in zip(layouts, spellings_by_file, strict=True)])

    def stored_names(self, scan: Scan) -> Collection[str]:
        return scan.facts["keys"]

    def upgraded(self, file: File, scan: Scan) -> Scan | None:
        tallies = {key: upgraded_tally(tally) for key, tally in scan.facts["tallies"].items()}
        # A skipped row may be a deeply nested one, which only an older scan takes for bad.
        if None in tallies.values() or len(scan.skipped) or alike_keys(scan.facts["keys"]):
            return None
        return replace(scan, facts=scan.facts | {"tallies": tallies})

    def decode(self, parts: Sequence[Part], fetched: Sequence[bytes], columns: dict[str, Any]) -> Chunk:
        types = {name: type_from_hex(kind) for name, (kind, _) in columns.items() if kind != JSON}
        chunks = []
        for (layout_name, keys), _, stretches in by_detail(parts, fetched):
            layout = LAYOUTS[layout_name]
            key_of = {name: spellings[0] for name, spellings in zip(columns, keys, strict=True)}
            renames = {key: spellings[0] for spellings in keys for key in spellings[1:]}
            arrays = read_columns(layout, stretches, {key_of[name]: kind for name, kind in types.items()}, renames)
            plain = {name: arrays[key_of[name]] for name in types}
            floats = {name: _as_floats(plain[name]) for name, (_, as_floats) in columns.items() if as_floats}
            typed = convert_columns(plain | floats)
            # These are not converted, which would make numbers of them in a chunk that happens to hold only numbers.
            json_keys = [key for name, key in key_of.items() if name not in types]
            objects = read_objects(layout, stretches, json_keys, renames)
            found = {name: typed[name] if name in types else objects[key] for name, key in key_of.items()}
            chunks.append(chunk_of(found, len(next(iter(found.values())))))
        return concat_chunks(chunks)

    def _layout(self, scanner: Scanner) -> Layout:
        return next(layout for layout in self.layouts if layout.opening.match(scanner.head))

    def _scan(self, scanner: Scanner, layout: Layout) -> JsonScan:
        return JsonScan(scanner, layout, self._columns, self._types)

    def _twins(self, scans: Sequence[Scan]) -> set[str]:
        """The loose names with spellings that stand side by side in any row or option, and so are different columns."""
        twins = twins_in_options(self._columns, self._types)
        for keys, apart in {(tuple(scan.facts["keys"]), tuple(scan.facts.get("apart", ()))) for scan in scans}:
            twins |= alike_keys(keys).keys() - set(apart)
        return twins


def _readable(declared: Any) -> ColumnType:
    if isinstance(declared, str) and declared == JSON:
        return JSON

    def checked(leaf: pa.DataType) -> pa.DataType:
        if pa.types.is_nested(leaf) or pa.types.is_null(leaf):
            raise ValueError(f"types= takes plain types, and lists and structs of them, got {declared}.")
        return type_of_text(leaf)

    kind = arrow_type(declared)
    with_leaves(kind, checked)
    return kind


def _spellings(names: Sequence[str], keys: Sequence[str], twins: set[str]) -> list[list[str]]:
    """For each column, the keys of one file that stand for it."""
    fitting = by_loose_name(keys)
    return [[name] if loose_name(name) in twins else fitting.get(loose_name(name), [name]) for name in names]


def _as_floats(array: pa.Array) -> pa.Array:
    return array.cast(with_leaves(array.type, lambda _: pa.float64()))
