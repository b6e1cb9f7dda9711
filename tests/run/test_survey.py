"""The survey is made once, and one that no longer holds never gives wrong counts."""

import json
import os
import traceback
from pathlib import Path

import numpy as np
import pytest

import datapipes as dp
from tests.loader.loaders import flat, open_loader
from tests.support import ids_of, run, state_after_a_step, write_shards

ROWS = 300
OUTDATED = r"part-\d\.csv: the maps and filters now give other rows or lengths"


@pytest.fixture
def rows(tmp_path):
    return dp.shard_files(write_shards(tmp_path / "data", [150, 0, 1, 90, 59])).batched_parse_csv()


def noting(log):
    """A filter that notes each row in a file, where the fingerprint does not see it."""
    words = frozenset(["a", "set", "has", "another", "order", "in", "each", "process"])

    def keep(chunk):
        with open(log, "a") as file:
            file.write("." * len(chunk))
        return chunk["id"] % len(words) > 0

    return keep


def bucketed(paths, log, **options):
    rows = dp.shard_files(paths).batched_parse_csv().vectorized_filter(noting(log))
    return rows.bucket_by_length("sequence", max_tokens=400, **options).distribute_even()


@pytest.fixture
def listed_in(monkeypatch):
    """Gives a filter that takes its ids from a variable of the environment, which no key sees."""

    def make(ids):
        monkeypatch.setenv("IDS", json.dumps(list(ids)))
        return lambda chunk: np.isin(chunk["id"], json.loads(os.getenv("IDS")))

    return make


@pytest.fixture
def padded_by(monkeypatch):
    def make(extra):
        monkeypatch.setenv("EXTRA", str(extra))
        return lambda chunk: {"text": ["x" * (row % 20 + 10 + int(os.getenv("EXTRA"))) for row in chunk["id"]]}

    return make


def test_another_process_finds_the_survey_until_it_is_rebuilt(tmp_path):
    paths, log = write_shards(tmp_path / "data", [200, 100]), tmp_path / "log"
    script = "import sys; from tests.run.test_survey import bucketed; print(len(bucketed(*sys.argv[1:])))"
    steps = int(run("-c", script, paths, log, timeout=90).stdout)
    calls = len(log.read_text())
    assert len(bucketed(paths, str(log))) == steps
    assert len(log.read_text()) == calls > 0
    pipe = bucketed(paths, str(log), rebuild=True)
    assert len(pipe) == len(pipe) == steps
    assert len(log.read_text()) == 2 * calls


def test_a_changed_function_gets_a_new_survey(rows):
    def below(limit):
        return rows.vectorized_filter(lambda chunk: chunk["id"] < limit)

    def shifted(by):
        return rows.vectorized_map(lambda c: {"x": c["id"] + by}).vectorized_filter(lambda c: c["x"] < 100)

    above = rows.vectorized_filter(lambda chunk: chunk["id"] > 99)
    for kept, count in [(below(50), 50), (below(70), 70), (shifted(0), 100), (shifted(60), 40), (above, 200)]:
        pipe = kept.distribute_even(10)
        assert len(pipe) * 10 == len(flat(ids_of(pipe))) == count


def test_changed_data_gets_a_new_survey(tmp_path):
    for count in (40, 80):
        rows = dp.shard_files(write_shards(tmp_path, [count])).batched_parse_csv()
        assert len(rows.vectorized_filter(lambda chunk: chunk["id"] % 2 == 0).distribute_even(10)) == count // 20


@pytest.mark.usefixtures("tiny_blocks")
@pytest.mark.parametrize("buckets", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (range(ROWS), range(1, ROWS)),
        (range(1, ROWS), range(ROWS)),
        ([0, *range(2, ROWS)], range(1, ROWS)),
        (range(150), range(ROWS)),
        (range(150, ROWS), range(ROWS)),
        (range(ROWS), range(150)),
    ],
    ids=["fewer", "more", "as many", "last files return", "first file returns", "files go"],
)
@pytest.mark.long_grid
def test_a_filter_that_changed_unseen_is_an_error_once(listed_in, rows, before, after, shuffle, buckets):
    def make(ids):
        kept = rows.vectorized_filter(listed_in(ids))
        kept = kept.chunk_shuffle(window_bytes=2000) if shuffle else kept
        return kept.bucket_by_length("sequence", batch_size=8).distribute_even() if buckets else kept.distribute_even(8)

    assert sorted(flat(ids_of(make(before)))) == list(before)
    with pytest.raises(dp.DataError, match=OUTDATED):
        list(make(after))
    assert sorted(flat(ids_of(make(after)))) == list(after)


