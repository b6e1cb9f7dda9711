"""What a state holds, when it may be taken, and which states are refused."""

import io
import json
import shutil
from functools import partial
from itertools import islice
from pathlib import Path

import pytest
import torch
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from tests.loader.loaders import flat, indexed, played, streamed
from tests.support import ids_of, write_shards

STEPS = 32


@pytest.fixture(params=["indexed", "streamed"])
def make(request, shards):
    return partial(indexed, shards) if request.param == "indexed" else partial(streamed, 500)


def state_after(pipe, steps, epoch=0):
    with dp.Loader(pipe) as loader:
        loader.set_epoch(epoch)
        assert len(list(islice(loader, steps))) == steps
        return loader.state_dict()


def resumed(pipe, state, workers=0):
    loader = dp.Loader(pipe, workers, multiprocessing_context="fork")
    loader.load_state_dict(state)
    return loader


def test_a_state_at_the_edge_of_an_epoch_neither_repeats_nor_skips_one(make):
    (epochs,) = played(make, epochs=3)
    loader = dp.Loader(make())
    before = loader.state_dict()
    inside = [loader.state_dict() for _ in loader][-1]
    for state, epoch in ((before, 0), (inside, 1), (loader.state_dict(), 1)):
        again = resumed(make(), state)
        assert state["epoch"] == epoch
        assert [ids_of(again), ids_of(again)] == epochs[epoch : epoch + 2]


@pytest.mark.parametrize("steps", [0, 7, STEPS])
def test_a_state_saved_again_straight_after_a_resume_is_the_same(make, steps):
    state = state_after(make(), steps)
    loader = resumed(make(5), state)
    assert loader.state_dict() == loader.state_dict() == state


def test_epochs_carry_on_and_set_epoch_keeps_the_position_in_the_restored_one_alone(make):
    (epochs,) = played(make, epochs=4)
    state = state_after(make(), 7, epoch=2)
    loader = resumed(make(), state)
    assert [ids_of(loader), ids_of(loader)] == [epochs[2][7:], epochs[3]]
    for on_pipe in (False, True):
        for epoch, expected in ((2, epochs[2][7:]), (3, epochs[3])):
            loader = resumed(pipe := make(), state)
            (pipe if on_pipe else loader).set_epoch(epoch)
            assert ids_of(loader) == expected
            (pipe if on_pipe else loader).set_epoch(2)
            assert ids_of(loader) == epochs[2]


@pytest.mark.parametrize("steps", [0, 7])
def test_an_epoch_before_the_restored_one_is_refused_and_the_position_stays(make, steps):
    loader = resumed(pipe := make(), state_after(make(), steps, epoch=2))
    with pytest.raises(ValueError, match=r"set_epoch\(1\).*in epoch 2"):
        loader.set_epoch(1)
    pipe.set_epoch(0)
    with pytest.raises(ValueError, match=r"set_epoch\(0\).*in epoch 2"):
        list(loader)
    loader.set_epoch(2)
    assert ids_of(loader) == played(make, epochs=3)[0][2][steps:]


@pytest.mark.parametrize(("steps", "options"), [(STEPS, {}), (30, {"batch_size": 50, "uneven": "drop"})])
def test_a_loop_that_counts_from_an_epoch_with_no_step_left_runs_each_later_one_once(make, steps, options):
    loader = resumed(make(**options), state_after(make(), steps))
    found = [loader.set_epoch(epoch) or ids_of(loader) for epoch in range(3)]
    assert found == [[], *played(partial(make, **options), epochs=3)[0][1:]]


@pytest.mark.parametrize("steps", [0, 7])
def test_a_restored_epoch_goes_on_through_a_peek_and_a_break(make, steps):
    (epochs,) = played(make)
    loader = resumed(make(), state_after(make(), steps))
    assert ids_of(islice(loader, 1)) == epochs[0][steps : steps + 1]
    assert ids_of(islice(loader, 3)) + ids_of(loader) == epochs[0][steps:]
    assert ids_of(loader) == epochs[1]


def test_a_program_that_only_peeks_gets_through_a_restored_epoch(make):
    loader = resumed(make(), state_after(make(), STEPS - 4))
    peeked = [next(iter(loader))["id"].tolist() for _ in range(7)]
    assert peeked[3:] == played(make)[0][0][-4:]


def test_the_next_epoch_starts_if_the_new_topology_has_no_step_left(make):
    dropping = partial(make, 50, uneven="drop")
    (epochs,) = played(dropping, epochs=3)
    loader = resumed(dropping(), state_after(make(), 30))
    assert [ids_of(loader), ids_of(loader)] == epochs[1:]


def test_a_rest_too_small_for_the_ranks_is_refused_with_the_way_out(make):
    state = state_after(make(), STEPS - 1)
    with pytest.raises(ValueError, match=r'4 row\(s\).*5 ranks.*uneven="pad"'):
        list(resumed(make(rank=0, world_size=5), state))
    ranks = [ids_of(resumed(make(uneven="pad", rank=rank, world_size=5), state)) for rank in range(5)]
    assert sorted(flat(flat(ranks))) == sorted(played(make)[0][0][-1])


