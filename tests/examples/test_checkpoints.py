"""The example under torchrun, killed in mid-epoch and started again."""

import json
import shutil
import signal
from types import SimpleNamespace

import pytest
import torch

from tests.support import torchrun, write_shards

COUNTS = [150, 3, 90, 58]
STEPS = 13  # of an epoch: 301 rows on 3 ranks in batches of 8
SAVED, KILLED = STEPS + 4, STEPS + 6  # in the second epoch of three, so two steps are lost and must come again


def rows_of(steps):
    return sorted(tuple(row) for step in steps for batch in step for row in batch)


def test_a_killed_job_ends_with_the_same_weights_and_on_fewer_ranks_sees_each_remaining_row_once(
    tmp_path, tmp_path_factory
):
    files = write_shards(tmp_path / "data", COUNTS)
    env = {"TMPDIR": str(tmp_path_factory.mktemp("t")), "CUDA_VISIBLE_DEVICES": ""}  # a killed job cleans nothing up

    def launch(name, ranks, kill_at=0, checkpoint=None):
        folder = tmp_path / name
        folder.mkdir()
        path = folder / "run.pt"
        if checkpoint:
            shutil.copy(checkpoint, path)
        options = ("--workers", 1, "--batch-size", 8, "--epochs", 3, "--checkpoint", path, "--checkpoint-every", 4)
        process = torchrun(
            ranks, "tests/examples/watched.py", folder, kill_at, files, *options, check=not kill_at, env=env
        )
        assert process.returncode == (-signal.SIGKILL if kill_at else 0), process.stderr
        logs = [(folder / f"rank-{rank}.jsonl").read_text().splitlines() for rank in range(ranks)]
        steps = [list(map(json.loads, step)) for step in zip(*logs, strict=True)]  # [step][rank][row]; ranks are even
        return SimpleNamespace(steps=steps, path=path, saved=torch.load(path, weights_only=True))

    unbroken = launch("unbroken", 3)
    every_row = rows_of(unbroken.steps[:STEPS])
    assert len(set(every_row)) == len(every_row) == sum(COUNTS)

    killed = launch("killed", 3, kill_at=KILLED)
    assert killed.steps == unbroken.steps[:KILLED]
    with pytest.raises(AssertionError):
        torch.testing.assert_close(killed.saved["model"], unbroken.saved["model"])

    same = launch("same", 3, checkpoint=killed.path)
    assert same.steps == unbroken.steps[SAVED:]
    torch.testing.assert_close(same.saved["model"], unbroken.saved["model"], rtol=0, atol=0)

    fewer = launch("fewer", 2, checkpoint=killed.path)
    rest, whole = 13, 19  # steps of 16 rows, for the 205 rows that remain and for all 301
    assert rows_of(killed.steps[STEPS:SAVED] + fewer.steps[:rest]) == every_row
    assert rows_of(fewer.steps[rest : rest + whole]) == every_row
    assert len(fewer.steps) == rest + 2 * whole  # with the evaluation
    assert same.saved["loader"]["epoch"] == fewer.saved["loader"]["epoch"] == 3
