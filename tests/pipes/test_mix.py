"""Mixtures. The rows of source n have ids from n * APART on."""

import gzip
import json
import random
from collections import Counter
from fractions import Fraction
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from tests.loader.loaders import flat
from tests.support import ids_of

APART = 10_000
GOLDEN = [  # of state version 5. tests/frozen has the earlier orders.
    [85, 124, 266, 159, 10002, 28, 184, 227, 10000, 10000, 10001, 150],
    [10000, 54, 98, 10002, 241, 10001, 280, 10001, 173, 292, 23, 198],
]

pytestmark = [pytest.mark.usefixtures("tiny_blocks"), pytest.mark.filterwarnings("ignore:.*has long stretches")]


@pytest.fixture
def sources(tmp_path):
    """Makes pipes of these sizes, each in the next of four formats."""

    def source(number, size, kind):
        ids, path = range(number * APART, number * APART + size), tmp_path / f"{number}.{kind}"
        if kind == "parquet":
            pq.write_table(pa.table({"id": ids}), path, row_group_size=40)
            return dp.shard_files(path).batched_parse_parquet()
        if kind == "jsonl":
            path.write_text("".join(json.dumps({"id": row}) + "\n" for row in ids))
            return dp.shard_files(path).batched_parse_jsonl()
        text = "".join(f"{row}\n" for row in ["id", *ids]).encode()
        path.write_bytes(gzip.compress(text) if kind == "csv.gz" else text)
        return dp.shard_files(path).batched_parse_csv()

    kinds = ["csv", "jsonl", "csv.gz", "parquet"]
    return lambda *sizes, first=0: [source(n, size, kinds[(first + n) % 4]) for n, size in enumerate(sizes)]


def epochs_of(pipe, count=1):
    with dp.Loader(pipe.distribute_even(16)) as loader:
        return [flat(ids_of(loader)) for _ in range(count)]


