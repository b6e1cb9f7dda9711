"""An epoch ends on the files that it began with, and the next one takes the new ones."""

import os
import random
import shutil
from functools import partial
from itertools import islice

import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

import datapipes as dp
from tests.growth.corpus import Corpus, play
from tests.support import ids_of, state_after_a_step

pytestmark = [pytest.mark.usefixtures("tiny_blocks"), pytest.mark.filterwarnings("ignore:.*hides the index")]


def shuffled(rows):
    return rows.chunk_shuffle(seed=3, window_bytes=2000)


def kept(rows):
    return rows.vectorized_filter(lambda chunk: chunk["id"] >= 0)


def appended(corpus, folder):
    for name in corpus.files:
        dp.write_store(dp.shard_files(corpus.folder / f"{name}.csv").batched_parse(), folder / "store", append=True)
    return dp.open_store(folder / "store")


KINDS = {
    "plain": lambda corpus, folder: partial(shuffled(corpus.rows()).distribute_even, 5),
    "filter": lambda corpus, folder: partial(shuffled(kept(corpus.rows())).distribute_even, 7),
    "buckets": lambda corpus, folder: (
        shuffled(corpus.rows()).bucket_by_length("sequence", num_buckets=3, max_tokens=150).distribute_even
    ),
    "budget": lambda corpus, folder: shuffled(corpus.rows()).batch_by_budget({"sequence": 150}).distribute_even,
    "cache": lambda corpus, folder: partial(
        shuffled(kept(corpus.rows()).cache_chunks(folder / "c")).distribute_even, 5
    ),
    "store": lambda corpus, folder: partial(shuffled(appended(corpus, folder)).distribute_even, 5),
    "mixture": lambda corpus, folder: partial(
        shuffled(dp.mix(corpus.rows().split_rows([0.5, 0.5], by="id"))).distribute_even, 5
    ),
}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", KINDS)
def test_each_epoch_has_the_rows_of_its_start_through_new_files_skips_and_other_ranks(corpus, tmp_path, kind, seed):
    rng = random.Random(seed)
    corpus.add_many("dkq", 45)
    state = None
    for epoch in range(3):
        expected = corpus.ids()
        seen = []
        while not state or state["epoch"] == epoch:
            pipe_of = KINDS[kind](corpus, tmp_path)
            ranks = rng.randint(1, 3)
            steps = rng.randint(2, 9)
            taken, after = play(pipe_of, ranks, state, steps)
            if after["epoch"] == epoch and rng.random() < 0.5:
                rest, _ = play(pipe_of, ranks, state, 1, skip=steps - 1)
                assert rest and set(rest) <= set(taken)
                assert play(pipe_of, ranks, state, 0, skip=steps)[1] == after
            seen += taken
            state = after
            for _ in range(rng.randint(0, 2) * (len(corpus.files) < 9)):
                corpus.add(f"{rng.choice('aflz')}{len(corpus.files)}", rng.randint(1, 30))
        assert sorted(seen) == expected


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("stream", [False, True])
def test_one_loader_ends_the_epoch_as_it_would_have_and_then_takes_the_new_files(corpus, workers, stream):
    def loader():
        rows = corpus.rows().map(lambda chunk: chunk) if stream else corpus.rows()
        return dp.Loader(shuffled(rows).distribute_even(8), workers)

    corpus.add_many("bd", 50)
    with loader() as unbroken, loader() as stopped:
        whole = ids_of(unbroken)
        state = state_after_a_step(stopped)
    corpus.add("a", 9).add("c", 9).add("e", 9)
    with loader() as resumed:
        resumed.load_state_dict(state)
        assert stream or len(resumed) == len(whole)
        assert ids_of(resumed) == whole[1:]
        assert sorted(row for batch in ids_of(resumed) for row in batch) == corpus.ids()