@pytest.mark.parametrize("extra", [-5, 1, 100])
@pytest.mark.parametrize("num_buckets", [4, 5], ids=["same buckets", "new second pass"])
def test_a_map_that_changed_the_lengths_unseen_is_an_error_once(padded_by, rows, extra, num_buckets):
    def make(extra, num_buckets):
        mapped = rows.vectorized_map(padded_by(extra))
        return mapped.bucket_by_length("text", num_buckets=num_buckets, max_tokens=300).distribute_even()

    len(make(0, 4))
    with pytest.raises(dp.DataError, match=OUTDATED):
        list(make(extra, num_buckets))
    batches = list(make(extra, num_buckets))
    assert sorted(flat(ids_of(batches))) == list(range(ROWS))
    assert max(len(batch["text"]) * max(map(len, batch["text"])) for batch in batches) <= 300


def test_rebuild_sees_an_unseen_change_at_once(listed_in, rows):
    for count, rebuild in [(100, False), (200, True)]:
        kept = rows.vectorized_filter(listed_in(range(count)))
        pipe = kept.bucket_by_length("sequence", batch_size=8, rebuild=rebuild).distribute_even()
        assert sorted(flat(ids_of(pipe))) == list(range(count))


@pytest.mark.parametrize("name", ["bare", "Loader-2", "DataLoader-fresh", "DataLoader2-ours-2"])
@pytest.mark.parametrize("kind", ["chunk.rng", "entropy", "lengths"])
def test_a_random_function_is_an_error_in_workers_too(rows, name, kind):
    if kind == "lengths":
        rows = rows.vectorized_map(lambda c: {"text": ["x" * n for n in c.rng.integers(1, 30, len(c))]})
        pipe = rows.bucket_by_length("text", max_tokens=200).distribute_even()
    elif kind == "entropy":
        pipe = rows.vectorized_filter(lambda c: np.frombuffer(os.urandom(len(c)), np.uint8) < 128).distribute_even(8)
    else:
        pipe = rows.vectorized_filter(lambda c: c.rng.random(len(c)) < 0.5).distribute_even(8)
    with pytest.raises(dp.DataError, match=OUTDATED) as caught, open_loader(name, pipe) as loader:
        list(loader)
    traceback.clear_frames(caught.tb)  # in a reference cycle, a DataLoader takes seconds to stop its workers


def test_a_random_map_after_the_last_filter_is_allowed(rows):
    rows = rows.vectorized_filter(lambda c: c["id"] < 100).vectorized_map(lambda c: {"noise": c.rng.random(len(c))})
    pipe = rows.distribute_even(100)
    (first,), (second,) = pipe, pipe
    assert first["id"].tolist() == list(range(100)) and first["noise"].tolist() != second["noise"].tolist()


def test_a_state_is_refused_once_the_filter_keeps_other_rows(rows):
    def loader(parity):
        return dp.Loader(rows.vectorized_filter(lambda chunk: chunk["id"] % 2 == parity).distribute_even(8))

    with pytest.raises(dp.DataError, match="the filters keep other rows"):
        loader(1).load_state_dict(state_after_a_step(loader(0)))


def fact_file(cache):
    """The entry that holds 8 bytes for each row of the first file."""
    return max(cache.rglob("*-0"), key=lambda path: path.stat().st_size)


def test_buckets_take_one_pass_and_8_bytes_a_row(tmp_path, own_cache):
    len(bucketed(write_shards(tmp_path / "data", [200, 100]), str(tmp_path / "log")))
    assert len((tmp_path / "log").read_text()) == ROWS
    assert sum(path.stat().st_size for path in own_cache.rglob("*-0")) == 8 * ROWS


@pytest.mark.usefixtures("tiny_blocks")
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[::-1][:1000])])
def test_lost_or_damaged_facts_are_computed_again_once(tmp_path, own_cache, damage):
    paths, log = write_shards(tmp_path / "data", [200, 100]), tmp_path / "log"
    expected = ids_of(bucketed(paths, str(log)))
    damage(fact_file(own_cache))
    for mapped in (ROWS + 200, ROWS):
        log.write_text("")
        assert ids_of(bucketed(paths, str(log))) == expected
        assert len(log.read_text()) == mapped


def test_facts_that_come_out_differently_the_second_time_are_an_error(padded_by, rows, own_cache):
    def make(extra):
        mapped = rows.vectorized_map(padded_by(extra))
        return mapped.bucket_by_length("text", batch_size=8).distribute_even()

    len(make(0))
    fact_file(own_cache).unlink()
    with pytest.raises(dp.DataError, match=OUTDATED):
        list(make(1))
