"""States of version 1 stay good. A failure here means that users' checkpoints break: never write the samples anew.

Each file in frozen/ holds a state, a topology to go on with, and the ids that then remain, by rank and step.
"""

import json
from pathlib import Path

import pytest
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from tests.support import ids_of

FROZEN = Path(__file__).parent / "frozen"
ROWS = 900


def write_data(folder):
    """1.8 MB, which makes several blocks of the default size in each file."""
    for name, ids in (("a.csv", range(550)), ("b.csv", range(550, ROWS))):
        lines = [f"{row},{'ACDEFGHIKL'[row % 10] * (1500 + row * 7919 % 1000)}\n" for row in ids]
        (folder / name).write_bytes(("id,sequence\n" + "".join(lines)).encode())


def loader_of(folder, stream, rank, workers, **options):
    if stream:
        rows = IterableWrapper([{"id": row} for row in range(ROWS)])
    else:
        rows = dp.shard_files(str(folder / "*.csv")).batched_parse_csv()
    pipe = rows.chunk_shuffle(11, window_bytes=600_000).distribute_even(rank=rank, **options)
    return dp.Loader(pipe, workers, multiprocessing_context="fork")


@pytest.mark.parametrize("name", ["one-leg", "two-legs", "stream"])
def test_a_state_of_version_1_resumes_with_the_same_rows(name, tmp_path):
    sample = json.loads((FROZEN / f"{name}.json").read_text())
    write_data(tmp_path)
    for rank in range(sample["topology"]["world_size"]):
        with loader_of(tmp_path, name == "stream", rank, **sample["topology"]) as loader:
            loader.load_state_dict(sample["state"])
            assert ids_of(loader) == sample["remaining"][rank]
