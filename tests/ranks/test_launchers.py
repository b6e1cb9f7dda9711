"""Launchers other than torchrun."""

import json

import pytest

import datapipes as dp
from datapipes.ranks.topology import reading_threads
from tests.support import run, write_shards


def test_lightnings_own_launcher_has_the_right_length_once_there_is_a_trainer(tmp_path):
    pytest.importorskip("lightning")
    write_shards(tmp_path / "data", [70, 30])
    for name in ("first", "second"):
        (tmp_path / "run").write_text(name)
        run("tests/ranks/lightning_job.py", tmp_path)
        assert dp.open_store(tmp_path / "store").rows_at([0])["run"].tolist() == [name]
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    assert [(own["len"], own["rows"], own["stored"]) for own in ranks] == [(5, 100, 100)] * 2
    assert sorted(ranks[0]["ids"] + ranks[1]["ids"]) == list(range(100))
    assert "Build the Trainer before it" in ranks[1]["before the Trainer"]


@pytest.mark.parametrize("name", ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"])
def test_tasks_with_no_process_group_are_refused_unless_they_say_that_they_are_alone(name, monkeypatch, tmp_path):
    monkeypatch.setenv(name, "4")
    rows = dp.from_table({"id": list(range(8))})
    assert len(rows.distribute_even(2, rank=0, world_size=1)) == 4
    assert dp.write_store(rows, tmp_path / "store", overwrite=True).rows == 8
    with pytest.raises(RuntimeError, match=rf"one of 4 tasks \({name}\).*rank=0, world_size=1"):
        list(rows.distribute_even(2))


def test_ranks_of_lightnings_launcher_share_the_cores(monkeypatch):
    monkeypatch.setattr("datapipes.ranks.topology.cores", lambda: 8)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setenv("NODE_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "16")
    assert reading_threads(0) == 2
