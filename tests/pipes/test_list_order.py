"""A list of files keeps its order, while splits, and what was stored over a sorted list, stay as they are."""

import json
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from torch.utils.data.datapipes.iter import FileOpener

import datapipes as dp
from datapipes.store import caching
from tests.support import ids_of, state_after_a_step

IDS = {"easy": range(40), "medium": range(40, 70), "hard": range(70, 120)}
LISTED = [f"{name}.csv" for name in IDS]


@pytest.fixture(autouse=True)
def levels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, ids in IDS.items():
        Path(f"{name}.csv").write_text("id,text\n" + "".join(f"{id},{'x' * (1 + id % 7)}\n" for id in ids))
        pq.write_table(pa.table({"id": ids}), f"{name}.parquet")


def parsed(paths):
    return dp.shard_files(paths).batched_parse()


def ids(rows):
    return [id for batch in ids_of(rows) for id in batch]


def test_a_list_keeps_its_order_and_what_has_none_is_sorted():
    assert ids(parsed(LISTED).distribute_even(8)) == list(range(120))
    assert parsed(LISTED).rows_at([40])["id"].tolist() == [40]
    for unordered in ("*.csv", set(LISTED), iter(LISTED)):
        assert ids(parsed(unordered)) == [*IDS["easy"], *IDS["hard"], *IDS["medium"]]


def test_a_split_by_number_is_the_same_in_any_order():
    parts = [parsed(paths).split_rows([0.7, 0.3], by=None)[1] for paths in (LISTED, LISTED[::-1], sorted(LISTED))]
    first, *others = (sorted(ids(part.distribute_even(8))) for part in parts)
    assert 20 < len(first) < 50
    assert others == [first, first]


PIPES = {
    "plain": lambda paths: parsed(paths).distribute_even(8),
    "parquet": lambda paths: parsed([path[:-3] + "parquet" for path in paths]).chunk_shuffle().distribute_even(8),
    "buckets": lambda paths: parsed(paths).chunk_shuffle().bucket_by_length("text", max_tokens=30).distribute_even(),
    "mix": lambda paths: dp.mix([parsed(paths), parsed("easy.csv")]).chunk_shuffle().distribute_even(8),
    "stream": lambda paths: parsed(paths).map(lambda chunk: chunk).distribute_even(8),
    "opened": lambda paths: FileOpener(dp.shard_files(paths), "b").batched_parse_csv().distribute_even(8),
}


@pytest.mark.filterwarnings("ignore:.*hides the index")
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", PIPES)
@pytest.mark.long_grid
def test_an_epoch_that_began_on_the_sorted_list_ends_on_it(name, workers):
    unbroken = dp.Loader(PIPES[name](sorted(LISTED)))
    batches = iter(unbroken)
    list(islice(batches, 3))
    state = unbroken.state_dict()
    rest = ids_of(batches)
    with dp.Loader(PIPES[name](LISTED), workers) as loader:
        loader.load_state_dict(state)
        assert ids_of(islice(loader, 2)) == rest[:2]
        state = json.loads(json.dumps(loader.state_dict()))
    with dp.Loader(PIPES[name](LISTED), workers) as loader:
        loader.load_state_dict(state)
        assert ids_of(loader) == rest[2:]
        fresh = PIPES[name](LISTED)
        fresh.set_epoch(1)
        assert ids_of(loader) == ids_of(fresh)


@pytest.mark.filterwarnings("ignore:.*hides the index")
@pytest.mark.parametrize("name", PIPES)
def test_a_state_of_another_order_is_refused(name):
    with pytest.raises(dp.DataError, match="their order"):
        dp.Loader(PIPES[name](LISTED[::-1])).load_state_dict(state_after_a_step(dp.Loader(PIPES[name](LISTED))))


@pytest.mark.filterwarnings("ignore:.*is written again")
def test_a_cache_of_an_earlier_release_stays_sorted(monkeypatch):
    assert ids(parsed(LISTED).cache_chunks("new")) == list(range(120))
    with monkeypatch.context() as earlier:
        earlier.setattr(caching, "cache_labels", lambda _: {"state_version": 4})
        expected = ids(parsed(sorted(LISTED)).cache_chunks("old"))
    for version in (None, 2, 3):
        assert ids(parsed(LISTED).cache_chunks("old", version=version)) == expected
