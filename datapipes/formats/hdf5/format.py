"""The HDF5 format: its options, and how its datasets become columns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, chunk_of, concat_chunks
from datapipes.errors import DataError, column_names, one_of
from datapipes.files.compression import checked_encoding
from datapipes.files.file import File
from datapipes.formats.arrays import settle_arrays
from datapipes.formats.base import START, STOP, Advance, ColumnFormat, Format, Placed, Scan, Schema
from datapipes.formats.by_id import ids_among
from datapipes.formats.cursors import Cursors
from datapipes.formats.hdf5.datasets import file_by_file, opened, read
from datapipes.formats.hdf5.groups import GroupsFormat
from datapipes.formats.hdf5.ranges import read_rows, row_starts
from datapipes.formats.hdf5.scan import scan_file
from datapipes.formats.hdf5.values import as_values, picked
from datapipes.formats.kinds import conform
from datapipes.formats.part import Part
from datapipes.kernels.buffers import allocate

Arrays = dict[str, np.ndarray]  # some rows of each dataset, by its path


class Hdf5Format(ColumnFormat):
    """Read HDF5 files. Datasets that share their first axis become columns, named by their path, as in "a/b".

    Numbers keep their dtype and row shape, widened where files differ. Strings become text, or lists of text where a
    row has several, and one that cannot be decoded is a bad row. Opaque values become bytes.

    Without `columns`, single values are left out, as attributes are, and all other datasets must have one length. In
    the Cerebras layout, fewer rows than `n_examples` are an error, and a token beyond int32 raises when it is read.

    Contiguous datasets, and chunks of whole rows with gzip or no filter, are read by byte range on several threads.
    h5py reads the rest: chunks that split a row, other filters (shuffle, lzf, fletcher32), unwritten chunks,
    variable-length values, compound types and files with a user block. Blocks end on the chunk edges of the widest
    dataset. Each reader opens the files itself, so no handle crosses a fork.

    Args:
        rows: "first_axis" for datasets that are columns. "groups" for one row for each group or dataset at the top of
            the file, named in the column `key`: a group's datasets and attributes are its columns, and a bare dataset
            is `value`. By default it is "first_axis", but a file that looks like rows named by id is refused.
        features: Names for the second axis of a dataset `data` of shape [N, features, L]. In a file with the
            attribute `n_examples`, as Cerebras writes them, the default is input_ids, attention_mask and labels.
        encoding: The encoding of strings.

    Example:
        >>> dp.shard_files(["books/", "code/"]).batched_parse_hdf5(columns=["input_ids", "labels"])
    """

    name = "hdf5"
    suffixes = (".h5", ".hdf5")
    partial_checksum = True
    places_rows = True

    def __init__(
        self, *, rows: str | None = None, features: Sequence[str] | None = None, encoding: str = "utf-8"
    ) -> None:
        self._rows = None if rows is None else one_of("rows", rows, ("first_axis", "groups"))
        if rows == "groups" and features is not None:
            raise ValueError('features= names the second axis of a column, so it does not go with rows="groups".')
        self._features = None if features is None else column_names("features", features)
        if self._features == ():
            raise ValueError("features is empty. Name each place on the second axis of 'data', or pass None.")
        self._encoding = checked_encoding(encoding)

    def for_files(self, files: Sequence[File]) -> Format:
        return GroupsFormat(self._encoding) if self._rows == "groups" else self

    def identity(self) -> Any:
        identity = (self._features, self._encoding, self._columns)
        return (*identity, self._rows) if self._rows else identity

    def _in_scan_order(self, columns: Sequence[str]) -> list[str]:
        """Their order decides which first axis counts, and whose chunks."""
        return list(columns)

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        scan = scan_file(file, self._columns, self._features, self._encoding, stated=self._rows is not None)
        advance(file.size)
        return scan

    def upgraded(self, file: File, scan: Scan) -> Scan | None:
        """Earlier scans left datasets and rows out with a notice, and took rows that are named by id for columns."""
        if not scan.rows or scan.facts["notices"]:
            return None if file.size else scan
        if self._columns is None and ids_among(scan.facts["kinds"], scan.rows):
            return None
        sources = {}
        for name, (path, pick, item) in scan.facts["sources"].items():
            sources[name] = [path, [pick] if isinstance(pick, str) else pick, item]
        return replace(scan, facts=scan.facts | {"sources": sources})

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        schema = settle_arrays(files, scans, columns, _read_through)
        details = []
        for sources, scan in zip(schema.details, scans, strict=True):
            details.append({"sources": sources, "stored": scan.facts["stored"], "skipped": scan.skipped})
        return Schema(schema.columns, details)

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> Arrays | None:
        # Local bytes are read in `decode`, where they can go straight to their place.
        return _read_by_ranges([part]) if part.file.remote else None

    def decode(self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any]) -> Chunk:
        if not any(fetched) and _share_arrays(parts):
            return self._chunk(parts[0], _read_by_ranges(parts), columns)
        chunks = []
        by_h5py = file_by_file(parts, _read_by_h5py)
        for part, by_ranges, arrays in zip(parts, fetched, by_h5py, strict=True):
            arrays |= by_ranges or _read_by_ranges([part])
            chunks.append(self._chunk(part, arrays, columns))
        return concat_chunks(chunks)

    def reads_any_rows(self, detail: Any) -> bool:
        return not len(detail["skipped"]) and all(map(_lies_plain, detail["stored"].values()))

    def placed(self, detail: Any, rows: np.ndarray) -> list[Placed] | None:
        columns = []
        for path, pick, _ in detail["sources"]:
            stored = detail["stored"][path]
            if not _lies_plain(stored):
                return None
            dtype = np.dtype(stored["dtype"])
            shape = stored["shape"]
            row_bytes = dtype.itemsize * math.prod(shape)
            starts = row_starts(stored["ranges"], rows, row_bytes)
            if isinstance(pick, int):
                starts += pick * row_bytes // shape[0]
                shape = shape[1:]
            columns.append(Placed(dtype, shape, starts))
        return columns

    def _chunk(self, part: Part, arrays: Arrays, columns: dict[str, Any]) -> Chunk:
        """The arrays start with the rows of `part`."""
        if _has_bad_rows(part):
            is_good = np.isin(np.arange(part.start, part.stop), part.detail["skipped"], invert=True)
            arrays = {path: array[is_good] for path, array in arrays.items()}
        found = {}
        for (name, kind), (path, pick, item) in zip(columns.items(), part.detail["sources"], strict=True):
            array = picked(arrays[path], pick)
            if isinstance(pick, int):
                array = _as_tokens(array, kind["dtype"], part, name)
            found[name] = conform(as_values(array, item, self._encoding), kind)
        return chunk_of(found, len(array))


def _lies_plain(stored: dict[str, Any]) -> bool:
    return bool(stored["ranges"]) and not stored["ranges"]["deflated"]


def _has_bad_rows(part: Part) -> bool:
    return part.rows < part.stop - part.start


def _as_tokens(array: np.ndarray, dtype: str, part: Part, name: str) -> np.ndarray:
    tokens = array.astype(dtype, copy=False)
    if not np.can_cast(array.dtype, dtype) and len(wrong := np.argwhere(array != tokens)):
        raise DataError(
            f"{part.file.path}, row {part.start + wrong[0, 0]:,} of {name!r}: "
            f"{array[tuple(wrong[0])]} does not fit int32, the type of tokens. Correct the file."
        )
    return tokens


def _share_arrays(parts: Sequence[Part]) -> bool:
    """Whether the rows of all parts can be read into one array for each dataset, which saves a copy."""
    like = parts[0].detail
    features = [like["stored"][path] for path, pick, _ in like["sources"] if isinstance(pick, int)]
    if not all(np.can_cast(stored["dtype"], np.int32) for stored in features):
        return False  # they are checked part by part, so that an error can name the row
    if any(_has_bad_rows(part) or part.detail["sources"] != like["sources"] for part in parts):
        return False
    return all(
        stored["ranges"] and all(stored[key] == like["stored"][path][key] for key in ("dtype", "shape"))
        for part in parts
        for path, stored in part.detail["stored"].items()
    )


def _read_by_ranges(parts: Sequence[Part]) -> Arrays:
    """The datasets that need no h5py, each with the rows of all parts."""
    rows = sum(part.stop - part.start for part in parts)
    arrays = {}
    for path, stored in parts[0].detail["stored"].items():
        if stored["ranges"]:
            arrays[path] = rest = allocate((rows, *stored["shape"]), np.dtype(stored["dtype"]))
            for part in parts:
                count = part.stop - part.start
                read_rows(part.file, part.detail["stored"][path]["ranges"], part.start, rest[:count])
                rest = rest[count:]
    return arrays


def _read_by_h5py(file: File, parts: Sequence[Part]) -> Iterator[Arrays]:
    """The other datasets, for each part."""
    paths = [path for path, stored in parts[0].detail["stored"].items() if not stored["ranges"]]
    with opened(file) if paths else nullcontext(dict[str, Any]()) as root:
        datasets = {path: root[path] for path in paths}
        for part in parts:
            yield {path: read(datasets[path], slice(part.start, part.stop), file) for path in paths}


def _read_through(file: File, scan: Scan, name: str) -> Iterator[np.ndarray]:
    path, pick, item = scan.facts["sources"][name]
    if item is None:  # the scan has looked into variable-length arrays already
        with opened(file) as root:
            for start, stop in scan.blocks[:, [START, STOP]].tolist():
                yield picked(read(root[path], slice(start, stop), file), pick)
