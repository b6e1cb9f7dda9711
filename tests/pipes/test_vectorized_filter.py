"""A filter leaves batches full, ranks even and len() true."""

import gzip
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from tests.loader.loaders import OURS, STOCK, flat, open_loader
from tests.support import ALPHABET, ids_of, sequence_of, write_shards

pytestmark = pytest.mark.usefixtures("tiny_blocks")
COUNTS = [150, 0, 1, 90, 59]
ROWS = sum(COUNTS)


def parsed(folder, counts=COUNTS, compress=False):
    write_shards(folder, counts)
    for path in list(Path(folder).glob("*.csv")) if compress else ():
        path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    return dp.shard_files(str(folder)).batched_parse_csv()


def keeping(ids):
    return lambda chunk: np.isin(chunk["id"], ids)


@pytest.mark.parametrize("uneven", ["exact", "drop", "pad"])
def test_batches_are_full_and_ranks_even(tmp_path, uneven):
    rows = parsed(tmp_path).vectorized_filter(lambda chunk: chunk.lengths("sequence") <= 20).chunk_shuffle()
    kept = [row for row in range(ROWS) if len(sequence_of(row)) <= 20]
    steps = len(kept) // 24 if uneven == "drop" else -(-len(kept) // 24)
    seen = []
    for rank in range(3):
        pipe = rows.distribute_even(8, uneven=uneven, rank=rank, world_size=3)
        batches = list(pipe)
        assert len(pipe) == steps == len(batches)
        assert {len(batch["id"]) for batch in (batches[:-2] if uneven == "exact" else batches)} == {8}
        seen += flat(ids_of(batches))
    assert len(seen) == len(set(seen) & set(kept)) == (steps * 24 if uneven == "drop" else len(kept))


@pytest.mark.parametrize("seed", range(24))
def test_kept_rows_come_once_over_resumes_on_other_topologies(tmp_path, seed):
    rng = random.Random(seed)
    counts = [120, *(rng.choice([0, 1, 30, 90]) for _ in range(3))]
    rng.shuffle(counts)
    gap, share = rng.randrange(sum(counts) - 60), rng.choice([0.6, 1])
    kept = [row for row in range(sum(counts)) if not gap <= row < gap + 60 and rng.random() < share]
    rows = parsed(tmp_path, counts, compress=seed % 3 == 0)
    stages = [
        lambda pipe: pipe.vectorized_filter(keeping(kept)),
        lambda pipe: pipe.vectorized_map(dp.encode_chars("sequence", ALPHABET, into="tokens")),
        lambda pipe: pipe.chunk_shuffle(seed, window_bytes=rng.choice([600, 2000, 1 << 20])),
        lambda pipe: pipe.bucket_by_length("sequence", num_buckets=3, max_tokens=200),
    ]
    for stage in rng.sample(stages, 4) if seed % 2 else rng.sample(stages[:3], 3):
        rows = stage(rows)
    seen, state = [], None
    for limit in (rng.randint(1, 2), 1, None):
        ranks, workers, states = rng.randint(1, 2), 2 * (rng.random() < 0.1), []
        for rank in range(ranks):
            pipe = rows.distribute_even(None if seed % 2 else 4, rank=rank, world_size=ranks)
            with dp.Loader(pipe, workers, multiprocessing_context="fork") as loader:
                if state:
                    loader.load_state_dict(state)
                for step, batch in enumerate(loader, 1):
                    ids = batch["id"].tolist()
                    assert ids and batch["tokens_length"].tolist() == [len(sequence_of(row)) for row in ids]
                    seen += ids
                    if step == limit:
                        break
                states.append((step, loader.state_dict()))
        assert states == states[:1] * ranks
        state = states[0][1]
    assert sorted(seen) == kept


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("buckets", [False, True])
def test_whole_blocks_and_files_may_be_emptied(tmp_path, compress, shuffle, buckets):
    def doubled(chunk):
        assert len(chunk)
        return {"twice": chunk["id"] * 2}

    kept = [160, 161, 230]
    rows = parsed(tmp_path, compress=compress).vectorized_filter(keeping(kept)).vectorized_map(doubled)
    rows = rows.chunk_shuffle(window_bytes=600) if shuffle else rows
    pipe = rows.bucket_by_length("sequence", batch_size=2).distribute_even() if buckets else rows.distribute_even(2)
    batches = list(pipe)
    assert len(pipe) == len(batches)
    assert sorted(flat(batch["twice"].tolist() for batch in batches)) == [320, 322, 460]
    assert sorted(flat(chunk["id"].tolist() for chunk in rows)) == kept


