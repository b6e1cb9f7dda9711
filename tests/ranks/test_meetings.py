"""Ranks that are played by threads, on a real TCPStore."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import fsspec
import numpy as np
import pytest
import torch.distributed as dist

import datapipes as dp
from datapipes.files import cache
from datapipes.files.file import File
from datapipes.files.usage import Usage
from datapipes.loader.position import Position
from datapipes.ranks import claims, sharing
from datapipes.ranks.agreement import agree
from datapipes.ranks.group import Group
from datapipes.ranks.meeting import meet
from datapipes.ranks.topology import Ranks
from tests.support import write_shards

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
def server():
    return dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)


def joined(server, rank, size, time_out=30):
    server.set_timeout(timedelta(seconds=time_out))
    return Group(server, rank, size)


def on_each(groups, work):
    """What each gives or raises."""
    with ThreadPoolExecutor(len(groups)) as pool:
        return [each.exception() or each.result() for each in [pool.submit(work, group) for group in groups]]


def summed(group, value):
    return meet(group, "adding", lambda: value, lambda answers: sum(answers.values()))


def test_keys_grow_with_neither_meetings_nor_differences(server):
    groups, keys = [joined(server, rank, 40) for rank in range(40)], []
    for _ in range(5):
        assert on_each(groups, lambda group: summed(group, group.rank)) == [sum(range(40))] * 40
        keys.append(server.num_keys())
    assert max(keys) <= 40 + 8


def test_a_mismatch_among_300_000_files_is_named(server):
    rng = random.Random(0)
    files = [(f"{rng.randbytes(20).hex()}.csv", size) for size in range(300_000)]  # 6 MB even when compressed
    listings = [files, files, files[:123_456] + files[123_457:]]
    groups = [joined(server, rank, 3) for rank in range(3)]
    for error in on_each(groups, lambda group: agree(group, Ranks(group.rank, 3), lambda: listings[group.rank], dict)):
        assert isinstance(error, dp.DataError) and f"rank 2 lacks {files[123_456][0]}." in str(error)
    assert server.num_keys() <= 3 + 8


def test_ranks_that_do_different_things_are_told_so(server):
    groups = [joined(server, rank, 2) for rank in range(2)]
    for error in on_each(groups, lambda group: meet(group, ["adding", "waiting"][group.rank], int, len)):
        assert "Rank 0 is adding, while rank 1 is waiting" in str(error)


@pytest.mark.parametrize("first", [0, 1])
def test_a_restart_is_clean_even_if_a_rank_had_not_joined_before_it(server, first):
    before = joined(server, 0, 2)
    before.store.add("0/count", 1)  # it had come to the first meeting
    before.store.append("0/present", "")

    def start(rank):
        time.sleep(0.3 * (rank != first))
        return summed(joined(server, rank, 2), 10 + rank)

    assert on_each([0, 1], start) == [21, 21]


def test_a_rank_at_work_is_waited_for_and_one_that_is_idle_is_not(server):
    groups = [joined(server, rank, 3, time_out=1) for rank in range(3)]
    assert on_each(groups, lambda group: meet(group, "", lambda: time.sleep(2.5 * (group.rank == 1)), len)) == [1] * 3
    for error in on_each(groups[:2], partial(summed, value=1)):
        assert "Ranks 2 did not start this epoch, or ask for its length, within 1 s" in str(error)


def test_the_loss_of_the_store_is_named():
    server = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    group = Group(dist.TCPStore("127.0.0.1", server.port), 1, 2)
    del server
    with pytest.raises(RuntimeError, match="Rank 1 has lost the process group's store"):
        summed(group, 1)


def test_a_dead_ranks_lock_is_taken_over(server, monkeypatch):
    dead, alive = (joined(server, rank, 2, time_out=1) for rank in range(2))
    monkeypatch.setattr(claims, "current_group", lambda: dead)
    held = claims.locked("shard", wait=True)
    assert held.__enter__()
    monkeypatch.setattr(claims, "current_group", lambda: alive)
    for wait in (False, True):
        with claims.locked("shard", wait) as free:
            assert free == wait


def test_three_nodes_sample_only_their_own_files_and_leave_no_keys_for_them(server, tmp_path, monkeypatch):
    paths, sampled, sample = write_shards(tmp_path / "data", [2] * 200), [], File.sample
    groups = [joined(server, rank, 3) for rank in range(3)]
    monkeypatch.setattr(File, "sample", lambda file: sampled[-1].add(file.name) or sample(file))
    for group in groups:  # the first does it all
        monkeypatch.setenv("DATAPIPES_CACHE", str(tmp_path / f"cache-{group.rank}"))
        monkeypatch.setattr(sharing, "current_group", lambda group=group: group)
        sampled.append(set())
        assert dp.shard_files(paths).batched_parse_csv().count_rows() == 400
    assert list(map(len, sampled)) == [200, 0, 0]
    on_each(groups, lambda group: agree(group, Ranks(group.rank, 3), list, dict))
    assert server.num_keys() <= 3 + 8


def test_a_copy_with_other_contents_does_not_get_its_namesakes_index(server, tmp_path, monkeypatch):
    for rank, text in enumerate(["id\n1\n2\n", "id\n123\n"]):
        (tmp_path / str(rank)).mkdir()
        (tmp_path / str(rank) / "a.csv").write_text(text)
        monkeypatch.setattr(sharing, "current_group", lambda group=joined(server, rank, 2): group)  # noqa: B008
        assert dp.shard_files(tmp_path / str(rank)).batched_parse_csv().count_rows() == 2 - rank


def test_the_error_that_ended_one_start_does_not_end_the_next(server, monkeypatch):
    with pytest.raises(RuntimeError, match="Ranks 1 did not start"):
        summed(joined(server, 0, 2, time_out=0.3), 1)
    monkeypatch.setattr("datapipes.ranks.group._STARTED", time.time())

    def start(rank):
        time.sleep(0.3 * (rank == 0))
        return summed(joined(server, rank, 2), 10 + rank)

    assert on_each([0, 1], start) == [21, 21]


def test_a_stalled_holder_of_an_entry_in_the_cache_is_passed_by(server, monkeypatch):
    stalled, alive = (joined(server, rank, 2, time_out=1) for rank in range(2))
    monkeypatch.setattr(sharing, "current_group", lambda: alive)
    stalled._say("busy")
    with cache.locked("entry"):
        assert sharing.share([sharing.Task("entry", "", "entry", lambda _: b"made", 1)], Usage([]), "") == [b"made"]


@pytest.mark.parametrize("suffix", ["csv", "npy"])
def test_ranks_that_list_two_versions_of_a_remote_file_disagree(server, suffix, tmp_path, monkeypatch):
    engines, groups = [], [joined(server, rank, 2) for rank in range(2)]
    for group in groups:
        ids = np.full(50_000, 7)
        ids[25_000] = group.rank
        with fsspec.open(url := f"memory://{tmp_path.name}/a.{suffix}", "wb") as file:
            np.save(file, ids) if suffix == "npy" else np.savetxt(file, ids, "%d", header="id", comments="")
        monkeypatch.setenv("DATAPIPES_CACHE", str(tmp_path / f"cache-{group.rank}"))
        monkeypatch.setattr(sharing, "current_group", lambda group=group: group)
        engines.append(dp.shard_files(url).batched_parse().distribute_even(8)._engine)
        engines[-1].prepared()
    own = threading.local()
    monkeypatch.setattr("datapipes.loader.engine.current_group", lambda: own.group)

    def start(group):
        own.group = group
        engines[group.rank].start(Position(), Ranks(group.rank, 2), 0)

    for error in on_each(groups, start):
        assert "The ranks disagree" in str(error) and "contents" in str(error)
