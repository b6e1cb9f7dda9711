"""From a batch to the arguments of a transformers model."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from datapipes.chunk.mask import IGNORED
from datapipes.chunk.segments import POSITION_IDS, SEGMENT_IDS, TOKENS

# The entries of `collate_causal_lm` that keep its sequences apart. Models take some of them as **kwargs.
_BOUNDARIES = {POSITION_IDS, "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "use_cache"}
_PLURALS = {"label": "labels", "label_length": "labels_length"}


class ModelInputs:
    """Does for a batch what the Trainer's own collators do for rows."""

    def __init__(self, trainer: Any) -> None:
        model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
        model = model.get_base_model() if hasattr(model, "get_base_model") else model  # as PEFT's have
        config = getattr(model, "config", None)
        self.signature = inspect.signature(model.forward)
        self.arguments = self.signature.parameters
        self.takes_kwargs = any(argument.kind == argument.VAR_KEYWORD for argument in self.arguments.values())
        self._main_input = getattr(model, "main_input_name", "input_ids")
        self._label_names = {"labels", *trainer.label_names}
        self._labels_follow_ids = not getattr(config, "is_encoder_decoder", False)
        # transformers knows a loss by the class's name. Others, such as GPT2LMHeadModel, get the causal one.
        generates = hasattr(model, "generate") and self._labels_follow_ids
        loss_type = getattr(model, "loss_type", "")
        self.has_causal_loss = generates and loss_type in (None, "ForCausalLM", "ForConditionalGeneration")
        self._pad_id = _pad_id(config)
        self._remove_unused = trainer.args.remove_unused_columns

    def __call__(self, batch: Any) -> Any:
        if not isinstance(batch, Mapping):
            return batch
        inputs = dict(batch)
        if "label" in inputs and "labels" not in inputs and "label" not in self.arguments:
            inputs = {_PLURALS.get(name, name): value for name, value in inputs.items()}
        self._check_packs(inputs)
        for name in {"input_ids", *self._label_names} & inputs.keys():
            if _is_integer(inputs[name]):
                inputs[name] = inputs[name].long()  # as torch's embeddings and losses need
        self._hide_padding(inputs)
        used = {*self.arguments, *self._label_names}
        if is_flat(inputs):
            inputs.pop("num_items_in_batch", None)  # the Trainer counts the labels of a whole update
            inputs.pop("use_cache", None)
            if self.takes_kwargs or "use_cache" in used:
                inputs["use_cache"] = False
            if self.takes_kwargs:
                used |= _BOUNDARIES
        return {name: value for name, value in inputs.items() if name in used or not self._remove_unused}

    def _check_packs(self, inputs: dict[str, Any]) -> None:
        segments = inputs.get(SEGMENT_IDS)
        if not isinstance(segments, torch.Tensor) or SEGMENT_IDS in self.arguments:
            return
        packed = segments.ndim == 2 and segments[:, :1].all()  # BERT's column of this name starts with 0
        masks_pairs = getattr(inputs.get("attention_mask"), "ndim", 0) > 2
        if packed and not masks_pairs:
            raise ValueError(
                "The model takes no segment_ids, so it would attend across the sequences of a pack and to its padding. "
                "Pass collate=dp.collate_causal_lm(column) to distribute_even, or make an attention_mask of [rows, 1, "
                "length, length] in a .map after it. To attend across them on purpose, drop segment_ids in that map."
            )

    def _hide_padding(self, inputs: dict[str, Any]) -> None:
        """Mark it in each way that models and losses know: by the mask, by the padding id, and by labels of -100."""
        if "attention_mask_length" in inputs:  # a tokenizer's own, which may have got the ids' pad_value
            mask = inputs["attention_mask"]
            inputs["attention_mask"] = mask.masked_fill(_padding(mask, inputs["attention_mask_length"]), 0)
        labels = [name for name in self._label_names if _is_integer(inputs.get(name))]
        for name in labels:
            if f"{name}_length" in inputs:
                inputs[name] = inputs[name].masked_fill(_padding(inputs[name], inputs[f"{name}_length"]), IGNORED)
        if (padding := self._padding_of_main_input(inputs)) is None:
            return
        if "attention_mask" in self.arguments:
            inputs.setdefault("attention_mask", (~padding).long())
        if self._main_input != "input_ids" or inputs["input_ids"].shape != padding.shape:
            return
        if self._pad_id is not None:  # a decoder classifies a row by its last other id, whatever the mask says
            inputs["input_ids"] = inputs["input_ids"].masked_fill(padding, self._pad_id)
        for name in labels:
            copies_ids = f"{name}_length" not in inputs and inputs[name].shape == padding.shape
            if copies_ids and self._labels_follow_ids:
                inputs[name] = inputs[name].masked_fill(padding, IGNORED)

    def _padding_of_main_input(self, inputs: dict[str, Any]) -> torch.Tensor | None:
        """[rows, width], if it has lengths. Those of a token file keep their name when a map renames its windows."""
        values = inputs.get(self._main_input)
        if not isinstance(values, torch.Tensor) or values.ndim < 2:
            return None
        lengths = inputs.get(f"{self._main_input}_length")
        like_tokens = getattr(inputs.get(TOKENS, values), "shape", None) == values.shape
        if lengths is None and self._main_input == "input_ids" and like_tokens:
            lengths = inputs.get(f"{TOKENS}_length")
        if lengths is None:
            return None
        padding = _padding(values, lengths).flatten(1)
        mask = inputs.get("attention_mask")
        if isinstance(mask, torch.Tensor) and mask.shape == padding.shape:
            padding &= mask == 0  # a map may have moved the padding, or filled a part of it
        return padding


def is_flat(batch: Any) -> bool:
    """Whether it has its sequences in one row, as from `collate_causal_lm`."""
    return isinstance(batch, Mapping) and "cu_seq_lens_q" in batch


def _is_integer(values: Any) -> bool:
    return isinstance(values, torch.Tensor) and not values.is_floating_point() and values.dtype != torch.bool


def _pad_id(config: Any) -> int | None:
    """The model's padding id, if it has one that it can embed."""
    if hasattr(config, "get_text_config") and not getattr(config, "is_encoder_decoder", False):
        config = config.get_text_config()
    pad_id = getattr(config, "pad_token_id", None)
    return pad_id if isinstance(pad_id, int) and 0 <= pad_id < (getattr(config, "vocab_size", None) or 0) else None


def _padding(padded: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    """[rows, width], and 1 for each later axis. True past a row's own items."""
    mask = torch.arange(padded.shape[1], device=lengths.device) >= lengths[:, None]
    return mask.reshape(*mask.shape, *[1] * (padded.ndim - 2))


def without_first_labels(inputs: Any) -> Any:
    """For counting the labels of a causal loss, which has no prediction for the first of a row."""
    if not isinstance(inputs, Mapping) or "labels" not in inputs:
        return inputs
    labels = inputs["labels"].clone()
    labels[..., :1] = IGNORED
    return {**inputs, "labels": labels}
