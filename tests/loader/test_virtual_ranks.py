"""The same global batches on any ranks and workers. test_recipes.py crosses this with all the stages."""

import gzip
import os
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from datapipes.formats.cursors import Cursor
from datapipes.index.reader import BlockReader
from datapipes.rows import chunking
from tests.loader.loaders import STOCK, flat, indexed, open_loader
from tests.support import ALPHABET, ids_of, torchrun, write_shards

pytestmark = pytest.mark.usefixtures("tiny_blocks", "short_turns")


@pytest.fixture
def short_turns(monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 8000)


def masked(paths, batch_size=5, virtual_ranks=8, window_bytes=1500, **options):
    return (
        dp.shard_files(paths)
        .batched_parse_csv()
        .vectorized_map(dp.encode_chars("sequence", ALPHABET, into="tokens"), drop=["sequence"])
        .vectorized_map(dp.mask_tokens("tokens", mask=30, random_ids=range(1, 21)))
        .vectorized_map(lambda chunk: {"noise": chunk.rng.random(len(chunk))})
        .chunk_shuffle(3, window_bytes=window_bytes)
        .distribute_even(batch_size, virtual_ranks=virtual_ranks, **options)
    )


def bits(batches):
    return [{name: (each.dtype, each.shape, each.numpy().tobytes()) for name, each in one.items()} for one in batches]


