"""`dp.TrainerMixin` under the real Trainer. Expected results come from the model, called on one row at a time."""

import json

import numpy as np
import pytest
import torch

import datapipes as dp
from datapipes.integrations.transformers.trl import with_labels
from tests.loader.loaders import flat
from tests.support import ALPHABET, run, sequence_of, torchrun, write_shards

transformers = pytest.importorskip("transformers")
from tests.loader.transformers_job import SIZES, Classifier, Trainer, arguments, classifier, language_model, rows  # noqa: E402

ROWS = 37
IDS = [torch.tensor([[ALPHABET.index(letter) + 1 for letter in sequence_of(row)]]) for row in range(ROWS)]


@pytest.fixture
def paths(tmp_path):
    return write_shards(tmp_path / "data", [30, ROWS - 30])


def classified(model):
    """The logits of each row, and the mean loss."""
    with torch.no_grad():
        logits = torch.cat([model.eval()(ids, torch.ones_like(ids)).logits for ids in IDS])
    return logits.numpy(), torch.nn.functional.cross_entropy(logits, torch.arange(ROWS) % 7).item()


def weights(model):
    return torch.cat([each.detach().flatten() for each in model.parameters()])


SINKS = {
    "plain": lambda pipe: pipe.distribute_even(8),
    "shuffled and cut": lambda pipe: pipe.chunk_shuffle(1).distribute_even(8, uneven="drop"),
    "padded": lambda pipe: pipe.distribute_even(8, uneven="pad").map(lambda batch: batch | {"id": batch["row_mask"]}),
    "buckets": lambda pipe: pipe.bucket_by_length("input_ids", num_buckets=3, max_tokens=120).distribute_even(),
    "budget": lambda pipe: pipe.batch_by_budget({"input_ids": 300}).distribute_even(virtual_ranks=4),
    "stream": lambda pipe: pipe.map(lambda chunk: chunk).distribute_even(8),
}


@pytest.mark.filterwarnings("ignore:.*hides the index")
@pytest.mark.parametrize(("sink", "workers"), [*((name, 0) for name in SINKS), ("plain", 2), ("stream", 2)])
def test_predict_and_evaluate_have_each_row_once_in_the_sources_order(sink, workers, paths, tmp_path):
    model, pipe = classifier(), SINKS[sink](rows(paths))
    args = arguments(tmp_path, dataloader_num_workers=workers, include_for_metrics=["inputs", "loss"])

    def metrics(found):
        return {"rows": len(found.losses), "first": found.inputs[:, 0].tolist()}

    trainer, (logits, loss) = Trainer(model, args, eval_dataset={"a": pipe}, compute_metrics=metrics), classified(model)
    predicted = trainer.predict(pipe)
    np.testing.assert_allclose(predicted.predictions, logits, atol=1e-4)
    assert predicted.label_ids.tolist() == [row % 7 for row in range(ROWS)]
    found = trainer.evaluate()
    assert (found["eval_a_loss"], found["eval_a_rows"]) == (pytest.approx(loss, abs=1e-5), ROWS)
    assert found["eval_a_first"] == [ids[0, 0].item() for ids in IDS]


def test_predictions_of_a_mix_go_source_by_source_and_keep_the_order_of_pieces(tmp_path):
    def source(first):
        pieces = [[3 * row + first, 3 * row + 1 + first, 3 * row + 2 + first] for row in range(7)]
        table = dp.from_table({"label": pieces, "input_ids": [[1] * (row + 1) for row in range(7)]})
        return table.explode("label")

    model = Classifier(transformers.BertConfig(num_labels=42, hidden_size=12, num_hidden_layers=0, vocab_size=2))
    trainer = Trainer(model, arguments(tmp_path, dataloader_num_workers=2))
    mixed = dp.mix([source(0), source(21)])
    budgeted = mixed.chunk_shuffle().batch_by_budget({"input_ids": 12}).distribute_even()
    for pipe in (mixed.distribute_even(4), mixed.chunk_shuffle().distribute_even(4), budgeted):
        assert trainer.predict(pipe).label_ids.tolist() == list(range(42))


