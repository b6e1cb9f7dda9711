"""The tar format: how shards get their columns, and blocks become chunks."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of
from datapipes.chunk.convert import Column, objects
from datapipes.errors import DataError, column_names, listed, one_of, warn
from datapipes.files.compression import compression_of, decompression_bytes
from datapipes.files.file import File
from datapipes.formats.base import Advance, ColumnFormat, Scan, Schema, UnlikeIndexError, check_count
from datapipes.formats.cursors import Cursor, Cursors
from datapipes.formats.kinds import Kind, settle_kinds
from datapipes.formats.part import Part
from datapipes.formats.tar.archive import Archive, open_archive
from datapipes.formats.tar.keys import check_dots, check_split_samples, split_folders
from datapipes.formats.tar.listing import list_members
from datapipes.formats.tar.members import DECODERS, KEY, Options, has_dot
from datapipes.formats.tar.samples import Sample, samples_by_table, samples_in_order
from datapipes.formats.tar.scan import scan_shard
from datapipes.plan.spans import edges_of

# The extensions of the notes, scratch and descriptions that an old portable index may count as samples
_NO_DATA = {"md", "rst", "txt", "json", "ipynb", "py", "pyc", "sample", "db", "ini", "csv", "tsv", "jsonl", "parquet"}
_UNNAMED = True  # stands for a name in a portable index
_HELD_BYTES = 512 << 10  # what a cursor has read ahead, and a sample


class TarFormat(ColumnFormat):
    """Parse WebDataset shards: tar files in which the members that share a name up to its first dot are a sample.

    The columns are `key`, and one for each extension. `txt`, `cls` and `json` are decoded, and the rest are bytes.
    A member that a sample lacks is null.

    GNU, pax and ustar archives are read. Folders, hidden files, README, LICENSE and scratch such as `__MACOSX/` are
    left out. Any other member that belongs to no sample, such as `metadata.csv`, is an error, unless `columns` is
    given. An extension named `key` becomes the column `.key`. Columns that are not asked for are not checked, and take
    no room in the shuffle window.

    A link gives its target's data, and is a bad row if it has no target or the archive is compressed. The scattered
    members of a sample are brought together, which is an error in a compressed archive. A damaged header, a missing
    end, archives joined with `cat` and sparse members are errors before the first step.

    From a URL, indexing jumps over members of more than 1 MiB and downloads the rest. The index holds 40 bytes for each
    block of 256 KiB, or of up to 1 MiB in large shards. A shard with links or scattered samples takes 24 bytes a member
    besides the keys, and a read for each member.

    Args:
        key_ends: "first_dot" reads `a.b.png` as the column `b.png` of the sample `a`, and "last_dot" as the column
            `png` of `a.b`. By default the first, with an error where the names look like keys that hold dots.
        repeated_keys: For a key that comes again in a shard. With "last", a later member replaces the earlier one, as
            after `tar --update`. With "keep", each sample is a row. By default it is an error.
        folders: Read only the samples below these folders of the archive. Without it, a shard that holds several
            splits, such as `train/` and `test/`, is an error.

    Example:
        >>> dp.shard_files("shards/*.tar").batched_parse_tar(columns=["jpg", "cls"])
    """

    name = "tar"
    suffixes = (".tar",)
    partial_checksum = True  # of large members, so that a remote scan can jump over them

    def __init__(
        self, *, key_ends: str | None = None, repeated_keys: str | None = None, folders: Sequence[str] | None = None
    ) -> None:
        self._key_ends = None if key_ends is None else one_of("key_ends", key_ends, ("first_dot", "last_dot"))
        self._last_dot = key_ends == "last_dot"
        if repeated_keys is not None:
            one_of("repeated_keys", repeated_keys, ("last", "keep"))
        self._repeated_keys = repeated_keys
        named = () if folders is None else column_names("folders", folders)
        self._folders = sorted(folder.removeprefix("./").rstrip("/") for folder in named)

    def identity(self) -> Any:
        options = {"key_ends": self._key_ends, "repeated_keys": self._repeated_keys, "folders": self._folders}
        return {"columns": self._columns, **options} if any(options.values()) else self._columns

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        options = Options(self._columns, self._last_dot, self._repeated_keys, self._folders)
        return scan_shard(file, options, strict, advance)

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        if columns is None:
            _check_strays(files, scans)
        if self._key_ends is None and not any(map(has_dot, columns or ())):
            check_dots(files, scans)
        if self._repeated_keys != "keep":
            check_split_samples(files, scans)
        schema = settle_kinds(files, [scan.facts["kinds"] for scan in scans], columns, may_lack=True)
        details = []
        for file, scan, extensions in zip(files, scans, schema.details, strict=True):
            stop = scan.facts["stop"] if compression_of(file.name) else None  # where its last sample ends
            table = scan.facts.get("table")
            details.append({"extensions": extensions, "eager": scan.facts["eager"], "table": table, "stop": stop})
        if slow := [file.path for file, detail in zip(files, details, strict=True) if file.remote and detail["table"]]:
            warn(
                f"{listed(slow, 3)}: the members of a sample lie apart or are links, so each takes a request of its "
                "own. Make the archive with tar --sort=name --dereference --hard-dereference."
            )
        return Schema(schema.columns, details)

    def without_cells(self, facts: Sequence[Any]) -> list[Any]:
        """Names hold the keys. Those at the shards' ends become numbers, which still tell whether two are equal."""
        numbers: dict[str, int] = {}
        portable = []
        for shard in facts:
            stray = shard["first_stray"] and _UNNAMED
            ends = [[numbers.setdefault(key, len(numbers)), extensions] for key, extensions in shard["ends"]]
            table = {name: value for name, value in shard.get("table", {}).items() if name != "keys"}
            portable.append(shard | {"first_stray": stray, "ends": ends, "table": table or None})
        return portable

    def upgraded(self, file: File, scan: Scan) -> Scan | None:
        """Earlier releases took a README for a sample, and ignored dots and splits. Keep the scans that show none."""
        facts = scan.facts
        if not facts:
            return scan
        extensions = set(facts["kinds"]) - {KEY}
        has_whole_ends = all(set(at_end) == extensions for _, at_end in facts["ends"])
        all_have_class = facts["kinds"].get("cls", {}).get("dtype") == "int64"
        may_have_clutter = not all_have_class and extensions & _NO_DATA
        if facts["strays"] or facts.get("repeated") or may_have_clutter or not has_whole_ends:
            return None
        if any(map(has_dot, extensions)) or _starts_in_a_split(file):
            return None
        return replace(scan, facts=facts | {"dotted": {}, "only_dotted": {}})

    def cursor_bytes(self, file: File, detail: Any, nbytes: int) -> int:
        return decompression_bytes(file, nbytes) + _HELD_BYTES

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> list[Sample]:
        file = part.file
        wanted = set(part.detail["extensions"])
        holes = dict(part.holes.reshape(-1, 2).tolist())

        def one_by_one() -> Generator[list[Sample], None, None]:
            with open_archive(file) as archive:
                for sample in samples_in_order(archive, part.detail["stop"], wanted, holes, self._last_dot):
                    yield [sample]

        with file.blamed("a tar archive"):
            if part.detail["table"]:
                return list(samples_by_table(part, self._last_dot))
            if not compression_of(file.name):
                archive = Archive(file, part.start, part.stop, part.detail["eager"])
                return list(samples_in_order(archive, part.stop, wanted, holes, self._last_dot))
            found = cursors.read(part, lambda: Cursor(one_by_one(), lambda samples, *_: samples[0]))
        file.check()
        return found

    def decode(self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any]) -> Chunk:
        return self.decode_rows(parts, fetched, columns, None)

    def decode_rows(
        self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any], rows: np.ndarray | None
    ) -> Chunk:
        for part, samples in zip(parts, fetched, strict=True):
            check_count(len(samples), part.rows)
        found = {}
        for place, (name, kind) in enumerate(columns.items()):
            by_part = zip([part.detail["extensions"][place] for part in parts], fetched, strict=True)
            values = [sample.get(extension) for extension, samples in by_part for sample in samples]
            try:
                found[name] = _column(values if rows is None else [values[row] for row in rows.tolist()], kind)
            except (ValueError, TypeError) as error:  # the scan could decode them all
                raise UnlikeIndexError(str(error)) from error
        return chunk_of(found, sum(map(len, fetched)) if rows is None else len(rows))


