"""`device=`. The device "meta" holds no values, so ids go as text."""

from collections import namedtuple

import numpy as np
import pytest
import torch

import datapipes as dp

Pair = namedtuple("Pair", "names values")
DEVICES = ["meta", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]


def pipe(**options):
    rows = dp.from_table({"name": list(map(str, range(50))), "x": np.arange(50.0)})
    return rows.chunk_shuffle().distribute_even(8, **options)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("device", DEVICES)
def test_batches_arrive_there_and_a_state_resumes_at_the_very_next(device, workers):
    with dp.Loader(pipe(), workers, device=device) as loader, dp.Loader(pipe(), workers, device=device) as resumed:
        batches, states = zip(*((batch, loader.state_dict()) for batch in loader), strict=True)
        assert {batch["x"].device.type for batch in batches} == {device}
        assert device == "meta" or all(batch["x"].tolist() == list(map(float, batch["name"])) for batch in batches)
        for step in (0, 3, 5):
            resumed.load_state_dict(states[step])
            assert [batch["name"] for batch in resumed] == [batch["name"] for batch in batches[step + 1 :]]


def test_tensors_are_found_in_whatever_a_collate_function_gives():
    def paired(rows):
        return Pair([row["name"] for row in rows], {"x": [torch.tensor([row["x"] for row in rows])]})

    batch = next(iter(dp.Loader(pipe(collate=paired), device="meta")))
    assert batch.values["x"][0].is_meta and len(batch.names) == 8


def test_what_is_no_device_is_refused():
    with pytest.raises(ValueError, match="device must be"):
        dp.Loader(pipe(), device="gpu")
