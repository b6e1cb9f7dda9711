"""The HDF5 format: its options, and how its datasets become columns."""

from __future__ import annotations

import copy
import hashlib
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, chunk_of
from datapipes.chunk.columns import concat
from datapipes.chunk.convert import Column
from datapipes.chunk.ragged import allocate, offsets_of
from datapipes.errors import DataError, column_names
from datapipes.formats.base import START, STOP, Format, Part, Scan, Schema, block_table
from datapipes.formats.cursors import Cursors
from datapipes.formats.file import File
from datapipes.formats.hdf5.datasets import opened
from datapipes.formats.hdf5.ranges import decode_ranges, fetch_ranges
from datapipes.formats.hdf5.scan import scan_file
from datapipes.formats.hdf5.values import as_values, picked
from datapipes.formats.kinds import conform, kind_of, settle_kinds
from datapipes.formats.streams import checked_encoding


class Hdf5Format(Format):
    """Read HDF5 files. Datasets that share their first axis become columns, named by their path, as in "a/b".

    Args:
        features: Names for the second axis of a dataset `data` of shape [N, features, L]. In a file with the
            attribute `n_examples`, as Cerebras writes them, the default is input_ids, attention_mask and labels.
        encoding: The encoding of strings.

    Example:
        >>> dp.shard_files(["books/", "code/"]).batched_parse_hdf5(columns=["input_ids", "labels"])
    """

    name = "hdf5"
    suffixes = (".h5", ".hdf5")

    def __init__(self, *, features: Sequence[str] | None = None, encoding: str = "utf-8") -> None:
        self._features = None if features is None else column_names("features", features)
        if self._features == ():
            raise ValueError("features is empty. Name each place on the second axis of 'data', or pass None.")
        self._encoding = checked_encoding(encoding)
        self._columns: Sequence[str] | None = None

    def identity(self) -> Any:
        return self._features, self._encoding, self._columns

    def for_columns(self, columns: Sequence[str] | None) -> Hdf5Format:
        limited = copy.copy(self)  # the columns decide which first axis counts, and whose chunks
        limited._columns = columns
        return limited

    def scan(self, file: File, strict: bool, advance: Callable[[int], None]) -> Scan:
        scan = scan_file(file, self._columns, self._features, self._encoding) if file.size else Scan(block_table([]), 0)
        advance(file.size)
        return scan

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        schema = settle_kinds(files, [scan.facts["kinds"] for scan in scans], columns)
        details = []
        notices: dict[str, list[str]] = {}
        for file, scan, spelt in zip(files, scans, schema.details, strict=True):
            facts = scan.facts
            sources = [facts["sources"][name] for name in spelt]
            detail = {"sources": sources, "stored": facts["stored"], "skipped": facts["skipped"]}
            # The index tells details apart by their repr, in which NumPy leaves out the middle of a long array.
            details.append({**detail, "digest": hashlib.sha256(pickle.dumps(detail)).hexdigest()})
            for name, settled in zip(spelt, schema.columns.values(), strict=True):
                own = facts["kinds"][name]
                if own.get("dtype") in ("int64", "uint64") and np.dtype(settled["dtype"]).kind in "fc":
                    _check_fits_float(file, scan, name)
            for notice in facts["notices"]:
                notices.setdefault(notice, []).append(file.path)
        words = [
            f"{paths[0]}{f' and {len(paths) - 1:,} more' * (len(paths) > 1)}: {notice}."
            for notice, paths in notices.items()
        ]
        return Schema(schema.columns, details, ["\n".join(words)] if words else [])

    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> dict[str, Any] | None:
        # Local bytes are read in `decode`, a part at a time: holding them all costs a page fault for every page.
        return _fetched(part) if part.file.remote else None

    def decode(self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any]) -> Chunk:
        edges = offsets_of([part.rows for part in parts]).tolist()
        dense = {
            name: allocate((edges[-1], *kind["shape"]), np.dtype(kind["dtype"]))
            for name, kind in columns.items()
            if kind["form"] == "numbers" and not kind["lists"] and None not in kind["shape"]
        }
        others: dict[str, list[Column]] = {name: [None] * len(parts) for name in columns if name not in dense}
        for number, arrays in _arrays(parts, fetched):
            for name, column in self._columns_of(parts[number], arrays, columns):
                if name in dense:
                    dense[name][edges[number] : edges[number + 1]] = column
                else:
                    others[name][number] = conform(column, columns[name])
        found = {name: dense[name] if name in dense else concat(name, others[name]) for name in columns}
        return chunk_of(found, edges[-1])

    def _columns_of(
        self, part: Part, arrays: dict[str, np.ndarray], columns: dict[str, Any]
    ) -> Iterator[tuple[str, Column]]:
        if part.rows < part.stop - part.start:
            kept = np.isin(np.arange(part.start, part.stop), part.detail["skipped"], invert=True)
            arrays = {path: array[kept] for path, array in arrays.items()}
        for (name, kind), (path, pick, item) in zip(columns.items(), part.detail["sources"], strict=True):
            array = picked(arrays[path], pick)
            if isinstance(pick, int) and not np.can_cast(array.dtype, kind["dtype"]):
                wrong = np.argwhere(array != array.astype(kind["dtype"]))
                if len(wrong):
                    raise DataError(
                        f"{part.file.path}, row {part.start + wrong[0, 0]:,} of {name!r}: "
                        f"{array[tuple(wrong[0])]} does not fit int32, the type of tokens. Correct the file."
                    )
            yield name, as_values(array, None if item is None else np.dtype(item), self._encoding)


def _fetched(part: Part) -> dict[str, Any]:
    stored = part.detail["stored"].items()
    return {path: fetch_ranges(part.file, each, part.start, part.stop) for path, each in stored if each["ranges"]}


def _arrays(parts: Sequence[Part], fetched: Sequence[Any]) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    """Each part's number and its rows of every dataset, file by file, so that h5py opens a file once at most."""
    by_file: dict[File, list[int]] = {}
    for number, part in enumerate(parts):
        by_file.setdefault(part.file, []).append(number)
    for file, numbers in by_file.items():
        stored = parts[numbers[0]].detail["stored"]
        others = [path for path, each in stored.items() if not each["ranges"]]
        with file.blamed("HDF5"), ExitStack() as stack:
            root = stack.enter_context(opened(file)) if others else {}
            datasets = {path: root[path] for path in others}
            for number in numbers:
                part = parts[number]
                arrays = {path: dataset[part.start : part.stop] for path, dataset in datasets.items()}
                for path, data in (fetched[number] or _fetched(part)).items():
                    arrays[path] = decode_ranges(data, stored[path], part.start, part.stop)
                yield number, arrays


def _check_fits_float(file: File, scan: Scan, name: str) -> None:
    """Scans do not read numbers, so this is only looked into where another file makes the column float."""
    path, pick, item = scan.facts["sources"][name]
    with opened(file) as root:
        for start, stop in scan.blocks[:, [START, STOP]].tolist() if item is None else ():
            if kind_of(picked(root[path][start:stop], pick))["huge"]:
                raise DataError(
                    f"{file.path}: column {name!r} holds whole numbers that a float cannot hold, and other files make "
                    "it float. Save it with one type, or leave it out with columns=."
                )