def test_len_stays_that_of_a_whole_epoch(shards):
    loader = resumed(indexed(shards, 10, rank=1, world_size=2), state_after(indexed(shards), 25))
    assert len(loader) == 25
    assert [len(loader) for _ in loader] == [25] * 5


def test_a_state_can_take_a_loader_in_use_back(make):
    loader = dp.Loader(make())
    batches = iter(loader)
    next(batches)
    state, expected = loader.state_dict(), ids_of(islice(batches, 5))
    loader.load_state_dict(state)
    assert ids_of(islice(loader, 5)) == expected


@pytest.mark.parametrize("workers", [0, 2])
def test_a_state_counts_the_batches_taken_and_not_those_read_ahead(make, workers):
    pytest.importorskip("torchdata.datapipes")
    with dp.Loader(make().map(dict).prefetch(8), workers, multiprocessing_context="fork") as loader:
        steps = [(batch["id"].tolist(), loader.state_dict()) for batch in loader]
    assert [state["legs"][0][-1] for _, state in steps[:-1]] == list(range(1, STEPS))
    with resumed(make().map(dict).prefetch(8), steps[2][1], workers) as loader:
        assert ids_of(loader) == [ids for ids, _ in steps[3:]]


def test_a_state_is_small_plain_data(tmp_path, tiny_blocks):
    paths = write_shards(tmp_path, [12] * 100)
    state = state_after(indexed(paths), 3)
    for size in range(2, 8):
        loader = resumed(indexed(paths, size), state)
        next(iter(loader))
        state = loader.state_dict()
    assert len(state["legs"]) == 7 and len(json.dumps(state)) < 2000
    torch.save({"loader": state}, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=True)["loader"] == state
    assert json.loads(json.dumps(state, sort_keys=True)) == state


def test_a_copy_in_another_folder_is_the_same_data(shards, tmp_path):
    state, (epochs,) = state_after(indexed(shards), 7), played(partial(indexed, shards))
    shutil.copytree(Path(shards).parent, tmp_path / "copy", copy_function=shutil.copyfile)
    shutil.rmtree(Path(shards).parent)
    assert ids_of(resumed(indexed(str(tmp_path / "copy" / "*.csv")), state)) == epochs[0][7:]


def test_other_data_or_settings_are_refused_with_what_differs(shards, tmp_path):
    state = state_after(indexed(shards), 7)
    files = sorted(Path(shards).parent.iterdir())
    edited = shutil.copytree(files[0].parent, tmp_path / "edited")
    (edited / "part-3.csv").write_text(files[3].read_text().replace("A", "C"))

    def rows():
        return dp.shard_files(shards).batched_parse_csv()

    for message, pipe in {
        "seed is 0 in the state and 1 here": indexed(shards, seed=1),
        "shuffle is True in the state and False here": rows().distribute_even(16),
        r"window_bytes is \d+ in the state and 5000 here": rows().chunk_shuffle(window_bytes=5000).distribute_even(16),
        "rows is 500 in the state and 461 here": indexed(files[:-1]),
        "contents or their order differ": indexed(str(edited / "*.csv")),
        "stages before distribute_even differ": streamed(500),
    }.items():
        with pytest.raises(dp.DataError, match=message):
            resumed(pipe, state)


def test_a_damaged_or_newer_state_is_refused_and_leaves_the_loader_as_it_was(shards):
    state = state_after(indexed(shards), 7)
    loader = resumed(indexed(shards), state)
    changes = [{"epoch": 1}, {"legs": []}, {"legs": None}, {"data": {}}, {"version": "1"}, {"epoch": torch.tensor(0)}]
    damaged = [{**state, **change} for change in changes]
    damaged += [{name: value for name, value in state.items() if name != lost} for lost in state]
    for bad in (*damaged, None, {}, json.dumps(state), {"loader": state}):
        with pytest.raises(ValueError, match="damaged"):
            loader.load_state_dict(bad)
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        loader.load_state_dict({"format": state["format"], "version": 99})
    assert loader.state_dict() == state


@pytest.fixture
def dataloader2():
    return pytest.importorskip("torchdata.dataloader2").DataLoader2


@pytest.mark.parametrize("workers", [0, 2])
def test_dataloader2_resumes_from_the_state_of_its_service_and_from_its_own(make, workers, dataloader2):
    service = partial(dp.ReadingService, workers, multiprocessing_context="fork")
    with dataloader2(make(), reading_service=service()) as loader:
        list(loader)
        batches = iter(loader)
        list(islice(batches, 7))
        ours, own = loader.reading_service.state_dict(), loader.state_dict()
        expected = [ids_of(batches), ids_of(loader)]
    assert len(expected[0]) == STEPS - 7
    loaded = dataloader2(make(), reading_service=service())
    loaded.load_state_dict(own)
    for loader in (
        dataloader2(make(), reading_service=service(json.loads(json.dumps(ours)))),
        loaded,
        dataloader2.from_state(own, service()),
        resumed(make(), ours, workers),
    ):
        with loader:
            assert [ids_of(loader), ids_of(loader)] == expected


