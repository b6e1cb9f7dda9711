"""`mask_tokens` and `random_crop`, and the special ids of `encode_chars`."""

from collections import Counter
from copy import copy

import numpy as np
import pytest
import torch

import datapipes as dp

MASK = dp.mask_tokens("ids", mask=1, random_ids=range(100, 110), keep=[2, 3])


def rows_of_ids(count=2000, dtype=np.int32):
    rng = np.random.default_rng(0)
    ids = [rng.integers(2, 30, length).astype(dtype) for length in rng.integers(200, size=count)]
    return dp.from_table({"ids": ids, "original": ids})


@pytest.mark.parametrize("form", ["ragged", "flat", "packed", "masked and then packed"])
def test_masking_has_the_stated_rates_and_spares_kept_ids_and_padding(form):
    rows, options = rows_of_ids(), {"collate": dp.collate_flat()} if form == "flat" else {"pad_value": 50}
    rows = rows.pack_sequences(["ids", "original"], 150, pad_value=50) if form == "packed" else rows
    rows = rows.vectorized_map(MASK)
    rows = rows.pack_sequences(["ids", "original", "labels"], 150, pad_value=50) if "then" in form else rows
    batches = list(rows.chunk_shuffle().distribute_even(64, **options))
    ids, original, labels = (
        torch.cat([batch[n].flatten() for batch in batches]) for n in ("ids", "original", "labels")
    )
    chosen, eligible = labels != -100, (original > 3) & (original != 50)
    assert (ids.dtype, labels.dtype) == (torch.int32, torch.int64) and not (chosen & ~eligible).any()
    assert torch.equal(labels[chosen], original[chosen].long()) and torch.equal(ids[~chosen], original[~chosen])
    assert chosen.sum() / eligible.sum() == pytest.approx(0.15, abs=0.003)
    shares = [each[chosen].float().mean() for each in (ids == 1, ids >= 100, ids == original)]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.008)
    drawn = Counter(ids[ids >= 100].tolist())
    assert sorted(drawn) == list(range(100, 110)) and max(drawn.values()) < 1.4 * min(drawn.values())


@pytest.mark.parametrize("rate", [0, 0.5, 1])
def test_each_place_in_a_row_is_chosen_at_the_rate_whatever_its_neighbour(rate):
    mask = dp.mask_tokens("ids", mask=1, random_ids=[7], rate=rate, labels="y")
    chosen = mask(dp.Chunk({"ids": np.full((20_000, 9), 5)}))["y"] == 5
    assert chosen.mean(axis=0) == pytest.approx([rate] * 9, abs=0.015)
    assert (chosen[:, 1:] & chosen[:, :-1]).mean(axis=0) == pytest.approx([rate**2] * 8, abs=0.015)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.timeout(60)
def test_the_same_masks_come_in_each_epoch_on_any_topology_if_asked(tiny_blocks, either_kernels, packed):
    rows = rows_of_ids(60).vectorized_map(dp.random_crop(["ids", "original"], 90), same_each_epoch=True)
    rows = rows.pack_sequences(["ids", "original"], 100) if packed else rows.chunk_shuffle()

    def masked(pipe, epoch, ranks, workers, batch_size):
        found = []
        for rank in range(ranks):
            with dp.Loader(
                pipe.distribute_even(batch_size, pad_value=None, rank=rank, world_size=ranks), workers
            ) as loader:
                loader.set_epoch(epoch)
                found += [row.tolist() for batch in loader for row in batch["ids"]]
        return sorted(found)

    fixed, fresh = (rows.vectorized_map(MASK, same_each_epoch=same) for same in (True, False))
    assert masked(fixed, 0, 1, 0, 7) == masked(fixed, 3, 3, 0, 4) == masked(fixed, 1, 1, 2, 16)
    assert masked(fresh, 0, 1, 0, 7) != masked(fresh, 1, 1, 0, 7) == masked(fresh, 1, 2, 0, 3)


def test_labels_keep_their_padding_through_a_mix_and_a_store_unless_they_are_named(tmp_path, tiny_blocks):
    rows = rows_of_ids(40).vectorized_map(MASK, drop="original", same_each_epoch=True)
    for each in (rows.cache_chunks(tmp_path).chunk_shuffle(), dp.mix([rows, rows]).chunk_shuffle()):
        for pad_value, expected in ((0, -100), ({"ids": 0}, -100), ({"ids": 0, "labels": -1}, -1)):
            batch = next(iter(each.distribute_even(30, pad_value=pad_value)))
            assert batch["labels"][batch["ids"] == 0].unique().tolist() == [expected]


def test_narrow_ids_take_a_large_mask_and_the_padding_of_a_window_is_spared(tmp_path):
    mask = dp.mask_tokens("tokens", mask=70_000, random_ids=[70_000], rate=1)
    np.full(7, 9, np.uint16).tofile(tmp_path / "a.bin")
    (batch,) = dp.shard_files(tmp_path).batched_parse_tokens(4).vectorized_map(mask).distribute_even(2)
    assert batch["labels"].tolist() == [[9, 9, 9, 9], [9, 9, 9, -100]] and batch["tokens"][1, 3] == 0
    letters = dp.from_table({"tokens": ["A" * 50, None]}).vectorized_map(dp.encode_chars("tokens", "A"))
    (batch,) = letters.vectorized_map(mask).distribute_even(2)
    assert batch["tokens"].unique().tolist() == [0, 1, 70_000] and batch["labels"].unique().tolist() == [-100, 1]


