"""Letters to ids, a whole chunk at a time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.chunk.chunk import Chunk, column_of
from datapipes.chunk.columns import describe
from datapipes.chunk.convert import is_bytes, is_text
from datapipes.chunk.ragged import Ragged, allocate, bytes_of
from datapipes.plan.spans import edges_of


@dataclass(frozen=True)
class EncodeChars:
    """The map function that `encode_chars` returns."""

    column: str
    alphabet: str
    into: str
    dtype: np.dtype

    def __call__(self, chunk: Chunk) -> dict[str, Any]:
        text = column_of(chunk, self.column)
        if isinstance(text, pa.NullArray):
            text = text.cast(pa.string())
        if not (isinstance(text, pa.Array) and (is_text(text.type) or is_bytes(text.type))):
            raise TypeError(
                f"encode_chars needs text, but column {self.column!r} holds {describe(text)}. "
                f"To read it as text, pass types={{{self.column!r}: str}} to the parser."
            )
        missing = None
        if text.null_count:
            missing, text = text.is_null().to_numpy(zero_copy_only=False), text.fill_null("")
        data, offsets = bytes_of(text)
        table = _table(self.alphabet)
        if is_text(text.type) and data.max(initial=0) > 127:
            points = np.frombuffer(str(data.data, "utf-8").encode("utf-32-le"), np.uint32)
            ids, offsets = table.take(points, mode="clip"), edges_of(pc.utf8_length(text).to_numpy())
        else:
            ids = _look_up_bytes(data, self.alphabet) if table.itemsize == 1 and len(data) else table[data]
        return {self.into: Ragged(ids, offsets, self.dtype, None, missing)}


@lru_cache(maxsize=16)
def _table(alphabet: str) -> np.ndarray:
    """The id of each code point. The last entry stands for all larger ones."""
    points = [ord(letter) for letter in alphabet]
    unknown = len(alphabet) + 1
    table = np.full(max(256, max(points) + 2), unknown, np.min_scalar_type(unknown))
    table[points] = np.arange(1, unknown)
    return table


@lru_cache(maxsize=16)
def _pair_table(alphabet: str) -> pa.Array:
    return pa.array(_table(alphabet)[np.arange(1 << 16, dtype=np.uint16).view(np.uint8)].view(np.uint16))


def _look_up_bytes(data: np.ndarray, alphabet: str) -> np.ndarray:
    """Two letters a look-up. Unlike `bytes.translate`, this lets other threads run."""
    even = data
    if len(data) % 2:
        even = allocate((len(data) + 1,), data.dtype)
        even[:-1] = data
    pairs = pa.Array.from_buffers(pa.uint16(), len(even) // 2, [None, pa.py_buffer(even)])
    return np.frombuffer(_pair_table(alphabet).take(pairs).buffers()[1], np.uint8, len(data))


def encode_chars(column: str, alphabet: str, *, into: str | None = None, dtype: Any = "int32") -> EncodeChars:
    """A map function that turns each letter of a text column into an id.

    Letters become ids from 1, any other letter is `len(alphabet) + 1`, and 0 is left for padding.

    Args:
        column: The text column.
        alphabet: The letters, in the order of their ids. Case matters.
        into: The name of the result. By default it replaces `column`.
        dtype: The integer type of the ids in a batch.

    Example:
        >>> encode = dp.encode_chars("sequence", "ACGT", into="tokens")
        >>> encode(dp.Chunk({"sequence": ["GATN"]}))["tokens"][0].tolist()
        [3, 1, 4, 5]
    """
    letters = "".join(alphabet)
    unordered = isinstance(alphabet, set | frozenset)  # each process would give other ids
    if unordered or set(map(len, alphabet)) != {1} or len(set(letters)) != len(letters):
        raise ValueError(f"alphabet must hold single letters, each once and in order, got {alphabet!r}.")
    kind = np.dtype(str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype)
    if kind.kind not in "iu" or np.iinfo(kind).max <= len(letters):
        raise ValueError(f"dtype must be an integer type that holds the id {len(letters) + 1}, got {kind}.")
    return EncodeChars(column, letters, into or column, kind)
