"""How well a column's labels mix in the batches of a plan, beside a perfect shuffle."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from datapipes.batching.batcher import Batcher
from datapipes.chunk.chunk import Chunk
from datapipes.cli.label_column import read_labels
from datapipes.cli.output import counted, shown
from datapipes.plan.epoch import EpochPlan, PlannedEpoch
from datapipes.text_table import table

_SAMPLE_ROWS = 2_000_000
_PERIOD_STEPS = 32
_FEWEST_PERIODS = 64
# Between the layouts that train well in benchmarks/sorted_classes and those that do not.
_LEAST_SHARE = 0.7
_MOST_EXTRA_SKEW = 0.25


def mixing(
    batcher: Batcher, epoch: PlannedEpoch, chunks: Iterable[Chunk], name: str, batch_size: int
) -> dict[str, Any]:
    """Measure how the labels mix, in batches, steps and periods, which are a few steps that follow each other.

    `chunks` are the source's rows in file order.
    """
    plan = batcher.plan(epoch)
    ranks = plan.leg.ranks
    sampled, period_steps = _sampled_steps(plan.steps, ranks * batch_size)
    rows, batches = _rows_of_steps(batcher, epoch, plan, sampled)
    labels, counts = read_labels(chunks, name, rows)
    steps = batches // ranks
    batch = _distinct(batches, labels, counts)
    step = _distinct(steps, labels, counts)
    periods = steps // period_steps
    skew = _skew(periods, labels, counts)
    perfect_skew = _skew(periods, _perfectly_shuffled(counts, len(rows)), counts)
    # Workers take turns, so what one step lacks, the next few may bring.
    has_enough_labels = step["share"] >= _LEAST_SHARE or plan.leg.workers > 1
    return {
        "column": name,
        "distinct": len(counts),
        "steps_measured": int(sampled.sum()),
        "batch": batch,
        "step": step,
        "skew": {"steps": min(period_steps, plan.steps), "mean": skew, "perfect": perfect_skew},
        "mixes_well": has_enough_labels and skew - perfect_skew <= _MOST_EXTRA_SKEW,
    }


def text(facts: dict[str, Any], steps: int, bucketed: bool) -> str:
    title = f"{facts['distinct']:,} labels in {shown(facts['column'])}"
    if facts["steps_measured"] < steps:
        title += f", measured on {facts['steps_measured']:,} of {steps:,} steps, spread over the epoch"
    groups = {"labels in a batch": facts["batch"]}
    if facts["step"] != facts["batch"]:
        groups["labels in a step, over all ranks"] = facts["step"]
    rows = [
        [name, f"{group['mean']:,.1f}", f"{group['perfect']:,.1f}", f"{group['share']:.0%}"]
        for name, group in groups.items()
    ]
    skew = facts["skew"]
    rows.append([f"skew over {counted(skew['steps'], 'step')}", f"{skew['mean']:.2f}", f"{skew['perfect']:.2f}", ""])
    verdict = "The labels mix well."
    if not facts["mixes_well"]:
        verdict = (
            "The labels mix poorly. Raise window_bytes in chunk_shuffle or cache_bytes in shard_files, or write a "
            "shuffled store with `datapipes convert --shuffle SEED`."
        )
        if bucketed:
            verdict += " If they go with the length, only fewer buckets help."
    return "\n".join([title, "", table(["", "datapipes", "perfect shuffle", "share"], rows), "", verdict])


def _sampled_steps(steps: int, step_rows: int) -> tuple[np.ndarray, int]:
    """[steps] true for those to measure, which are whole periods, and the steps of a period."""
    affordable = max(_SAMPLE_ROWS // step_rows, 1)
    if steps <= affordable:
        return np.ones(steps, bool), _PERIOD_STEPS
    length = min(max(affordable // _FEWEST_PERIODS, 1), _PERIOD_STEPS)
    periods = -(-steps // length)
    taken = affordable // length
    edges = np.arange(taken + 1) * periods // taken
    chosen = np.zeros(periods, bool)
    chosen[np.random.default_rng(0).integers(edges[:-1], edges[1:])] = True  # a fixed stride could meet just one worker
    return np.repeat(chosen, length)[:steps], length


def _rows_of_steps(
    batcher: Batcher, epoch: PlannedEpoch, plan: EpochPlan, sampled: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The row numbers in the sampled steps, and each row's batch as `step * ranks + rank`."""
    leg = plan.leg
    index = batcher.mixture.sources[0].source.index()
    rows = []
    batches = []
    with batcher.mixture.readers(epoch) as readers:
        for rank, worker in product(range(leg.ranks), range(leg.workers)):
            first = worker  # the step of this lane's next batch
            for visit in plan.visits(rank, worker):
                # One more than end here, since the last picks may begin a batch that the next window fills.
                steps = first + np.arange(len(visit.ends) + 1) * leg.workers
                first = steps[-1]
                if not sampled[steps[steps < plan.steps]].any():
                    continue
                picks = batcher.pick(visit, readers).picks.rows
                step_of = np.repeat(steps, np.diff(visit.ends, prepend=0, append=len(picks)))
                kept = sampled[step_of]
                blocks = np.concatenate([read for _, read in visit.reads])
                rows.append(index.row_numbers(blocks)[picks[kept]])
                batches.append(step_of[kept] * leg.ranks + rank)
    return np.concatenate(rows), np.concatenate(batches)


def _distinct(groups: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    """The mean number of labels in a group of rows, and what a perfect shuffle gives groups of the same sizes."""
    _, sizes = np.unique(groups, return_counts=True)
    pairs, _ = np.unique(groups * len(counts) + labels, return_counts=True)
    left = counts.sum() - np.arange(sizes.max())  # before each draw
    perfect = 0.0
    for count, alike in zip(*np.unique(counts, return_counts=True), strict=True):
        missed = np.cumprod(np.maximum(1 - count / left, 0))  # the chance that 1, 2, ... draws all miss this label
        perfect += float(alike * (1 - missed[sizes - 1].mean()))
    mean = len(pairs) / len(sizes)
    return {"mean": mean, "perfect": perfect, "share": mean / perfect}


def _skew(groups: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> float:
    """The share of rows that would need another label for each group to have the whole data's shares."""
    pairs, found = np.unique(groups * len(counts) + labels, return_counts=True)
    group, label = np.divmod(pairs, len(counts))
    due = np.bincount(groups)[group] * (counts / counts.sum())[label]
    return float(np.maximum(found - due, 0).sum() / len(labels))


def _perfectly_shuffled(counts: np.ndarray, size: int) -> np.ndarray:
    """[size] labels. A sample of a large epoch is drawn with replacement, which needs no memory for the rest."""
    rng = np.random.default_rng(0)
    rows = int(counts.sum())
    drawn = rng.permutation(rows) if size == rows else rng.integers(rows, size=size)
    return np.searchsorted(np.cumsum(counts), drawn, "right")
