"""Epochs belong to the pipe, whichever loaders run them."""

from functools import partial
from itertools import islice

import pytest
from torch.utils.data import DataLoader, IterableDataset

import datapipes as dp
from tests.loader.loaders import OURS, STOCK, WORKERS, indexed, open_loader, played, streamed
from tests.support import ids_of


@pytest.mark.parametrize("name", OURS | STOCK)
@pytest.mark.long_grid
def test_a_new_loader_runs_the_next_epoch(name, shards):
    (expected,) = played(partial(indexed, shards), workers=WORKERS[name], epochs=3)
    pipe = indexed(shards)
    for epoch in expected:
        with open_loader(name, pipe) as loader:
            assert ids_of(loader) == epoch


def test_loaders_of_all_kinds_count_together_also_after_a_break_and_from_a_named_epoch():
    (expected,) = played(partial(streamed, 100), epochs=8)
    pipe = streamed(100)
    pipe.set_epoch(2)
    for epoch, name in enumerate(["bare", "Loader-0", "DataLoader-0", "DataLoader2-ours-0", "bare", "Loader-0"], 2):
        with open_loader(name, pipe) as loader:
            assert ids_of(islice(loader, 3)) == expected[epoch][:3], name


def test_a_loader_in_use_keeps_its_own_count(shards):
    (expected,) = played(partial(indexed, shards), epochs=2)
    loader = dp.Loader(pipe := indexed(shards))
    assert ids_of(loader) == expected[0]
    list(dp.Loader(pipe))
    assert ids_of(loader) == expected[1]


@pytest.mark.parametrize("restored_steps", [0, 5])
def test_a_few_peeks_take_nothing_from_the_next_loop(shards, restored_steps):
    (expected,) = played(partial(indexed, shards), epochs=1)
    loader = dp.Loader(pipe := indexed(shards))
    if restored_steps:
        earlier = dp.Loader(indexed(shards))
        list(islice(earlier, restored_steps))
        loader.load_state_dict(earlier.state_dict())
    for looked_at in (pipe, dp.Loader(pipe), loader):
        next(iter(looked_at))
    assert ids_of(loader) == expected[0][restored_steps:]


@pytest.mark.parametrize("look_at", [lambda pipe: pipe, dp.Loader])
def test_a_program_that_only_peeks_gets_new_batches(shards, look_at):
    (expected,) = played(partial(indexed, shards), epochs=3)
    pipe = indexed(shards)
    peeked = [next(iter(look_at(pipe)))["id"].tolist() for _ in range(6)]
    assert peeked[3:] == [epoch[0] for epoch in expected]


def test_a_peek_leaves_a_rank_without_a_group_in_step_with_the_others(shards, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = dp.Loader(indexed(shards))
    next(iter(loader))
    assert ids_of(loader) == played(partial(indexed, shards), ranks=2)[0][0]


class Wrapping(IterableDataset):
    def __init__(self, pipe):
        self.loader = dp.Loader(pipe)

    def __iter__(self):
        return iter(self.loader)


def test_a_loader_inside_another_is_refused_only_in_its_workers(shards):
    assert len(list(DataLoader(Wrapping(indexed(shards)), batch_size=None))) == 32
    batches = iter(DataLoader(Wrapping(indexed(shards)), batch_size=None, num_workers=1, timeout=60))
    with pytest.raises(RuntimeError, match=r"dp\.Loader runs inside a worker"):
        next(batches)
    assert not list(batches)


def test_a_dataloader_may_ask_for_a_shuffle_only_of_a_pipe_that_has_one(shards):
    assert len(list(DataLoader(indexed(shards), batch_size=None, shuffle=True))) == 32
    with pytest.raises(ValueError, match="chunk_shuffle"):
        DataLoader(dp.shard_files(shards).batched_parse().distribute_even(16), batch_size=None, shuffle=True)
