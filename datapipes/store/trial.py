"""Map a few rows for a trial. The result shows a change that no key does, as in a file that Rust code reads."""

from __future__ import annotations

import pickle
import random
from contextlib import closing
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from datapipes.chunk.chunk import Chunk, columns_of
from datapipes.chunk.convert import Column, to_python
from datapipes.chunk.json_text import not_json
from datapipes.chunk.ragged import Ragged
from datapipes.files.cache import digest
from datapipes.functions.fingerprint import fingerprint, memoized_helpers
from datapipes.internals.functools import held_results
from datapipes.ops.input import Input
from datapipes.rows.files import FileRows
from datapipes.rows.in_order import transformed
from datapipes.rows.rows import Origin, Reader, Selection
from datapipes.rows.transform import MapContext
from datapipes.run.recipe import Recipe

Trial = list[dict[str, Any]]  # for each column of each chunk: a `hash`, and of floats some `values` and a `tolerance`
_MOST_TRIED = 512  # rows. Filters may leave few of the first.
_LEAST_MADE = 32
_FLOATS_KEPT = 32
_FLOATS_COMPARED = 1 << 14
_MOST_MEMOIZED = 16  # results. With more, a helper is a table of what has been computed, and not a loader.


def tried_files(recipe: Recipe) -> dict[str, int]:
    """The first block of each file of the first source, by a name that the file keeps when others come and go."""
    index = recipe.inputs[0].source.index()
    numbers = index.filled_files()[::-1]
    names = map(str, index.file_hashes[numbers].tolist())
    return dict(zip(names, index.file_edges[numbers].tolist(), strict=True))


def run_trial(recipe: Recipe, block: int) -> Trial:
    return [summary_of(name, column, _FLOATS_KEPT) for name, column in _mapped_columns(recipe, block)]


def repeatable_trial(recipe: Recipe) -> Trial | None:
    """On the first block. None if the maps draw from a global generator, or otherwise give another result each time."""
    first = _mapped_columns(recipe, 0)  # it may build a model, which draws once
    generators = _global_generators()
    second = _mapped_columns(recipe, 0)
    in_detail = [[summary_of(name, column, _FLOATS_COMPARED) for name, column in run] for run in (first, second)]
    if _global_generators() != generators or not are_alike(*in_detail):
        return None
    return [summary_of(name, column, _FLOATS_KEPT) for name, column in first]


def with_draws_fixed(recipe: Recipe) -> Recipe:
    """A recipe whose maps with `same_each_epoch` give their first results again, wherever they draw from."""
    inputs = (replace(input, ops=tuple(op.replaying() for op in input.ops)) for input in recipe.inputs)
    return replace(recipe, inputs=tuple(inputs))


def memoized_results(recipe: Recipe) -> dict[str, str]:
    """Hashes of what the functions' helpers hold under `lru_cache`, such as a vocabulary that was loaded earlier."""
    helpers = memoized_helpers([op.functions() for op in recipe.ops()])
    return {
        fingerprint(helper, key): fingerprint(result)
        for helper in helpers
        if helper.cache_info().currsize <= _MOST_MEMOIZED
        for key, result in held_results(helper).items()
    }


def are_alike(first: Trial, second: Trial) -> bool:
    if [column["hash"] for column in first] != [column["hash"] for column in second]:
        return False
    pairs = ((one, other) for one, other in zip(first, second, strict=True) if "values" in one)
    return all(np.allclose(one["values"], other["values"], 0, one["tolerance"]) for one, other in pairs)


def _mapped_columns(recipe: Recipe, block: int) -> list[tuple[str, Column]]:
    """Of that block of the first source, and the first block of the others."""
    inputs = zip(recipe.inputs, chain([block], repeat(0)), strict=False)
    chunks = (chunk for input, block in inputs if input.ops for chunk in _mapped_rows(input, block))
    return [column for chunk in chunks for column in columns_of(chunk).items()]


def _mapped_rows(input: Input, block: int) -> list[Chunk]:
    """From all over the block."""
    rows = FileRows(Origin(input.source))
    block_rows = rows.sizes(0).rows
    blocks = block + np.flatnonzero(block_rows[block:])[:1]
    count = int(block_rows[blocks[0]])
    tried = (np.arange(min(count, _MOST_TRIED)) * 1_000_003) % count  # a prime, so that no row repeats
    chunks: list[Chunk] = []
    with closing(Reader(rows.origin, 0, MapContext())) as reader:
        take = rows.load(Selection(blocks, tried), reader)
        for chunk in transformed(take, len(tried), input.transforms(), reader.context):
            chunks.append(chunk)
            if sum(map(len, chunks)) >= _LEAST_MADE:
                break
    return chunks


def summary_of(name: str, column: Column, most_floats: int) -> dict[str, Any]:
    if isinstance(column, pa.Array):
        return {"hash": digest(name, repr(to_python(column)))}
    if isinstance(column, np.ndarray) and column.dtype == object and not not_json(column):
        return {"hash": digest(name, column.tolist())}
    shape = column.offsets if isinstance(column, Ragged) else column.shape
    values = (column.values.astype(column.dtype) if isinstance(column, Ragged) else column).reshape(-1)
    if values.dtype.kind != "f" or not values.size:
        return {"hash": digest(name, shape, None if values.dtype == object else values)}
    # Floats differ a little between devices, and from run to run on a GPU, which may compute with 8 bits of precision.
    finite = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    edges = np.linspace(0, len(finite), min(len(finite), most_floats) + 1).astype(int)
    means = np.add.reduceat(finite, edges[:-1]) / np.diff(edges)
    precision = 1e-9 if values.itemsize == 8 else 1e-2
    return {
        "hash": digest(name, shape),
        "values": means.tolist(),
        "tolerance": precision * float(np.abs(finite).mean()),
    }


def _global_generators() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()])
