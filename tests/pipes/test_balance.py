"""The batches of one step cost about the same on all ranks."""

from itertools import islice

import numpy as np
import pytest

import datapipes as dp

ROWS = 24_000
LENGTHS = np.random.default_rng(0).lognormal(4.3, 0.7, ROWS).astype(int).clip(5, 700)
TABLE = {"id": np.arange(ROWS), "x": dp.ragged(np.ones(LENGTHS.sum(), np.int8), np.append(0, LENGTHS.cumsum()))}
BATCHINGS = {
    "rows": lambda rows: rows.bucket_by_length("x", batch_size=16),
    "tokens": lambda rows: rows.bucket_by_length("x", max_tokens=2048),
    "budget": lambda rows: rows.batch_by_budget({"x": 2048}),
}


def loaders(batching, ranks, **options):
    batched = BATCHINGS[batching](dp.from_table(TABLE).chunk_shuffle())
    return [dp.Loader(batched.distribute_even(rank=rank, world_size=ranks, **options)) for rank in range(ranks)]


def taken(loaders, steps=None):
    """[ranks][steps] ids."""
    return [[batch["id"].numpy() for batch in islice(loader, steps)] for loader in loaders]


def costs(batching, by_rank):
    def cost(ids):
        lengths = LENGTHS[ids] if batching == "budget" else np.full(len(ids), LENGTHS[ids].max())
        return (lengths * (768 + lengths)).sum()

    return np.array([list(map(cost, batches)) for batches in by_rank])


def slowdown(costs):
    return costs.max(axis=0).sum() / costs.mean(axis=0).sum()


@pytest.mark.parametrize("batching", BATCHINGS)
def test_ranks_have_equal_work_also_after_a_resume_on_others(batching):
    assert slowdown(costs(batching, taken(loaders(batching, 8)))) < 1.05
    first, later = loaders(batching, 8), loaders(batching, 5)
    before = taken(first, 40)
    for loader in later:
        loader.load_state_dict(first[0].state_dict())
    after = taken(later)
    assert slowdown(costs(batching, after)) < 1.05
    assert np.array_equal(np.sort(np.concatenate([ids for rank in before + after for ids in rank])), np.arange(ROWS))


def test_steps_come_in_a_random_order_of_lengths_and_virtual_ranks_are_balanced():
    (batches,) = taken(loaders("rows", 1, virtual_ranks=8))
    found = costs("rows", [batches[rank::8] for rank in range(8)])
    assert slowdown(found) < 1.05
    order = np.argsort(np.argsort(found.mean(axis=0)))
    assert abs(np.corrcoef(order, np.arange(len(order)))[0, 1]) < 0.25
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.25