def test_padding_is_neither_scored_nor_attended_to(tmp_path):
    ids = [own[0].tolist() for own in IDS]
    columns = {"input_ids": ids, "attention_mask": [[1] * len(own) for own in ids], "label": ids}
    model = transformers.BertForTokenClassification(transformers.BertConfig(num_labels=24, **SIZES))
    trainer, table = Trainer(model, arguments(tmp_path)), dp.from_table(columns)
    alone, padded = (trainer.evaluate(table.distribute_even(size, pad_value=1))["eval_loss"] for size in (1, 16))
    assert padded == pytest.approx(alone, abs=1e-5)


def test_a_cache_does_not_let_attention_cross_rows(paths, tmp_path):
    pipe = rows(paths).distribute_even(8, collate=dp.collate_causal_lm("input_ids"))
    without, cached = (Trainer(language_model(), arguments(tmp_path, use_cache=on)) for on in (False, True))
    assert cached.evaluate(pipe)["eval_loss"] == pytest.approx(without.evaluate(pipe)["eval_loss"])


@pytest.mark.parametrize("collate", [None, dp.collate_causal_lm("input_ids")], ids=["padded", "unpadded"])
def test_a_language_models_loss_is_a_mean_over_all_tokens_and_its_predictions_are_by_row(collate, paths, tmp_path):
    model = language_model()
    with torch.no_grad():
        logits = [model(ids).logits[0] for ids in IDS]
    pairs, loss_of = zip(logits, IDS, strict=True), torch.nn.CrossEntropyLoss(reduction="none")
    losses = torch.cat([loss_of(own[:-1], ids[0, 1:]) for own, ids in pairs])
    pipe = rows(paths).vectorized_map(lambda chunk: {"labels": chunk.arrow("input_ids")})
    predicted = Trainer(model, arguments(tmp_path)).predict(pipe.chunk_shuffle().distribute_even(5, collate=collate))
    assert predicted.metrics["test_loss"] == pytest.approx(losses.mean().item(), abs=1e-4)
    for own, found, labels in zip(logits, predicted.predictions, predicted.label_ids, strict=True):
        np.testing.assert_allclose(found[: len(own)], own, atol=1e-3)
        assert (labels[len(own) :] == -100).all()


def test_packs_are_predicted_pack_by_pack(paths, tmp_path):
    packs = rows(paths).vectorized_map(lambda _: {}, drop=["id", "sequence", "label"]).pack_sequences("input_ids", 64)
    trainer = Trainer(language_model(), arguments(tmp_path), preprocess_logits_for_metrics=lambda x, _: x.argmax(-1))
    predicted = trainer.predict(packs.distribute_even(3, collate=dp.collate_causal_lm("input_ids")))
    assert predicted.predictions.shape == (packs.count_rows(), 64)
    assert (predicted.label_ids != -100).sum() == sum(ids.numel() - 1 for ids in IDS)


def trained(pipe, folder, checkpoint=None, **options):
    trainer = Trainer(classifier(), arguments(folder, **options), train_dataset=pipe, eval_dataset=pipe)
    trainer.train(resume_from_checkpoint=checkpoint and str(folder / f"checkpoint-{checkpoint}"))
    return trainer


def test_each_epoch_has_each_row_once_and_a_resume_from_any_checkpoint_changes_nothing(paths, tmp_path):
    pipe = rows(paths).chunk_shuffle().distribute_even(8)
    options = {"num_train_epochs": 2, "gradient_accumulation_steps": 2, "save_steps": 1, "eval_strategy": "epoch"}
    whole = trained(pipe, tmp_path, **options)
    assert sorted(flat(whole.seen[:5])) == sorted(flat(whole.seen[5:])) == list(range(ROWS))
    assert whole.seen[:5] != whole.seen[5:] and whole.state.global_step == 6
    for checkpoint, batches in ((1, 2), (3, 5), (5, 9)):
        resumed = trained(pipe, tmp_path, checkpoint, **options)
        assert resumed.seen == whole.seen[batches:] and torch.equal(weights(resumed.model), weights(whole.model))


