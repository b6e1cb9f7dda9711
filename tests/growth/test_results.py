"""`write_results` stores one result for each row, in the source's order, through any crash."""

import random
import shutil
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import torch

import datapipes as dp
from tests.growth.corpus import column
from tests.growth.crashing import run_for
from tests.support import sequence_of, torchrun

pytestmark = pytest.mark.usefixtures("tiny_blocks")
ROWS = 150


class CrashError(Exception):
    pass


@pytest.fixture
def rows(corpus):
    return corpus.add_many("abc", ROWS // 3).rows()


def squares(batch):
    return {"square": batch["id"] ** 2, "lower": [text.lower() for text in batch["sequence"]]}


def crashing(after, function=squares, seen=None):
    calls = iter(range(after))

    def call(batch):
        if next(calls, None) is None:
            raise CrashError
        if seen is not None:
            seen.extend(batch["id"].tolist())
        return function(batch)

    return call


def assert_stored(path, ids=range(ROWS), **options):
    stored = dp.open_store(path, **options)
    assert column(stored, "row") == list(ids)
    assert column(stored, "square") == [row**2 for row in ids]
    assert column(stored, "lower") == [sequence_of(row).lower() for row in ids]


SINKS = {
    "shuffled": lambda rows, **ranks: rows.chunk_shuffle(window_bytes=1000).distribute_even(8, **ranks),
    "drop": lambda rows, **ranks: rows.distribute_even(32, uneven="drop", **ranks),
    "buckets": lambda rows, **ranks: rows.bucket_by_length("sequence", max_tokens=200).distribute_even(**ranks),
    "virtual ranks": lambda rows, **ranks: rows.chunk_shuffle().distribute_even(4, virtual_ranks=6, **ranks),
    "collate and map": lambda rows, **ranks: rows.distribute_even(7, collate=list, **ranks).map(
        torch.utils.data.default_collate
    ),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("sink", SINKS)
def test_each_row_is_computed_once_and_stored_in_order(rows, tmp_path, sink, workers):
    seen = []
    report = dp.write_results(SINKS[sink](rows), crashing(999, seen=seen), tmp_path / "out", num_workers=workers)
    assert report.rows == ROWS and sorted(seen) == list(range(ROWS))
    assert_stored(tmp_path / "out")
    assert not list((tmp_path / "out").glob("_pending*"))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sink", SINKS)
def test_crashes_on_any_ranks_lose_and_repeat_no_row(rows, tmp_path, sink, seed):
    rng = random.Random(seed)
    reports = []
    while not any(reports):
        ranks = rng.randint(1, 3)
        for rank in rng.sample(range(ranks), ranks):
            pipe = SINKS[sink](rows, rank=rank, world_size=ranks)
            with suppress(CrashError):
                reports.append(dp.write_results(pipe, crashing(rng.randint(3, 9)), tmp_path / "out"))
    assert_stored(tmp_path / "out")


def test_a_rerun_with_a_smaller_batch_keeps_what_was_done(rows, tmp_path):
    with pytest.raises(CrashError):
        dp.write_results(rows.distribute_even(10), crashing(10), tmp_path / "out")
    seen = []
    dp.write_results(rows.distribute_even(3), crashing(999, seen=seen), tmp_path / "out")
    assert seen == [*range(10), *range(10), *range(100, ROWS)]
    assert dp.write_results(rows.distribute_even(3), crashing(2), tmp_path / "out").rows == ROWS
    assert_stored(tmp_path / "out")


def test_rows_keep_their_numbers_past_filters_and_bad_rows_and_items_their_order(corpus, tmp_path):
    (corpus.folder / "a.csv").write_text("id,n\n0,2\n1\n2,0\n3,1\n4,3\n5,1\n")
    with pytest.warns(UserWarning, match="leaves out"):
        rows = dp.shard_files(corpus.folder).batched_parse(on_error="skip").vectorized_filter(lambda c: c["id"] != 3)
        items = rows.vectorized_map(lambda chunk: {"item": [list(range(n)) for n in chunk["n"]]}).explode("item")
        dp.write_results(items.chunk_shuffle().distribute_even(2), dict, tmp_path / "out")
    stored = dp.open_store(tmp_path / "out")
    assert column(stored, "row") == column(stored, "id") == [0, 0, 4, 4, 4, 5]
    assert column(stored, "item") == [0, 1, 0, 1, 2, 0]


def test_tensors_with_gradients_in_bfloat16_and_of_differing_lengths_are_stored(rows, tmp_path):
    weight = torch.ones(3, requires_grad=True)

    def embed(batch):
        return {"wide": (batch["id"][:, None] * weight).bfloat16(), "ragged": [weight[: n % 4] for n in batch["id"]]}

    dp.write_results(rows.chunk_shuffle().distribute_even(16), embed, tmp_path / "out", device="cpu")
    found = dp.open_store(tmp_path / "out").rows_at(range(ROWS))
    assert np.array_equal(found["wide"], np.arange(ROWS, dtype="float32")[:, None].repeat(3, 1))
    assert found.lengths("ragged").tolist() == [row % 4 for row in range(ROWS)]


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("change", ["function", "weights"])
def test_results_of_another_model_are_neither_joined_nor_taken_for_these(rows, tmp_path, change, finished):
    model = torch.nn.Linear(1, 1)

    def sign(batch):
        return {"sign": model(batch["id"][:, None].float()).abs() >= 0}

    try:
        dp.write_results(rows.distribute_even(8), crashing(99 if finished else 5, sign), tmp_path / "out")
    except CrashError:
        assert not finished
    with torch.no_grad():
        model.bias += 1e-3 * (change == "weights")
    with pytest.raises(FileExistsError if finished else dp.DataError, match="Delete it"):
        dp.write_results(
            rows.distribute_even(8), crashing(9, sign if change == "weights" else squares), tmp_path / "out"
        )


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("change", ["constant", "argument", "map"])
def test_an_edit_that_shows_only_in_later_rows_is_refused_unless_the_user_vouches(rows, tmp_path, change, finished):
    def write(calls, constant=100, argument=100, map=100, **options):
        mapped = rows.vectorized_map(lambda chunk: {"id": np.minimum(chunk["id"], map)})
        flag = partial(lambda batch, least: {"flag": batch["id"] > max(least, constant)}, least=argument)
        return dp.write_results(mapped.distribute_even(8), crashing(calls, flag), tmp_path / "out", **options)

    with suppress(CrashError):
        write(99 if finished else 5)
    with pytest.raises(FileExistsError if finished else dp.DataError, match=r"other code.*check_code=False"):
        write(99, **{change: 120})
    assert write(99, **{change: 120}, check_code=False).rows == ROWS


def test_new_files_start_unfinished_results_again_and_do_not_replace_finished_ones(corpus, tmp_path):
    with pytest.raises(CrashError):
        dp.write_results(corpus.add("a", 100).rows().distribute_even(8), crashing(5), tmp_path / "out")
    with pytest.warns(UserWarning, match="all rows are done again"):
        dp.write_results(corpus.add("b", 50).rows().distribute_even(8), squares, tmp_path / "out")
    assert_stored(tmp_path / "out")
    with pytest.raises(FileExistsError, match="results of other files"):
        dp.write_results(corpus.add("c", 1).rows().distribute_even(8), squares, tmp_path / "out")


def test_a_function_that_samples_goes_on(rows, tmp_path):
    def sample(batch):
        return {"drawn": torch.rand(len(batch["id"]))}

    with pytest.raises(CrashError):
        dp.write_results(rows.distribute_even(8), crashing(5, sample), tmp_path / "out")
    assert dp.write_results(rows.distribute_even(8), crashing(99, sample), tmp_path / "out").rows == ROWS


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: batch["id"], "returned Tensor. Return a dict"),
        (lambda batch: {"x": batch["id"][1:]}, "7 values in column 'x' for a batch of 8"),
        (lambda batch: {"row": batch["id"]}, "adds the column 'row'"),
    ],
)
def test_a_result_that_is_no_columns_is_refused(rows, tmp_path, function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dp.write_results(rows.distribute_even(8), function, tmp_path / "out")


def test_pipes_whose_rows_have_no_place_in_one_source_are_refused(rows, tmp_path):
    for pipe in (dp.mix([rows, rows]), rows.sample_rows(weights="id"), rows.map(lambda chunk: chunk)):
        with pytest.raises(TypeError, match="write_results"):
            dp.write_results(pipe.distribute_even(8), squares, tmp_path / "out")


def test_results_at_a_url_go_on_after_a_crash(rows, s3_server):
    write = partial(
        dp.write_results, rows.distribute_even(32), path="s3://data/results", storage_options=s3_server.options
    )
    with pytest.raises(CrashError):
        write(crashing(3))
    write(crashing(99))
    assert_stored("s3://data/results", storage_options=s3_server.options)


RANKS = """
import os, signal, sys, torch, datapipes as dp, torch.distributed as dist

dist.init_process_group("gloo")
calls = 0

def squares(batch):
    global calls
    calls += 1
    dist.all_reduce(torch.ones(1))  # as a sharded model does
    if calls == int(sys.argv[2]) and dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return {"square": batch["id"] ** 2, "lower": [text.lower() for text in batch["sequence"]]}

pipe = dp.shard_files(sys.argv[1] + "/data").batched_parse().chunk_shuffle().distribute_even(4)
print("stored", dp.write_results(pipe, squares, sys.argv[1] + "/out").rows, "after", calls)
dist.barrier()
dist.destroy_process_group()
"""


@pytest.mark.usefixtures("rows")
def test_a_job_on_two_ranks_is_killed_and_ends_on_three(tmp_path):
    (tmp_path / "ranks.py").write_text(RANKS)
    assert torchrun(2, tmp_path / "ranks.py", tmp_path, 11, timeout=90, check=False).returncode
    output = torchrun(3, tmp_path / "ranks.py", tmp_path, 0, timeout=90).stdout
    assert output.count(f"stored {ROWS} after 8") == 3  # two trials, and 70 rows
    assert_stored(tmp_path / "out")


@pytest.mark.timeout(180)
@pytest.mark.parametrize("wanted", [5, pytest.param(50, marks=pytest.mark.slow)])
def test_kills_lose_and_repeat_no_row(rows, tmp_path, wanted):
    rng = random.Random(0)

    def write(batch_size):
        return partial(dp.write_results, rows.chunk_shuffle().distribute_even(batch_size), squares, tmp_path / "out")

    seconds = run_for(60, write(16))
    kills = 0
    while kills < wanted:
        shutil.rmtree(tmp_path / "out")
        for _ in range(6):
            kills += not run_for(rng.uniform(0, 0.7 * seconds), write(rng.choice([12, 16, 25])))
        assert run_for(60, write(16))
        assert_stored(tmp_path / "out")