def shares(ids):
    return Counter(row // APART for row in ids)


@pytest.mark.parametrize("seed", range(24))
def test_shares_are_exact_and_no_row_is_ever_seen_twice_more_than_another_of_its_source(sources, seed):
    rng = random.Random(seed)
    sizes = [rng.choice([1, 7, 150, 600]) + rng.randrange(3) for _ in range(rng.randint(1, 4))]
    weights, rows = [rng.randint(1, 9) for _ in sizes], rng.randint(40, 700)
    pipe = dp.mix(sources(*sizes, first=seed), weights, epoch_rows=rows)
    pipe = pipe.chunk_shuffle(seed=seed, window_bytes=rng.choice([1024, 1 << 20])) if seed % 3 else pipe
    so_far = Counter()
    for epoch in (epochs := epochs_of(pipe, 4)):
        assert len(epoch) == rows and shares(epoch) == shares(epochs[0])
        so_far.update(epoch)
        for number, (size, weight) in enumerate(zip(sizes, weights, strict=True)):
            assert abs(shares(epoch)[number] - Fraction(rows * weight, sum(weights))) < 1
            for counter in (Counter(epoch), so_far):
                times = [counter[number * APART + row] for row in range(size)]
                assert max(times) - min(times) <= 1 and sum(times) == shares(counter.elements())[number]


@pytest.mark.parametrize("weights", [[0.7, 0.2, 0.1], (7, 2, 1), np.array([0.7, 0.2, 0.1], np.float32)])
def test_shares_hold_through_the_epoch(sources, weights):
    pipe = dp.mix(sources(3000, 30, 900), weights, epoch_rows=2000)
    for each, slack in ((pipe, 3), (pipe.chunk_shuffle(window_bytes=1024), 20)):
        (epoch,) = epochs_of(each)
        assert shares(epoch) == {0: 1400, 1: 400, 2: 200}
        for start in range(0, 2000, 400):
            found = shares(epoch[start : start + 400])
            assert all(abs(found[number] - share) <= slack for number, share in enumerate([280, 80, 40]))


def test_without_weights_it_is_the_union_in_a_new_order_each_epoch(sources):
    sizes = [200, 1, 90, 130]
    first, second = epochs_of(dp.mix(sources(*sizes)).chunk_shuffle(), 2)
    assert sorted(first) == sorted(second) == [n * APART + row for n, size in enumerate(sizes) for row in range(size)]
    assert first != second


def test_each_source_keeps_its_own_maps_and_later_maps_apply_to_all(sources):
    first, second = sources(100, 50)
    first = first.vectorized_map(lambda chunk: {"id": chunk["id"], "value": chunk["id"] * 2})
    second = second.vectorized_map(lambda chunk: {"value": -chunk["id"], "id": chunk["id"]})
    pipe = dp.mix([first, second], [1, 2]).chunk_shuffle()
    pipe = pipe.vectorized_map(lambda chunk: {"id": chunk["id"], "value": chunk["value"] + 1})
    rows = flat(zip(batch["id"].tolist(), batch["value"].tolist(), strict=True) for batch in pipe.distribute_even(16))
    assert shares(row for row, _ in rows) == {0: 50, 1: 100}
    assert all(value == (row * 2 if row < APART else -row) + 1 for row, value in rows)


def test_shares_count_the_rows_that_filters_keep(sources):
    first, second = sources(600, 40)
    pipe = dp.mix([first.vectorized_filter(lambda chunk: chunk["id"] >= 300), second], [3, 1], epoch_rows=100)
    epochs = epochs_of(pipe.vectorized_filter(lambda chunk: chunk["id"] % 2 == 0).chunk_shuffle(), 2)
    assert [shares(epoch) for epoch in epochs] == [{0: 75, 1: 25}] * 2
    assert sorted(row for row in flat(epochs) if row < APART) == list(range(300, 600, 2))


def test_a_source_may_have_no_share_but_not_a_share_and_no_rows(sources):
    first, second = sources(60, 40)
    assert epochs_of(dp.mix([first, second], [1, 0], epoch_rows=60)) == [list(range(60))]
    with pytest.raises(ValueError, match=r"source 1 \(.*1.jsonl\) rounds to no rows"):
        epochs_of(dp.mix([first, second], [1, 1e-6]))
    with pytest.raises(dp.DataError, match=r"1.jsonl"):
        epochs_of(dp.mix([first, second.vectorized_filter(lambda chunk: chunk["id"] < 0)], [1, 1]))


@pytest.mark.parametrize(("before", "after"), [((3, 0), (3, 0)), ((3, 0), (2, 2)), ((1, 2), (4, 0))])
def test_ranks_are_even_and_a_resume_on_any_topology_completes_the_epoch(sources, before, after):
    pipe = dp.mix(sources(900, 11, 300), [5, 2, 1], epoch_rows=403).chunk_shuffle(window_bytes=1024)

    def loaders(ranks, workers):
        pipes = (pipe.distribute_even(8, rank=rank, world_size=ranks) for rank in range(ranks))
        return [dp.Loader(each, workers, multiprocessing_context="fork") for each in pipes]

    whole, heads, tails = [], [], []
    for loader in loaders(*before):
        with loader:
            loader.set_epoch(1)
            whole.append(ids_of(loader))
            loader.set_epoch(1)
            heads.append(ids_of(islice(loader, 5)))
            state = json.loads(json.dumps(loader.state_dict()))
    for loader in loaders(*after):
        with loader:
            loader.load_state_dict(state)
            tails.append(ids_of(loader))
    assert len(set(map(len, whole))) == len(set(map(len, tails))) == 1
    assert sorted(flat(flat(heads + tails))) == sorted(flat(flat(whole))) == sorted(epochs_of(pipe, 2)[1])
    assert before != after or [head + tail for head, tail in zip(heads, tails, strict=True)] == whole


def test_the_order_of_a_seed_never_changes(sources):
    assert epochs_of(dp.mix(sources(300, 3), [2, 1], epoch_rows=12).chunk_shuffle(seed=5), 2) == GOLDEN


@pytest.mark.parametrize(
    "weights", [[1], [1, -1], [0, 0], [1, float("nan")], [1, float("inf")], ["1", "2"], 0.5, {0: 0.8, 1: 0.2}, {2, 1}]
)
def test_unfit_weights_are_refused(sources, weights):
    with pytest.raises(ValueError, match="weights must be"):
        dp.mix(sources(5, 5), weights)


def test_what_cannot_be_mixed_is_refused_with_the_cause(sources):
    first, second = sources(5, 5)
    wider = second.vectorized_map(lambda chunk: {"key": chunk["id"]})
    as_text = second.vectorized_map(lambda chunk: {"id": list(map(str, chunk["id"].tolist()))})
    for call, error, words in [
        (lambda: dp.mix([]), TypeError, "list of pipes"),
        (lambda: dp.mix(first, second), TypeError, "list of pipes"),
        (lambda: dp.mix({first, second}, [1, 2]), TypeError, "list of pipes"),
        (lambda: dp.mix([first], epoch_rows=0), ValueError, "epoch_rows"),
        (lambda: dp.mix([first, IterableWrapper([{"id": 1}])]), TypeError, "needs an index"),
        (lambda: dp.mix([first, dp.mix([second])]), TypeError, "mix of its own"),
        (lambda: dp.mix([first.chunk_shuffle(seed=1), second.chunk_shuffle(seed=2)]), ValueError, "different ways"),
        (lambda: epochs_of(dp.mix([first, wider])), dp.DataError, r"0.csv\) gives id.*1.jsonl\) gives id, key"),
        (lambda: epochs_of(dp.mix([first, as_text])), dp.DataError, r"cannot join .*0.csv.*1.jsonl"),
        (lambda: dp.mix([first.bucket_by_length("id", batch_size=9), second]), TypeError, "after the mix"),
    ]:
        with pytest.raises(error, match=words):
            call()
