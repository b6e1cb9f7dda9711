"""Buckets on a mixture, and on a numeric column."""

import json
import random
from collections import Counter

import numpy as np
import pytest

import datapipes as dp
from tests.loader.loaders import flat, open_loader
from tests.pipes.test_bucket_by_length import bucket_of, play
from tests.support import ids_of, write_shards

pytestmark = pytest.mark.usefixtures("tiny_blocks")
APART = 100_000


def language_pair(folder, number, pairs):
    lines = (
        json.dumps({"id": number * APART + n, "src": [1] * a, "tgt": [1] * b}) + "\n" for n, (a, b) in enumerate(pairs)
    )
    (folder / f"{number}.jsonl").write_text("".join(lines))
    return dp.shard_files(folder / f"{number}.jsonl").batched_parse_jsonl()


@pytest.fixture
def sources(tmp_path):
    """A large pair, whose sentences get longer towards its end, and a small one."""
    rng = random.Random(0)
    large = [(length := rng.randint(1, 4 + n // 20), length + rng.randint(0, 5)) for n in range(700)]
    small = [(rng.randint(1, 20), rng.randint(1, 30)) for _ in range(45)]
    return [language_pair(tmp_path, number, pairs) for number, pairs in enumerate([large, small])]


def bucketed(sources, weights=(0.7, 0.3), epoch_rows=400):
    mixed = dp.mix(sources, weights, epoch_rows=epoch_rows).chunk_shuffle(3, window_bytes=20_000)
    return mixed.bucket_by_length(["src", "tgt"], num_buckets=3, max_tokens=200, min_samples=10)


def shares(ids):
    return Counter(row // APART for row in ids)


def test_two_language_pairs_have_exact_shares_even_ranks_and_a_true_len_in_each_epoch(sources):
    loaders = [dp.Loader(bucketed(sources).distribute_even(rank=rank, world_size=2)) for rank in range(2)]
    lengths, seen = [], Counter()
    for _ in range(5):
        (steps,) = set(map(len, loaders))
        ranks = [list(loader) for loader in loaders]
        ids = flat(ids_of(flat(ranks)))
        assert list(map(len, ranks)) == [steps, steps] and shares(ids) == {0: 280, 1: 120}
        assert max(batch["src"].numel() + batch["tgt"].numel() for batch in flat(ranks)) <= 200
        lengths.append(steps)
        seen.update(ids)
    assert len(set(lengths)) > 1
    assert {seen[row] for row in range(700)} == {2} and {seen[APART + row] for row in range(45)} == {13, 14}


def test_they_resume_on_another_number_of_ranks(sources):
    whole, states = play(bucketed(sources), 2)
    rest, _ = play(bucketed(sources), 3, workers=2, state=states[9])
    assert sorted(flat(flat(rest))) == sorted(flat(flat(batches[10:] for batches in whole)))


@pytest.mark.parametrize("name", ["bare", "DataLoader-0", "DataLoader-persistent", "DataLoader2-ours-0"])
def test_len_follows_the_epoch_under_other_loaders(sources, name):
    with open_loader(name, bucketed(sources).distribute_even()) as loader:
        counts = []
        for _ in range(4):
            promised = len(getattr(loader, "datapipe", loader))
            counts.append(sum(1 for _ in loader))
            assert counts[-1] == promised
    assert len(set(counts)) > 1


def test_the_buckets_come_from_whole_sources_whatever_their_weights(sources):
    first, second = bucketed(sources).bucket_stats(), bucketed(sources, (0, 1), 90).bucket_stats()
    assert first == second and first.rows == 745


def test_whole_multiples_of_the_sources_give_the_same_steps_in_each_epoch(sources):
    loader = dp.Loader(bucketed(sources, (700, 135), 835).distribute_even())
    assert len({sum(1 for _ in loader) for _ in range(3)}) == 1


def test_a_source_is_spread_over_the_epoch(sources):
    ids = flat(ids_of(bucketed(sources, (700, 450), 1150).distribute_even()))
    assert all(0.25 < shares(ids[start : start + 380])[1] / 380 < 0.55 for start in (0, 380, 760))


def with_column(folder, values):
    rows = dp.shard_files(write_shards(folder, [100, 200])).batched_parse_csv()
    return rows.vectorized_map(lambda chunk: {"duration": values[chunk["id"]]})


@pytest.mark.parametrize(
    ("values", "budget"),
    [
        (np.arange(300) * 37 % 1000 / 70, 60),
        (np.arange(300, dtype=np.float32) / 3000, 1),
        (np.arange(300) ** 2 * 7, 10**6 * 3),
    ],
    ids=["seconds", "hours", "samples"],
)
def test_the_value_of_a_numeric_column_is_its_length(tmp_path, values, budget):
    pipe = with_column(tmp_path, values).chunk_shuffle().bucket_by_length("duration", num_buckets=5, max_tokens=budget)
    stats, batches = pipe.bucket_stats(), [batch["duration"].tolist() for batch in pipe.distribute_even()]
    assert sorted(flat(batches)) == sorted(values.tolist())
    assert all(len({bucket_of(stats, [value]) for value in batch}) == 1 for batch in batches)
    assert 0.8 * budget < max(len(batch) * max(batch) for batch in batches) <= budget
    assert stats.real_tokens == pytest.approx(sum(values.tolist())) and 0 < stats.padding_rate < 0.25
    assert len(str(stats).splitlines()) == 8


@pytest.mark.parametrize(("bad", "found"), [(np.nan, "no value"), (-1, "-1"), (np.inf, "inf")])
def test_a_bad_duration_names_its_file_and_row_unless_a_filter_left_it_out(tmp_path, bad, found):
    rows = with_column(tmp_path, np.where(np.arange(300) == 107, bad, 1.5))
    with pytest.raises(dp.DataError, match=f"part-1.csv, row 7: column 'duration' has {found}.*vectorized_filter"):
        rows.bucket_by_length("duration", batch_size=4).count_rows()
    kept = rows.vectorized_filter(lambda chunk: chunk["duration"] == 1.5)
    assert kept.bucket_by_length("duration", batch_size=4).count_rows() == 299


def test_a_later_map_may_change_a_numeric_length_and_fill_it_with_samples(tmp_path):
    rows = with_column(tmp_path, np.arange(300) % 50 + 1)
    buckets = rows.bucket_by_length("duration", num_buckets=3, batch_size=8, pad_to="bucket")
    pipe = buckets.vectorized_map(lambda c: {"audio": list(map(np.ones, c["duration"])), "duration": c["duration"] * 9})
    widths = {batch["audio"].shape[1] for batch in pipe.distribute_even()}
    assert widths == {bucket.ranges[0][1] for bucket in pipe.bucket_stats().buckets}
