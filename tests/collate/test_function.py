"""`distribute_even(collate=fn)`"""

import os

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

import datapipes as dp

COLUMNS = {
    "id": np.arange(20),
    "y": np.ones(20, "f4"),
    "name": list("abcdefghijklmnopqrst"),
    "x": np.arange(60.0).reshape(20, 3),
}


@pytest.mark.parametrize("workers", [0, 2])
def test_torchs_own_function_gives_what_its_loader_does(workers):
    records = [{name: values[row] for name, values in COLUMNS.items()} for row in range(20)]
    with dp.Loader(dp.from_table(COLUMNS).distribute_even(20, collate=default_collate), workers) as loader:
        (found,), (expected,) = loader, DataLoader(records, 20)
    assert found.pop("name") == expected.pop("name")
    torch.testing.assert_close(found, expected)


def test_it_runs_in_the_worker_on_rows_that_are_not_padded():
    rows = dp.from_table({"ids": [[1] * length for length in range(1, 9)]})
    pipe = rows.distribute_even(8, collate=lambda rows: (os.getpid(), [len(row["ids"]) for row in rows]))
    with dp.Loader(pipe, 1) as loader:
        ((pid, lengths),) = loader
    assert pid != os.getpid() and lengths == list(range(1, 9))