def test_a_resume_maps_no_row_again_that_lies_in_an_earlier_window(tmp_path, tiny_blocks):
    mapped = []
    pipe = rows(write_shards(tmp_path / "data", [400])).vectorized_map(lambda chunk: mapped.extend(chunk["id"]) or {})
    pipe = pipe.chunk_shuffle(window_bytes=1000).distribute_even(20)
    trained(pipe, tmp_path, num_train_epochs=1, save_steps=15)
    mapped.clear()
    assert 100 == len(flat(trained(pipe, tmp_path, 15, num_train_epochs=1).seen)) <= len(mapped) < 160


def test_steps_that_vary_by_epoch_run_on_across_epochs_and_resume(paths, tmp_path):
    sampled = rows(paths).sample_rows(one_per="label").chunk_shuffle()
    pipe = sampled.batch_by_budget({"input_ids": 60}).distribute_even()
    for options in ({}, {"max_steps": 5, "save_strategy": "epoch"}):
        with pytest.raises(ValueError, match=r"vary by epoch.* set max_steps"):
            trained(pipe, tmp_path, **options)
    options = {"max_steps": 8, "gradient_accumulation_steps": 2, "save_steps": 5}
    whole, resumed = trained(pipe, tmp_path, **options), trained(pipe, tmp_path, 5, **options)
    pipe.set_epoch(0)
    assert whole.seen == [batch["id"].tolist() for batch in dp.Loader(pipe).steps(16)]
    assert resumed.seen == whole.seen[10:] and torch.equal(weights(resumed.model), weights(whole.model))


def test_another_batch_size_finishes_the_epoch_if_the_updates_stay_or_the_run_is_counted_in_steps(paths, tmp_path):
    shuffled = rows(paths).chunk_shuffle()
    first = trained(shuffled.distribute_even(8), tmp_path, num_train_epochs=1, save_steps=2).seen[:2]
    halves = trained(shuffled.distribute_even(4), tmp_path, 2, num_train_epochs=1, gradient_accumulation_steps=2)
    assert sorted(flat(first + halves.seen)) == list(range(ROWS))
    with pytest.raises(ValueError, match=r"another number of updates.* Or keep ranks"):
        trained(shuffled.distribute_even(3), tmp_path, 2, num_train_epochs=1)
    in_steps = trained(shuffled.distribute_even(3), tmp_path, 2, max_steps=9)
    assert sorted(flat(first + in_steps.seen)) == list(range(ROWS))


