"""`vectorized_map(on_error="skip")`"""

import numpy as np
import pytest

import datapipes as dp
from tests.loader.loaders import flat
from tests.support import ids_of, write_shards

pytestmark = pytest.mark.filterwarnings("ignore:.*fails on")
ROWS = 600
BAD = {0, 77, 78, 301, 455, 599}
GOOD = sorted(set(range(ROWS)) - BAD)


def doubled(chunk):
    if BAD & set(chunk["id"].tolist()):
        raise ValueError("a bad picture")
    return {"twice": chunk["id"] * 2}


@pytest.fixture
def rows(tmp_path):
    paths = write_shards(tmp_path / "data", [400, 200])
    return dp.shard_files(paths).batched_parse_csv().vectorized_map(doubled, on_error="skip")


PIPES = {
    "fixed": lambda rows, **ranks: rows.chunk_shuffle().distribute_even(8, **ranks),
    "single rows": lambda rows, **ranks: rows.distribute_even(1, uneven="pad", **ranks),
    "virtual": lambda rows, **ranks: rows.chunk_shuffle().distribute_even(2, virtual_ranks=6, **ranks),
    "buckets": lambda rows, **ranks: rows.bucket_by_length("sequence", batch_size=8).distribute_even(**ranks),
    "filter": lambda rows, **ranks: rows.vectorized_filter(lambda chunk: chunk["id"] >= 0).distribute_even(8, **ranks),
    "stream": lambda rows, **ranks: rows.map(lambda chunk: chunk).distribute_even(8, **ranks),
}


@pytest.mark.filterwarnings("ignore:.*hides the index")
@pytest.mark.parametrize(("name", "workers"), [*((name, 0) for name in PIPES), ("fixed", 2), ("single rows", 2)])
def test_no_good_row_is_lost_and_ranks_stay_even(rows, name, workers):
    by_rank = []
    for rank in range(3):
        with dp.Loader(PIPES[name](rows, rank=rank, world_size=3), workers) as loader:
            by_rank.append(list(loader))
    assert len(set(map(len, by_rank))) == 1
    assert sorted(flat(ids_of(flat(by_rank)))) == GOOD
    assert all(len(batch["id"]) and batch["twice"].equal(batch["id"] * 2) for batch in flat(by_rank))


def test_a_mixture_a_cache_and_a_resume_leave_out_the_same_rows(rows, tmp_path):
    other = dp.shard_files(write_shards(tmp_path / "more", [50])).batched_parse_csv()
    mixed = dp.mix([rows, other.vectorized_map(lambda chunk: {"twice": chunk["id"] * 2})])
    assert sorted(flat(ids_of(mixed.chunk_shuffle().distribute_even(16)))) == sorted([*GOOD, *range(50)])
    assert flat(ids_of(rows.cache_chunks(tmp_path / "cache").distribute_even(16))) == GOOD
    loader, resumed = (dp.Loader(rows.chunk_shuffle().distribute_even(16)) for _ in range(2))
    before = ids_of(loader.steps(11))
    resumed.load_state_dict(loader.state_dict())
    assert sorted(flat(before + ids_of(resumed))) == GOOD


def test_a_warning_names_the_file_the_row_and_the_error(rows):
    with pytest.warns(UserWarning) as caught:
        list(rows.distribute_even(16))
    assert any("part-1.csv" in str(said.message) and "a bad picture" in str(said.message) for said in caught)


@pytest.mark.parametrize("count", [30, 3000])
def test_a_map_that_fails_on_every_row_is_an_error(count):
    pipe = dp.from_table({"id": np.arange(count)}).vectorized_map(lambda chunk: chunk["slip"], on_error="skip")
    for rank in range(2):
        with pytest.raises((KeyError, dp.DataError)):
            list(pipe.distribute_even(8, rank=rank, world_size=2))


def test_a_bad_row_may_be_all_that_a_rank_has_left():
    rows = dp.from_table({"id": np.arange(76, 80)}).vectorized_map(doubled, on_error="skip")
    assert [ids_of(rows.distribute_even(1, rank=rank, world_size=4)) for rank in range(4)] == [
        [[76]],
        [[]],
        [[]],
        [[79]],
    ]


def test_an_outage_does_not_leave_a_cache_of_the_first_rows(tmp_path):
    def fetched(chunk):
        if chunk["id"].max() >= 100:
            raise OSError("the server is down")
        return {}

    rows = dp.from_table({"id": np.arange(3000)}).vectorized_map(fetched, on_error="skip")
    with pytest.raises((OSError, dp.DataError), match="server is down"):
        rows.cache_chunks(tmp_path / "cache").count_rows()


def test_a_first_file_of_one_bad_row_is_skipped_in_a_mixture(tmp_path):
    rows = dp.shard_files(write_shards(tmp_path, [1, 20])).batched_parse_csv().vectorized_map(doubled, on_error="skip")
    assert sorted(flat(ids_of(dp.mix([rows, rows]).distribute_even(8)))) == sorted([*range(1, 21)] * 2)
