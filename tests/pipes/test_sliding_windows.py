"""`sliding_windows`, against brute force."""

import random
from itertools import groupby, islice

import numpy as np
import pytest

import datapipes as dp
from tests.formats.cases import in_order, rows_of
from tests.recipes import written

pytestmark = [pytest.mark.usefixtures("tiny_blocks"), pytest.mark.filterwarnings("ignore:Files such as")]


def windows_of(series, length, stride, by):
    found = []
    for rows in series:
        for start in range(0, len(rows) - length + 1, stride):
            window = rows[start : start + length]
            found.append({name: rows[0][by] if name == by else [row[name] for row in window] for name in rows[0]})
    return found


@pytest.mark.parametrize("seed", range(36))
def test_each_window_comes_once_through_any_resume(tmp_path, seed):
    rng = random.Random(seed)
    sites = [f"s{site}" for site in range(6) for _ in range(rng.choice([1, 9, 40, 130]))] + ["last"] * 90
    rows = [{"t": t, "site": site, "value": t / 4} for t, site in enumerate(sites)]
    pipe = written(tmp_path / "data", rng.choice(["csv", "csv.gz", "jsonl", "parquet"]), rows)
    by = rng.choice([None, "site"])
    in_first_file = len(rows) // 3
    if rng.random() < 0.5:
        pipe = pipe.vectorized_filter(lambda chunk: chunk["t"] // 25 % 4 != 1)
        rows = [row for row in rows if row["t"] // 25 % 4 != 1]
    series = [list(own) for _, own in groupby(rows, lambda row: row["site"] if by else row["t"] < in_first_file)]
    length = rng.choice([1, 4, 33])
    stride = rng.choice([1, 3, 7])
    expected = windows_of(series, length, stride, by)
    pipe = pipe.sliding_windows(length, stride=stride, by=by)
    assert rows_of(pipe.distribute_even(50)) == expected and pipe.count_rows() == len(expected)

    def loaders(ranks):
        shuffled = pipe.chunk_shuffle(seed, window_bytes=4000)
        return [dp.Loader(shuffled.distribute_even(2, rank=rank, world_size=ranks)) for rank in range(ranks)]

    found = []
    for loader in loaders(1 + (len(expected) > 20)):
        found += rows_of(islice(loader, 2))
        state = loader.state_dict()
    for loader in loaders(1 + 2 * (len(expected) > 20)) if len(expected) > 4 else ():
        loader.load_state_dict(state)
        found += rows_of(loader)
    assert in_order(found) == in_order(expected)


def test_every_kind_of_column_gains_an_axis():
    points = np.arange(10.0).reshape(5, 2)
    table = {"point": points, "tokens": [[n] * n for n in range(5)], "extra": [{n} for n in range(5)]}
    (chunk,) = dp.from_table(table).sliding_windows(2, stride=3)
    assert chunk["point"].tolist() == [points[:2].tolist(), points[3:].tolist()]
    assert chunk.arrow("tokens").to_pylist() == [[[], [1]], [[3] * 3, [4] * 4]]
    assert chunk["extra"].tolist() == [[{0}, {1}], [{3}, {4}]] and chunk.row_numbers.tolist() == [0, 3]


def test_a_series_that_returns_is_refused_with_its_place():
    rows = dp.from_table({"site": list("aabbbac"), "x": range(7)})
    with pytest.raises(dp.DataError, match=r"row 5: its value of 'site' returns after another.*Sort"):
        rows.sliding_windows(2, by="site").count_rows()
    with pytest.raises(dp.DataError, match="no file has more than 7 row"):
        rows.sliding_windows(8).count_rows()


def test_what_would_leak_or_join_strangers_is_refused(tmp_path):
    rows = dp.from_table({"site": np.arange(400) // 10, "x": np.arange(400)})
    with pytest.raises(TypeError, match="overlap"):
        rows.sliding_windows(3, by="site").split_rows([0.5, 0.5], by=None)
    with pytest.raises(TypeError, match="would not follow each other"):
        rows.split_rows([0.5, 0.5], by=None)[0].sliding_windows(3)
    with pytest.raises(TypeError, match="needs by="):
        rows.cache_chunks(tmp_path / "cache").sliding_windows(3).count_rows()
    parts = rows.sliding_windows(3, by="site").split_rows([0.5, 0.5], by="site")
    assert sum(part.count_rows() for part in parts) == 40 * 8


@pytest.mark.parametrize("by", ["hour", None])
@pytest.mark.parametrize("cached", [False, True])
def test_a_split_that_may_leave_gaps_in_a_series_is_refused(tmp_path, by, cached):
    part, _ = dp.from_table({"site": np.arange(90) // 30, "hour": np.arange(90) % 30}).split_rows([0.8, 0.2], by=by)
    with pytest.raises(TypeError, match="would not follow each other"):
        (part.cache_chunks(tmp_path / "cache") if cached else part).sliding_windows(4, by="site")


def test_overlapping_windows_of_a_genome_are_not_split_by_row(tmp_path):
    (tmp_path / "a.fa").write_text(">a\n" + "ACGT" * 100)
    files = dp.shard_files(tmp_path / "a.fa")
    parts = files.batched_parse_fasta(length=10).split_rows([0.5, 0.5], by=None)
    assert sum(part.count_rows() for part in parts) == 40
    with pytest.raises(TypeError, match="overlap"):
        files.batched_parse_fasta(length=10, stride=5).split_rows([0.5, 0.5], by=None)
    with pytest.raises(TypeError, match="overlap"):
        files.batched_parse(length=10, stride=5).split_rows([0.5, 0.5], by=None)
