"""The count, mean, spread and range of columns of numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from datapipes.chunk.chunk import Chunk, column_of
from datapipes.chunk.columns import Column, view_of
from datapipes.chunk.flat import as_ragged
from datapipes.errors import DataError
from datapipes.files import cache
from datapipes.ops.input import Input
from datapipes.summaries.shared_pass import summarize


@dataclass(frozen=True)
class Statistics:
    """Of one column. Each is a number, or for a column of features an array with one for each."""

    count: Any  # of the values that are not missing
    nulls: Any
    mean: Any
    std: Any  # of the population
    min: Any
    max: Any

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


class _Moments(NamedTuple):
    """Each is [features], or has no axis. `squares` are of the distances from the mean, which loses no digits."""

    count_: np.ndarray
    nulls: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    min: np.ndarray
    max: np.ndarray


def statistics_of(input: Input, seed: int, names: Sequence[str]) -> dict[str, Statistics]:
    def summary_of(chunks: Iterator[Chunk]) -> bytes:
        totals = dict.fromkeys(names, _of_nulls(0))
        for chunk in chunks:
            for name in names:
                totals[name] = _merged(name, totals[name], _moments(name, column_of(chunk, name)))
        return cache.pack({name: [np.asarray(field) for field in total] for name, total in totals.items()})

    totals = dict.fromkeys(names, _of_nulls(0))
    for summary in summarize(input, seed, ["statistics", names], summary_of):
        for name, fields in cache.unpack(summary).items():
            totals[name] = _merged(name, totals[name], _Moments(*fields))
    return {name: _finished(total) for name, total in totals.items()}


def _of_nulls(rows: int) -> _Moments:
    return _Moments(*map(np.array, (0, rows, 0.0, 0.0, np.nan, np.nan)))


def _moments(name: str, column: Column) -> _Moments:
    """A null row counts as one missing value, as does a NaN."""
    view = view_of(column)
    if view.all_null:
        return _of_nulls(len(column))
    rows = None if view.dense_shape else as_ragged(column)
    values = view.column if rows is None else rows.values
    if (rows is None and not view.dense_shape) or values.dtype.kind == "c":
        raise TypeError(
            f"statistics needs real numbers, but column {name!r} holds {view.describe()}. For text, use categories. "
            f"If it should hold numbers, pass types={{{name!r}: float}} to the parser."
        )
    null_rows = 0 if rows is None else int(rows.is_null().sum())
    if not values.size:
        return _of_nulls(null_rows)
    features = values.shape[1:][-1:]
    if rows is not None and rows.shapes is not None:
        raise TypeError(f"The arrays of column {name!r} differ past their first axis. Flatten them in a map.")
    by_feature = np.ascontiguousarray(values.reshape(-1, math.prod(features)).T)
    wide = by_feature.astype(np.float64)
    is_missing = np.isnan(wide)
    nulls = np.count_nonzero(is_missing, axis=1)
    count = wide.shape[1] - nulls
    with np.errstate(invalid="ignore", over="ignore"):
        wide[is_missing] = 0
        mean = wide.sum(axis=1) / np.maximum(count, 1)
        wide -= mean[:, None]
        wide[is_missing] = 0
        squares = np.square(wide, out=wide).sum(axis=1)
    ends = (function.reduce(by_feature, axis=1) for function in (np.fmin, np.fmax))
    widest = (end.astype(np.float64 if end.dtype.kind == "f" else np.result_type(end, np.int8)) for end in ends)
    return _Moments(*(field.reshape(features) for field in (count, nulls + null_rows, mean, squares, *widest)))


def _merged(name: str, one: _Moments, other: _Moments) -> _Moments:
    """By the formula of Chan, Golub and LeVeque."""
    nulls_only = [part for part in (one, other) if not part.count_.ndim and not part.count_]
    if nulls_only:
        return (other if nulls_only[0] is one else one)._replace(nulls=one.nulls + other.nulls)
    if one.count_.shape != other.count_.shape:
        raise DataError(
            f"Column {name!r} has {one.count_.size} feature(s) in some rows and {other.count_.size} in others. "
            "Give all rows the same last axis, or flatten them in a map."
        )
    count = one.count_ + other.count_
    share = other.count_ / np.maximum(count, 1)
    with np.errstate(invalid="ignore", over="ignore"):
        gap = other.mean - one.mean
        mean = np.where(np.isfinite(gap), one.mean + gap * share, one.mean + other.mean)
        squares = one.squares + other.squares + gap**2 * one.count_ * share
    ends = np.fmin(one.min, other.min), np.fmax(one.max, other.max)
    return _Moments(count, one.nulls + other.nulls, mean, squares, *ends)


def _finished(total: _Moments) -> Statistics:
    with np.errstate(invalid="ignore"):
        mean = np.where(total.count_ > 0, total.mean, np.nan)
        std = np.sqrt(total.squares / total.count_)
    fields = map(np.asarray, (total.count_, total.nulls, mean, std, total.min, total.max))
    return Statistics(*(field if field.ndim else field.item() for field in fields))
