"""Lightning and Accelerate on two real ranks. This file is also the script that torchrun starts, once for each."""

import io
import json
import os
import re
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import pytest
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader

import datapipes as dp
from tests.support import ids_of, torchrun, write_shards

ROWS, STEPS, EPOCHS = 500, 4, 3  # the examples take 64 rows a step on each rank
STOPS = (2, 4, 6)  # within the first epoch, at its last batch, and within the second


def watch(seen, function, *args, **options):
    """The ids of each step of a run, and what it printed."""
    seen.clear()
    with redirect_stdout(io.StringIO()) as text, redirect_stderr(text):
        function(*args, **options)
    dist.barrier()
    return {"ids": list(seen), "text": text.getvalue()}


def run_example(example, seen, files, suffix, *flags):
    argv = [files, "--classes=7", f"--epochs={EPOCHS}", "--checkpoint-every=2", *flags]
    runs = {"whole": watch(seen, example.main, [*argv, "--checkpoints=whole"])}
    for stop in STOPS:
        runs[f"from {stop}"] = watch(seen, example.main, [*argv, f"--resume=whole/step={stop}{suffix}"])
    return runs


def run_lightning(files):
    import lightning as L
    from lightning.pytorch.callbacks import ModelCheckpoint

    from examples import lightning_proteins as example

    seen = []
    example.Classifier.on_train_batch_start = lambda _, batch, index: seen.append(batch["id"].tolist())
    runs = run_example(example, seen, files, ".ckpt", "--devices=2", "--accelerator=cpu")

    class Validated(example.Classifier):
        def validation_step(self, batch):
            return None

    def fit(name, resume=None, validate=False, saver=None, **options):
        saver = ModelCheckpoint(name, "{step}", save_top_k=-1, **saver or {})
        options = {"max_epochs": EPOCHS, **options}
        trainer = L.Trainer(accelerator="cpu", devices=2, logger=False, callbacks=[saver], **options)
        model, valid = (Validated(7), example.make_loader(files, 0)) if validate else (example.Classifier(7), None)
        trainer.fit(model, example.make_loader(files, 0), valid, ckpt_path=resume and f"{name}/step={resume}.ckpt")

    for name, stop, options in [
        ("epoch end", STEPS, {}),
        ("validation end", STEPS, {"validate": True, "saver": {"save_on_train_epoch_end": False}}),
        ("mid-epoch validation", 6, {"validate": True, "val_check_interval": 2}),
        (
            "counted in steps",
            STEPS,
            {"max_epochs": -1, "max_steps": EPOCHS * STEPS, "saver": {"every_n_train_steps": 2}},
        ),
    ]:
        whole = watch(seen, fit, name, **options)["ids"]
        runs[name] = {**watch(seen, fit, name, stop, **options), "stop": stop, "whole": whole}

    def varying():
        rows = dp.shard_files(files).batched_parse_csv().vectorized_map(dp.encode_chars("sequence", "AC"))
        buckets = (
            dp.mix([rows], epoch_rows=90).chunk_shuffle().bucket_by_length("sequence", num_buckets=8, batch_size=11)
        )
        return dp.Loader(buckets.distribute_even())

    def fit_varying(resume=None, **options):
        saver = ModelCheckpoint("varying", "{epoch}", save_top_k=-1)
        trainer = L.Trainer(accelerator="cpu", devices=2, logger=False, callbacks=[saver], max_epochs=5, **options)
        trainer.fit(example.Classifier(7), varying(), ckpt_path=resume)

    with pytest.raises(ValueError, match="reload_dataloaders_every_n_epochs=1"):
        fit_varying()
    loader = varying()
    runs["varying"] = {
        "epochs": [ids_of(loader) for _ in range(5)],
        "whole": watch(seen, fit_varying, reload_dataloaders_every_n_epochs=1)["ids"],
        "from": [
            watch(seen, fit_varying, f"varying/epoch={n}.ckpt", reload_dataloaders_every_n_epochs=1)["ids"]
            for n in range(4)
        ],
    }
    return runs


