"""An append adds its rows once, all or none, and leaves the old ones as they are."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import numpy as np
import pytest
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from datapipes.cli.main import main
from tests.growth.corpus import column, play
from tests.growth.crashing import run_for
from tests.support import torchrun


@pytest.fixture
def store(tmp_path):
    dp.write_store(table(0, 100), tmp_path / "store", shuffle=0)
    return tmp_path / "store"


def table(start, stop):
    return dp.from_table({"id": np.arange(start, stop), "text": [f"row {row}" for row in range(start, stop)]})


def ids(store, **options):
    return column(dp.open_store(store, **options))


def files_of(store):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in store.glob("part-*")}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("shuffle", [None, 1])
def test_old_rows_and_files_stay_and_the_same_append_again_adds_nothing(store, stream, shuffle):
    old, files = ids(store), files_of(store)
    for start in (100, 150, 100, 150):
        rows = table(start, start + 50)
        report = dp.write_store(rows.map(lambda chunk: chunk) if stream else rows, store, append=True, shuffle=shuffle)
    found = ids(store)
    assert found[:100] == old and sorted(found[100:]) == list(range(100, 200)) and report.rows == 200
    assert (found[100:] == sorted(found[100:])) == (shuffle is None)
    assert files.items() <= files_of(store).items() and len(files_of(store)) == report.shards == 3
    assert not list(store.glob("_pending*"))


def test_a_stream_that_gives_other_rows_each_time_is_appended_each_time(tmp_path, monkeypatch):
    pipe = IterableWrapper([0]).map(lambda _: {"id": int(os.environ["TODAY"])})
    for today in "1223":
        monkeypatch.setenv("TODAY", today)
        dp.write_store(pipe, tmp_path / "store", append=True)
    assert ids(tmp_path / "store") == [1, 2, 3]


def test_an_append_whose_map_reads_a_changed_file_is_another_one(store, tmp_path):
    offset = tmp_path / "offset"
    for text in ("100", "100", "1000"):
        offset.write_text(text)
        dp.write_store(
            table(0, 2).vectorized_map(lambda c: {"id": c["id"] + int(offset.read_text())}), store, append=True
        )
    assert ids(store)[100:] == [100, 101, 1000, 1001]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": [1]}, "has the columns id, text, and the rows to append have id"),
        ({"id": ["a"], "text": ["a"]}, "none was added"),
    ],
)
def test_rows_that_do_not_fit_leave_the_store_as_it_is(store, columns, message):
    old, files = ids(store), files_of(store)
    with pytest.raises(dp.DataError, match=message):
        dp.write_store(dp.from_table(columns), store, append=True)
    assert (ids(store), files_of(store)) == (old, files)


def test_columns_in_another_order_or_of_a_wider_type_fit(store):
    dp.write_store(dp.from_table({"text": ["half"], "id": [0.5]}), store, append=True)
    assert sorted(ids(store)) == [0, 0.5, *range(1, 100)]
    assert column(dp.open_store(store), "text")[-1] == "half"


def test_a_folder_that_has_grown_is_not_appended_whole(corpus, tmp_path, capsys):
    store = tmp_path / "store"
    dp.write_store(corpus.add_many("ac", 5).rows(), store)
    with pytest.raises(dp.DataError, match=r"rows of 2 of these files already.*only the others: .*b.csv"):
        dp.write_store(corpus.add("b", 5).rows(), store, append=True)
    assert not main(["convert", str(corpus.folder / "b.csv"), str(store), "--append"])
    assert ids(store) == corpus.ids()


def test_an_append_that_overlaps_any_earlier_writes_names_the_files_that_are_new(corpus, tmp_path):
    def append(*names):
        rows = dp.shard_files([corpus.folder / f"{name}.csv" for name in names]).batched_parse_csv()
        dp.write_store(rows, tmp_path / "store", append=True)

    dp.write_store(corpus.add_many("ab", 5).rows(), tmp_path / "store")
    with pytest.raises(dp.DataError, match="nothing to append"):
        append("a", "b")
    corpus.add_many("cd", 5)
    append("c")
    with pytest.raises(dp.DataError, match=r"rows of 2 of these files already.*only the others: \S*/d.csv\. "):
        append("b", "c", "d")
    append("d")
    assert ids(tmp_path / "store") == corpus.ids()


def test_a_log_that_has_grown_is_refused_and_a_new_file_of_its_name_is_taken(tmp_path):
    def append(*rows):
        (tmp_path / "log.csv").write_text("id\n" + "".join(f"{row}\n" for row in rows))
        dp.write_store(dp.shard_files(tmp_path / "log.csv").batched_parse_csv(), tmp_path / "store", append=True)

    append(1, 2)
    with pytest.raises(dp.DataError, match=r"first 7 bytes of .*log.csv already"):
        append(1, 2, 3)
    append(3, 4, 5)
    assert ids(tmp_path / "store") == [1, 2, 3, 4, 5]


def test_a_cache_and_an_overwrite_are_refused(store, tmp_path):
    table(0, 5).cache_chunks(tmp_path / "cache").prepare()
    with pytest.raises(FileExistsError, match="cache_chunks"):
        dp.write_store(table(5, 9), tmp_path / "cache", append=True)
    with pytest.raises(ValueError, match="one of the two"):
        dp.write_store(table(5, 9), store, append=True, overwrite=True)


def test_appends_at_the_same_time_all_arrive(store):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda start: dp.write_store(table(start, start + 50), store, append=True), range(100, 500, 50)))
    assert sorted(ids(store)) == list(range(500))


def test_an_epoch_over_a_store_at_a_url_ends_on_its_old_rows(s3_server):
    url, options = "s3://data/appended", {"storage_options": s3_server.options}
    dp.write_store(table(0, 100), url, shuffle=0, **options)
    taken, state = play(partial(dp.open_store(url, **options).chunk_shuffle().distribute_even, 8), 2, None, 2)
    for _ in range(2):
        dp.write_store(table(100, 150), url, append=True, **options)
    pipe_of = partial(dp.open_store(url, **options).chunk_shuffle().distribute_even, 8)
    rest, state = play(pipe_of, 3, state)
    assert sorted(taken + rest) == list(range(100))
    assert sorted(play(pipe_of, 1, state)[0]) == list(range(150))


RANKS = """
import sys, datapipes as dp, torch.distributed as dist

