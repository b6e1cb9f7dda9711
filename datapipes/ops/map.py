"""`vectorized_map`"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.built_in_map import BuiltInMap
from datapipes.chunk.chunk import Chunk, chunk_of, column_of, columns_of, ids_of, own_columns, with_ids
from datapipes.chunk.convert import Column
from datapipes.chunk.memory import estimated_bytes
from datapipes.chunk.nulls import call_on_nulls
from datapipes.chunk.numbering import Numbering
from datapipes.chunk.objects import object_columns, with_own_objects
from datapipes.chunk.pad_values import with_padding_kept
from datapipes.functions.portable import Portable
from datapipes.index.source import Source
from datapipes.ops.seeded import SeededOp, unsqueezed
from datapipes.rows.failures import as_failure, skip_failures
from datapipes.rows.transform import Applied, MapContext


@dataclass(frozen=True)
class Map(SeededOp):
    function: Portable
    drop: tuple[str, ...] = ()
    fixes_seeds: bool = False  # the argument same_each_epoch
    skips_rows: bool = False
    changes_rows: bool = False
    name = "vectorized_map"

    def __str__(self) -> str:
        return f"{self.name}({self.function.name})"

    def key(self) -> tuple[Any, ...]:
        function = self.function.function
        work = function.key() if isinstance(function, BuiltInMap) else function
        return self.name, work, self.drop, self.place if self.fixes_seeds else None, *["skip"] * self.skips_rows

    def counted(self) -> Map:
        return replace(self, changes_rows=self.skips_rows)

    def functions(self) -> list[Portable]:
        return [self.function]

    def numberings(self, sources: Sequence[Source]) -> list[Numbering]:
        function = self.function.function
        return function.numberings() if isinstance(function, BuiltInMap) else []

    def replaying(self) -> Map:
        results: dict[bytes, Any] = {}

        def replay(chunk: Chunk) -> Any:
            rows = chunk.seeds.tobytes()
            if rows not in results:
                results[rows] = self.function(chunk)
            return results[rows]

        return replace(self, function=Portable(replay)) if self.fixes_seeds else self

    def apply(self, applied: Applied, context: MapContext) -> None:
        chunk = applied.chunk
        if np.any(applied.shared):
            chunk = with_own_objects(chunk, applied.shared)  # the function may change them in place
            applied.shared = False
        if self.skips_rows:
            applied.chunk = chunk
            skip_failures(applied, partial(self._mapped, context=context), self, context)
        else:
            applied.chunk = self._mapped(chunk, context)
        if not len(applied.chunk):
            return
        applied.peak_bytes = max(applied.peak_bytes, estimated_bytes(applied.chunk))
        for fact, measured in applied.facts.items():
            fact.check_after_map(measured, applied.chunk)

    def _mapped(self, chunk: Chunk, context: MapContext) -> Chunk:
        with self.seeded(chunk, context) as given:
            with as_failure() if self.skips_rows else nullcontext():
                # A second call could change Python objects twice.
                result = self.function(given) if object_columns(given) else call_on_nulls(self.function, given)
            return with_ids(self._merged(given, self._new_columns(given, result)), ids_of(chunk))

    def _new_columns(self, chunk: Chunk, result: Any) -> dict[str, Column]:
        name = self.function.name
        if isinstance(result, pa.Table | pa.RecordBatch):
            result = dict(zip(result.column_names, result.columns, strict=True))
        if isinstance(result, Chunk):
            raise TypeError(f"The map {name} returned a Chunk. Return a dict of the new or changed columns.")
        if not isinstance(result, Mapping) and not hasattr(result, "items"):
            raise TypeError(f'The map {name} returned {type(result).__name__}. Return a dict, such as {{"x": values}}.')
        if len(chunk) == 1:
            result = {column: unsqueezed(values) for column, values in result.items()}
        columns = own_columns(result)
        for column, values in columns.items():
            if len(values) != len(chunk):
                raise ValueError(
                    f"The map {name} returned {len(values):,} values in column {column!r} for a chunk of "
                    f"{len(chunk):,} rows. A map gives one value a row. To leave rows out, use vectorized_filter."
                )
        return columns

    def _merged(self, chunk: Chunk, new_columns: dict[str, Column]) -> Chunk:
        before = columns_of(chunk)
        merged = chunk_of(before | with_padding_kept(new_columns, before, self.drop), len(chunk))
        for name in self.drop:
            column_of(merged, name)  # raises if there is no such column
        dropped = set(self.drop)
        if isinstance(self.function.function, BuiltInMap):
            dropped |= self.function.function.replaced
        left = {name: column for name, column in columns_of(merged).items() if name not in dropped}
        if not left:
            raise ValueError(f"drop= leaves no column after the map {self.function.name}.")
        return chunk_of(left, len(chunk))
