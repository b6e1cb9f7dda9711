"""From any of Lightning's checkpoints, a resumed run trains on each remaining row once, and then on whole epochs."""

import re

import pytest
import torch
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from tests.growth.corpus import Corpus
from tests.loader.loaders import flat

lightning = pytest.importorskip("lightning")
pytestmark = pytest.mark.filterwarnings("ignore")

ROWS, EPOCHS = 48, 3
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Model(lightning.LightningModule):
    def __init__(self, fail_at=None, stop_at=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen, self.validations, self.fail_at, self.stop_at = [], 0, fail_at, stop_at

    def training_step(self, batch):
        if self.global_step == self.fail_at:
            raise MemoryError
        self.seen.append((self.current_epoch, batch["id"].tolist()))
        self.trainer.should_stop |= self.global_step + 1 == self.stop_at
        return self.weight.sum()

    def validation_step(self, batch):
        self.validations += 1

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def rows_of(self, epoch):
        return flat(ids for own, ids in self.seen if own == epoch)


class ScheduledModel(Model):
    """It makes Lightning set up the loader before the checkpoint is restored."""

    def configure_optimizers(self):
        self.planned_steps = self.trainer.estimated_stepping_batches
        assert isinstance(self.trainer.train_dataloader, dp.Loader)
        return super().configure_optimizers()


def pipe_of(kind, batch_size=8, **options):
    records = [{"id": row} for row in range(ROWS)]
    rows = dp.from_table(records).chunk_shuffle() if kind == "indexed" else IterableWrapper(records).shuffle()
    return rows.distribute_even(batch_size, **options)


def fit(model, pipe, callbacks=(), resume=None, validate=False, **options):
    options = {"max_epochs": EPOCHS, "enable_checkpointing": bool(callbacks), "num_sanity_val_steps": 0, **options}
    trainer = lightning.Trainer(callbacks=list(callbacks), **QUIET, **options)
    valid = dp.Loader(dp.from_table({"id": [0]}).distribute_even(1)) if validate else None
    trainer.fit(model, dp.Loader(pipe), valid, ckpt_path=resume)
    return trainer


def interrupted(how, kind, step, folder):
    """A model that has trained for so many steps, and its checkpoint."""
    callbacks = lightning.pytorch.callbacks
    every = step if how == "by step" else None
    saver = callbacks.ModelCheckpoint(folder, "saved", every_n_train_steps=every, enable_version_counter=False)
    model = Model(fail_at=step if how == "error" else None, stop_at=step if how == "should_stop" else None)
    if how == "error":
        with pytest.raises(MemoryError):
            fit(model, pipe_of(kind), [callbacks.OnExceptionCheckpoint(folder, "saved")])
    elif how == "after fit":
        fit(model, pipe_of(kind), max_steps=step).save_checkpoint(folder / "saved.ckpt")
    else:
        fit(model, pipe_of(kind), [saver], max_steps=-1 if how == "should_stop" else step)
    return model, folder / "saved.ckpt"


@pytest.mark.parametrize("max_steps", [-1, 100])
@pytest.mark.parametrize("step", [5, 6, 8], ids=["before the last batch", "after an epoch", "in the second"])
@pytest.mark.parametrize("how", ["by step", "max_steps", "should_stop", "error", "after fit"])
@pytest.mark.parametrize("kind", ["indexed", "stream"])
@pytest.mark.long_grid
def test_a_resumed_run_takes_the_batches_of_an_unbroken_one(kind, how, step, max_steps, tmp_path):
    loader = dp.Loader(pipe_of(kind))
    unbroken = [(epoch, batch["id"].tolist()) for epoch in range(EPOCHS) for batch in loader]
    first, checkpoint = interrupted(how, kind, step, tmp_path)
    fit(second := Model(), pipe_of(kind), resume=checkpoint, max_steps=max_steps)
    assert first.seen + second.seen == unbroken


@pytest.mark.parametrize("step", [2, 6, 8])
@pytest.mark.parametrize("how", ["by step", "after fit"])
@pytest.mark.parametrize("kind", ["indexed", "stream"])
@pytest.mark.long_grid
def test_a_model_that_asks_for_the_number_of_steps_resumes_with_the_same_batches(kind, how, step, tmp_path):
    fit(unbroken := ScheduledModel(), pipe_of(kind))
    first, checkpoint = interrupted(how, kind, step, tmp_path)
    fit(second := ScheduledModel(), pipe_of(kind), resume=checkpoint)
    assert first.seen + second.seen == unbroken.seen
    assert second.planned_steps == unbroken.planned_steps


@pytest.mark.parametrize(("batch_size", "ranks"), [(3, 1), (20, 1), (48, 1), (8, 2), (2, 3)])
@pytest.mark.parametrize("how", ["by step", "max_steps"])
def test_on_another_topology_each_epoch_is_whole_and_ends_with_a_validation(how, batch_size, ranks, tmp_path):
    first, checkpoint = interrupted(how, "indexed", 2, tmp_path)
    later = [Model() for _ in range(ranks)]
    for rank, model in enumerate(later):
        fit(model, pipe_of("indexed", batch_size, rank=rank, world_size=ranks), resume=checkpoint, validate=True)
        assert model.validations == EPOCHS
    for epoch in range(EPOCHS):
        assert sorted(flat(model.rows_of(epoch) for model in (first, *later))) == list(range(ROWS))


def test_a_limit_on_the_batches_still_ends_a_restored_epoch(tmp_path):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1)
    fit(whole := Model(), pipe_of("indexed"), [saver], limit_train_batches=4)
    for step in (2, 4):
        fit(resumed := Model(), pipe_of("indexed"), resume=tmp_path / f"step={step}.ckpt", limit_train_batches=4)
        assert resumed.seen == whole.seen[step:]