@pytest.mark.parametrize("steps", [0, 7, STEPS])
def test_dataloader2_keeps_its_place_when_saved_again_before_a_batch(make, steps, dataloader2):
    (epochs,) = played(make)
    with dataloader2(make(), reading_service=dp.ReadingService()) as loader:
        if steps:
            list(islice(loader, steps))
        ours, own = loader.reading_service.state_dict(), loader.state_dict()
    ours = dataloader2(make(), reading_service=dp.ReadingService(state=ours)).reading_service.state_dict()
    own = dataloader2.from_state(own, dp.ReadingService()).state_dict()
    for loader in (resumed(make(), ours), dataloader2.from_state(own, dp.ReadingService())):
        with loader:
            assert ids_of(loader) == (epochs[0][steps:] or epochs[1])


def test_dataloader2_refuses_a_state_of_other_data(shards, dataloader2):
    with dataloader2(indexed(shards), reading_service=(service := dp.ReadingService())) as loader:
        next(iter(loader))
        ours, own = loader.reading_service.state_dict(), loader.state_dict()
    with pytest.raises(RuntimeError, match=r"loader\.reading_service\.state_dict"):
        service.state_dict()
    write_shards(Path(shards).parent, [300])
    for loader in (
        dataloader2(indexed(shards), reading_service=dp.ReadingService(state=ours)),
        dataloader2.from_state(own, dp.ReadingService()),
    ):
        with loader, pytest.raises(dp.DataError, match="rows is 500 in the state and 490 here"):
            list(loader)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_stateful_dataloader_resumes_exactly(shards, workers, persistent):
    stateful = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader

    def new():
        return stateful(indexed(shards), batch_size=None, num_workers=workers, persistent_workers=persistent)

    loader = new()
    epochs = [[(ids_of([batch])[0], loader.state_dict()) for batch in loader] for _ in range(3)]
    batches = [[ids for ids, _ in epoch] for epoch in epochs]
    assert batches[0] != batches[1]
    for step in (0, 6, len(batches[1]) - 1):
        resumed = new()
        resumed.load_state_dict(epochs[1][step][1])
        assert ids_of(resumed) == batches[1][step + 1 :]
        assert ids_of(resumed) == batches[2]
    resumed, again = new(), new()
    resumed.load_state_dict(epochs[1][2][1])
    assert ids_of(islice(resumed, 4)) == batches[1][3:7]
    again.load_state_dict(resumed.state_dict())
    assert ids_of(again) == batches[1][7:]


def _small(folder):
    return dp.shard_files(write_shards(folder, [40])).batched_parse_csv().chunk_shuffle().distribute_even(4)


def test_a_stream_that_ends_before_the_saved_step_is_refused():
    long, short = (dp.Loader(IterableWrapper(range(rows)).distribute_even(4)) for rows in (40, 12))
    list(islice(long, 6))
    short.load_state_dict(long.state_dict())
    with pytest.raises(dp.DataError, match="has taken 6 steps, and this pipe ends after 3"):
        list(short)


def test_an_iterator_that_has_failed_does_not_look_finished(tmp_path):
    batches = iter(dp.Loader(_small(tmp_path).map(lambda batch: batch["absent"])))
    with pytest.raises(KeyError):
        next(batches)
    with pytest.raises(RuntimeError, match="ended by an error"):
        next(batches)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_distributed_checkpoint_fills_a_service_that_has_not_started(tmp_path):
    from torch.distributed import checkpoint

    dataloader2 = pytest.importorskip("torchdata.dataloader2").DataLoader2
    first, second = (dataloader2(_small(tmp_path / name), reading_service=dp.ReadingService()) for name in "ab")
    batches = iter(first)
    list(islice(batches, 3))
    checkpoint.save({"loader": first.reading_service}, checkpoint_id=tmp_path / "saved")
    checkpoint.load({"loader": second.reading_service}, checkpoint_id=tmp_path / "saved")
    assert ids_of(second) == [batch["id"].tolist() for batch in iter(lambda: next(batches, None), None)]


@pytest.mark.parametrize("workers", [0, 2])
def test_torchdatas_nodes_resume_exactly(shards, workers):
    nodes = pytest.importorskip("torchdata.nodes")

    def new():
        return nodes.Loader(nodes.Prefetcher(nodes.IterableWrapper(dp.Loader(indexed(shards), workers)), 2))

    loader = new()
    epochs = [[(ids_of([batch])[0], loader.state_dict()) for batch in loader] for _ in range(3)]
    batches = [[ids for ids, _ in epoch] for epoch in epochs]
    assert sorted(flat(batches[1])) == list(range(500)) and batches[0] != batches[1]
    for step in (0, 6, len(batches[1]) - 1):
        resumed = new()
        resumed.load_state_dict(epochs[1][step][1])
        assert ids_of(resumed) == (batches[1][step + 1 :] or batches[2])
