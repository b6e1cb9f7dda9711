"""Choose each column's encoding by trying candidates on a sample."""

from __future__ import annotations

import io
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from datapipes.chunk.columns import Column, view_of
from datapipes.chunk.convert import is_bytes, is_text
from datapipes.chunk.ragged import Ragged
from datapipes.store import codec, flat
from datapipes.store.columns import BYTES, CODEC, FLAT, LIST, Form, container_for, leaf_suffixes, rows_of, to_stored

_SAMPLE_BYTES = 512 << 10
_LEVELS = (1, 3, 9)
_WORTHWHILE_RATIO = 0.98  # a later candidate is slower, and must come below this share of the best size so far
_DICTIONARY = "RLE_DICTIONARY"
_LEAST_FLAT_ROWS = 64  # of a small sample. So little is read quickly in any form
_MOST_FLAT_ROW_BYTES = 8 << 20


@dataclass(frozen=True)
class Encoding:
    form: Form
    parquet: str = "PLAIN"
    level: int | None = None  # of zstd, or None for bytes that are kept as they are
    recipe: codec.Recipe | None = None  # for rows that go through our own codec

    @staticmethod
    def of(fields: Mapping[str, Any]) -> Encoding:
        """From what `asdict` gave."""
        return Encoding(**{**fields, "recipe": fields["recipe"] and codec.Recipe(**fields["recipe"])})

    @property
    def is_flat(self) -> bool:
        return bool(self.form["as"] == FLAT)

    @property
    def parquet_level(self) -> int | None:
        """None also for what we compress ourselves."""
        return None if self.is_flat or self.recipe else self.level

    def __str__(self) -> str:
        if self.is_flat:
            return FLAT if self.level is None else f"{FLAT}, zstd {self.level}"
        name = self.parquet.lower() if self.recipe is None else f"array({self.recipe})"
        return "none" if self.level is None else f"{name}, zstd {self.level}"

    def stored(self, column: Column) -> pa.Array:
        """A flat column takes one row group at a time."""
        if self.is_flat:
            return flat.to_stored(column, self.level)
        if self.recipe is None:
            return to_stored(column, self.form)
        blobs = [row if row is None else codec.encode(row, self.recipe, self.level or 1) for row in rows_of(column)]
        return pa.array(blobs, pa.large_binary())


def choose(form: Form, column: Column, level: int | None) -> Encoding:
    """Without a `level`, that is chosen too, and arrays may take some more room for the sake of speed."""
    smallest = _smallest(form, column, level)
    if level is not None or not form.get("shape") or 0 in form["shape"]:
        return smallest
    return _flat_instead_of(smallest, _sample(column)) or smallest


def _flat_instead_of(smallest: Encoding, sample: Column) -> Encoding | None:
    """The quickest kind of flat block that is small enough, if any is."""
    nbytes = view_of(sample).nbytes
    is_smooth = smallest.recipe is not None and smallest.recipe.axis != codec.NO_AXIS  # as images are
    if is_smooth or nbytes > _MOST_FLAT_ROW_BYTES or not (_is_large(sample) or len(sample) >= _LEAST_FLAT_ROWS):
        return None
    least = _size(smallest, smallest.stored(sample))
    for level in (None, *_LEVELS) if _is_large(sample) else _LEVELS:
        limit = least * _allowed_growth(sample) if level is None else least * 1.05 + nbytes * 0.03
        encoding = Encoding({**smallest.form, "as": FLAT}, level=level)
        if _size(encoding, encoding.stored(sample)) <= limit:
            return encoding
    return None


def _allowed_growth(sample: Column) -> float:
    """How many times their smallest size arrays may take, if that spares the reader all decompression."""
    given = Ragged.of(sample).values
    if given.dtype.kind in "fc":
        return 1.3
    # Narrowed ids take half their bytes at most. But single bytes may be letters or pixels, which must shrink.
    return 2.2 if 1 < flat.block_of(sample).values.itemsize < given.itemsize else 1.02