def test_new_files_that_keep_an_old_time_are_found_by_when_they_came(corpus):
    corpus.add_many("bd", 20)
    pipe_of = partial(KINDS["plain"], corpus, None)
    taken, state = play(pipe_of(), 1, None, 2)
    expected = corpus.ids()
    os.utime(corpus.add("a", 5).folder / "a.csv", (1, 1))
    corpus.add("e", 5)
    assert sorted(taken + play(pipe_of(), 1, state)[0]) == expected


def test_an_epoch_over_a_cache_of_small_files_ends_on_a_machine_that_lacks_the_cache(corpus, tmp_path):
    corpus.add_many((f"{number:03}" for number in range(400)), 1)
    whole, _ = play(KINDS["cache"](corpus, tmp_path), 1, None)
    taken, state = play(KINDS["cache"](corpus, tmp_path), 1, None, 10)
    corpus.add_many((f"{number}x" for number in range(200, 400, 20)), 1)
    for _ in range(2):
        rest, after = play(KINDS["cache"](corpus, tmp_path), 1, state)
        assert taken + rest == whole
        assert sorted(play(KINDS["cache"](corpus, tmp_path), 1, after)[0]) == corpus.ids()
        shutil.rmtree(tmp_path / "c")


@pytest.mark.parametrize("change", [lambda corpus: corpus.remove("a"), lambda corpus: corpus.add("a", 20)])
def test_a_removed_or_changed_file_is_refused_within_an_epoch_and_taken_after_it(corpus, change):
    corpus.add_many("abc", 20)
    _, within = play(KINDS["plain"](corpus, None), 1, None, 2)
    _, after = play(KINDS["plain"](corpus, None), 1, None)
    change(corpus)
    corpus.add("d", 5).add("e", 5)
    with pytest.raises(dp.DataError, match=r"other data.*call set_epoch"):
        play(KINDS["plain"](corpus, None), 1, within)
    assert sorted(play(KINDS["plain"](corpus, None), 2, after)[0]) == corpus.ids()


SPLITS = {
    "of files": lambda rows, folder: rows.split_rows([0.7, 0.3], by=None),
    "before a cache": lambda rows, folder: [
        part.cache_chunks(folder / str(number)) for number, part in enumerate(rows.split_rows([0.7, 0.3], by=None))
    ],
    "after a cache": lambda rows, folder: rows.cache_chunks(folder / "c").split_rows([0.7, 0.3], by=None),
}


@pytest.mark.filterwarnings("ignore:.*is written again")
@pytest.mark.parametrize("steps", [2, None])
@pytest.mark.parametrize("split", SPLITS)
def test_a_split_by_number_goes_on_only_while_no_trained_row_can_change_sides(corpus, tmp_path, split, steps):
    def part(number):
        return partial(SPLITS[split](corpus.rows(), tmp_path)[number].distribute_even, 5)

    corpus.add_many("bd", 40)
    trained, state = play(part(0), 1, None, steps)
    corpus.add("e", 13)
    trained += play(part(0), 1, state)[0]
    assert not set(trained) & set(play(part(1), 1, None)[0])
    corpus.add("c", 13)
    with pytest.raises(dp.DataError, match=r"split_rows\(by=None\).*sort last"):
        play(part(0), 1, state)
    (corpus.folder / "c.csv").rename(corpus.folder / "f.csv")
    assert not set(play(part(0), 1, state)[0] + trained) & set(play(part(1), 1, None)[0])


def train(rows):
    return rows.split_rows([0.7, 0.3], by=None)[0]


def doubled(rows):
    return rows.vectorized_map(lambda chunk: {"double": chunk["id"] * 2})


EDITS = {
    "other columns": lambda rows, other, cache: train(dp.shard_files(rows.folder).batched_parse(columns=["id"])),
    "a cache before": lambda rows, other, cache: train(doubled(rows.rows()).cache_chunks(cache)),
    "a cache after": lambda rows, other, cache: doubled(train(rows.rows())).cache_chunks(cache),
    "a source before": lambda rows, other, cache: dp.mix([other.rows(), train(rows.rows())]),
    "another split": lambda rows, other, cache: dp.mix([train(other.rows()), train(rows.rows())]),
    "a stream": lambda rows, other, cache: train(rows.rows()).map(lambda chunk: chunk),
}


