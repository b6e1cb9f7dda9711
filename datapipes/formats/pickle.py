"""Pickles of records, objects, columns and DataFrames."""

from __future__ import annotations

import copy
import io
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

from datapipes.chunk.chunk import Chunk, chunk_from_rows
from datapipes.errors import DataError, listed, one_of
from datapipes.files.compression import MAGIC
from datapipes.files.file import File
from datapipes.formats.base import Scan, Schema
from datapipes.formats.parsed import ParsedFormat

_GROUP_ROWS = 1024
_GROUP_BYTES = 4 << 20
_ROW_HINT = 'If each pickle is one row, pass each="row".'


class PickleFormat(ParsedFormat):
    """Read pickles: a list of records or of any objects (column `item`), a dict of columns, or a DataFrame.

    A file may hold several pickles, one after the other.

    Args:
        trust: Must be True. Loading a pickle runs code that the file chooses, so read only files that you trust.
        each: What one pickle is: a "row", a "table" of rows, or "auto" to tell from what it holds.

    Example:
        >>> dp.shard_files("graphs/*.pkl").batched_parse_pickle(trust=True)
    """

    name = "pickle"
    suffixes = (".pkl", ".pickle")
    lists = False

    def __init__(self, *, trust: bool = False, each: str = "auto") -> None:
        if trust is not True:
            raise ValueError(
                "Loading a pickle runs whatever code the file holds, with your permissions. "
                "If you trust the source of these files, pass trust=True."
            )
        self._each = one_of("each", each, ("auto", "row", "table"))
        self._doubt = ""  # about the last file that was parsed

    def identity(self) -> Any:
        return {"each": self._each}

    def scan(self, file: File, strict: bool, advance: Callable[[int], None]) -> Scan:
        own = copy.copy(self)  # other threads scan other files
        scan = ParsedFormat.scan(own, file, strict, advance)
        return replace(scan, facts={"kinds": scan.facts, "doubt": own._doubt})

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        schema = super().settle(files, [replace(scan, facts=scan.facts["kinds"]) for scan in scans], columns)
        doubts = [(file, scan.facts["doubt"]) for file, scan in zip(files, scans, strict=True) if scan.facts["doubt"]]
        schema.notices += [
            f'{file.path}: {doubt} {_ROW_HINT} If columns are meant, pass each="table".' for file, doubt in doubts[:1]
        ]
        return schema

    def parse(self, stream: BinaryIO, file: File) -> Iterator[Chunk]:
        counted = _Counted(stream)
        buffered = io.BufferedReader(counted, 1 << 16)
        each, number, flushed, records = self._each, 0, 0, False
        rows: list[Any] = []
        _check_decompressed(buffered.peek(8), file)
        while buffered.peek(1):
            number += 1
            where = f"{file.path}, pickle {number:,}"
            value = _load(buffered, where)
            last = not buffered.peek(1)
            if each == "auto":  # the first pickle speaks for the file
                each = "row" if _is_row(value, last, where) else "table"
                self._doubt = _doubt(value, last) if each == "table" else ""
            if each == "table":
                value = chunk_of_table(value, where)  # frees the objects while their columns are in use
                yield value
                continue
            records = isinstance(value, dict) if number == 1 else records
            if records != isinstance(value, dict) or (self._each == "auto" and _is_rows(value)):
                raise DataError(
                    f"{where}: found a {type(value).__name__}, unlike the first pickle. If that one is a header, save "
                    f"the file without it. Rows must be all dicts, or all other objects. {_ROW_HINT}"
                )
            rows.append(value)
            if last or len(rows) == _GROUP_ROWS or counted.count - flushed > _GROUP_BYTES:
                yield chunk_of_table(rows, where)
                rows, flushed = [], counted.count