def test_filters_see_the_maps_before_them_and_keep_file_order(tmp_path):
    rows = parsed(tmp_path).vectorized_filter(lambda chunk: chunk["id"] % 2 == 0)
    rows = rows.vectorized_map(lambda chunk: {"half": chunk["id"] // 2}, drop=["label"])
    pipe = rows.vectorized_filter(lambda chunk: chunk["half"] % 3 == 0).distribute_even(7)
    assert flat(ids_of(pipe)) == list(range(0, ROWS, 6))


@pytest.mark.parametrize(
    "wrap", [np.ndarray.tolist, torch.tensor, pa.array, lambda mask: pa.array([bool(keep) or None for keep in mask])]
)
def test_a_mask_may_be_of_any_library(tmp_path, wrap):
    pipe = parsed(tmp_path).vectorized_filter(lambda chunk: wrap(chunk["id"] % 5 == 0)).distribute_even(7)
    assert flat(ids_of(pipe)) == list(range(0, ROWS, 5))


@pytest.mark.parametrize(
    "fn", [lambda c: None, lambda c: True, lambda c: c["id"] % 2, lambda c: (c["id"] > 3)[1:], lambda c: {"x": c["id"]}]
)
def test_anything_but_a_mask_is_refused_before_the_first_step(tmp_path, fn):
    with pytest.raises(ValueError, match="one boolean a row"):
        len(parsed(tmp_path).vectorized_filter(fn).distribute_even(7))


def test_a_filter_that_keeps_nothing_is_an_error(tmp_path):
    rows = parsed(tmp_path).vectorized_filter(keeping([]))
    for pipe in (rows.distribute_even(7), rows.bucket_by_length("sequence", batch_size=7).distribute_even()):
        with pytest.raises(dp.DataError, match=r"keeps none of the 300 rows in .*part-0"):
            len(pipe)


def test_a_third_party_pipe_is_filtered_into_full_and_even_batches():
    rows = IterableWrapper([{"id": row} for row in range(3000)]).vectorized_filter(lambda chunk: chunk["id"] >= 2900)
    ranks = [ids_of(rows.distribute_even(8, rank=rank, world_size=2)) for rank in range(2)]
    assert [list(map(len, own)) for own in ranks] == [[8] * 6 + [2]] * 2
    assert sorted(flat(flat(ranks))) == list(range(2900, 3000))


@pytest.mark.parametrize("name", OURS | STOCK)
@pytest.mark.parametrize("buckets", [False, True])
@pytest.mark.long_grid
def test_every_loader_gives_the_kept_rows_in_a_new_order_each_epoch(tmp_path, name, buckets):
    rows = parsed(tmp_path).vectorized_filter(lambda chunk: chunk["id"] % 3 > 0).chunk_shuffle()
    rows = rows.bucket_by_length("sequence", num_buckets=4, max_tokens=400) if buckets else rows
    pipe = rows.distribute_even(None if buckets else 16)
    with open_loader(name, pipe) as loader:
        epochs = [ids_of(loader), ids_of(loader)]
    assert epochs[0] != epochs[1]
    for epoch in epochs:
        assert len(epoch) == len(pipe)
        assert sorted(flat(epoch)) == [row for row in range(ROWS) if row % 3]
        assert not buckets or all(len(ids) * max(len(sequence_of(row)) for row in ids) <= 400 for ids in epoch)
