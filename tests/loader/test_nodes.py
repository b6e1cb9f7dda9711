"""Two real torchrun nodes of two ranks each, with their own caches and copies of the data. nodes.py is the script."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.loader.loaders import flat
from tests.loader.nodes import COUNTS
from tests.support import free_port, run, write_shards

IDS = list(range(sum(COUNTS)))


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """For each scenario, what each rank saw."""
    folder = tmp_path_factory.mktemp("nodes")
    port = free_port()

    def launch(node):
        home = folder / f"node-{node}"
        copies = {"data": COUNTS, "small": [12], "slow": [50], "warm": [70], "lacking": [20, 21, 22][: 3 - node]}
        for name, counts in copies.items():
            write_shards(home / name, counts)
        nodes = ("--nnodes=2", "--nproc-per-node=2", f"--node-rank={node}")
        meeting = ("--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1")
        script = ("-m", "tests.loader.nodes", home, node)
        run("-m", "torch.distributed.run", *nodes, *meeting, *script, env={"DATAPIPES_CACHE": str(home / "cache")})

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(launch, range(2)))
    records = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(4)]
    return {name: [record[name] for record in records] for name in records[0]}


def test_nodes_take_equal_steps_and_see_every_row_once(seen):
    for epoch in zip(*seen["files"], strict=True):
        assert list(map(len, epoch)) == [9] * 4
        assert sorted(flat(flat(epoch))) == IDS
    assert all(first != second for first, second in seen["files"])


def test_nodes_share_a_mixture(seen):
    for epoch in zip(*seen["mix"], strict=True):
        assert list(map(len, epoch)) == [4] * 4
        large = Counter(flat(flat(epoch)))
        large.subtract(list(range(12)) * 5)
        assert set(large.values()) <= {0, 1} and large.total() == 60


def test_nodes_that_share_no_disk_share_surveys(seen):
    for epoch in zip(*seen["surveyed"], strict=True):
        assert len(set(map(len, epoch))) == 1
        assert sorted(flat(flat(epoch))) == sorted([row for row in IDS if row % 3] * 2 + list(range(12)) * 3)


def test_nodes_split_the_first_pass(seen):
    assert sorted(flat(seen["scanned"])) == [f"part-{number}.csv" for number in range(len(COUNTS))]
    assert flat(seen["scanned"][:2]) and flat(seen["scanned"][2:])


def test_the_first_pass_and_an_epoch_need_no_collective_and_no_new_group(seen):
    for before, after, after_a_barrier in seen["collectives"]:
        assert before == after != after_a_barrier


@pytest.mark.parametrize(("scenario", "rows"), [("slow", 50), ("warm", 70)])
def test_a_first_pass_may_outlast_the_time_out_even_if_one_node_has_it_cached(seen, scenario, rows):
    assert not [each for each in seen[scenario] if isinstance(each, str)]
    assert sorted(flat(flat(seen[scenario]))) == list(range(rows))


def test_a_rank_that_reads_alone_still_meets_the_time_out(seen):
    assert "Ranks 1, 2, 3 did not start this epoch" in seen["alone"][0]


@pytest.mark.parametrize("scenario", ["lacking", "lacking, after len"])
def test_all_ranks_name_the_file_that_one_copy_lacks(seen, scenario):
    for message in seen[scenario]:
        assert message.startswith("DataError") and "rank 2 lacks part-2.csv" in message


def test_ranks_of_one_replica_in_a_device_mesh_get_the_same_batches(seen):
    assert seen["mesh"][:2] == seen["mesh"][2:]
    for first, second in zip(*seen["mesh"][:2], strict=True):
        assert len(first) == len(second) and sorted(flat(first + second)) == IDS
