"""Ranks that are killed, under launchers that restart them and under none. restarted.py is the job."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.loader.loaders import flat
from tests.support import free_port, run, write_shards

COUNTS = [20] * 40
JOB = ("-m", "tests.ranks.restarted")


def on_two_nodes(home, kills, launch):
    write_shards(home / "data", COUNTS)
    for kill in kills:
        (home / f"kill rank {kill}").touch()
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda node: launch(node, {"DATAPIPES_CACHE": str(home / f"cache-{node}")}), range(2)))


def restarted(home, *kills):
    """The ids that two torchrun agents delivered."""
    meeting = ("--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--local-addr=127.0.0.1")
    agent = ("-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=9", "--monitor-interval=0.1", *meeting)
    on_two_nodes(home, kills, lambda node, env: run(*agent, f"--rdzv-conf=is_host={1 - node}", *JOB, home, 30, env=env))
    assert not list(home.glob("kill *"))
    return sorted(flat(flat(json.loads((home / "checkpoint.json").read_text())["steps"])))


def test_two_nodes_that_are_killed_twice_in_an_epoch_deliver_every_row_once(tmp_path):
    assert restarted(tmp_path, "1 at step 7", "1 at step 30") == list(range(sum(COUNTS)))
    restart_counts = [(tmp_path / f"starts {rank}").read_text().split() for rank in range(2)]
    assert restart_counts[0] != restart_counts[1]


def test_a_rank_that_is_killed_while_indexing_is_restarted(tmp_path):
    assert restarted(tmp_path, "1 while indexing") == list(range(sum(COUNTS)))


def test_without_a_restart_the_other_rank_names_the_dead_one(tmp_path):
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}

    def launch(rank, env):
        return run(*JOB, tmp_path, 3, env={**env, **group, "RANK": str(rank)}, check=False, timeout=60)

    alive, _ = on_two_nodes(tmp_path, ["1 while indexing"], launch)
    assert "RuntimeError: Rank(s) 1 stopped in the middle of preparing the data" in alive.stderr