def run_accelerate(files):
    from accelerate import Accelerator

    from examples import accelerate_proteins as example

    seen, loss_of = [], example.loss_of
    example.loss_of = lambda model, batch: seen.append(batch["id"].tolist()) or loss_of(model, batch)
    runs = run_example(example, seen, files, "", "--cpu")

    accelerator, rows = Accelerator(cpu=True), dp.shard_files(files).batched_parse_csv().chunk_shuffle(seed=0)
    loader = example.make_loader(files)
    runs["left alone"] = accelerator.prepare(loader) is loader
    runs["refusals"] = []
    for workers, dispatch in product((0, 1), (False, None)):
        accelerator.dataloader_config.dispatch_batches = dispatch
        size = 1 if dispatch is False else None  # without dispatch, Accelerate itself fails on batch_size=None
        stock = accelerator.prepare(DataLoader(rows.distribute_even(batch_size=64), size, num_workers=workers))
        with pytest.raises(ValueError) as refusal:
            list(stock)
        runs["refusals"].append(str(refusal.value))

    for shape in ((1, 2), (2, 1)):
        data = init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp"))["dp"]
        pipe = rows.distribute_even(batch_size=64, rank=data.get_local_rank(), world_size=data.size())
        runs[f"{shape[0]} replicas"] = ids_of(dp.Loader(pipe))
    return runs


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """Gives each rank's results for a framework."""
    results = {}

    def results_of(framework):
        if find_spec(framework) is None:
            pytest.skip(f"{framework} is not installed")
        if framework not in results:
            results[framework] = None
            folder = tmp_path_factory.mktemp(framework)
            files = write_shards(folder / "proteins", [300, 3, ROWS - 303])
            env = {"DATAPIPES_CACHE": str(folder / "cache")}
            torchrun(2, "-m", "tests.examples.test_trainers", framework, files, cwd=folder, env=env)
            results[framework] = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
        assert results[framework], "the launch failed in an earlier test"
        return results[framework]

    return results_of


@pytest.fixture(params=["lightning", "accelerate"])
def ranks(request, launch):
    return launch(request.param)


def epochs_of(steps_by_rank):
    assert [len(steps) for steps in steps_by_rank] == [EPOCHS * STEPS] * 2
    starts = range(0, EPOCHS * STEPS, STEPS)
    return [[row for steps in steps_by_rank for step in steps[at : at + STEPS] for row in step] for at in starts]


def test_each_epoch_has_every_row_once_in_a_new_order(ranks):
    epochs = epochs_of([rank["whole"]["ids"] for rank in ranks])
    assert [sorted(epoch) for epoch in epochs] == [list(range(ROWS))] * EPOCHS
    assert len(set(map(tuple, epochs))) == EPOCHS


@pytest.mark.parametrize("stop", STOPS)
@pytest.mark.long_grid
def test_a_resumed_run_takes_the_remaining_batches(ranks, stop):
    for rank in ranks:
        assert rank[f"from {stop}"]["ids"] == rank["whole"]["ids"][stop:]


@pytest.mark.parametrize("run", ["whole", "from 2"])
def test_the_progress_bar_ends_at_the_length_of_an_epoch(ranks, run):
    counts = re.findall(r"Epoch 0: .*?(\d+)/(\d+) \[", ranks[0][run]["text"])
    assert {int(total) for _, total in counts} == {STEPS}
    assert max(int(done) for done, _ in counts) == STEPS


@pytest.mark.parametrize("kind", ["epoch end", "validation end", "mid-epoch validation", "counted in steps"])
def test_lightning_resumes_from_each_kind_of_checkpoint(launch, kind):
    for rank in launch("lightning"):
        assert len(rank[kind]["whole"]) == EPOCHS * STEPS
        assert rank[kind]["ids"] == rank[kind]["whole"][rank[kind]["stop"] :]


def test_lightning_cuts_no_epoch_short_whose_steps_vary(launch):
    for rank in launch("lightning"):
        epochs = rank["varying"]["epochs"]
        assert max(map(len, epochs)) > len(epochs[0])
        for first, steps in enumerate([rank["varying"]["whole"], *rank["varying"]["from"]]):
            assert steps == [batch for epoch in epochs[first:] for batch in epoch]


def test_accelerate_never_shards_a_second_time(launch):
    for rank in launch("accelerate"):
        assert rank["left alone"]
        assert ["Accelerate shards" in message for message in rank["refusals"]] == [True] * 4


def test_ranks_of_one_replica_get_the_same_batches(launch):
    first, second = launch("accelerate")
    assert first["1 replicas"] == second["1 replicas"]
    for batches in (first["1 replicas"], first["2 replicas"] + second["2 replicas"]):
        assert sorted(row for batch in batches for row in batch) == list(range(ROWS))


if __name__ == "__main__":
    found = {"lightning": run_lightning, "accelerate": run_accelerate}[sys.argv[1]](sys.argv[2])
    Path(f"{os.environ['RANK']}.json").write_text(json.dumps(found))
    dist.barrier()
    dist.destroy_process_group()
