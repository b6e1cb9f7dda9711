"""A file that is added, changed or removed costs only its own rows."""

import json
import os

import numpy as np
import pytest
import zstandard

import datapipes as dp
from datapipes.formats.csv import CsvFormat
from tests.growth.corpus import column
from tests.support import ids_of, run, sequence_of

CHANGES = {
    "last": lambda corpus: corpus.add("z", 30),
    "first": lambda corpus: corpus.add("a", 30),
    "between": lambda corpus: corpus.add("m3x", 30),
    "changed": lambda corpus: corpus.add("m4", 25),
    "first changed": lambda corpus: corpus.add("m0", 25),
    "first removed": lambda corpus: corpus.remove("m0"),
}
COUNTED = {
    "filter": lambda rows, noting: rows.vectorized_filter(noting.keep).distribute_even(8),
    "buckets": lambda rows, noting: (
        rows.vectorized_filter(noting.keep)
        .chunk_shuffle()
        .bucket_by_length("sequence", max_tokens=200)
        .distribute_even()
    ),
    "after explode": lambda rows, noting: (
        rows.vectorized_map(lambda chunk: {"item": [[1]] * len(chunk)})
        .explode("item")
        .vectorized_filter(noting.keep)
        .distribute_even(8)
    ),
}


@pytest.fixture
def corpus(corpus):
    return corpus.add_many((f"m{number}" for number in range(8)), 40)


def in_file_order(corpus):
    return [row for name in sorted(corpus.files) for row in corpus.files[name]]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", COUNTED)
def test_the_counting_pass_reads_only_new_rows(corpus, noting, kind, change):
    len(COUNTED[kind](corpus.rows(), noting))
    old = noting.take()
    CHANGES[change](corpus)
    pipe = COUNTED[kind](corpus.rows(), noting)
    len(pipe)
    assert noting.take() == sorted(set(corpus.ids()) - set(old))
    assert sorted(row for batch in ids_of(pipe) for row in batch) == [row for row in corpus.ids() if row % 5]


@pytest.mark.filterwarnings("error:.*is written again")
@pytest.mark.parametrize("change", CHANGES)
def test_a_cache_maps_only_new_rows_and_is_that_of_a_first_run(corpus, noting, change, tmp_path):
    def cached(name):
        return corpus.rows().vectorized_map(noting.double).cache_chunks(tmp_path / name)

    column(cached("cache"))
    tried = {*corpus.files["m0"], *corpus.files["m7"]}
    old = set(noting.take())
    CHANGES[change](corpus)
    assert column(cached("cache"), "double") == [2 * row for row in in_file_order(corpus)]
    tried |= {*corpus.files[min(corpus.files)], *corpus.files[max(corpus.files)]}
    assert set(noting.take()) - tried == set(corpus.ids()) - old - tried
    grown, fresh = (dp.Loader(cached(name).distribute_even(8)).state_dict() for name in ("cache", "fresh"))
    assert grown == fresh
    assert len(os.listdir(tmp_path / "cache")) == len(os.listdir(tmp_path / "fresh"))


def test_among_thousands_of_small_files_a_hundredth_more_cost_a_few_hundredths(corpus, noting, tmp_path):
    corpus.add_many((f"n{number:04}" for number in range(1500)), 2)

    def mapped():
        cached = corpus.rows().vectorized_filter(noting.keep).cache_chunks(tmp_path / "cache")
        assert cached.count_rows() == corpus.rows().vectorized_filter(noting.keep).count_rows()
        return len(noting.take())

    at_first = mapped()
    corpus.add_many((f"o{number}" for number in range(15)), 2)
    assert mapped() < 0.08 * at_first


@pytest.mark.filterwarnings("ignore:.*is written again")
@pytest.mark.parametrize("name", ["a", "m3x", "z"])
@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("use", ["row_numbers", "seeds", "split"])
@pytest.mark.long_grid
def test_what_rests_on_row_numbers_is_made_again_where_they_moved(corpus, tmp_path, monkeypatch, use, cached, name):
    def ids(cache):
        rows = corpus.rows()
        if use == "split":
            rows, _ = rows.split_rows([0.5, 0.5], by=None)
        else:
            rows = rows.vectorized_map(lambda chunk: {"x": getattr(chunk, use) % 3}, same_each_epoch=True)
            rows = rows.vectorized_filter(lambda chunk: chunk["x"] == 0)
        return ids_of((rows.cache_chunks(tmp_path / cache) if cached else rows).distribute_even(8))

    ids("cache")
    corpus.add(name, 31)
    grown = ids("cache")
    monkeypatch.setenv("DATAPIPES_CACHE", str(tmp_path / "empty"))
    assert grown == ids("fresh")


