"""Files of `torch.save`: tensors, records, graphs, and PyG's collated data sets."""

from __future__ import annotations

import io
import os
import pickle
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO

import torch

from datapipes.chunk.chunk import Chunk
from datapipes.errors import BadRowError, DataError, require
from datapipes.files.compression import compression_of
from datapipes.files.file import File
from datapipes.formats.pickle import Loaded, PickleFormat
from datapipes.formats.pyg_rules import is_pyg
from datapipes.formats.python_tables import row_count
from datapipes.formats.records import chunk_of_records
from datapipes.formats.torch_files.collated import chunk_of_collated, is_collated

_NOT_DATA = ("pre_filter.pt", "pre_transform.pt")  # PyG writes them beside the data
_FEW_COLUMNS = 4
_PYG_CONTAINERS = [  # they only hold values
    *(f"torch_geometric.data.data.{name}" for name in ("Data", "DataEdgeAttr", "DataTensorAttr")),
    *(f"torch_geometric.data.storage.{name}Storage" for name in ("Base", "Global", "Node", "Edge")),
    "torch_geometric.data.hetero_data.HeteroData",
]


class TorchFormat(PickleFormat):
    """Read what `torch.save` wrote: a dict or tuple of tensors, a list of records or graphs, or PyG's `data.pt`.

    A dict of tensors gives a column for each key, a tuple the columns `item_0`, `item_1` and so on, and one tensor the
    column `item`. The rows of a list give columns as in `from_dataset`. A file that holds one graph is one row.

    Each file is loaded whole, once for the index and once for a copy in the cache folder, from which shuffled rows are
    then read.

    Args:
        trust: Load any object, which runs code that the file chooses. By default only tensors, plain Python values and
            PyG's own classes are loaded.
        each: What one file is: a "row", a "table" of rows, or "auto" to tell from what it holds.

    Example:
        >>> dp.shard_files("QM9/processed/data_v3.pt").batched_parse_torch()
    """

    name = "torch"
    suffixes = (".pt", ".pth")
    _unit = "file"

    def __init__(self, *, trust: bool = False, each: str = "auto") -> None:
        if not isinstance(trust, bool):
            raise TypeError(f"trust must be True or False, got {trust!r}.")
        super().__init__(trust=True, each=each)
        self._trust = trust
        self.may_lack = True

    def identity(self) -> Any:
        return {"each": self._each, "trust": self._trust}

    def parse(self, stream: BinaryIO, file: File) -> Iterator[Chunk]:
        if os.path.basename(file.name) in _NOT_DATA:
            return
        value = self._load(io.BytesIO(stream.read()) if compression_of(file.name) else stream, file)
        if isinstance(value, torch.utils.data.Dataset) and self._each != "row":
            if type(value) is not torch.utils.data.TensorDataset:
                raise DataError(f"{file.path}: it holds a {type(value).__name__}. Load it, and use dp.from_dataset.")
            value = value.tensors
        if self._each == "row" or is_pyg(type(value)):
            yield _converted(file, _of_rows, [value])
        elif is_collated(value):
            yield _converted(file, chunk_of_collated, *value)
        elif _are_columns(value, file):
            columns = {f"item_{place}": column for place, column in enumerate(value)}
            yield from self._chunks_of([Loaded(columns, file.path)], "table")
        elif isinstance(value, list):
            yield _converted(file, _of_rows, value)
        else:
            yield from self._chunks_of([Loaded(value, file.path)], self._each)

    def _place_of(self, key: str, number: int) -> str:
        return f"key {key!r}"

    def _load(self, stream: BinaryIO, file: File, is_retry: bool = False) -> Any:
        try:
            return torch.load(stream, "cpu", weights_only=not self._trust)
        except pickle.UnpicklingError as error:
            if self._trust:
                raise
            needed = re.search(r"GLOBAL (\S+)", str(error))
            if not needed:  # torch's own message would advise weights_only=False
                raise DataError(
                    f"{file.path}: it is damaged, or holds more than torch loads safely, as after torch.save with "
                    "another pickle_protocol. Fetch it again, or pass trust=True if you trust the source of these "
                    "files: that runs whatever code they choose. For plain pickles, use batched_parse_pickle."
                ) from error
        if needed[1] in _PYG_CONTAINERS and not is_retry:
            _allow_pyg_containers(file)
            stream.seek(0)
            return self._load(stream, file, is_retry=True)
        raise DataError(
            f"{file.path}: it holds a {needed[1]}, and loading that runs whatever code the file chooses, with your "
            "permissions. If you trust the source of these files, pass trust=True."
        )


def _allow_pyg_containers(file: File) -> None:
    for path in _PYG_CONTAINERS:
        module, _, name = path.rpartition(".")
        container = getattr(require(module, "pyg", file.path), name)
        torch.serialization.add_safe_globals([container])


def _are_columns(value: Any, file: File) -> bool:
    """As in `torch.save((images, labels), path)`. In a list, like tensors are rows."""
    if not isinstance(value, tuple | list) or any(isinstance(part, Mapping) for part in value):
        return False
    lengths = set(map(row_count, value))
    if len(lengths) != 1 or None in lengths:
        return False
    if isinstance(value, tuple):
        return True
    if not all(map(torch.is_tensor, value)):
        return False
    if len({(part.ndim, part.dtype) for part in value}) > 1:
        return True
    if len(value) <= _FEW_COLUMNS < len(value[0]) and len({part.shape for part in value}) > 1:
        raise DataError(
            f"{file.path}: its list of tensors of the shapes {', '.join(str(list(part.shape)) for part in value)} may "
            "be columns or rows. Save columns as a dict or a tuple, and rows as a list of dicts."
        )
    return False


def _of_rows(rows: list[Any]) -> Chunk:
    return chunk_of_records(rows, len(rows), None) if rows else Chunk({})


def _converted(file: File, convert: Callable[..., Chunk], *values: Any) -> Chunk:
    """`convert(*values)`. A file that has loaded is not damaged, so an error names just the value at fault."""
    try:
        return convert(*values)
    except BadRowError as error:
        raise DataError(f"{file.path}, row {error.row:,}: {error}") from None
    except (TypeError, DataError) as error:
        raise DataError(f"{file.path}: {error}") from error
