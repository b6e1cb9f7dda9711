"""`cache_bytes` decides whether there is a copy, and DATAPIPES_CACHE_BYTES how many are kept."""

from itertools import islice

import pytest
import zstandard

import datapipes as dp
from tests.copies.sources import (
    EVERY_ROW,
    FILES,
    ROWS,
    Pickles,
    batched,
    contents,
    copies_in,
    sorted_rows,
    zstd_csv,
)
from tests.web import serving

pytestmark = pytest.mark.filterwarnings("ignore:Files such as")


@pytest.mark.parametrize("cache_bytes", [0, 50_000])
def test_rows_that_take_more_than_cache_bytes_are_read_in_place(tmp_path, own_cache, cache_bytes):
    rows = Pickles(tmp_path).written().rows(cache_bytes=cache_bytes)
    assert sorted_rows(contents(batched(rows))) == EVERY_ROW
    assert not copies_in(own_cache)


def test_rows_that_are_not_shuffled_or_fit_a_window_get_no_copy(tmp_path, own_cache):
    rows = Pickles(tmp_path).written().rows()
    for pipe in (rows, rows.chunk_shuffle()):
        assert sorted_rows(contents(pipe.distribute_even(100))) == EVERY_ROW
    assert not copies_in(own_cache)


def test_the_sources_of_a_mixture_do_not_push_each_other_out(tmp_path, monkeypatch):
    monkeypatch.setenv("DATAPIPES_CACHE_BYTES", "1")
    sources = [Pickles(tmp_path / name).written() for name in "ab"]
    pipe = batched(dp.mix([pickles.rows() for pickles in sources]))
    assert sorted_rows(contents(pipe)) == sorted(EVERY_ROW * 2)
    assert max(pickles.new_loads() for pickles in sources) <= 2 * FILES + 1  # the index, the copy, and a first look


def test_a_limit_that_is_no_number_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv("DATAPIPES_CACHE_BYTES", "plenty")
    with pytest.raises(ValueError, match=r"DATAPIPES_CACHE_BYTES .* 'plenty'"):
        list(batched(Pickles(tmp_path).written().rows()))


RECIPES = {
    "fixed": lambda rows: batched(rows),
    "filter": lambda rows: batched(rows.vectorized_filter(lambda chunk: chunk["id"] % 3 > 0)),
    "budget": lambda rows: rows.chunk_shuffle(window_bytes=40_000).batch_by_budget({"text": 6000}).distribute_even(),
    "mixture": lambda rows: batched(dp.mix([rows], epoch_rows=2000)),
}


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(("before", "after"), [({}, {"cache_bytes": 0}), ({"cache_bytes": 0}, {})])
def test_an_epoch_keeps_the_cache_bytes_that_it_began_with(tmp_path, recipe, before, after):
    pickles = Pickles(tmp_path).written()

    def loader(options):
        return dp.Loader(RECIPES[recipe](pickles.rows(**options)))

    with loader(before) as unbroken, loader(after) as changed:
        first_epoch = contents(unbroken)
        assert contents(changed) != first_epoch
        second_epoch = contents(changed)
    found = []
    state = None
    for options, steps in ((before, 7), (after, 5), (after, None)):
        with loader(options) as resumed:
            if state:
                resumed.load_state_dict(state)
            found += contents(islice(resumed, steps))
            state = resumed.state_dict()
            if steps is None:
                assert contents(resumed) == second_epoch
    assert found == first_epoch


@pytest.mark.filterwarnings("error::UserWarning")
def test_two_splits_of_one_file_share_a_copy_and_its_room(tmp_path, own_cache):
    (tmp_path / "rows.csv.zst").write_bytes(zstd_csv(range(ROWS)))
    rows = dp.shard_files(tmp_path / "rows.csv.zst", cache_bytes=300_000).batched_parse()
    pipe = batched(dp.mix(rows.split_rows([0.5, 0.5], by="id")))
    assert [number for number, _ in sorted_rows(contents(pipe))] == list(range(ROWS))
    assert len(copies_in(own_cache)) == 1


def test_a_mixture_that_only_partly_fits_resumes_after_its_files_move_to_a_server(tmp_path):
    files = {"a.csv": zstandard.decompress(zstd_csv(range(ROWS))), "b.csv.zst": zstd_csv(range(ROWS, 2 * ROWS))}

    def loader(folder):
        sources = [dp.shard_files(f"{folder}/{name}", cache_bytes=300_000).batched_parse() for name in files]
        return dp.Loader(batched(dp.mix(sources)))

    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    local = loader(tmp_path)
    found = contents(islice(local, 9))
    with serving() as server:
        server.files = {f"/{name}": data for name, data in files.items()}
        remote = loader(f"http://{server.host}")
        remote.load_state_dict(local.state_dict())
        found += contents(remote)
    assert found == contents(loader(tmp_path))
