"""`collate_flat`, held against the rows that went in."""

import numpy as np
import pytest
import torch

import datapipes as dp
from tests.support import ALPHABET, sequence_of, write_shards


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.timeout(60)
def test_offsets_cut_the_joined_tokens_into_their_rows(tmp_path, tiny_blocks, workers):
    rows = dp.shard_files(write_shards(tmp_path, [300, 2, 200])).batched_parse_csv()
    pipe = rows.vectorized_map(dp.encode_chars("sequence", ALPHABET, into="tokens")).chunk_shuffle(window_bytes=4000)
    with dp.Loader(pipe.distribute_even(7, collate=dp.collate_flat()), workers) as loader:
        batches = list(loader)
    assert sorted(row for batch in batches for row in batch["id"].tolist()) == list(range(502))
    for batch in batches:
        texts = list(map(sequence_of, batch["id"].tolist()))
        assert list(batch) == ["id", "sequence", "label", "tokens", "tokens_offsets"] and batch["sequence"] == texts
        assert batch["tokens"].tolist() == [ALPHABET.index(letter) + 1 for letter in "".join(texts)]
        assert batch["tokens_offsets"].tolist() == [0, *np.cumsum(list(map(len, texts)))]
        assert batch["tokens"].dtype == batch["tokens_offsets"].dtype == torch.int32


@pytest.mark.parametrize("batch_size", [1, 2, 5])
def test_each_column_is_joined_along_its_first_axis_unless_it_is_named(either_kernels, batch_size):
    rng = np.random.default_rng(0)
    sizes = [3, 0, 3, 1, 4]
    columns = {
        "frames": [rng.random((size, 2)) for size in sizes],
        "mel": [rng.random((3, size)) for size in sizes],
        "fixed": rng.random((5, 2)),
    }
    for number, batch in enumerate(
        dp.from_table(columns).distribute_even(batch_size, collate=dp.collate_flat(last_axis="mel"))
    ):
        own = slice(number * batch_size, (number + 1) * batch_size)
        assert np.array_equal(batch["frames"], np.concatenate(columns["frames"][own]))
        assert np.array_equal(batch["mel"], np.concatenate(columns["mel"][own], axis=1))
        assert batch["mel_offsets"].tolist() == batch["frames_offsets"].tolist() == [0, *np.cumsum(sizes[own])]
        assert np.array_equal(batch["fixed"], columns["fixed"][own]) and "fixed_offsets" not in batch


def test_a_null_holds_no_items():
    (batch,) = dp.from_table({"ids": [[1, 2], None, [3]]}).distribute_even(3, collate=dp.collate_flat())
    assert batch["ids"].tolist() == [1, 2, 3] and batch["ids_offsets"].tolist() == [0, 2, 2, 3]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": [[1], [2, 3]], "a_offsets": [0, 1]}, "adds the column 'a_offsets'"),
        ({"a": [np.ones((1, 1)), np.ones((2, 2))]}, "row 1: column 'a' has the shape .*last_axis="),
    ],
)
def test_what_cannot_be_joined_is_refused(columns, message):
    with pytest.raises(ValueError, match=message):
        list(dp.from_table(columns).distribute_even(2, collate=dp.collate_flat()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"collate": dp.collate_flat}, "with the brackets"),
        ({"collate": "flat"}, "must be a function"),
        ({"collate": dp.collate_flat(), "pad_value": -1}, "pads nothing"),
    ],
)
def test_wrong_arguments_are_refused_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dp.from_table({"a": [1]}).distribute_even(1, **options)


@pytest.mark.parametrize("told_by", ["name", "budget"])
def test_rows_that_share_a_shape_by_chance_keep_their_axis(told_by):
    rows = dp.from_table({"frames": [5] * 40 + [3, 7]})
    rows = rows.vectorized_map(lambda chunk: {"mel": [np.ones((80, frames)) for frames in chunk["frames"]]})
    if told_by == "name":
        pipe = rows.distribute_even(2, collate=dp.collate_flat(last_axis=["mel"]), rank=0, world_size=2)
    else:
        rows = rows.batch_by_budget({"mel": 10}).vectorized_map(lambda chunk: {"mel": [np.ones((80, 3))] * len(chunk)})
        pipe = rows.distribute_even(collate=dp.collate_flat())
    for batch in pipe:
        frames = batch["frames"].tolist() if told_by == "name" else [3] * len(batch["frames"])
        assert batch["mel"].shape == (80, sum(frames)) and batch["mel_offsets"].diff().tolist() == frames


@pytest.mark.parametrize("values", [np.ones((2, 3)), [[[1, 2]] * 3, [[3, 4]] * 3]], ids=["one shape", "lists of lists"])
def test_a_measured_column_is_joined_whatever_its_form(values):
    (batch,) = dp.from_table({"a": values}).batch_by_budget({"a": 6}).distribute_even(collate=dp.collate_flat())
    assert len(batch["a"]) == 6 and batch["a_offsets"].tolist() == [0, 3, 6]
