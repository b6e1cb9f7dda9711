"""How long the slowest of 8 ranks makes each step, as a multiple of the mean, on the lengths of the protein job.

A batch costs its padded tokens times (768 + its length), or under a budget the sum of that over its rows. "At
random" deals the same batches with no regard to their cost.
"""

from typing import Any

import numpy as np

from benchmarks.features import Bench
from benchmarks.figures import Figure
from benchmarks.jobs import proteins

RANKS = 8
BATCHINGS = {
    "Buckets of 32 rows": lambda rows: rows.bucket_by_length("sequence", batch_size=32),
    "Buckets of 16,384 tokens": lambda rows: rows.bucket_by_length("sequence", max_tokens=16_384),
    "A budget of 65,536 tokens": lambda rows: rows.batch_by_budget({"sequence": 65_536}),
}


def costs(batched: Any, rank: int, ranks: int, is_padded: bool) -> list[int]:
    found = []
    for batch in batched.distribute_even(rank=rank, world_size=ranks):
        lengths = np.array(list(map(len, batch["sequence"])))
        lengths = np.full_like(lengths, lengths.max()) if is_padded else lengths
        found.append(int((lengths * (768 + lengths)).sum()))
    return found


def slowdown(by_rank: np.ndarray) -> float:
    return by_rank.max(axis=0).sum() / by_rank.mean(axis=0).sum()


def measure(bench: Bench) -> list[Figure]:
    ranks = RANKS if bench.rows >= 1000 else 1  # fewer rows would not go round
    figures = []
    for name, batching in BATCHINGS.items():
        batched = batching(proteins.parsed(bench.data).chunk_shuffle())
        by_rank = np.array([costs(batched, rank, ranks, "Buckets" in name) for rank in range(ranks)])
        at_random = np.random.default_rng(0).permutation(by_rank.ravel()).reshape(by_rank.shape)
        figures += [Figure(name, [slowdown(by_rank)]), Figure(f"{name}, at random", [slowdown(at_random)])]
    return figures
