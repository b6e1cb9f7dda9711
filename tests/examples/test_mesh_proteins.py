"""FSDP2 and tensor parallelism on CPU ranks, with a resume on another mesh."""

import json

import pytest
import torch

from tests.support import torchrun, write_shards


@pytest.mark.skipif(torch.__version__ < "2.6", reason="FSDP2 needs torch 2.6")
def test_replicas_share_the_rows_and_a_resume_on_another_mesh_gives_the_rest(tmp_path):
    files = write_shards(tmp_path / "data", [500, 300])

    def logs(ranks, tp, steps):
        folder = tmp_path / f"log-{ranks}"
        options = ("--tp", tp, "--steps", steps, "--batch-size", 8, "--checkpoint", tmp_path / "saved")
        torchrun(
            ranks, "examples/mesh_proteins.py", files, *options, "--record", folder, env={"CUDA_VISIBLE_DEVICES": ""}
        )
        return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(ranks)]

    first = logs(4, 2, 20)
    assert first[0] == first[1] != first[2] == first[3]
    later = logs(3, 1, 50)
    assert later[0][0]["loss"] < first[0][0]["loss"]
    steps = [*zip(first[0], first[2], strict=True), *zip(*later, strict=True)]
    ids = [row for step in steps for batch in step for row in batch["ids"]]
    assert sorted(ids[:800]) == list(range(800))
