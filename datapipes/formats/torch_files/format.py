"""Files of `torch.save`: tensors, records, graphs, and PyG's collated data sets."""

from __future__ import annotations

import io
import pickle
import re
from collections.abc import Iterator, Mapping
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

    def __init__(self, *, trust: bool = False, each: str = "auto") -> None:
        if not isinstance(trust, bool):
            raise TypeError(f"trust must be True or False, got {trust!r}.")
        super().__init__(trust=True, each=each)
        self._trust = trust
        self.may_lack = True

    def identity(self) -> Any:
        return {"each": self._each, "trust": self._trust}

    def parse(self, stream: BinaryIO, file: File) -> Iterator[Chunk]:
        if file.name.endswith(_NOT_DATA):
            return
        value = self._load(io.BytesIO(stream.read()) if compression_of(file.name) else stream, file)
        if isinstance(value, torch.utils.data.Dataset) and self._each != "row":
            if type(value) is not torch.utils.data.TensorDataset:
                raise DataError(f"{file.path}: it holds a {type(value).__name__}. Load it, and use dp.from_dataset.")
            value = value.tensors
        if self._each == "row" or is_pyg(type(value)):
            yield _of_rows([value], file)
        elif is_collated(value):
            yield chunk_of_collated(*value)
        elif _are_columns(value, file):
            yield from self._chunks_of(
                [Loaded({f"item_{n}": part for n, part in enumerate(value)}, file.path)], "table"
            )
        elif isinstance(value, list):
            yield _of_rows(value, file)
        else:
            yield from self._chunks_of([Loaded(value, file.path)], self._each)

    def _load(self, stream: BinaryIO, file: File, is_retry: bool = False) -> Any:
        try:
            return torch.load(stream, "cpu", weights_only=not self._trust)
        except pickle.UnpicklingError as error:
            needed = re.search(r"GLOBAL (\S+)", str(error))
            if self._trust or not needed:
                raise
        if needed[1] in _PYG_CONTAINERS and not is_retry:
            for name in _PYG_CONTAINERS:
                module, _, kind = name.rpartition(".")
                torch.serialization.add_safe_globals([getattr(require(module, "pyg", file.path), kind)])
            stream.seek(0)
            return self._load(stream, file, is_retry=True)
        raise DataError(
            f"{file.path}: it holds a {needed[1]}, and loading that runs whatever code the file chooses, with your "
            "permissions. If you trust the source of these files, pass trust=True."
        )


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


def _of_rows(rows: list[Any], file: File) -> Chunk:
    try:
        return chunk_of_records(rows, len(rows), None) if rows else Chunk({})
    except BadRowError as error:
        raise DataError(f"{file.path}, row {error.row:,}: {error}") from None
