"""The Arrow format: its columns over all files, and its blocks as chunks."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from datapipes.files.file import File
from datapipes.formats.arrow.batches import batches_of
from datapipes.formats.arrow.decoder import Decoder
from datapipes.formats.arrow.scan import Scanner
from datapipes.formats.arrow.walk import walking
from datapipes.formats.arrow_arrays import joined
from datapipes.formats.base import Advance, Scan, Schema
from datapipes.formats.columnar import ColumnarFormat, Fetched, FileColumns, range_columns
from datapipes.formats.cursors import Cursors
from datapipes.formats.pandas_index import range_indexes, with_unnamed_index
from datapipes.formats.part import Part


class ArrowFormat(ColumnarFormat):
    """Parse Arrow IPC files and streams, as Feather and the `datasets` library save them.

    Each column has one type over all files. Lists of numbers become ragged columns, and whole numbers become floats if
    any file has a null among them. Structs that differ between files, and Hugging Face's `Json` columns, come as Python
    objects.

    The contents tell a file from a stream, and both are seekable once indexed. Dictionaries, run-end encoding, views
    and extension types give their plain values at any depth. A stream may extend or replace its dictionaries.

    Record batches of up to 256 KiB are read with their neighbours, and larger uncompressed ones in blocks of rows. A
    batch with lz4 or zstd, or in a file with maps, views, unions or run-end encoding, is read whole. If it decodes to
    over 4 MiB, a worker holds it beside the shuffle window, and the shuffle takes its rows in stretches.

    These are refused: Feather version 1, a stream with no end marker (it looks truncated), several files joined into
    one, and a file from Polars' `write_ipc` that is compressed as a whole (it can only be read from its footer).

    Args:
        types: A type for some columns, such as `{"id": str, "x": "float32"}`, or one for all.

    Example:
        >>> dp.shard_files("saved_dataset/train").batched_parse_arrow(columns=["text", "label"])
    """

    name = "arrow"
    suffixes = (".arrow", ".arrows", ".feather", ".ipc")

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        with walking(file) as walk:
            messages = walk.messages()
            schema = next(messages)
            decoder = Decoder(file, schema, self._columns)
            scanner = Scanner(walk, schema, decoder, FileColumns(file, decoder.schema, {}, self))
            left = file.size
            for message in messages:
                scanner.add(message)
                nbytes = min(message.stop - message.start, left)  # decompressed, they may exceed the file
                advance(nbytes)
                left -= nbytes
            advance(left)
            return self._with_metadata(file, scanner.finished(), decoder.schema)

    def _with_metadata(self, file: File, scan: Scan, schema: pa.Schema) -> Scan:
        """Add what the metadata of pandas and Hugging Face say."""
        if not scan.rows:
            return scan
        ranges = range_indexes(schema, scan.rows)
        columns = FileColumns(file, schema, ranges, self)
        columns.found = scan.facts["kinds"]
        counted = {name: [values.start, values.step] for name, values in ranges.items()}
        layout = scan.facts["layout"] | {"counted": counted}
        return replace(scan, facts={"kinds": columns.kinds(), "layout": layout})

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        kinds = with_unnamed_index(files, [scan.facts["kinds"] for scan in scans], self._types)
        schema = self._settled(files, kinds, columns)
        for detail, scan in zip(schema.details, scans, strict=True):
            detail |= scan.facts["layout"]
        return schema

    def stored_names(self, scan: Scan) -> Collection[str]:
        return scan.facts["kinds"]

    def upgraded(self, file: File, scan: Scan) -> Scan | None:
        """Earlier scans tell nothing of Json columns."""
        with walking(file) as walk:
            schema = Decoder(file, next(walk.messages()), self._columns).schema
            return self._with_metadata(file, scan, schema)

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> Fetched:
        """The wanted values are copied, which frees the bytes of all other rows and columns."""
        counted = part.detail["counted"]  # the first value and the step of each pandas index that is not stored
        ranges = {name: range(first, first + step * part.stop, step) for name, (first, step) in counted.items()}
        stored = [name for name in part.detail["names"] if name not in ranges]
        copies = []
        for batches in filter(None, batches_of(part, cursors)):
            copies.append({name: joined([batch.column(name) for batch in batches]) for name in stored})
        return Fetched(range_columns(part, ranges), lambda: copies)
