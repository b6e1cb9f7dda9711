"""The cache folder keeps to its limit, and drops what was least used, but nothing that a running job needs."""

import gc
import gzip
import json
import os
import subprocess
import time

import pytest

from datapipes.cli.main import main
from tests.growth.corpus import Corpus
from tests.support import ROOT, sequence_of
from tests.warm import warm_python

ROWS = 4000  # whose lengths take 32 kB


@pytest.fixture
def command(capsys):
    def call(*arguments):
        gc.collect()
        assert not main(["cache", "--json", *arguments])
        return json.loads(capsys.readouterr().out)

    return call


def bucketed(corpus):
    pipe = corpus.rows().bucket_by_length("sequence", batch_size=8).distribute_even()
    assert pipe.prepare()
    return pipe


def name_of(entry):
    return os.path.basename(os.path.dirname(entry["data_set"] or ""))


@pytest.fixture
def corpora(tmp_path):
    return {name: Corpus(tmp_path / name, ROWS * n).add_many("xy", ROWS // 2) for n, name in enumerate("abcd")}


def test_the_least_used_data_set_makes_room(corpora, command, monkeypatch, own_cache):
    monkeypatch.setenv("DATAPIPES_CACHE_BYTES", "135 kB")
    for name in "abcad":
        bucketed(corpora[name])
        gc.collect()
        time.sleep(0.02)
    listing = command()
    sizes = {name_of(one): one["bytes"] for one in listing["data_sets"]}
    assert [name for name in "abcd" if sizes.get(name, 0) > 8 * ROWS] == ["a", "c", "d"]
    assert sum(path.stat().st_size for path in own_cache.rglob("*") if path.is_file()) <= listing["limit"] == 135_000


def test_a_pipe_of_this_process_keeps_what_it_needs_until_it_is_dropped(corpora, command):
    pipe = bucketed(corpora["a"])
    bucketed(corpora["b"])
    before = command()
    assert sorted(map(name_of, before["data_sets"])) == ["a", "b"]
    after = command("--prune", "0")
    assert [(one["data_set"], one["in_use"]) for one in after["data_sets"]] == [(f"{corpora['a'].folder}/", True)]
    assert after["bytes"] > 8 * ROWS and after["bytes"] + after["freed"] == before["bytes"]
    del pipe
    assert command("--prune", "0")["bytes"] == 0


JOB = """
import sys, datapipes as dp

pipe = dp.shard_files(sys.argv[1]).batched_parse().chunk_shuffle(window_bytes=1 << 20).distribute_even(8)
print(pipe.prepare(), flush=True)
input()
"""


def test_the_points_and_copies_of_another_process_stay_until_it_is_killed(tmp_path, command, own_cache):
    text = "id,sequence\n" + "".join(f"{row},{sequence_of(row % 5000)}\n" for row in range(100_000))
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(text.encode(), 1))
    (tmp_path / "job.py").write_text(JOB)
    arguments = [warm_python(), tmp_path / "job.py", tmp_path / "rows.csv.gz"]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as job:
        try:
            assert job.stdout.readline() == "True\n"
            assert list(own_cache.glob("*/??/*/*"))
            listing = command("--prune", "0")
            assert listing["bytes"] > 20_000 and not listing["freed"]
        finally:
            job.kill()
    deadline = time.monotonic() + 20
    while command("--prune", "0")["bytes"]:
        assert time.monotonic() < deadline


def test_pruning_removes_what_earlier_releases_left_and_no_file_of_the_user(command, own_cache, capsys):
    ours = own_cache / "v3" / "ab" / ("ab" * 12)
    theirs = [own_cache / "notes.txt", own_cache / "v3" / "model.pt", own_cache / "v3" / "ab" / "cd"]
    for path in (ours, *theirs):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(2000))
    assert not main(["cache", "--prune", "2kB"])
    assert "(other)" in capsys.readouterr().out
    assert command("--prune", "1KiB")["freed"] == 2000
    assert all(path.exists() for path in theirs) and not ours.exists()
    assert main(["cache", "--prune", "much"]) == 2
