"""Write one Parquet file of a store, and describe it for the manifest."""

from __future__ import annotations

import base64
import math
import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, columns_of, slice_chunk, views_of, with_columns
from datapipes.chunk.objects import object_columns
from datapipes.formats import base
from datapipes.formats.kinds import FileKinds
from datapipes.formats.parquet.footer import Footer
from datapipes.formats.parsed import weight
from datapipes.kernels import crc32
from datapipes.store.encodings import Encoding, open_writer
from datapipes.threads import check_cancelled

_COLUMN_BYTES = 16 << 10  # a row group gives each column about this much at least, or it would compress badly
_FLAT_BLOCKS = 1.75  # to a row group. That leaves room for rows of uneven size


class Shard:
    """Takes loads of rows, which several threads may encode at once. They are written in the order of their numbers."""

    def __init__(self, path: str, encodings: Mapping[str, Encoding]) -> None:
        self.path = path
        self.encodings = encodings
        self._file: Any = None
        self._writer: Any = None
        self._kinds = FileKinds()
        self._groups: list[list[int]] = []  # rows, and bytes once read
        self._raw = dict.fromkeys(encodings, 0)
        self._loads_written = 0
        self._written = threading.Condition()

    def write(self, chunk: Chunk, number: int) -> None:
        columns = columns_of(chunk)
        flat = [name for name, encoding in self.encodings.items() if encoding.is_flat]
        stored = {name: self.encodings[name].stored(columns[name]) for name in self.encodings if name not in flat}
        measured = with_columns(chunk, {name: stored[name] for name in object_columns(chunk)})  # by their JSON text
        groups = _row_groups(measured, has_flat=bool(flat))
        for name in flat:
            blocks = [self.encodings[name].stored(columns[name][start:stop]) for start, stop in groups]
            stored[name] = pa.chunked_array(blocks)
        table = pa.table({name: stored[name] for name in self.encodings})
        with self._written:
            while not self._written.wait_for(lambda: self._loads_written == number, 0.05):
                check_cancelled()
            if self._writer is None:
                self._file = open(self.path, "w+b")  # noqa: SIM115 (it stays open for later loads)
                self._writer = open_writer(self._file, table.schema, self.encodings)
            self._kinds.add(chunk)
            for name, view in views_of(measured).items():
                self._raw[name] += view.value_bytes()
            for start, stop in groups:
                self._writer.write_table(table[start:stop], stop - start)
                self._groups.append([stop - start, max(weight(slice_chunk(measured, start, stop)), 1)])
            self._loads_written += 1
            self._written.notify_all()

    def finish(self) -> dict[str, Any]:
        """Close the file, safely on disk, and read it back for its checksums."""
        self._writer.close()
        with self._file as file:
            file.flush()
            os.fsync(file.fileno())
            size = file.tell()

            def read(start: int, stop: int) -> bytes:
                return os.pread(file.fileno(), stop - start, start)

            footer_bytes = int.from_bytes(read(size - 8, size - 4), "little") + 8
            footer = Footer(read(size - footer_bytes, size))
            ranges = [[span_of(footer, group, name) for name in self._raw] for group in range(len(self._groups))]
            checksums = np.array([[crc32(read(*span)) for span in spans] for spans in ranges], "<u4")
        stored = np.diff(ranges).sum(axis=(0, 2)).tolist()
        return {
            "file": os.path.basename(self.path),
            "bytes": size,
            "footer": [footer_bytes, footer.checksum],
            "groups": self._groups,
            "checksums": base64.b64encode(checksums.tobytes()).decode(),  # [groups, columns]
            "columns": [
                {
                    "name": name,
                    "form": encoding.form,
                    "kind": self._kinds.kinds[name],
                    "codec": str(encoding),
                    "raw": self._raw[name],
                    "stored": nbytes,
                }
                for (name, encoding), nbytes in zip(self.encodings.items(), stored, strict=True)
            ],
        }

    def abandon(self) -> None:
        """Close and delete the file. Any part of that may fail, as on a full disk."""
        if self._writer is not None:
            with suppress(OSError, ValueError):
                self._writer.close()
            self._writer.is_open = False  # or Arrow would try again when it is collected
        if self._file is not None:
            with suppress(OSError, ValueError):
                self._file.close()
        with suppress(OSError, ValueError):
            os.unlink(self.path)


def _row_groups(chunk: Chunk, has_flat: bool) -> list[tuple[int, int]]:
    """Groups of more than two blocks are shuffled through a copy, which would be slower than flat arrays are."""
    nbytes = weight(chunk)
    count = nbytes // (2 * base.BLOCK_BYTES)
    if has_flat:
        count = math.ceil(nbytes / (_FLAT_BLOCKS * base.BLOCK_BYTES))
    most = nbytes // (_COLUMN_BYTES * len(columns_of(chunk)))
    return base.even_cuts(0, len(chunk), min(count, most))


def span_of(footer: Footer, group: int, name: str) -> tuple[int, int]:
    """Where a column of a row group lies."""
    ranges = footer.ranges([group], footer.leaves([name]))
    return ranges[0][0], ranges[-1][1]
