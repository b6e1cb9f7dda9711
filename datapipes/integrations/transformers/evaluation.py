"""Evaluate and predict: each row once, and in the source's order.

The Trainer's own loop gathers tensors of one shape from all ranks at each step, which batches of any size cannot give.
So it still prepares the model and runs the steps, but each rank keeps its results, and they are gathered at the end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from datapipes.chunk.mask import IGNORED
from datapipes.integrations.accelerate import replaced
from datapipes.integrations.traced import TracedBatch, TracedEpoch
from datapipes.integrations.transformers.inputs import is_flat
from datapipes.integrations.transformers.parallelism import each_batch_alone


class EvaluationBatches:
    def __init__(self, epoch: TracedEpoch, convert: Callable[[Any], Any]) -> None:
        self.loader = epoch.loader
        self._epoch = epoch
        self._convert = convert  # from a batch to the model's arguments
        self.current: TracedBatch | None = None

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        for traced in self._epoch:
            self.current = traced
            yield self._convert(traced.batch)


@dataclass(frozen=True)
class _Result:
    """What the model gave for one batch."""

    places: np.ndarray
    loss: float | None
    weight: float  # the labels that the loss is a mean over
    by_row: dict[str, Any]  # the arguments of `EvalPrediction`: arrays of [rows, ...], or tuples or dicts of them


def check_arguments(args: Any) -> None:
    if args.batch_eval_metrics or not args.eval_do_concat_batches:
        raise ValueError(
            "dp.TrainerMixin puts the results of all batches into the source's order, so it cannot take "
            "batch_eval_metrics=True or eval_do_concat_batches=False. To save memory, use "
            "preprocess_logits_for_metrics."
        )


def evaluate(trainer: Any, batches: EvaluationBatches, run_loop: Callable[[], Any], prefix: str) -> Any:
    """`run_loop` is the Trainer's own `evaluation_loop`, and this gives what that does."""
    from accelerate.utils import gather_object
    from transformers.trainer_utils import EvalPrediction, denumpify_detensorize

    by_number: dict[int, _Result] = {}
    prediction_step = trainer.prediction_step

    def keeping_results(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> tuple[None, None, None]:
        traced = batches.current
        assert traced is not None
        weight = _count_labels(trainer, inputs)
        loss, logits, labels = prediction_step(model, inputs, *args, **kwargs)
        if len(traced.places):
            by_row = _by_row(trainer, inputs, loss, logits, labels, traced)
            mean_loss = None if loss is None else float(loss)
            by_number[traced.number] = _Result(traced.places, mean_loss, weight, by_row)
        return None, None, None

    with replaced(trainer, prediction_step=keeping_results), each_batch_alone(trainer):
        output = run_loop()
    of_all_ranks = dict(gather_object(list(by_number.items())))  # ranks of one replica have the same batches
    results = list(of_all_ranks.values())
    places = np.concatenate([result.places for result in results])
    order = np.lexsort(places.T[::-1])
    joined = _each_array(lambda *parts: _joined(parts)[order], *(result.by_row for result in results))
    predictions = joined.get("predictions")
    labels = joined.get("label_ids")
    metrics = {}
    if trainer.compute_metrics is not None and predictions is not None and labels is not None:
        metrics = denumpify_detensorize(trainer.compute_metrics(EvalPrediction(**joined)))
    if weighed := [(result.loss, result.weight) for result in results if result.loss is not None and result.weight]:
        losses, weights = zip(*weighed, strict=True)
        metrics["loss"] = float(np.average(losses, weights=weights))
    named = {name if name.startswith(f"{prefix}_") else f"{prefix}_{name}": value for name, value in metrics.items()}
    return output._replace(
        predictions=predictions, label_ids=labels, metrics=named | output.metrics, num_samples=len(order)
    )


def _count_labels(trainer: Any, inputs: Any) -> float:
    _, counted = trainer.get_batch_samples(iter([inputs]), 1, trainer.args.device)
    if counted is not None:  # the model divides by it
        return float(torch.as_tensor(counted).sum())
    labels = next((inputs[name] for name in trainer.label_names if name in inputs), None)
    if isinstance(labels, torch.Tensor):
        return float((labels != IGNORED).sum())
    return float(len(next(iter(inputs.values()))))


def _by_row(trainer: Any, inputs: Any, loss: Any, logits: Any, labels: Any, traced: TracedBatch) -> dict[str, Any]:
    from transformers.trainer_pt_utils import nested_numpify

    if logits is None:
        return {}
    rows = len(traced.places)
    sequence_edges = traced.batch["cu_seq_lens_q"] if is_flat(traced.batch) else None
    if trainer.preprocess_logits_for_metrics is not None:
        logits = trainer.preprocess_logits_for_metrics(logits, labels)
    found = {"predictions": logits, "label_ids": labels}
    if "inputs" in trainer.args.include_for_metrics:
        found["inputs"] = inputs[getattr(trainer.model, "main_input_name", "input_ids")]
    if "loss" in trainer.args.include_for_metrics and loss is not None:
        found["losses"] = loss.repeat(rows)
    return _each_array(lambda tensor: _as_rows(nested_numpify(tensor), rows, sequence_edges), found)


def _as_rows(values: np.ndarray, rows: int, sequence_edges: torch.Tensor | None) -> np.ndarray:
    """[rows, ...], also from the [1, tokens, ...] of `collate_causal_lm`."""
    if values.ndim and len(values) == rows:
        return values
    if sequence_edges is not None and values.shape[:2] == (1, int(sequence_edges[-1])):
        if len(sequence_edges) == rows + 1:
            return _joined(np.split(values, sequence_edges[1:-1].tolist(), axis=1))
        if len(sequence_edges) > rows and not values.shape[1] % rows:  # packs
            return values.reshape(rows, -1, *values.shape[2:])
    raise ValueError(
        f"A batch of {rows} rows gave a result of shape {list(values.shape)}, which does not have one entry a row. "
        "Leave it out with ignore_keys, give it one in preprocess_logits_for_metrics, or filter out empty rows."
    )


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Rows after rows. Shorter ones are filled with -100, as the Trainer does."""
    shape = np.max([part.shape for part in parts], axis=0)[1:]
    if all(part.shape[1:] == tuple(shape) for part in parts):
        return np.concatenate(parts)
    joined = np.full((sum(map(len, parts)), *shape), IGNORED, np.result_type(np.int8, parts[0]))
    first = 0
    for part in parts:
        joined[first:][tuple(map(slice, part.shape))] = part
        first += len(part)
    return joined


def _each_array(function: Callable[..., Any], *nests: Any) -> Any:
    """Call it on the arrays that have the same place in tuples, lists and dicts of one form."""
    first = nests[0]
    if isinstance(first, Mapping):
        return {name: _each_array(function, *(nest[name] for nest in nests)) for name in first}
    if isinstance(first, tuple | list):
        return tuple(_each_array(function, *parts) for parts in zip(*nests, strict=True))
    return None if first is None else function(*nests)
