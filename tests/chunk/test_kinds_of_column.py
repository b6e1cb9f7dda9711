"""Every kind of column keeps its rows on each way through the package."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp

ROWS = 12
# Short rows are concatenated before they are shuffled, and long ones are copied from where they lie.
KINDS = {
    "numbers": list(range(ROWS)),
    "short arrays": np.arange(ROWS * 2).reshape(ROWS, 2),
    "long arrays": np.arange(ROWS * 200.0).reshape(ROWS, 2, 100),
    "short ragged": [[row] * (row % 3) for row in range(ROWS)],
    "long ragged": [np.arange(row * 10) for row in range(ROWS)],
    "ragged in the last axis": [np.full((2, 10 + row), row) for row in range(ROWS)],
    "ragged with nulls": [None if row < 5 else [row] * 20 for row in range(ROWS)],
    "short text": [str(row) for row in range(ROWS)],
    "long text": [f"é{row}" * 30 for row in range(ROWS)],
    "text with nulls": [None if row < 5 else str(row) * 50 for row in range(ROWS)],
    "bytes": [bytes([row]) * 50 for row in range(ROWS)],
    "lists of text": [[] if row < 5 else ["a"] * row for row in range(ROWS)],
    "structs": pa.array([{"a": row, "b": "x"} for row in range(ROWS)]),
    "dates": pa.array([datetime.date(2020, 1, row + 1) for row in range(ROWS)]),
    "nulls": [None] * ROWS,
    "objects": [{str(row): row} for row in range(ROWS)],
}
every_kind = pytest.mark.parametrize("values", KINDS.values(), ids=KINDS)


def plain(values):
    rows = values.to_pylist() if isinstance(values, pa.Array) else values
    return [row.tolist() if hasattr(row, "tolist") else row for row in rows]


def in_chunks(values):
    parts = [{"x": values[start : start + 4], "row": range(start, start + 4)} for start in range(0, ROWS, 4)]
    return IterableWrapper(list(map(dp.Chunk, parts)), deepcopy=False)


def delivered(pipe):
    """Its values, put back in the source's order."""
    batches = list(pipe.distribute_even(5, pad_value=None))
    rows = [row for batch in batches for row in plain(batch["row"])]
    values = [value for batch in batches for value in plain(batch["x"])]
    return [values[place] for place in np.argsort(rows)]


@every_kind
def test_batches_across_chunks_hold_the_rows(values):
    assert delivered(in_chunks(values)) == plain(values)


@every_kind
def test_a_filter_keeps_the_chosen_rows(values):
    assert delivered(in_chunks(values).vectorized_filter(lambda chunk: chunk["row"] % 2 == 1)) == plain(values)[1::2]


@every_kind
@pytest.mark.parametrize("options", [{}, {"shuffle": 0}], ids=["in order", "shuffled"])
@pytest.mark.long_grid
def test_a_store_of_many_shards_gives_the_rows_back(values, options, tmp_path):
    dp.write_store(in_chunks(values), tmp_path / "store", rows_per_shard=4, **options)
    assert delivered(dp.open_store(tmp_path / "store").chunk_shuffle(seed=0)) == plain(values)


@pytest.mark.parametrize("kind", ["short text", "long text", "text with nulls"])
def test_dictionary_encoded_text_joins_plain_text(kind, tmp_path):
    for start in range(0, ROWS, 4):
        table = pa.table({"x": pa.array(KINDS[kind][start : start + 4], pa.string()), "row": range(start, start + 4)})
        pq.write_table(table, tmp_path / f"{start:02}.parquet", use_dictionary=start != 4)
    assert delivered(dp.shard_files(tmp_path).batched_parse_parquet().chunk_shuffle(seed=0)) == KINDS[kind]