def _sample(column: Column) -> Column:
    return column[: max(len(column) * _SAMPLE_BYTES // max(view_of(column).nbytes, 1), 1)]


def _is_large(sample: Column) -> bool:
    """A smaller sample cannot show that compression is useless."""
    return view_of(sample).nbytes >= _SAMPLE_BYTES // 8


def _size(encoding: Encoding, stored: pa.Array) -> int:
    table = pa.table({"x": stored})
    with open_writer(sink := io.BytesIO(), table.schema, {"x": encoding}) as writer:
        writer.write_table(table)
    return sink.tell()


def _smallest(form: Form, column: Column, level: int | None) -> Encoding:
    form = {"as": container_for(form, column), **form}
    levels = _LEVELS if level is None else (level,)
    if form["as"] == CODEC:
        return _choose_recipe(form, column, levels)
    sample = _sample(column)
    stored = to_stored(sample, form)

    def size(parquet: str, level: int | None) -> int:
        return _size(Encoding(form, parquet, level), stored)

    kind = stored.type
    if form["as"] == LIST and pa.types.is_struct(kind):  # what suits the values does for their shapes too
        kind = kind.field("values").type
    parquet = _best({candidate: size(candidate, level or 3) for candidate in _candidates(kind)})
    large = _is_large(sample)
    sizes = {tried: size(parquet, tried) for tried in ((None, *levels) if large else levels)}
    best = _best(sizes)
    if form["as"] == LIST and large and sizes[best] > Ragged.of(sample).values.nbytes:
        return _smallest({**form, "as": BYTES}, column, level)  # a list spends bits on every item, bytes only on a row
    return Encoding(form, parquet, best)


def _choose_recipe(form: Form, column: Column, levels: tuple[int, ...]) -> Encoding:
    present = [row for row in rows_of(column) if row is not None]
    rows = [_middle(row) for row in present[:: max(len(present) // 4, 1)][:6]]

    def size(recipe: codec.Recipe, level: int) -> int:
        return sum(len(codec.encode(row, recipe, level)) for row in rows)

    recipe = _best({recipe: size(recipe, 3) for recipe in codec.recipes(len(form["shape"]))})
    return Encoding(form, level=_best({level: size(recipe, level) for level in levels}), recipe=recipe)


def open_writer(sink: Any, schema: pa.Schema, encodings: Mapping[str, Encoding]) -> pq.ParquetWriter:
    leaves: dict[str, Encoding] = {}
    for field in schema:
        for suffix in leaf_suffixes(field.type):
            leaf = field.name + suffix
            is_shared = leaf in leaves  # names with dots can share a path, and only PLAIN suits every type
            leaves[leaf] = replace(encodings[field.name], parquet="PLAIN") if is_shared else encodings[field.name]
    levels = {leaf: way.level for leaf, way in leaves.items() if way.parquet_level is not None}
    return pq.ParquetWriter(
        sink,
        schema,
        compression={leaf: "zstd" if leaf in levels else "none" for leaf in leaves},
        compression_level=levels,
        use_dictionary=[leaf for leaf, way in leaves.items() if way.parquet == _DICTIONARY],
        column_encoding={leaf: way.parquet for leaf, way in leaves.items() if way.parquet != _DICTIONARY},
        write_statistics=False,
    )


def _candidates(kind: pa.DataType) -> list[str]:
    kind = kind.value_type if pa.types.is_large_list(kind) else kind
    if pa.types.is_integer(kind):
        return ["PLAIN", _DICTIONARY, "DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"]
    if pa.types.is_floating(kind):
        return ["PLAIN", _DICTIONARY, "BYTE_STREAM_SPLIT"]
    if is_text(kind) or is_bytes(kind):
        return ["DELTA_LENGTH_BYTE_ARRAY", "PLAIN", _DICTIONARY, "DELTA_BYTE_ARRAY"]
    return ["PLAIN", _DICTIONARY]


def _middle(row: np.ndarray) -> np.ndarray:
    """At most about half a sample's bytes, from the middle of the row's first axis."""
    keep = max(len(row) * _SAMPLE_BYTES // 2 // max(row.nbytes, 1), 2)
    return row[max(len(row) - keep, 0) // 2 :][:keep]


def _best(sizes: Mapping[Any, int]) -> Any:
    best = next(iter(sizes))
    for candidate, size in sizes.items():
        best = candidate if size < _WORTHWHILE_RATIO * sizes[best] else best
    return best
