"""`loader.skip` and `batch_at(state=)`. The oracle is a loader that reads every step."""

import inspect
import random
import sys

import pytest

import datapipes as dp
from tests.support import ids_of, write_shards

PIPES = {
    "fixed": lambda rows, **ranks: rows.distribute_even(8, **ranks),
    "virtual": lambda rows, **ranks: rows.distribute_even(4, virtual_ranks=6, **ranks),
    "buckets": lambda rows, **ranks: rows.bucket_by_length("sequence", batch_size=8).distribute_even(**ranks),
}


@pytest.fixture
def rows(tmp_path):
    return dp.shard_files(write_shards(tmp_path, [200, 101])).batched_parse_csv().chunk_shuffle()


@pytest.mark.parametrize(("name", "workers"), [*((name, 0) for name in PIPES), ("fixed", 2), ("virtual", 2)])
def test_skipped_steps_are_those_that_reading_gives_also_after_a_resume_on_other_ranks(rows, name, workers):
    earlier = dp.Loader(PIPES[name](rows, rank=0, world_size=2))
    list(earlier.steps(6))
    state = earlier.state_dict()
    pipe = PIPES[name](rows, rank=1, world_size=3)
    rng = random.Random(0)
    with dp.Loader(PIPES[name](rows, rank=1, world_size=3), workers) as reading, dp.Loader(pipe, workers) as skipping:
        reading.load_state_dict(state)
        skipping.load_state_dict(state)
        step = 0
        for _ in range(12):
            skipped, taken = rng.choice([0, 1, 2, 5, 9, 30]), rng.choice([0, 1, 3])
            expected = ids_of(reading.steps(skipped + taken))[skipped:]
            skipping.skip(skipped)
            assert ids_of(skipping.steps(taken)) == expected
            assert all(skipping.state_dict()[key] == reading.state_dict()[key] for key in ("epoch", "legs"))
            if taken:
                found = pipe.batch_at(step=step + skipped, state=state, num_workers=workers)
                assert ids_of([found]) == expected[:1]
            step += skipped + taken


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loop_goes_on_after_a_skip_and_ends_with_its_epoch(rows, workers):
    with dp.Loader(rows.distribute_even(8), workers) as reading, dp.Loader(rows.distribute_even(8), workers) as loader:
        first, second = ids_of(reading), ids_of(reading)
        seen = []
        for batch in loader:
            seen += ids_of([batch])
            loader.skip({3: 10, 8: len(first) - 18 + 4}.get(len(seen), 0))
        assert seen == first[:3] + first[13:18]
        assert ids_of(loader) == second[4:]


def test_skipped_steps_are_not_mapped(rows):
    mapped = []
    loader = dp.Loader(rows.vectorized_map(lambda chunk: mapped.extend(chunk["id"]) or {}).distribute_even(8))
    loader.skip(1000)
    assert not mapped and loader.state_dict()["epoch"] == 1000 // len(loader)


@pytest.mark.filterwarnings("ignore:.*hides the index")
def test_what_cannot_be_counted_is_refused(rows):
    with pytest.raises(TypeError, match="cache_chunks"):
        dp.Loader(rows.map(lambda chunk: chunk).distribute_even(8)).skip(1)
    with pytest.raises(TypeError, match="Pass one of the two"):
        rows.distribute_even(8).batch_at(step=3)


def test_a_skip_outlasts_set_epoch_and_any_number_fit_into_one_loop(rows):
    expected = ids_of(rows.distribute_even(8))
    loader = dp.Loader(rows.distribute_even(8))
    loader.skip(5)
    loader.set_epoch(0)
    assert ids_of(loader) == expected[5:]
    loader = dp.Loader(dp.from_table({"id": list(range(200))}).distribute_even(1))
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)  # so that a frame for each skip would be too many
    try:
        assert [loader.skip(1) or batch["id"].item() for batch in loader] == list(range(0, 200, 2))
    finally:
        sys.setrecursionlimit(limit)


def test_epochs_with_no_step_are_not_skipped_for_ever(rows):
    with pytest.raises(ValueError, match="step"):
        dp.Loader(rows.distribute_even(1000, uneven="drop")).skip(1)
