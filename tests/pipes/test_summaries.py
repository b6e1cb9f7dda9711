"""`statistics`, `categories` and `encode_categories`, against NumPy and `Counter`."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import datapipes as dp
from datapipes.rows import chunking
from datapipes.survey import survey
from tests.support import torchrun, write_shards


@pytest.fixture(autouse=True)
def many_tasks(monkeypatch, tiny_blocks):
    monkeypatch.setattr(survey, "TASK_BYTES", 5000)
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 2000)


def assert_like_numpy(found, values):
    assert np.array_equal(found.count, (~np.isnan(values)).sum(axis=0))
    assert np.array_equal(found.min, np.nanmin(values, 0)) and np.array_equal(found["max"], np.nanmax(values, 0))
    assert np.allclose(found.mean, np.nanmean(values.astype(float), 0), 1e-14, 1e-14)
    assert np.allclose(found.std, np.nanstd(values.astype(float), 0), 1e-6, 0)


def test_statistics_equal_those_of_numpy():
    rng = np.random.default_rng(0)
    gaps = np.where(rng.random((900, 3)) < [0.1, 0, 0.9], np.nan, rng.normal(size=(900, 3)))
    gaps[:300, 2] = np.nan
    atoms = [rng.normal(1e9, size=(size, 3)) for size in rng.integers(0, 5, 900)]
    table = {
        "far": 1e9 + rng.random(900),
        "whole": 2**60 + np.arange(900) * 2**20 + 1,
        "half": rng.random(900).astype(np.float16) * 1000,
        "flag": rng.random(900) < 0.3,
        "gaps": gaps,
    }
    found = dp.from_table({**table, "atoms": [*atoms[:-1], None]}).statistics([*table, "atoms"])
    for name, values in table.items():
        assert_like_numpy(found[name], values)
        assert np.array_equal(found[name].nulls, np.isnan(values).sum(axis=0))
    assert_like_numpy(found["atoms"], np.concatenate(atoms[:-1]))
    assert found["atoms"].nulls.tolist() == [1, 1, 1] and isinstance(found["far"].mean, float)


def test_statistics_follow_maps_and_filters_and_are_cached(tmp_path):
    def doubled(chunk):
        with open(tmp_path / "calls", "a") as calls:
            calls.write(".")
        return {"x": chunk["id"] * 2}

    def statistics():
        rows = dp.shard_files(tmp_path / "data").batched_parse_csv().vectorized_filter(lambda chunk: chunk["id"] > 99)
        return rows.vectorized_map(doubled).statistics("x")["x"]

    write_shards(tmp_path / "data", [300, 200])
    assert_like_numpy(first := statistics(), np.arange(100, 500) * 2)
    (tmp_path / "calls").unlink()
    assert statistics() == first and not (tmp_path / "calls").exists()
    write_shards(tmp_path / "data", [300, 201])
    assert statistics().max == 1000


def test_a_column_with_no_value_has_no_mean_and_text_is_refused():
    rows = dp.from_table({"none": [None, None], "text": ["a", "b"]})
    found = rows.statistics("none")["none"]
    assert (found.count, found.nulls) == (0, 2) and np.isnan([found.mean, found.std, found.min]).all()
    with pytest.raises(TypeError, match=r"column 'text' holds text.*categories"):
        rows.statistics("text")


@pytest.mark.parametrize("spell", [str, int, float, lambda n: pd.Timestamp(2020, 1, 1) + pd.Timedelta(days=n)])
@pytest.mark.parametrize("min_count", [1, 4])
def test_ids_run_by_falling_count_and_then_by_value(spell, min_count):
    numbers = np.random.default_rng(0).zipf(1.3, 2000) % 500
    values = [None if number == 3 else spell(number) for number in numbers.tolist()]
    rows = dp.from_table(pd.DataFrame({"value": values}))
    counts = Counter(value for value in values if value is not None)
    ordered = sorted((value for value in counts if counts[value] >= min_count), key=lambda v: (-counts[v], v))
    categories = rows.categories("value", min_count=min_count)
    assert list(categories.items()) == [(value, id) for id, value in enumerate(ordered, 1)]
    chunks = rows.vectorized_map(dp.encode_categories("value", categories, into="id"))
    assert [id for chunk in chunks for id in chunk["id"].tolist()] == [categories.get(value, 0) for value in values]


def test_the_items_of_lists_make_a_vocabulary():
    rows = dp.from_table({"words": [["b", "a"], [], None, ["b", None, "c"]]})
    vocabulary = rows.categories("words")
    assert vocabulary == {"b": 1, "a": 2, "c": 3}
    (chunk,) = rows.vectorized_map(dp.encode_categories("words", vocabulary))
    assert chunk.arrow("words").to_pylist() == [[1, 2], [], None, [1, 0, 3]]


def test_categories_of_another_type_are_refused():
    with pytest.raises(TypeError, match="holds values such as 7, but the categories are such as '7'"):
        dp.encode_categories("zip", {"7": 1})(dp.Chunk({"zip": [7]}))
    with pytest.raises(TypeError, match="dict from value to whole number"):
        dp.encode_categories("zip", ["a"])


RANK = """
import json, os, sys, time
import torch.distributed as dist
import datapipes as dp
from datapipes.survey import survey

survey.TASK_BYTES = 1 << 20  # a block of the data set
dist.init_process_group("gloo")

class Slow:
    fetched = 0
    def __len__(self):
        return 2048
    def __getitems__(self, numbers):
        self.fetched += len(numbers)
        time.sleep(len(numbers) / 4000)
        return [{"x": 1e9 + number / 7, "tokens": [1] * (1 + number % 9)} for number in numbers]

rows = dp.from_dataset(dataset := Slow())
found = []
pipe = rows.batch_by_budget({"tokens": 50}).distribute_even()
for work in (lambda: rows.statistics("x")["x"].std, lambda: len(pipe)):
    dist.barrier()
    dataset.fetched = 0
    found += [work(), dataset.fetched]
os.write(1, json.dumps(found).encode() + b"\\n")
dist.barrier()
"""


def test_ranks_share_a_pass_and_agree_on_its_result(tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    one, other = map(json.loads, torchrun(2, tmp_path / "rank.py").stdout.splitlines())
    assert one[::2] == other[::2] and one[0] == pytest.approx(np.std(np.arange(2048) / 7))
    for fetched in zip(one[1::2], other[1::2], strict=True):
        assert 2048 <= sum(fetched) < 2048 + 200 and min(fetched) >= 256