@pytest.mark.filterwarnings("ignore:.*is written again")
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.long_grid
def test_a_split_by_number_is_known_in_any_pipe(corpus, tmp_path, edit, backwards):
    other = Corpus(tmp_path / "other", 1000).add("a", 30)
    pipes = [lambda: train(corpus.rows()), lambda: EDITS[edit](corpus, other, tmp_path / "c")]
    first, second = pipes[::-1] if backwards else pipes
    corpus.add_many("bd", 40)
    trained, state = play(partial(first().distribute_even, 5), 1, None)
    again, _ = play(partial(second().distribute_even, 5), 1, state)
    assert {row for row in again if row < 1000} == {row for row in trained if row < 1000}
    corpus.add("c", 13)
    with pytest.raises(dp.DataError, match="could join the other part"):
        play(partial(second().distribute_even, 5), 1, state)


@pytest.mark.filterwarnings("ignore:.*is written again")
@pytest.mark.parametrize("change", ["filter", "lines"])
def test_a_split_by_number_is_refused_after_another_filter_or_order_of_lines(corpus, tmp_path, change):
    def pipe_of(least):
        cached = corpus.rows().vectorized_filter(lambda chunk: chunk["id"] >= least).cache_chunks(tmp_path / "c")
        return partial(train(cached).distribute_even, 5)

    corpus.add("a", 40)
    _, state = play(pipe_of(0), 1, None)
    if change == "lines":
        header, *lines = (corpus.folder / "a.csv").read_text().splitlines(keepends=True)
        (corpus.folder / "a.csv").write_text("".join([header, *lines[::-1]]))
    with pytest.raises(dp.DataError, match="could join the other part"):
        play(pipe_of(int(change == "filter")), 1, state)


@pytest.mark.filterwarnings("ignore:.*is written again")
@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("steps", [2, None])
def test_categories_must_keep_the_ids_that_the_model_has_learnt(corpus, tmp_path, steps, cached):
    def labelled():
        return corpus.rows().vectorized_map(lambda chunk: {"label": chunk["id"] // 30 * 7 % 5 + (chunk["id"] > 99)})

    def pipe_of(categories):
        rows = labelled().vectorized_map(dp.encode_categories("label", categories))
        return partial((rows.cache_chunks(tmp_path / "c") if cached else rows).distribute_even, 5)

    corpus.add("a", 40)
    saved = labelled().categories("label")
    trained, state = play(pipe_of(saved), 1, None, steps)
    corpus.add("b", 90)
    with pytest.raises(dp.DataError, match=r"'label' other ids.*the dict that the model was trained with"):
        play(pipe_of(labelled().categories("label")), 1, state)
    rest, _ = play(pipe_of(saved | {4: 3}), 1, state)
    assert sorted(trained + rest) == list(range(40)) if steps else sorted(rest) == corpus.ids()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_dataloader_ends_its_epoch_on_the_old_files_and_refuses_changed_ones(corpus, workers):
    def loader(state=None):
        made = StatefulDataLoader(shuffled(corpus.rows()).distribute_even(8), batch_size=None, num_workers=workers)
        made.load_state_dict(state or {})
        return made

    corpus.add_many("bd", 50)
    whole = ids_of(loader())
    stopped = loader()
    ids_of(islice(stopped, 3))
    state = stopped.state_dict()
    corpus.add("c", 30)
    resumed = loader(state)
    assert ids_of(resumed) == whole[3:]
    assert sorted(row for batch in ids_of(resumed) for row in batch) == corpus.ids()
    corpus.add("b", 50)
    with pytest.raises(dp.DataError, match="other data"):
        ids_of(loader(state))
