"""BERT's masking, a whole chunk at a time."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from datapipes.chunk.built_in_map import BuiltInMap
from datapipes.chunk.chunk import Chunk, column_of, columns_of
from datapipes.chunk.columns import view_of
from datapipes.chunk.encode import EncodeChars
from datapipes.chunk.flat import checked_ids
from datapipes.chunk.ragged import Ragged
from datapipes.chunk.segments import segments_of
from datapipes.errors import whole_number
from datapipes.kernels import mask_ids
from datapipes.kernels.arrays import GAPS, Masking
from datapipes.kernels.buffers import allocate

IGNORED = -100  # the label that torch's losses leave out
_INT64 = np.dtype(np.int64)
_LEAST_RATE = 1e-5


@dataclass(frozen=True)
class MaskTokens(BuiltInMap):
    """The map function that `mask_tokens` returns."""

    column: str
    mask: int
    random_ids: range | tuple[int, ...]
    rate: float
    keep: tuple[int, ...]
    labels: str
    name = "mask_tokens"

    def __call__(self, chunk: Chunk) -> dict[str, Any]:
        column = column_of(chunk, self.column)
        view = view_of(column)
        if view.all_null:
            return {self.labels: column}
        rows = self._checked(chunk)
        masking = _masking(self)
        # Ragged rows stay narrow until their batch is made.
        given_type = rows.dtype if view.dense_shape else rows.values.dtype
        written_type = np.min_scalar_type(-1 - _largest_id(masking))  # the smallest signed one that holds that id
        common = np.result_type(given_type, written_type, np.int16)
        signed = common if common.kind == "i" else _INT64  # NumPy makes a float of uint64 and a signed type
        ids = allocate(rows.values.shape, signed)
        ids[:] = rows.values
        labels = allocate(rows.values.shape, signed)
        labels[:] = IGNORED
        segments = segments_of(self.column, columns_of(chunk))
        eligible = None if segments is None else segments.reshape(-1) != 0
        mask_ids(masking, eligible, chunk.seeds, rows.lengths(), ids, labels)
        if view.dense_shape:
            ids = ids.astype(rows.dtype, copy=False).reshape(view.dense_shape)
            return {self.column: ids, self.labels: labels.astype(_INT64, copy=False).reshape(ids.shape)}
        ids = ids if np.can_cast(ids.dtype, rows.dtype) else ids.astype(rows.dtype)
        label_rows = replace(rows, values=labels, dtype=_INT64, padding=IGNORED)
        return {self.column: replace(rows, values=ids), self.labels: label_rows}

    def after(self, functions: Iterable[Any]) -> MaskTokens:
        """Keeps also the start and end ids that these earlier functions of its pipe put into its column."""
        encoders = [each for each in functions if isinstance(each, EncodeChars) and each.into == self.column]
        ends = {id for each in encoders for id in (each.bos, each.eos) if id is not None and id not in self.random_ids}
        return replace(self, keep=tuple(sorted([*self.keep, *ends.difference(self.keep)])))

    def _checked(self, chunk: Chunk) -> Ragged:
        rows = checked_ids("mask_tokens", self.column, column_of(chunk, self.column))
        if (largest := _largest_id(_masking(self))) > np.iinfo(rows.dtype).max:
            found = f"column {self.column!r} holds {rows.dtype}"
            raise ValueError(f"mask_tokens would write the id {largest:,}, but {found}. Give it a wider type.")
        if self.labels in chunk:
            raise ValueError(f"mask_tokens adds the column {self.labels!r}, but there is one. Pass another labels=.")
        return rows


@lru_cache(16)
def _masking(options: MaskTokens) -> Masking:
    """The gaps between chosen ids are geometric. These are their quantiles, in arithmetic that any machine repeats."""
    gaps = np.full(GAPS, 1 << 62)
    if options.rate:
        # The chance that a gap exceeds 0, 1, 2, ...
        longer = np.cumprod(np.full(int(10 / options.rate), 1 - options.rate))
        gaps = np.searchsorted(-longer, -(np.arange(GAPS) + 0.5) / GAPS)
    return Masking(gaps, np.array(options.keep, _INT64), np.array(options.random_ids), options.mask)


def _largest_id(masking: Masking) -> int:
    return max(masking.mask, int(masking.random_ids[-1]))  # they are sorted


def _ids(name: str, given: Any) -> tuple[int, ...]:
    if not isinstance(given, Iterable) or isinstance(given, str):
        raise TypeError(f"{name} must be a list or a range of ids, got {given!r:.80}.")
    ids = given.tolist() if hasattr(given, "tolist") else given
    return tuple(sorted(whole_number(f"An id in {name}", id, 0) for id in ids))


def mask_tokens(
    column: str,
    *,
    mask: int,
    random_ids: Iterable[int],
    rate: float = 0.15,
    keep: Iterable[int] = (),
    labels: str = "labels",
) -> MaskTokens:
    """A map function for masked language models. It draws from `chunk.seeds`.

    Each id is chosen with the chance `rate`. Of those chosen, 80% become `mask`, 10% a random id, and 10% stay. The
    labels hold the chosen ids, and -100 elsewhere. They are `int64`, and are padded with -100.

    Args:
        column: The ids: ragged, packed, or the windows of a token file. Their padding is never chosen.
        mask: The id of the mask token.
        random_ids: Those that a random id is drawn from, such as `range(4, 24)`.
        rate: The share of ids that are chosen.
        keep: Ids that are never chosen, such as a tokenizer's special ones. Nor are the `bos` and `eos` of an
            `encode_chars` in the same pipe, unless `random_ids` holds them.
        labels: The name of the new column.

    Example:
        >>> pipe = rows.vectorized_map(dp.mask_tokens("tokens", mask=32, random_ids=range(4, 24), keep=[0, 2]))
    """
    if not isinstance(column, str) or not isinstance(labels, str) or column == labels:
        raise TypeError(f"column and labels must be the names of two columns, got {column!r:.80} and {labels!r:.80}.")
    if not isinstance(rate, numbers.Real) or not (rate == 0 or _LEAST_RATE <= float(rate) <= 1):
        raise ValueError(f"rate must be 0, or between {_LEAST_RATE:g} and 1, got {rate!r}.")
    if not (ids := _ids("random_ids", random_ids)):
        raise ValueError("random_ids is empty. Name the ids of ordinary tokens, as in range(4, 24).")
    stretch = range(ids[0], ids[0] + len(ids))  # a vocabulary is slow to hash, and a range is not
    given = stretch if ids == tuple(stretch) else ids
    return MaskTokens(column, whole_number("mask", mask, 0), given, float(rate), _ids("keep", keep), labels)