dist.init_process_group("gloo")
for late in (0, 1):
    rows = dp.from_table({"id": [100 + late], "text": ["new"]})
    if dist.get_rank() == late:
        dist.barrier()
    dp.write_store(rows.map(lambda chunk: chunk) if late else rows, sys.argv[1], append=True)
    if dist.get_rank() != late:
        dist.barrier()
dist.barrier()
dist.destroy_process_group()
"""


def test_ranks_append_once(store, tmp_path):
    (tmp_path / "ranks.py").write_text(RANKS)
    torchrun(2, tmp_path / "ranks.py", store, timeout=90)
    assert ids(store)[100:] == [100, 101]


@pytest.mark.timeout(180)
@pytest.mark.parametrize("wanted", [5, pytest.param(50, marks=pytest.mark.slow)])
def test_kills_lose_and_repeat_no_row_and_a_reader_sees_the_old_rows_or_all(store, monkeypatch, wanted):
    monkeypatch.setattr("datapipes.store.tasks.TASK_BYTES", 200)
    monkeypatch.setattr("datapipes.formats.base.BLOCK_BYTES", 256)
    rng = random.Random(0)
    kills = 0
    seconds = None
    for stop in count(150, 50):
        append = partial(dp.write_store, table(stop - 50, stop), store, append=True)

        def read(stop=stop):
            assert sorted(ids(store, columns="id")) in (list(range(stop - 50)), list(range(stop)))

        seconds = seconds or run_for(60, append, read)
        for _ in range(5):
            kills += not run_for(rng.uniform(0, seconds), append)
            read()
        assert run_for(60, append, read)
        assert sorted(ids(store)) == list(range(stop))
        if kills >= wanted:
            break
