"""The group that a value names, as a hash that is the same on every machine. Splits rest on it: it may never change."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.chunk.chunk import Chunk, column_of
from datapipes.chunk.columns import Column, View, view_of
from datapipes.chunk.convert import as_column
from datapipes.chunk.views.arrow import Arrow
from datapipes.errors import BadRowError
from datapipes.kernels import pad_rows
from datapipes.kernels.arrays import bytes_of
from datapipes.plan.hashing import keys
from datapipes.plan.spans import edges_of, places_in

_WORD = 8
_ZEROS_OF_A_TIME = r"(?: 00:00:00(?:\.0*)?|\.0*|(\.\d*[1-9])0*)$"  # which only its unit decides
_ISO_TIME = r"^(?:1[7-9]|2[01])\d\d-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?"
_TIME_TYPES = {_ISO_TIME + "$": pa.timestamp("ns"), _ISO_TIME + r"(?:Z|[+-]\d\d:?\d\d)$": pa.timestamp("ns", "UTC")}


def group_hashes(chunk: Chunk, name: str, stage: str, *, as_spelt: bool) -> np.ndarray:
    """[rows] uint64. With `as_spelt`, 7, 7.0, "7" and "7.0" are one group: new files can change a column's type."""
    view = _checked(name, column_of(chunk, name), stage)
    values = view.column
    if view.dtype is None:
        return text_hashes(_spelt_values(values, as_spelt))
    if values.dtype.kind != "f" and values.dtype != np.uint64:
        values = values.astype(np.int64, copy=False)
    if as_spelt:
        return text_hashes(_spelt_numbers(values))
    if values.dtype.kind == "f":
        return keys(1, (values.astype(np.float64) + 0.0).view(np.uint64))  # -0.0 becomes 0.0
    return keys(0, values)


def spelt_keys(chunk: Chunk, names: Sequence[str], stage: str) -> pa.Array:
    """[rows] text that is equal where these columns are, whatever their types. Null where one has no value."""
    spellings = []
    for name in names:
        view, missing = _with_missing(name, column_of(chunk, name), stage)
        if view.dtype is not None:
            text = _spelt_numbers(view.column.astype(np.int8) if view.dtype == bool else view.column)
        elif pa.types.is_timestamp(view.column.type):
            text = _spelt_times(view.column)
        else:
            text = _with_times_respelt(view.column) if view.holds_text else view.column.cast(pa.string())
        spellings.append(pc.if_else(missing, None, text.cast(pa.large_binary())))
    return pc.binary_join_element_wise(*spellings, pa.scalar(b"\0", pa.large_binary()))


def _spelt_times(times: pa.Array) -> pa.Array:
    in_utc = times.cast(pa.timestamp(times.type.unit)).cast(pa.string())
    return pc.replace_substring_regex(in_utc, _ZEROS_OF_A_TIME, r"\1")


def _with_times_respelt(text: pa.Array) -> pa.Array:
    """A time that was read as text must equal the same one from a column of timestamps."""
    if ord(":") not in bytes_of(text)[0]:
        return text
    for pattern, kind in _TIME_TYPES.items():
        is_time = pc.match_substring_regex(text, pattern)
        times = pc.if_else(is_time, text, None).cast(pa.large_string()).cast(kind)
        text = pc.if_else(is_time, _spelt_times(times).cast(text.type), text)
    return text


def _spelt_numbers(values: np.ndarray) -> pa.Array:
    if values.dtype.kind != "f":
        return pa.array(values).cast(pa.string())
    distinct, places = np.unique(values + 0, return_inverse=True)
    is_whole = (distinct == np.floor(distinct)) & (np.abs(distinct) < 2.0**63)
    whole = np.where(is_whole, distinct, 0).astype(np.int64).astype(str)
    return pa.array(np.where(is_whole, whole, distinct.astype(str))).take(places)


def _spelt_values(values: pa.Array, plain_whole_numbers: bool) -> pa.Array:
    text = values if view_of(values).holds_text else values.cast(pa.string())
    if plain_whole_numbers and pc.any(pc.ends_with(text, ".0")).as_py():
        return pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
    return text


def _with_missing(name: str, column: Column, stage: str) -> tuple[View, np.ndarray]:
    view = view_of(column)
    if view.dense_shape[1:] == (1,):  # as PyG's labels are
        view = view_of(view.list_items())
    elif view.holds_objects:
        view = view_of(as_column(view.to_python()))
    if view.is_one_number():
        missing = view.column != view.column
    elif view.holds_text:
        missing = view.row_weights() == 0
    elif isinstance(view, Arrow) and not pa.types.is_nested(view.column.type):
        missing = np.asarray(view.column.is_null())
    else:
        raise TypeError(
            f"{stage} needs one number or text a row, but column {name!r} holds {view.describe()}. Make one in a map."
        )
    return view, missing


def _checked(name: str, column: Column, stage: str) -> View:
    view, missing = _with_missing(name, column, stage)
    if missing.any():
        raise BadRowError(
            int(missing.argmax()),
            f"column {name!r} has no value, so {stage} cannot tell the row's group. Fill it in a map, or leave such "
            "rows out with a vectorized_filter before it.",
        )
    return view


def text_hashes(text: pa.Array) -> np.ndarray:
    """The sum of a hash for each eight bytes and their place. No text is empty."""
    data, offsets = bytes_of(text)
    sizes = np.diff(offsets).astype(np.int64)
    counts = -(-sizes // _WORD)
    words = np.empty(counts.sum() * _WORD, np.uint8)
    pad_rows(data, offsets, counts * _WORD, 0, words)
    place_keys = keys(0, np.arange(counts.max(initial=0)))[places_in(counts)]
    return keys(np.add.reduceat(keys(place_keys, words.view("<u8")), edges_of(counts)[:-1]), sizes)