def grown(corpus, *names, split=False):
    rows = corpus.add_many(names, 24).rows()
    return (rows.split_rows([0.9, 0.1], by=None)[0] if split else rows).chunk_shuffle().distribute_even(8)


def checkpoint_at(step, pipe, folder, how="by step"):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "saved", every_n_train_steps=step)
    trainer = fit(model := Model(), pipe, [saver], max_steps=step)
    if how == "after fit":
        trainer.save_checkpoint(folder / "saved.ckpt")
    return model, folder / "saved.ckpt"


@pytest.mark.parametrize("how", ["by step", "after fit"])
@pytest.mark.parametrize("step", [2, 6])
def test_after_files_were_added_the_epoch_ends_on_the_old_ones_and_the_next_are_whole(step, how, tmp_path):
    corpus = Corpus(tmp_path / "data")
    first, checkpoint = checkpoint_at(step, grown(corpus, "a", "c"), tmp_path, how)
    fit(second := Model(), grown(corpus, "b"), resume=checkpoint)
    assert sorted(first.rows_of(0) + second.rows_of(0)) == list(range(48))
    assert sorted(second.rows_of(1)) == sorted(second.rows_of(2)) == list(range(72))


def test_after_a_fit_the_length_is_that_of_the_loaders_own_epoch(tmp_path):
    corpus = Corpus(tmp_path / "data")
    _, checkpoint = checkpoint_at(2, grown(corpus, "a", "c"), tmp_path)
    trainer = fit(Model(), grown(corpus, "b"), resume=checkpoint, max_steps=4)
    assert trainer.num_training_batches == 9
    assert len(trainer.train_dataloader) == 6  # the restored epoch ends on the old files


@pytest.mark.parametrize("how", ["by step", "after fit"])
@pytest.mark.parametrize("split", [False, True])
def test_a_state_that_cannot_go_on_is_refused_with_a_cure_that_works(split, how, tmp_path):
    corpus = Corpus(tmp_path / "data")
    pipe = grown(corpus, "a", "c", split=split)
    _, checkpoint = checkpoint_at(len(pipe) if split else 2, pipe, tmp_path, how)
    corpus.remove("a")
    with pytest.raises(dp.DataError, match=r"call loader.set_epoch\(\d\) before trainer.fit") as refusal:
        fit(Model(), grown(corpus, "b", split=split), resume=checkpoint)
    pipe = grown(corpus, split=split)
    rows = sorted(flat(batch["id"].tolist() for batch in pipe))
    pipe.set_epoch(int(re.search(r"set_epoch\((\d)", str(refusal.value))[1]))
    fit(second := Model(), pipe, resume=checkpoint)
    assert not second.rows_of(0) and sorted(second.rows_of(1)) == sorted(second.rows_of(2)) == rows


@pytest.mark.parametrize("how", ["by step", "after fit"])
@pytest.mark.parametrize("step", [2, 4])
def test_the_sources_of_a_mixture_carry_on_under_new_weights(step, how, tmp_path):
    def pipe(weights):
        sources = [dp.from_table({"id": range(first, first + 100)}) for first in (0, 100)]
        return dp.mix(sources, weights, epoch_rows=32).chunk_shuffle().distribute_even(8)

    first, checkpoint = checkpoint_at(step, pipe([3, 1]), tmp_path, how)
    fit(second := Model(), pipe([1, 3]), resume=checkpoint)
    assert len({row for _, ids in first.seen + second.seen for row in ids}) == 96
    assert sum(row >= 100 for _, ids in second.seen for row in ids) == 6 * (12 - step)