class _Counted(io.RawIOBase):
    """Decompressed streams cannot all tell their place."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.count = stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        self.count += count
        return count


def _check_decompressed(head: bytes, file: File) -> None:
    for suffix, magic in MAGIC.items():
        if head.startswith(magic):
            raise DataError(
                f"{file.path}: it holds {suffix} data, which its name does not say. "
                f"Add {suffix} to the name of a plain .pkl file, or decompress it."
            )


def _doubt(value: Any, alone: bool) -> str:
    """What else a dict that is read as columns may be."""
    if not isinstance(value, Mapping) or not value:
        return ""
    if not alone:
        return "each pickle is a dict of equally long sequences, and is read as columns, though it may be one record."
    if all(isinstance(each, list | tuple) and each and isinstance(each[0], Mapping) for each in value.values()):
        return (
            f"the lists of dicts under {listed(value)} are read as columns, side by side. "
            "If they are splits of a data set, save each list to its own file."
        )
    return ""


def _load(stream: io.BufferedReader[Any], where: str) -> Any:
    try:
        return pickle.load(stream)
    except (ImportError, AttributeError) as error:
        raise DataError(
            f"{where}: it needs code that cannot be imported ({error}). "
            "Install that package, or put the class in a module that every process can import."
        ) from error
    except UnicodeDecodeError as error:
        raise DataError(
            f"{where}: it holds a string that is not {error.encoding} ({error}). If Python 2 wrote it, load it with "
            'pickle.load(file, encoding="latin1") and save it again. Otherwise it is damaged: fetch it again.'
        ) from error
    except (EOFError, pickle.UnpicklingError) as error:
        raise DataError(
            f"{where}: it is cut off, or is no plain pickle ({error}). Fetch the file again, or write each pickle with "
            "pickle.dump. What torch.save, joblib or a reused Pickler wrote needs a parser of your own."
        ) from error


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")


def _is_series(value: Any) -> bool:
    return hasattr(value, "iloc") and hasattr(value, "to_frame") and value.ndim == 1


def _has_labels(index: Any) -> bool:
    """Whether a pandas index is more than row numbers."""
    return bool(index.names != [None] or index.dtype.kind not in "iu")


def _shared_labels(columns: Mapping[Any, Any], where: str) -> list[tuple[Any, Any]]:
    """The index of the Series among the columns, as columns."""
    indexes = {name: each.index for name, each in columns.items() if _is_series(each)}
    first, index = next(iter(indexes.items()), (None, None))
    if others := [name for name, each in indexes.items() if not each.equals(index)]:
        raise DataError(
            f"{where}: the Series {first!r} and {others[0]!r} have different indexes, so their rows may not belong "
            "together. Save pd.DataFrame(columns) to pair them by label, or their .to_numpy() to pair them by position."
        )
    if index is None or not _has_labels(index):
        return []
    labels = columns[first].to_frame().iloc[:, :0].reset_index().items()
    return [(name, each) for name, each in labels if name not in columns or list(columns[name]) != list(each)]


def row_count(value: Any) -> int | None:
    """The rows that a value would have as a column."""
    has_axes = hasattr(value, "__array__") and getattr(value, "ndim", 1) > 0 and hasattr(value, "__len__")
    return len(value) if has_axes or isinstance(value, list | tuple | range) else None


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) or is_frame(value)


def _is_row(value: Any, alone: bool, where: str) -> bool:
    if isinstance(value, Mapping):
        if getattr(value.get("edge_index"), "ndim", None) == 2:  # a graph with two nodes would pass for two rows
            return True
        lengths = set(map(row_count, value.values()))
        if len(lengths) <= 1 and None not in lengths:
            return False
        # Alone in its file, it may as well be columns beside metadata, or a data set's splits.
        if alone and (lengths != {None} or all(isinstance(each, Mapping) for each in value.values())):
            raise _not_columns(value, where)
        return True
    if isinstance(value, tuple) and alone and any(row_count(each) is not None for each in value):
        raise DataError(
            f"{where}: a tuple of arrays or lists may be columns, rows or one row. Save columns as a dict. "
            f'If its items are rows, pass each="table". {_ROW_HINT}'
        )
    return not (_is_rows(value) or (alone and row_count(value) is not None))


def _not_columns(value: Mapping[Any, Any], where: str) -> DataError:
    found = listed(
        f"{name} is one {type(each).__name__}" if (rows := row_count(each)) is None else f"{name} has {rows:,} rows"
        for name, each in value.items()
    )
    return DataError(f"{where}: a dict of columns needs columns of one length, but {found}. {_ROW_HINT}")


def chunk_of_table(value: Any, where: str) -> Chunk:
    if _is_series(value) and (value.name is not None or _has_labels(value.index)):
        value = value.to_frame("item" if value.name is None else value.name)
    if is_frame(value):
        if _has_labels(value.index):
            repeats = [name in value and value[name].tolist() == value.index.tolist() for name in value.index.names]
            value = value.reset_index(drop=all(repeats), allow_duplicates=True)
        columns = list(value.items())
    elif isinstance(value, Mapping):
        lengths = set(map(row_count, value.values()))
        if len(lengths) > 1 or None in lengths:
            raise _not_columns(value, where)
        columns = [*_shared_labels(value, where), *value.items()]
    elif row_count(value) is None:
        raise DataError(f"{where}: expected rows, but found one {type(value).__name__}. {_ROW_HINT}")
    elif fields := getattr(getattr(value, "dtype", None), "names", None):
        columns = [(name, value[name]) for name in fields]
    elif isinstance(value, Sequence) or value.dtype == object:
        columns = None
    else:
        columns = [("item", value)]
    names = [str(name) for name, _ in columns or ()]
    if len(set(names)) < len(names):
        raise DataError(f"{where}: a column name is repeated among {listed(names)}. Give each column its own name.")
    try:
        if columns is None:
            return chunk_from_rows(list(value)) if len(value) else Chunk({})
        return Chunk({str(name): column for name, column in columns})
    except (TypeError, DataError) as error:
        raise DataError(f"{where}: {error}") from error
