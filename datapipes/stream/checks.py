"""Refuse the streams that would lose, repeat or fail to shuffle rows."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Mapping
from itertools import islice
from typing import Any

from datapipes.chunk.chunk import Chunk, slice_chunk
from datapipes.errors import warn
from datapipes.functions.fingerprint import fingerprint
from datapipes.stream.graph import all_stages, inputs_of, stage_name
from datapipes.stream.stage import OwnStage, gives_paths, recipe_of

FIRST_ROWS = "the hash of the stream's first rows, which must not be sharded by rank or shuffled without a seed,"
_COMPARED_ITEMS = 32
_LONG_LIST = 1000
_SHUFFLE = "chunk_shuffle"
_BATCHES = "bucket_by_length, batch_by_budget or the batch_size of distribute_even"
# The stages of torch and torchdata that count or reorder items, and ours to use in their place.
_COUNTING = {
    "shuffle": _SHUFFLE,
    "in_batch_shuffle": _SHUFFLE,
    "header": "vectorized_filter(lambda chunk: chunk.row_numbers < n)",
    "batch": _BATCHES,
    "max_token_bucketize": _BATCHES,
    "_RandomSplitterIterDataPipe": "split_rows",
    "mux": "dp.mix",
    "SampleMultiplexerDataPipe": "dp.mix",
    "zip": "dp.zip_lines or a map",
    "enumerate": "chunk.row_numbers",
    "add_index": "chunk.row_numbers",
}
# Those that give an item for a chunk. Any other, such as `flatmap`, may turn chunks into rows.
_PASSING = {"map", "filter", "concat", "cycle", "repeat", "prefetch", "set_length", "in_memory_cache", "mux_longest"}
_PASSING |= {"_ChildDataPipe", "_ForkerIterDataPipe", "_DemultiplexerIterDataPipe"}  # of `fork` and `demux`


def refuse_sharding(pipe: Any) -> None:
    for stage in all_stages(pipe):
        if hasattr(stage, "apply_sharding") or stage_name(stage) == "sharding_round_robin_dispatch":
            raise ValueError(
                f"{stage_name(stage)} stands before distribute_even, which shards the rows itself. "
                "Sharding twice would lose rows: remove it."
            )


def warn_of_hidden_index(pipe: Any) -> None:
    for stage in all_stages(pipe):
        follows_index = any(gives_paths(source) or recipe_of(source) for source in inputs_of(stage))
        if follows_index and not isinstance(stage, OwnStage) and not counts_chunks(stage):
            warn(
                f"The stage {stage_name(stage)} hides the index from distribute_even, so every worker reads all "
                "the data, there is no len(), and a resume replays the epoch. Use vectorized_map, "
                "vectorized_filter or chunk_shuffle in its place, or move it after distribute_even."
            )
            return


def refuse_stages_that_count_chunks(pipe: Any) -> None:
    for stage in all_stages(pipe):
        if counts_chunks(stage):
            name = stage_name(stage)
            raise TypeError(
                f"The stage {name} would act on whole chunks, of up to thousands of rows each, and not on rows. Use "
                f"{_COUNTING[name]} in its place."
            )


def counts_chunks(stage: Any) -> bool:
    return stage_name(stage) in _COUNTING and any(map(_gives_chunks, inputs_of(stage)))


def _gives_chunks(stage: Any) -> bool:
    if isinstance(stage, OwnStage):
        return not gives_paths(stage)
    return stage_name(stage) in _PASSING and any(map(_gives_chunks, inputs_of(stage)))


def hash_of_first_rows(pipe: Any) -> str:
    """A hash of how the third-party sources begin. Raises for one whose order differs from pass to pass."""
    sources = [stage for stage in all_stages(pipe) if not isinstance(stage, OwnStage) and not inputs_of(stage)]
    return fingerprint([_steady_columns(source) for source in sources])


def _steady_columns(source: Any) -> dict[str, list[str]]:
    """Some columns may be random, as augmented images are, while others show that the rows are the same."""
    try:
        copies = [copy.deepcopy(source, _shallow_lists(source)) for _ in range(2)]
    except (TypeError, RuntimeError, pickle.PicklingError):  # as for a generator, which a look would use up
        return {}
    first, second = map(_first_values, copies)
    telling = [name for name, values in first.items() if len(set(values)) > 1]
    steady = {name: first[name] for name in telling if first[name] == second.get(name)}
    if telling and not steady:
        raise ValueError(
            f"{stage_name(source)} gives other rows on each pass, but every rank, worker and resume must find the "
            "same ones. Give it a fixed order, shuffle with .shuffle() or chunk_shuffle, and augment in a map."
        )
    return steady


def _shallow_lists(source: Any) -> dict[int, Any]:
    """For `deepcopy`, so that it does not copy each row of a list that the source holds."""
    lists = [value for value in vars(source).values() if type(value) is list and len(value) > _LONG_LIST]
    return {id(rows): copy.deepcopy(rows[:_LONG_LIST]) + rows[_LONG_LIST:] for rows in lists}


def _first_values(source: Any) -> dict[str, list[str]]:
    """For each field of the first items, a hash of each value."""
    values: dict[str, list[str]] = {}
    for item in islice(source, _COMPARED_ITEMS):
        if isinstance(item, Chunk):
            item = dict(slice_chunk(item, 0, _COMPARED_ITEMS).items())
        fields = item.items() if isinstance(item, Mapping) else enumerate(item if type(item) is tuple else [item])
        for name, value in fields:
            values.setdefault(str(name), []).append(fingerprint(value))
    return values