def test_added_files_go_on_in_a_run_of_steps_and_other_data_without_the_state(paths, tmp_path):
    def pipe():
        return rows(paths).chunk_shuffle().distribute_even(8)

    first = trained(pipe(), tmp_path, num_train_epochs=1, save_steps=2).seen[:2]
    (tmp_path / "data/part-2.csv").write_text(
        f"id,sequence,label\n{ROWS},ACD,1\n" + "".join(f"{ROWS + n},A,0\n" for n in range(1, 11))
    )
    with pytest.raises(ValueError, match="set max_steps"):
        trained(pipe(), tmp_path, 2, num_train_epochs=2)
    later = trained(pipe(), tmp_path, 2, max_steps=11).seen
    assert sorted(flat(first + later[:3])) == list(range(ROWS))
    assert sorted(flat(later[3:])) == list(range(ROWS + 11))
    (tmp_path / "data/part-0.csv").unlink()
    with pytest.raises(dp.DataError, match="set ignore_data_skip=True"):
        trained(pipe(), tmp_path, 2, max_steps=5)
    assert sorted(flat(trained(pipe(), tmp_path, 2, max_steps=5, ignore_data_skip=True).seen)) == list(
        range(30, ROWS + 11)
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.filterwarnings("ignore:.*hides the index")
def test_each_run_without_a_checkpoint_starts_at_epoch_0_even_on_a_used_pipe(stream, paths, tmp_path):
    def new_pipe():
        shuffled = rows(paths).chunk_shuffle()
        return (shuffled.map(lambda chunk: chunk) if stream else shuffled).distribute_even(8)

    expected, pipe = [batch["id"].tolist() for batch in dp.Loader(new_pipe()).steps(7)], new_pipe()
    pipe.set_epoch(3)
    next(iter(dp.Loader(pipe)))
    assert [trained(pipe, tmp_path, max_steps=7, save_strategy="no").seen for _ in range(2)] == [expected] * 2


@pytest.mark.parametrize("event", ["on_step_begin", "on_substep_end", "on_optimizer_step", "on_step_end"])
@pytest.mark.parametrize("updates", [1, 3])  # within an epoch, and after one
@pytest.mark.long_grid
def test_a_checkpoint_on_sigterm_resumes_at_the_first_batch_not_learnt(event, updates, paths, tmp_path, monkeypatch):
    def request(self, args, state, control, **_):
        if state.global_step == updates and not requests:
            requests.append(event)
            saver.jit_manager.is_checkpoint_requested = True  # as its timer does, three seconds after the signal

    monkeypatch.setattr("signal.signal", lambda *_: None)
    pipe, requests = rows(paths).chunk_shuffle().distribute_even(8), []
    options = {"num_train_epochs": 2, "gradient_accumulation_steps": 2, "save_strategy": "no"}
    callback = type("Request", (transformers.TrainerCallback,), {event: request})
    first = Trainer(classifier(), arguments(tmp_path, enable_jit_checkpoint=True, **options), train_dataset=pipe)
    (saver,) = (each for each in first.callback_handler.callbacks if hasattr(each, "jit_manager"))
    first.callback_handler.callbacks.insert(0, callback())
    first.train()
    (saved,) = (int(path.name.split("-")[1]) for path in tmp_path.glob("checkpoint-*"))
    learnt = [0, 2, 4, 5, 7][saved]
    assert (
        first.seen[:learnt] + trained(pipe, tmp_path, saved, **options).seen == trained(pipe, tmp_path, **options).seen
    )


@pytest.mark.parametrize("options", [{"num_train_epochs": 2}, {"max_steps": 6}])
def test_the_speed_counts_the_pipes_rows(options, paths, tmp_path):
    args = arguments(tmp_path, gradient_accumulation_steps=2, per_device_train_batch_size=99, **options)
    speed = Trainer(classifier(), args, train_dataset=rows(paths).distribute_even(8)).train().metrics
    assert 6 * speed["train_samples_per_second"] / speed["train_steps_per_second"] == pytest.approx(2 * ROWS, rel=0.01)


def test_mistakes_are_named(paths, tmp_path):
    pipe, args = rows(paths).distribute_even(8), arguments(tmp_path)
    plain = transformers.Trainer(classifier(), args, train_dataset=pipe)
    for call in (plain.train, lambda: plain.predict(pipe)):
        with pytest.raises(ValueError, match=r"dp\.TrainerMixin"):
            call()
    with pytest.raises(TypeError, match=r"Name dp\.TrainerMixin first"):
        type("Wrong", (transformers.Trainer, dp.TrainerMixin), {})
    with pytest.raises(TypeError, match=r"End it with \.distribute_even"):
        Trainer(classifier(), args, train_dataset=rows(paths))
    with pytest.raises(ValueError, match="cannot take batch_eval_metrics"):
        trained(pipe, tmp_path, batch_eval_metrics=True)
    with pytest.raises(ValueError, match="auto_find_batch_size cannot shrink"):
        trained(pipe, tmp_path, auto_find_batch_size=True)
    with pytest.raises(ValueError, match=r"Set gradient_accumulation_steps to .* which is 4 here"):
        trained(rows(paths).distribute_even(2, virtual_ranks=4), tmp_path, gradient_accumulation_steps=2)
    with pytest.raises(TypeError, match="Pass it the pipe"):
        Trainer(classifier(), args).evaluate(dp.Loader(pipe))
    trained(pipe, tmp_path, max_steps=2)
    (tmp_path / "checkpoint-2" / "loader_state.json").unlink()
    with pytest.raises(FileNotFoundError, match="ignore_data_skip=True"):
        trained(pipe, tmp_path, 2, max_steps=3)
    assert trained(pipe, tmp_path, 2, max_steps=3, ignore_data_skip=True).seen == [list(range(8))]


def test_other_data_sets_are_left_to_the_trainer(tmp_path):
    plain = [{"input_ids": [1, 2], "attention_mask": [1, 1], "labels": row % 7, "id": row} for row in range(10)]
    trainer = trained(plain, tmp_path, num_train_epochs=1)
    assert sorted(flat(trainer.seen)) == list(range(10)) and len(trainer.predict(plain).predictions) == 10


def test_importing_datapipes_does_not_import_transformers():
    run("-c", "import sys, datapipes; assert 'transformers' not in sys.modules", fresh=True)


def test_two_ranks_that_are_killed_and_resumed_end_with_the_same_weights(paths, tmp_path):
    job, whole, broken = ("tests/loader/transformers_job.py", paths), tmp_path / "whole", tmp_path / "broken"
    torchrun(2, *job, whole)
    assert torchrun(2, *job, broken, env={"KILL_AT": "5"}, check=False).returncode
    torchrun(2, *job, broken)
    model = Classifier.from_pretrained(whole / "model")
    assert torch.equal(weights(model), weights(Classifier.from_pretrained(broken / "model")))
    seen = [[json.loads((run / f"seen-{rank}.json").read_text()) for rank in (0, 1)] for run in (whole, broken)]
    assert sorted(flat(flat(seen[0]))) == sorted([*range(ROWS)] * 2) and seen[1] == [own[7:] for own in seen[0]]
    logits, loss = classified(model)
    for rank in (0, 1):
        predictions, labels, found_loss = np.load(whole / f"predicted-{rank}.npz").values()
        np.testing.assert_allclose(predictions, logits, atol=1e-4)
        assert labels.tolist() == [row % 7 for row in range(ROWS)] and found_loss == pytest.approx(loss, abs=1e-5)


def test_trls_trainer_trains_evaluates_and_resumes(paths, tmp_path):
    trl, tokenizers = pytest.importorskip("trl"), pytest.importorskip("tokenizers")

    class SFTTrainer(dp.TrainerMixin, trl.SFTTrainer): ...

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0, "<eos>": 1}, unk_token="<pad>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<eos>", pad_token="<pad>")
    pipe = rows(paths).vectorized_map(lambda _: {}, drop="label").chunk_shuffle().distribute_even(8)

    def new(**options):
        args = trl.SFTConfig(tmp_path, num_train_epochs=1, save_steps=2, bf16=False, use_cpu=True, **options)
        return SFTTrainer(language_model(), args, train_dataset=pipe, eval_dataset=pipe, processing_class=tokenizer)

    whole, resumed = new(), new()
    whole.train()
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    assert torch.equal(weights(resumed.model), weights(whole.model)) and whole.state.global_step == 5
    with torch.no_grad():
        logits = torch.cat([whole.model.eval()(ids).logits[0, :-1] for ids in IDS])
    loss = torch.nn.functional.cross_entropy(logits, torch.cat([ids[0, 1:] for ids in IDS]))
    assert whole.evaluate()["eval_loss"] == pytest.approx(loss.item(), abs=1e-4)
    for option, value in {"packing": True, "max_length": 3, "completion_only_loss": False}.items():
        with pytest.raises(ValueError, match=f"{option} would do nothing"):
            new(**{option: value})


@pytest.mark.parametrize("kind", [int, bool])
@pytest.mark.parametrize("packed", [False, True])
def test_prompts_and_padding_get_no_label(kind, packed):
    ids, mask = [[3, 4, 5, 6], [7, 8]], [np.array(row, kind) for row in ([0, 0, 1, 1], [0, 1])]
    table = dp.from_table({"input_ids": ids, "completion_mask": mask})
    table = table.pack_sequences(["input_ids", "completion_mask"], 6) if packed else table
    (flat_batch,) = table.distribute_even(2, collate=dp.collate_causal_lm("input_ids"))
    assert flat_batch["labels"].tolist() == [[-100, -100, 5, 6, -100, 8]]
    padded = {"input_ids": torch.tensor([[7, 8, 0]]), "attention_mask": torch.tensor([[1, 1, 0]])}
    assert with_labels(padded)["labels"].tolist() == [[7, 8, -100]]