@pytest.mark.parametrize("letters", ["abcdefgh", "aé漢𝄞bcde"])
def test_a_crop_is_one_window_of_all_its_columns_and_any_window_is_as_likely(either_kernels, letters):
    texts = [letters, letters[:3], "", None] * 1000
    places = [None if text is None else np.arange(len(text)) for text in texts]
    columns = {"text": texts, "places": places, "pairs": [own if own is None else np.c_[own, own] for own in places]}
    (batch,) = (
        dp.from_table(columns).vectorized_map(dp.random_crop(list(columns), 5)).distribute_even(4000, pad_value=None)
    )
    for given, text, own, pairs in zip(texts, batch["text"], batch["places"], batch["pairs"], strict=True):
        if given is None:
            assert text is own is pairs is None
        else:
            assert text == "".join(given[place] for place in own) and text in given and len(text) == min(len(given), 5)
            assert torch.equal(pairs[:, 1], own)
    starts = Counter(int(own[0]) for own in batch["places"][::4])
    assert sorted(starts) == [0, 1, 2, 3] and min(starts.values()) > 200


def test_arrays_of_one_shape_are_cropped_to_one_shape():
    cropped = dp.random_crop("a", 2)(dp.Chunk({"a": np.tile(np.arange(5), (50, 1))}))["a"]
    assert cropped.shape == (50, 2) and (np.diff(cropped) == 1).all() and set(cropped[:, 0]) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("alphabet", "options", "expected"),
    [
        ("AC", {"bos": 7}, [[7, 1, 3, 2], [7], None]),
        ("AC", {"eos": 300, "unknown": 0}, [[1, 0, 2, 300], [300], None]),
        ({"A": 5, "C": 4, "<unk>": 9}, {"bos": 0, "eos": 2, "unknown": 3}, [[0, 5, 3, 4, 2], [0, 2], None]),
        ("AC", {"bos": 1 << 20, "eos": 0}, [[1 << 20, 1, 3, 2, 0], [1 << 20, 0], None]),
    ],
)
def test_encode_chars_adds_the_special_ids(either_kernels, alphabet, options, expected):
    encoded = dp.encode_chars("text", alphabet, **options)(dp.Chunk({"text": ["AéC", "", None]}))
    assert dp.Chunk(encoded).arrow("text").to_pylist() == expected


@pytest.mark.parametrize(
    ("make", "columns", "message"),
    [
        (lambda: MASK, {"ids": ["text"]}, "holds text"),
        (lambda: MASK, {"ids": [[1]], "labels": [1]}, "Pass another labels="),
        (lambda: dp.mask_tokens("ids", mask=300, random_ids=[1]), {"ids": np.ones((1, 2), "u1")}, "wider type"),
        (lambda: dp.mask_tokens("ids", mask=1, random_ids=[]), {}, "random_ids is empty"),
        (lambda: dp.mask_tokens("ids", mask=1, random_ids=20), {}, "a list or a range"),
        (lambda: dp.mask_tokens("ids", mask=1, random_ids=[1], rate=15), {}, "rate must be"),
        (
            lambda: dp.random_crop(["a", "b"], 1),
            {"a": ["x", "xy"], "b": ["x", "x"]},
            "row 1: .* 'a' has 2 and 'b' has 1",
        ),
        (lambda: dp.random_crop("a", 1), {"a": [1]}, "holds int64 numbers"),
        (lambda: dp.random_crop("a", 0), {}, "length"),
        (lambda: dp.encode_chars("a", "A", bos="<cls>"), {}, "bos"),
    ],
)
def test_mistakes_are_named(make, columns, message):
    with pytest.raises((TypeError, ValueError), match=message):
        function = make()
        list(dp.from_table(columns).vectorized_map(function))


@pytest.mark.parametrize("between", ["nothing", "a crop", "packs", "a cache", "torch's map"])
def test_start_and_end_ids_are_never_chosen(between, tmp_path):
    encode = dp.encode_chars("text", "AB", into="ids", bos=7, eos=8)
    rows = dp.from_table({"text": ["ABBA", "BAB"] * 20}).vectorized_map(encode, drop="text")
    rows = {
        "nothing": lambda: rows,
        "a crop": lambda: rows.vectorized_map(dp.random_crop("ids", 5)),
        "packs": lambda: rows.pack_sequences("ids", 16),
        "a cache": lambda: rows.cache_chunks(tmp_path),
        "torch's map": lambda: rows.map(copy),
    }[between]()
    chunks = list(rows.vectorized_map(dp.mask_tokens("ids", mask=9, random_ids=[1, 2], rate=1)))
    assert {int(id) for chunk in chunks for row in chunk["labels"] for id in row} == {1, 2, -100}
    assert {7, 8} <= {int(id) for chunk in chunks for row in chunk["ids"] for id in row}


def test_the_start_id_of_another_column_is_an_ordinary_one():
    rows = dp.from_table({"text": ["AB"], "ids": [[7, 1]]}).vectorized_map(dp.encode_chars("text", "AB", bos=7))
    (chunk,) = rows.vectorized_map(dp.mask_tokens("ids", mask=9, random_ids=[1], rate=1))
    assert chunk["labels"][0].tolist() == [7, 1]
