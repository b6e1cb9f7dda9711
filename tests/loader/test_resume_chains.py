"""Random chains of stops and topologies, with one `dp.Loader` after the other playing the ranks."""

import json
import random

import numpy as np
import pytest
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from datapipes.index.reader import BlockReader
from datapipes.plan.dealing import UNEVEN
from tests.loader.loaders import flat
from tests.support import write_shards

ROWS = 157


def draw(chunk):
    return {"id": chunk["id"], "draw": chunk.rng.integers(1 << 40, size=len(chunk))}


def real_ids(batches):
    return [
        row
        for batch in batches
        for number, row in enumerate(batch["id"])
        if "row_mask" not in batch or batch["row_mask"][number]
    ]


def play(rows, topology, state):
    """The rest of the epoch by rank, and the state after each step."""
    ranks, workers, size, uneven = topology
    batches, states = [[] for _ in range(ranks)], [[] for _ in range(ranks)]
    for rank in range(ranks):
        pipe = rows().vectorized_map(draw).distribute_even(size, uneven=uneven, rank=rank, world_size=ranks)
        with dp.Loader(pipe, workers, multiprocessing_context="fork") as loader:
            if state is not None:
                loader.load_state_dict(json.loads(json.dumps(state)))
            for batch in loader:
                batches[rank].append({name: np.asarray(column).tolist() for name, column in batch.items()})
                states[rank].append(loader.state_dict())
    assert states == [states[0]] * ranks, "ranks differ in their steps or their states"
    return batches, states[0]


@pytest.mark.parametrize("modes", [*([mode] for mode in UNEVEN), UNEVEN], ids="-".join)
@pytest.mark.parametrize("path", ["indexed", "streamed"])
def test_any_chain_of_stops_gives_each_row_once_and_a_stop_alone_changes_nothing(path, modes, tmp_path, tiny_blocks):
    paths = write_shards(tmp_path, [100, 0, 1, 56])

    def rows():
        if path == "indexed":
            return dp.shard_files(paths).batched_parse_csv().chunk_shuffle(5, window_bytes=1000)
        return IterableWrapper([{"id": row} for row in range(ROWS)]).shuffle()

    for seed in range(2):
        rng = random.Random(f"{seed} {path} {modes}")
        left, state = set(range(ROWS)), None
        with_workers = -1 if seed else rng.randrange(3)  # forks are slow, so one leg has them
        for leg in range(3):
            ranks, size, uneven = rng.randint(1, 3), rng.randint(2, 7), rng.choice(modes)
            topology = (ranks, 2 if leg == with_workers else 0, size, uneven)
            whole, states = play(rows, topology, state)
            ids = real_ids(flat(whole))
            assert len(set(ids)) == len(ids) and set(ids) <= left, seed
            assert len(left) - len(ids) == (len(left) % (ranks * size) if uneven == "drop" else 0), seed
            assert [each["epoch"] for each in states] == [0] * (len(states) - 1) + [1], seed

            stop = rng.randint(1, len(states) // 2) if leg < 2 else rng.choice([1, len(states) - 1])
            state = states[stop - 1]
            assert play(rows, topology, state) == ([batches[stop:] for batches in whole], states[stop:]), seed
            left -= set(real_ids(flat(batches[:stop] for batches in whole)))


@pytest.mark.parametrize("stop", [1, 20, 45, 61])
def test_a_resume_reads_only_the_window_that_it_stopped_in_and_those_after(stop, shards, tiny_blocks, monkeypatch):
    reads, read_of, read = [], {}, BlockReader.read

    def counted(reader, blocks, wanted):
        reads.append(blocks.tolist())
        chunks = read(reader, blocks, wanted)
        read_of.update({row: len(reads) - 1 for chunk in chunks for row in chunk["id"].tolist()})
        return chunks

    def mark(chunk):
        return {"read": [read_of[row] for row in chunk["id"].tolist()]}

    def loader(size):
        rows = dp.shard_files(shards).batched_parse_csv().chunk_shuffle(window_bytes=1000)
        return dp.Loader(rows.vectorized_map(mark).distribute_even(size))

    monkeypatch.setattr(BlockReader, "read", counted)
    first = loader(8)
    steps = [(int(batch["read"].min()), first.state_dict()) for batch in first]
    windows = list(reads)
    assert len(windows) > 10
    for size in (8, 5):
        reads.clear()
        resumed = loader(size)
        resumed.load_state_dict(steps[stop - 1][1])
        assert sum(len(batch["read"]) for batch in resumed) == 500 - 8 * stop
        assert reads == windows[steps[stop][0] :]