@pytest.mark.filterwarnings("ignore:.*is written again")
def test_a_new_file_that_widens_a_type_changes_the_old_rows_too(corpus, tmp_path):
    def cached():
        return corpus.rows().vectorized_map(lambda chunk: {"kind": [chunk["id"].dtype.kind] * len(chunk)})

    assert set(column(cached().cache_chunks(tmp_path / "cache"), "kind")) == {"i"}
    (corpus.folder / "z.csv").write_text("id,sequence\n0.5,A\n")
    assert set(column(cached().cache_chunks(tmp_path / "cache"), "kind")) == {"f"}


def test_equal_files_each_give_their_rows(corpus, tmp_path):
    for name in "xyz":
        (corpus.folder / f"{name}.csv").write_bytes((corpus.folder / "m1.csv").read_bytes())
        rows = corpus.rows().vectorized_map(lambda chunk: {"number": chunk.row_numbers})
        odd = rows.vectorized_filter(lambda chunk: chunk["number"] % 7 == 0)
        expected = list(range(0, corpus.rows().count_rows(), 7))
        assert column(odd.cache_chunks(tmp_path / "cache"), "number") == expected
        assert [number for batch in odd.distribute_even(8) for number in batch["number"].tolist()] == expected


def test_a_job_reads_on_from_a_cache_that_another_job_brings_up_to_date(corpus, tmp_path):
    corpus.add_many((f"n{number:04}" for number in range(600)), 1)
    running = corpus.rows().cache_chunks(tmp_path / "cache")
    old = column(running)
    for number in range(4):
        corpus.add(f"o{number}", 1)
        assert corpus.rows().cache_chunks(tmp_path / "cache").prepare()
    assert json.loads((tmp_path / "cache/_manifest.json").read_text())["spare_shards"]
    assert column(running) == old
    corpus.remove("m3")
    assert column(corpus.rows().cache_chunks(tmp_path / "cache")) == in_file_order(corpus)
    assert not json.loads((tmp_path / "cache/_manifest.json").read_text())["spare_shards"]


def test_a_copy_keeps_the_rows_of_old_files(tmp_path, monkeypatch, tiny_blocks):
    def add(number):
        text = "id,sequence\n" + "".join(
            f"{row},{sequence_of(row)}\n" for row in range(300 * number, 300 * number + 300)
        )
        (tmp_path / f"{number}.csv.zst").write_bytes(zstandard.compress(text.encode()))
        return dp.shard_files(tmp_path / "*.zst").batched_parse().chunk_shuffle(window_bytes=2000).distribute_even(50)

    for number in range(3):
        add(number).prepare()
    fetched = set()
    fetch = CsvFormat.fetch
    monkeypatch.setattr(CsvFormat, "fetch", lambda *given: fetched.add(given[1].file.name) or fetch(*given))
    assert sorted(np.concatenate(ids_of(add(3)))) == list(range(1200))
    assert fetched == {"3.csv.zst"}


PACKAGE = """
import time, uuid
from os import environ
from .session import SESSION_ID

STARTED = time.time()
LENGTH = 3


class Cropper:
    def __call__(self, chunk):
        return {"start": [text[:LENGTH] for text in chunk["sequence"]]}

    def publish(self):
        from . import broken

        return SESSION_ID, STARTED, environ.get("TOKEN")
"""
SCRIPT = """
import os, sys, datapipes as dp

sys.path.insert(0, sys.argv[1])
os.environ["JOB"] = str(os.getpid())
import developed

developed.LENGTH = int(sys.argv[2])
cached = dp.shard_files(sys.argv[1] + "/data").batched_parse().vectorized_map(developed.Cropper())
cached.cache_chunks(sys.argv[1] + "/cache").prepare()
"""


def test_a_package_under_development_keeps_its_cache_until_a_setting_changes(corpus, tmp_path):
    (tmp_path / "developed").mkdir()
    (tmp_path / "developed/__init__.py").write_text(PACKAGE)
    (tmp_path / "developed/session.py").write_text("from uuid import uuid4\nSESSION_ID = uuid4().hex")
    (tmp_path / "developed/broken.py").write_text("raise TypeError('another version of protobuf')")
    (tmp_path / "script.py").write_text(SCRIPT)
    shards = []
    for length in (100, 100, 101):
        run(tmp_path / "script.py", tmp_path, length, timeout=60)
        shards.append(set(os.listdir(tmp_path / "cache")))
    assert shards[0] == shards[1] != shards[2]