def _starts_in_a_split(file: File) -> bool:
    with open_archive(file) as archive:
        first = next((member.name for member in list_members(archive) if not member.isdir()), "")
    return bool(split_folders([first.rpartition("/")[0]]))


def _column(values: list[Any], kind: Kind) -> Column:
    if kind["form"] == "text":
        return pa.array(values, pa.string())
    if kind["form"] == "bytes":
        return _binary(values)
    decode = DECODERS["json" if kind["form"] == "objects" else "cls"]
    decoded = [None if value is None else decode(value) for value in values]
    return objects(decoded) if kind["form"] == "objects" else np.array(decoded, kind["dtype"])


def _binary(values: list[bytes | None]) -> pa.Array:
    """`pa.array` would grow its buffer step by step, and copy the bytes each time."""
    is_present = [value is not None for value in values]
    present = None if all(is_present) else pa.array(is_present).buffers()[1]
    edges = edges_of([len(value or b"") for value in values])
    buffers = [present, pa.py_buffer(edges), pa.py_buffer(b"".join(filter(None, values)))]
    return pa.Array.from_buffers(pa.large_binary(), len(values), buffers)


def _check_strays(files: Sequence[File], scans: Sequence[Scan]) -> None:
    for file, scan in zip(files, scans, strict=True):
        if name := scan.facts["first_stray"]:
            member = "a member" if name is _UNNAMED else f"member {name!r}"
            raise DataError(
                f"{file.path}, {member}: it belongs to no sample, as it has no extension, lies under __NAME__/ or "
                "describes the data set. If it is a sample, name it KEY.EXTENSION with another key. To leave it out, "
                "name the extensions to read with columns=."
            )
