"""`loader.stats()`"""

import hashlib

import numpy as np
import pytest

import datapipes as dp

ROWS = dp.from_table({"id": np.arange(64)})


def work(given):
    hashlib.pbkdf2_hmac("sha256", b"", b"", 10_000 * len(given))
    return {}


class Costly:
    def __len__(self):
        return 64

    def __getitem__(self, number):
        return work([number]) | {"id": number}


JOBS = {
    "vectorized_map(work)": lambda: ROWS.vectorized_map(lambda chunk: {}).vectorized_map(work).distribute_even(8),
    "collate(work)": lambda: ROWS.distribute_even(8, collate=work),
    "reading dataset": lambda: dp.from_dataset(Costly()).distribute_even(8),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("costly", JOBS)
def test_the_stage_that_does_the_work_comes_first(costly, workers):
    with dp.Loader(JOBS[costly](), workers) as loader:
        list(loader)
    stats = loader.stats()
    assert (stats.batches, stats.rows, stats.stages[0].name) == (8, 64, costly)
    assert 0 < stats.waited_seconds <= stats.seconds
    assert costly in str(stats)


def test_only_batches_that_were_taken_count():
    loader = dp.Loader(ROWS.distribute_even(10))
    assert loader.stats().batches == 0
    list(loader.steps(9))
    assert (loader.stats().batches, loader.stats().rows) == (9, 84)
