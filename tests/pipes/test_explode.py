"""`explode` on every kind of list. test_recipes.py crosses it with the other stages."""

import os

import numpy as np
import pyarrow as pa
import pytest
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from tests.formats.cases import plain, rows_of
from tests.loader.loaders import flat
from tests.support import ids_of, state_after_a_step, write_shards

pytestmark = [pytest.mark.usefixtures("tiny_blocks"), pytest.mark.filterwarnings("ignore:explode gives no row")]
ROWS = 60

LISTS = {
    "numbers": lambda n: [n + 0.5] * (n % 4),
    "text": lambda n: [f"é{n}-{place}" for place in range(n % 3)],
    "missing": lambda n: None if n < 20 else [n, -n],
    "arrays": lambda n: np.full((n % 3, 2), n, np.int16),
    "arrays of any shape": lambda n: np.arange(n % 3 * (n % 5 + 1)).reshape(n % 3, n % 5 + 1),
    "three axes": lambda n: np.full((2, n % 3 + 1, n % 2 + 1), n),
    "lists of lists": lambda n: [[n] * (place + 1) for place in range(n % 3)],
    "dicts": lambda n: [{"turn": place} for place in range(n % 3)],
}


@pytest.fixture
def rows(tmp_path):
    return dp.shard_files(write_shards(tmp_path / "data", [40, 0, 20])).batched_parse_csv(["id", "label"])


def with_lists(rows, make, name="item"):
    return rows.vectorized_map(lambda chunk: {name: [make(n) for n in chunk["id"].tolist()]})


@pytest.mark.parametrize("kind", LISTS)
def test_each_item_is_a_row_and_the_other_columns_repeat(rows, kind):
    lists = [LISTS[kind](n) for n in range(ROWS)]
    expected = [
        {"id": n, "label": n % 7, "item": item, "number": n} for n, own in enumerate(lists) for item in plain(own) or ()
    ]
    pipe = with_lists(rows, LISTS[kind]).explode("item").vectorized_map(lambda chunk: {"number": chunk.row_numbers})
    assert rows_of(pipe.distribute_even(7, pad_value=None)) == expected
    assert flat(chunk["number"].tolist() for chunk in pipe) == [row["number"] for row in expected]
    assert pipe.count_rows() == len(expected)


def test_arrays_of_one_shape_and_arrow_lists_explode_side_by_side(rows):
    def both(chunk):
        ids = chunk["id"]
        return {"pair": np.stack([ids, -ids], 1), "names": pa.array([[f"+{n}", f"-{n}"] for n in ids])}

    found = rows_of(rows.vectorized_map(both).explode(["pair", "names"]).distribute_even(9))
    assert len(found) == 2 * ROWS and all(row["pair"] == int(row["names"]) for row in found)


@pytest.mark.parametrize("rows_per_shard", [None, 25])
def test_a_store_and_a_cache_keep_more_rows_than_the_source_has(rows, tmp_path, rows_per_shard):
    pipe = with_lists(rows, lambda n: list(range(n * 5, n * 5 + 5))).explode("item")
    report = dp.write_store(pipe, tmp_path / "store", rows_per_shard=rows_per_shard)
    assert report.rows == 5 * ROWS and report.shards == (12 if rows_per_shard else 1)
    for stored in (dp.open_store(tmp_path / "store"), pipe.cache_chunks(tmp_path / "cache")):
        assert flat(chunk["item"].tolist() for chunk in stored) == list(range(5 * ROWS))


def test_a_row_is_mapped_once_however_its_items_are_shuffled(rows):
    mapped = []
    pipe = with_lists(rows, lambda n: mapped.append(n) or [n] * 20).explode("item").chunk_shuffle().distribute_even(8)
    len(pipe)
    mapped.clear()
    assert sorted(flat(ids_of(pipe))) == sorted([*range(ROWS)] * 20)
    assert sorted(mapped) == list(range(ROWS))


def test_windows_are_sized_by_what_the_maps_before_it_make(tmp_path):
    rows = dp.shard_files(write_shards(tmp_path, [40, 0, 20]), cache_bytes=0).batched_parse_csv(["id", "label"])
    mapped = []
    pipe = with_lists(rows, lambda n: mapped.append(n) or np.zeros((4, 1000), np.uint8)).explode("item")
    pipe = pipe.chunk_shuffle(window_bytes=8000).distribute_even(2)
    len(pipe)
    mapped.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("datapipes.run.indexed.ahead", lambda items, _: items)
        patch.setattr("datapipes.integrations.torch_loaders.sink.read_ahead", lambda items: items)
        next(iter(pipe))
    assert 0 < len(mapped) <= 10


def test_a_source_with_no_items_at_all_is_refused(rows):
    with pytest.raises(dp.DataError, match=r"explode\(\['item'\]\) finds no item in the 60 rows"):
        with_lists(rows, lambda n: []).explode("item").count_rows()


def test_lists_of_unequal_length_name_their_file_and_row(rows):
    pipe = with_lists(with_lists(rows, lambda n: [1, 2]), lambda n: [1] * (2 + (n == 45)), "other")
    with pytest.raises(dp.DataError, match=r"part-2.csv, row 5: .*'item' has 2 items and 'other' has 3"):
        pipe.explode(["item", "other"]).count_rows()


@pytest.mark.parametrize(("before", "after"), [(2, 3), (2, 0), (0, 1)])
def test_counts_that_have_changed_since_the_survey_are_an_error(rows, monkeypatch, before, after):
    def pipe(count):
        monkeypatch.setenv("COUNT", str(count))
        return with_lists(rows, lambda n: [n] * (int(os.environ["COUNT"]) if n == 45 else 2)).explode("item")

    pipe(before).count_rows()
    with pytest.raises(dp.DataError, match=r"part-2.csv: the maps and filters now give other rows"):
        list(pipe(after).distribute_even(8))


def test_a_state_is_refused_once_the_items_are_other_ones(rows):
    def loader(parity):
        return dp.Loader(with_lists(rows, lambda n: [n] * (1 + (n % 2 == parity))).explode("item").distribute_even(8))

    with pytest.raises(dp.DataError, match="explode gives other rows"):
        loader(1).load_state_dict(state_after_a_step(loader(0)))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda rows: IterableWrapper([{"x": [1]}]).explode("x"), TypeError, "needs an index.*cache_chunks"),
        (lambda rows: dp.mix([rows, rows]).explode("x"), TypeError, "before dp.mix"),
        (lambda rows: rows.bucket_by_length("id", batch_size=2).explode("x"), TypeError, "before bucket_by_length"),
        (lambda rows: rows.distribute_even(2).explode("x"), TypeError, "before distribute_even"),
        (lambda rows: rows.explode([]), ValueError, "columns is empty"),
        (lambda rows: rows.explode("label").count_rows(), TypeError, "needs lists or arrays.*'label' holds int64"),
        (lambda rows: with_lists(rows, str).explode("item").count_rows(), TypeError, "'item' holds text"),
        (lambda rows: rows.explode("lable").count_rows(), KeyError, "no column 'lable'"),
    ],
)
def test_what_cannot_be_exploded_is_refused_with_the_cure(rows, build, error, message):
    with pytest.raises(error, match=message):
        build(rows)
