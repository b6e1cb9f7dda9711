"""Three real ranks. One launch of ranks.py runs every scenario, and the tests read its record."""

import json
import socket
from functools import cache, partial

import pytest

from tests.loader.loaders import WORKERS, available, flat, indexed, played, streamed
from tests.loader.ranks import CHECKING, COUNTS, ROWS, STREAMING, WITHOUT_A_GROUP
from tests.support import torchrun, write_shards

RANKS = 3


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    for name in ("data", "bad", "evaluation", *(f"copy-{rank}" for rank in range(RANKS))):
        write_shards(folder / name, COUNTS)
    write_shards(folder / "fewer", COUNTS[:-1])
    with open(folder / "bad" / "part-3.csv", "a") as file:
        file.write("1,A,2,surplus\n")
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    env = {"DATAPIPES_CACHE": str(folder / "cache"), "GLOO_SOCKET_IFNAME": loopback}
    env["FRESH_RANK"] = "1"  # so that the ranks must agree although they hash strings differently
    torchrun(RANKS, "-m", "tests.loader.ranks", folder, env=env)
    return folder


@cache
def played_in_turn(folder, is_stream, workers):
    return played(partial(streamed, ROWS) if is_stream else partial(indexed, str(folder / "data")), RANKS, workers)


def seen(folder, scenario):
    if not available(scenario):
        pytest.skip("this torchdata has no DataLoader2")
    return [json.loads((folder / f"{rank}.json").read_text()).get(scenario) for rank in range(RANKS)]


@pytest.mark.parametrize(
    "scenario",
    [
        *(f"indexed/{name}" for name in WORKERS),
        *(f"streamed/{name}" for name in STREAMING),
        *(f"no group/{name}" for name in WITHOUT_A_GROUP),
    ],
)
def test_ranks_take_equal_steps_and_see_every_row_once_in_an_order_that_all_loaders_share(folder, scenario):
    ranks = seen(folder, scenario)
    for epoch in zip(*ranks, strict=True):
        assert list(map(len, epoch)) == seen(folder, "len") == [7] * RANKS
        assert sorted(flat(flat(epoch))) == list(range(ROWS))
        assert all(flat(epoch))
    assert all(first != second for first, second in ranks)
    kind, name = scenario.split("/")
    assert ranks == played_in_turn(folder, kind == "streamed", WORKERS[name])


@pytest.mark.parametrize("name", CHECKING)
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("files", ["DataError", "rank 1 lacks", "part-4.csv"]),
        ("seed", ["seed is 0 on rank 0 and 1 on rank 1"]),
        ("batch_size", ["batch_size is 16 on rank 0 and 8 on rank 1"]),
        ("epoch", ["epoch is 0 on rank 0 and 1 on rank 1"]),
        ("bad file", ["DataError", "part-3.csv", "line 62"]),
        ("no files", ["absent"]),
    ],
)
def test_all_ranks_raise_before_the_first_step(folder, name, fault, words):
    for message in seen(folder, f"{fault}/{name}"):
        assert all(word in message for word in words), message


def test_one_rank_can_read_alone_with_an_explicit_rank(folder):
    assert sorted(flat(seen(folder, "alone")[1])) == list(range(ROWS))


def test_the_ranks_still_meet_after_errors_and_after_one_has_read_alone(folder):
    assert seen(folder, "after all that") == seen(folder, "indexed/Loader-2")


def test_ranks_may_have_their_own_copies_and_caches(folder):
    assert seen(folder, "own cache") == seen(folder, "indexed/Loader-2")
    assert all(any((folder / f"cache-{rank}").rglob("*")) for rank in range(RANKS))
