"""`collate_causal_lm`, held against transformers' own collator and a real model."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import datapipes as dp

RNG = np.random.default_rng(0)
SEQUENCES = [RNG.integers(1, 50, length).tolist() for length in (5, 1, 16, 9, 3, 12, 7, 2, 11)]


def batches_of(rows, batch_size, labels=None, **options):
    return list(rows.distribute_even(batch_size, collate=dp.collate_causal_lm("ids", labels=labels), **options))


@pytest.mark.parametrize("labels", [None, "labels"])
def test_batches_equal_those_of_transformers_collator(labels):
    theirs = pytest.importorskip("transformers").DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    records = [{"ids": ids, "labels": [each if each % 2 else -100 for each in ids]} for ids in SEQUENCES]
    for number, batch in enumerate(batches_of(dp.from_table(records), 4, labels)):
        own = records[4 * number : 4 * number + 4]
        expected = theirs([{"input_ids": each["ids"], "labels": each[labels or "ids"]} for each in own])
        torch.testing.assert_close(batch, {**expected, "use_cache": False}, rtol=0, atol=0)
        assert type(batch["max_length_q"]) is type(batch["max_length_k"]) is int


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("packed", [False, True])
@torch.no_grad()
def test_a_model_has_the_same_loss_as_on_padded_batches(attention, packed):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, initializer_range=0.5, attn_implementation=attention, **sizes)
    model, rows = transformers.LlamaForCausalLM(config).eval(), dp.from_table({"ids": SEQUENCES})
    (padded,) = rows.distribute_even(9)
    real = padded["ids"] > 0
    expected = model(padded["ids"], attention_mask=real, labels=padded["ids"].masked_fill(~real, -100)).loss
    (batch,) = batches_of(rows.pack_sequences("ids", 20).chunk_shuffle() if packed else rows, 9)
    torch.testing.assert_close(model(**batch).loss, expected)
    assert not torch.isclose(model(batch["input_ids"], labels=batch["labels"]).loss, expected)  # with no boundaries


def test_the_padding_of_a_pack_is_a_sequence_with_no_labels():
    (batch,) = batches_of(dp.from_table({"ids": [[1, 2], [3, 4], [5, 6, 7]]}).pack_sequences("ids", 6, pad_value=9), 2)
    assert batch["input_ids"].tolist() == [[1, 2, 5, 6, 7, 9, 3, 4, 9, 9, 9, 9]]
    assert F.relu(batch["labels"]).tolist() == [[0, 2, 0, 6, 7, 0, 0, 4, 0, 0, 0, 0]]
    assert batch["position_ids"].tolist() == [[0, 1, 0, 1, 2, 0, 0, 1, 0, 1, 2, 3]]
    assert batch["cu_seq_lens_q"].tolist() == [0, 2, 5, 6, 8, 12] and batch["max_length_q"] == 4


def test_a_short_last_window_has_no_labels_in_its_padding(tmp_path):
    np.arange(1, 7, dtype=np.uint16).tofile(tmp_path / "a.bin")
    rows = dp.shard_files(tmp_path).batched_parse_tokens(4)
    (batch,) = rows.distribute_even(2, collate=dp.collate_causal_lm("tokens"))
    assert batch["labels"].tolist() == [[-100, 2, 3, 4, -100, 6, -100, -100]]


def test_an_empty_row_has_no_sequence_and_a_repeat_has_no_labels():
    rows = dp.from_table({"ids": [[], [1, 2], [3, 4]]})
    assert [batch["cu_seq_lens_q"].tolist() for batch in batches_of(rows, 1)] == [[0], [0, 2], [0, 2]]
    ranks = [batches_of(rows, 2, uneven="pad", rank=rank, world_size=2)[0] for rank in (0, 1)]
    assert sorted(label for batch in ranks for label in batch["labels"][0].tolist() if label > 0) == [2, 4]
    assert "row_mask" not in ranks[1]


def test_repeats_add_nothing_to_a_models_loss_even_in_a_batch_of_their_own():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, initializer_range=0.5, **sizes))
    rows = dp.from_table({"ids": SEQUENCES})
    ranks = [batches_of(rows, 4, uneven="pad", rank=rank, world_size=2) for rank in (0, 1)]
    losses = [[model(**batch).loss for batch in batches] for batches in ranks]
    last = ranks[0][-1]
    alone = last["input_ids"][:, : last["cu_seq_lens_q"][1]]  # the ninth row, before three repeats
    torch.testing.assert_close(losses[0][-1], model(alone, labels=alone).loss)
    losses[1][-1].backward()
    assert losses[1][-1] == 0 and not any(weight.grad.any() for weight in model.parameters())


def test_ids_that_a_loss_mask_leaves_out_have_no_labels():
    masks = {"completion_mask": [[0, 0, 1], [1, 1, 1]], "assistant_masks": [[True] * 3, [True, True, False]]}
    (batch,) = batches_of(dp.from_table({"ids": [[1, 2, 3], [4, 5, 6]], **masks}), 2)
    assert batch["labels"].tolist() == [[-100, -100, 3, -100, 5, -100]]


@pytest.mark.parametrize(
    ("columns", "labels", "message"),
    [
        ({"other": [[1]]}, None, "names 'ids', but the columns are other"),
        ({"ids": ["text"]}, None, "holds text"),
        ({"ids": [[1], [1, 2]], "y": [[1], [1]]}, "y", "row 1: 'ids' has 2 ids, but 'y' has 1"),
        (
            {"ids": [[1, 2], [3]], "completion_mask": [[0], [1, 1]]},
            None,
            "row 0: .* 2 ids, but 'completion_mask' has 1",
        ),
        ({"ids": [[1, 2]], "completion_mask": [1]}, None, "'completion_mask', which holds int64 numbers"),
        ({"ids": [[1, 2]], "assistant_masks": [["0", "0"]]}, None, "'assistant_masks', which holds list"),
    ],
)
def test_mistakes_are_named(columns, labels, message):
    with pytest.raises((TypeError, ValueError), match=message):
        batches_of(dp.from_table(columns), 2, labels)
