"""`count_rows` and `rows_at`."""

import numpy as np
import pytest
import torch
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from datapipes.index.reader import BlockReader
from tests.support import sequence_of, write_shards

pytestmark = pytest.mark.usefixtures("tiny_blocks")


@pytest.fixture
def rows(tmp_path):
    return dp.shard_files(write_shards(tmp_path, [120, 0, 3, 177])).batched_parse_csv()


@pytest.mark.parametrize("wrap", [list, tuple, np.array, torch.tensor])
def test_rows_come_in_the_order_asked_for_through_the_maps(rows, wrap):
    numbers = [299, 0, 121, 0, *range(150, 100, -3)]
    chunk = rows.vectorized_map(lambda chunk: {"twice": chunk["id"] * 2}).chunk_shuffle().rows_at(wrap(numbers))
    assert chunk["id"].tolist() == chunk.row_numbers.tolist() == numbers
    assert chunk["twice"].tolist() == [2 * n for n in numbers]
    assert chunk["sequence"].tolist() == list(map(sequence_of, numbers))


def test_only_their_blocks_are_read_and_only_they_are_mapped(rows, monkeypatch):
    blocks, mapped, read = [], [], BlockReader.read
    monkeypatch.setattr(BlockReader, "read", lambda self, own, wanted: blocks.extend(own) or read(self, own, wanted))
    rows.vectorized_map(lambda chunk: mapped.extend(chunk["id"]) or {}).rows_at([250, 1, 0])
    assert (len(blocks), mapped) == (2, [250, 1, 0])


def test_maps_draw_as_in_epoch_0(rows):
    pipe = rows.vectorized_map(lambda chunk: {"seed": chunk.seeds}).chunk_shuffle(7)
    seeds = {n: seed for chunk in pipe for n, seed in zip(chunk["id"], chunk["seed"], strict=True)}
    assert pipe.rows_at([200, 3])["seed"].tolist() == [seeds[200], seeds[3]]


def test_no_numbers_give_the_columns_and_no_rows(rows):
    chunk = rows.rows_at([])
    assert (len(chunk), list(chunk)) == (0, ["id", "sequence", "label"])


def test_the_count_is_that_of_an_epoch(rows):
    kept = rows.vectorized_filter(lambda chunk: chunk["id"] % 3 == 0)
    dropping = rows.bucket_by_length("label", batch_size=4, min_samples=43, sparse="drop")
    assert [pipe.count_rows() for pipe in (rows, kept, dp.mix([rows, kept], epoch_rows=77))] == [300, 100, 77]
    with pytest.warns(UserWarning, match="leaves out 42 of 300"):
        assert dropping.count_rows() == sum(map(len, dropping)) == 258


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda rows: rows.rows_at([300]), IndexError, "no row 300.*0 to 299"),
        (lambda rows: rows.rows_at([-1]), IndexError, "no row -1"),
        (lambda rows: rows.rows_at(5), TypeError, r"rows_at\(\[5\]\)"),
        (lambda rows: rows.rows_at([0.5]), TypeError, "whole numbers"),
        (lambda rows: rows.rows_at([True]), TypeError, "whole numbers"),
        (lambda rows: rows.vectorized_filter(len).rows_at([0]), TypeError, "one source and its maps"),
        (lambda rows: dp.mix([rows]).rows_at([0]), TypeError, "one source and its maps"),
        (lambda rows: rows.distribute_even(2).count_rows(), TypeError, "before distribute_even"),
        (lambda rows: IterableWrapper([1]).count_rows(), TypeError, "needs an index"),
    ],
)
def test_a_wrong_call_says_what_to_do(rows, call, error, message):
    with pytest.raises(error, match=message):
        call(rows)