def sequence(paths, ranks, workers, batches, state=None, **options):
    """So many batches of all ranks together, in the order of their steps, and the state after them."""
    by_rank = []
    for rank in range(ranks):
        pipe = masked(paths, rank=rank, world_size=ranks, **options)
        with dp.Loader(pipe, workers, multiprocessing_context="fork") as loader:
            if state:
                loader.load_state_dict(state)
            by_rank.append(list(loader.steps(batches // ranks)))
            after = loader.state_dict()
    return flat(zip(*by_rank, strict=True)), after


@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize("ranks", [1, 2, 4, 8])
@pytest.mark.long_grid
def test_global_batches_are_equal_bit_for_bit_also_after_a_resume(ranks, workers, shards):
    expected, _ = sequence(shards, 1, 0, 160)  # an epoch has 104
    assert sorted(flat(ids_of(expected[:104]))) == list(range(500))
    first, state = sequence(shards, ranks, workers, 40)
    rest, _ = sequence(shards, 8 // ranks, workers, 120, state)
    assert bits(first + rest) == bits(expected)


def test_the_batches_are_those_of_as_many_real_ranks(shards):
    real = [ids_of(masked(shards, virtual_ranks=None, rank=rank, world_size=8)) for rank in range(8)]
    assert ids_of(pipe := masked(shards)) == flat(zip(*real, strict=True)) and len(pipe) == 8 * len(real[0])


def test_a_state_from_within_a_global_step_resumes_on_its_own_ranks_alone(shards):
    expected, _ = sequence(shards, 1, 0, 104)
    _, state = sequence(shards, 2, 0, 22)
    assert bits(sequence(shards, 2, 3, 82, state)[0]) == bits(expected[22:])
    for ranks, options in ((1, {}), (4, {}), (2, {"batch_size": 6})):
        with pytest.raises(ValueError, match=r"after 6 of the batches .* on 2 rank.* for 1 more step.* of 4 steps"):
            sequence(shards, ranks, 0, 8, state, **options)


def test_another_batch_size_goes_on_from_a_global_step_alike_on_any_ranks(shards):
    first, state = sequence(shards, 2, 0, 24)
    rest, after = sequence(shards, 1, 0, 56, state, batch_size=7)
    assert sorted(flat(ids_of(first + rest))) == list(range(500)) and after["epoch"] == 1
    more, later = sequence(shards, 8, 0, 16, state, batch_size=7)
    assert bits(more + sequence(shards, 4, 3, 40, later, batch_size=7)[0]) == bits(rest)


@pytest.mark.parametrize(("before", "after"), [(8, 4), (8, None), (None, 8)])
def test_virtual_ranks_change_between_epochs_and_not_within_one(before, after, shards):
    loader, later = (dp.Loader(masked(shards, virtual_ranks=each, window_bytes=None)) for each in (before, after))
    list(loader.steps(8))
    later.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match=f"an epoch that has virtual_ranks={before}, and this pipe has {after}"):
        next(iter(later))
    list(loader)
    later.load_state_dict(loader.state_dict())
    assert sorted(flat(ids_of(later))) == list(range(500)) and later.state_dict()["epoch"] == 2


def test_a_window_that_is_set_to_the_usual_size_is_not_the_default_of_many_virtual_ranks(shards):
    _, state = sequence(shards, 1, 0, 16, virtual_ranks=16, window_bytes=None)
    with pytest.raises(ValueError, match=f"window_bytes={16 << 20}, and this pipe has {64 << 20}"):
        sequence(shards, 1, 0, 16, state, virtual_ranks=16, window_bytes=64 << 20)


def test_what_cannot_work_is_refused(shards):
    with pytest.raises(ValueError, match=r"3 ranks cannot share virtual_ranks=8 .*\(1, 2, 4, 8\)"):
        len(masked(shards, rank=0, world_size=3))
    with pytest.raises(ValueError, match="virtual_ranks must be"):
        masked(shards, virtual_ranks=0)
    with pytest.raises(TypeError, match="virtual_ranks needs an index"):
        IterableWrapper([{"id": 1}]).distribute_even(1, virtual_ranks=2)


def test_workers_that_share_a_virtual_rank_each_map_only_their_own_rows(shards, tmp_path):
    def note(chunk):
        with open(tmp_path / f"mapped-{os.getpid()}", "a") as file:
            print(*chunk["id"], file=file)
        return {"pid": np.full(len(chunk), os.getpid())}

    pipe = dp.shard_files(shards).batched_parse_csv().vectorized_map(note).distribute_even(5, virtual_ranks=1)
    with dp.Loader(pipe.map(dict), 3, multiprocessing_context="fork") as loader:
        batches = list(loader)
    assert flat(ids_of(batches)) == list(range(500))
    pids = {batch["pid"][0].item() for batch in batches}
    assert len(pids) == 3
    for pid in pids:
        own = flat(ids_of(batch for batch in batches if batch["pid"][0] == pid))
        assert list(map(int, (tmp_path / f"mapped-{pid}").read_text().split())) == own


@pytest.mark.parametrize("name", STOCK)
@pytest.mark.parametrize("virtual_ranks", [3, 4])
@pytest.mark.long_grid
def test_torchs_loaders_give_the_same_batches(name, virtual_ranks, shards):
    with open_loader(name, masked(shards, virtual_ranks=virtual_ranks)) as loader:
        assert bits(loader) == bits(masked(shards, virtual_ranks=virtual_ranks))


def test_ranks_read_about_one_copy_of_the_data_between_them(tmp_path, monkeypatch):
    paths, read, original = write_shards(tmp_path, [5000] * 4), Counter(), BlockReader.read

    def counted(self, blocks, wanted):
        read.update((rank, block) for block in blocks.tolist())
        return original(self, blocks, wanted)

    monkeypatch.setattr(BlockReader, "read", counted)
    for rank in range(8):
        list(masked(paths, 50, 16, 8000, rank=rank, world_size=8))
    assert len(read) <= 1.1 * len({block for _, block in read})


@pytest.mark.filterwarnings("ignore:.*can only be read from their start")
def test_many_virtual_ranks_share_the_open_streams_of_one_process(tmp_path, monkeypatch):
    monkeypatch.setattr("datapipes.plan.interleaving._ALL_RUNS", 32)
    for number in range(160):
        lines = "".join(f"{number * 60 + row},{'x' * 30}\n" for row in range(60))
        (tmp_path / f"{number}.csv.gz").write_bytes(gzip.compress(f"id,text\n{lines}".encode()))
    opened, most, start, close = set(), [0], Cursor.__init__, Cursor.close

    def counted(self, *args, **kwargs):
        opened.add(self)
        most.append(len(opened))
        start(self, *args, **kwargs)

    monkeypatch.setattr(Cursor, "__init__", counted)
    monkeypatch.setattr(Cursor, "close", lambda self: (opened.discard(self), close(self)))
    rows = dp.shard_files(tmp_path).batched_parse_csv().chunk_shuffle(window_bytes=6000)
    assert sorted(flat(ids_of(rows.distribute_even(10, virtual_ranks=4)))) == list(range(9600))
    assert 16 < max(most) < 80 and len(most) < 200  # with no limit, each of the 4 would have its 40 files open


def test_the_loss_curve_is_the_same_on_one_rank_and_on_two(shards, tmp_path):
    curves = []
    for ranks in (1, 2):
        torchrun(ranks, "tests/loader/loss_curve.py", shards, tmp_path / "losses.pt")
        curves.append(torch.load(tmp_path / "losses.pt"))
    assert len(curves[0]) == 40 and curves[0][-5:].mean() < curves[0][0] - 0.2
    torch.testing.assert_close(*curves, atol=5e-5, rtol=0)


def test_it_shows_in_the_repr(shards):
    assert repr(indexed(shards, virtual_ranks=4)).endswith("distribute_even(batch_size=16, virtual_ranks=4)")
