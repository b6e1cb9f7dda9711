"""`join_rows`, against pandas' merge."""

import datetime
import pickle
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import datapipes as dp
from datapipes.ops.join_rows import files, table
from tests.formats.cases import rows_of


def frame_of(pipe):
    return pd.DataFrame(rows_of(pipe.distribute_even(64, pad_value=None)))


@pytest.mark.parametrize("hash_bits", [64, 6])
@pytest.mark.parametrize("on", ["number", "name", ["group", "place"]])
@pytest.mark.parametrize(("missing", "how"), [("skip", "inner"), ("null", "left")])
def test_rows_equal_those_of_a_merge(tmp_path, monkeypatch, tiny_blocks, on, missing, how, hash_bits):
    hashes = files.text_hashes
    monkeypatch.setattr(files, "text_hashes", lambda keys: hashes(keys) << np.uint64(64 - hash_bits))
    monkeypatch.setattr(files, "_SORTED_AT_ONCE", 50)
    monkeypatch.setattr(table, "_PART_BYTES", 2000)
    rng = np.random.default_rng(0)

    def keyed(numbers):
        keys = {"number": numbers, "name": [f"P{n}" for n in numbers], "group": numbers // 11, "place": numbers % 11}
        return pd.DataFrame(keys)[[on] if isinstance(on, str) else on]

    left = keyed(rng.integers(400, size=500)).assign(x=rng.random(500))
    right = keyed(rng.permutation(400)[:300]).assign(
        label=rng.integers(9, size=300), note=lambda f: "n" + f.label.astype(str)
    )
    right.to_parquet(tmp_path / "right.parquet")
    joined = dp.from_table(left).join_rows(dp.shard_files(tmp_path).batched_parse(), on, missing=missing)
    pd.testing.assert_frame_equal(frame_of(joined).fillna(np.nan), left.merge(right, how, on))


def test_keys_match_whatever_their_types():
    day = datetime.datetime(2020, 1, 2)
    times = [day, day + datetime.timedelta(seconds=10), day + datetime.timedelta(seconds=0.5)]
    for left, right in [
        ([7, 10, 3], [7.0, 10.0, 3.0]),
        ([7, 10, 3], ["7", "10", "3"]),
        (pa.array(times, pa.timestamp("ms")), pa.array(times, pa.timestamp("ns"))),
        (pa.array([day.date()]), pa.array([day], pa.timestamp("us"))),
    ]:
        other = dp.from_table({"key": right, "y": range(len(right))})
        (chunk,) = dp.from_table({"key": left}).join_rows(other, "key")
        assert chunk["y"].tolist() == list(range(len(left)))


def test_arrays_come_along_and_rows_with_no_key_match_nothing():
    other = dp.from_table({"id": ["a", None, None, "b"], "tokens": [[1], [2], [3], [4, 5]], "point": np.eye(4)})
    (chunk,) = dp.from_table({"id": ["b", None, "c"]}).join_rows(other, "id", missing="null")
    assert chunk.arrow("tokens").to_pylist() == [[4, 5], None, None]
    assert chunk["point"][0].tolist() == [0, 0, 0, 1] and np.isnan(chunk["point"][1:]).all()


def test_faults_are_named_before_the_first_step(tmp_path):
    (tmp_path / "labels.csv").write_text("id,y\na,1\nb,2\na,3\n")
    labels = dp.shard_files(tmp_path).batched_parse_csv()
    rows = dp.from_table({"id": ["b", "c"]})
    with pytest.raises(dp.DataError, match=r"labels.csv, rows 0, 2: id = a stands there twice"):
        len(rows.join_rows(labels, "id").distribute_even(1))
    once = labels.vectorized_filter(lambda chunk: chunk["y"] < 3)
    with pytest.raises(dp.DataError, match=r'row 1: .*has no row with id = c.*missing="skip"'):
        len(rows.join_rows(once, "id").distribute_even(1))
    with pytest.raises(ValueError, match=r"Both sides of join_rows have the column\(s\) y"):
        list(once.join_rows(once, "id"))
    with pytest.raises(ValueError, match="join_rows would keep one result"):
        list(rows.join_rows(once.vectorized_map(lambda chunk: {"y": chunk.seeds}), "id"))
    with pytest.raises(TypeError, match="mixture"):
        rows.join_rows(dp.mix([once, once]), "id")


def test_the_table_is_written_once_and_again_when_it_is_changed_or_lost(tmp_path, own_cache):
    def labels(text=None):
        if text:
            (tmp_path / "labels.csv").write_text(text)
        other = dp.shard_files(tmp_path / "labels.csv").batched_parse_csv()
        pipe = dp.from_table({"id": [1, 2]}).join_rows(other, "id")
        cached = pipe.cache_chunks(tmp_path / "cache")
        assert frame_of(pickle.loads(pickle.dumps(pipe))).equals(frame_of(cached))
        return frame_of(pipe)["y"].tolist()

    assert labels("id,y\n2,20\n1,10\n") == labels() == [10, 20]
    (folder,) = own_cache.glob("*/copies-*/*")
    shutil.rmtree(folder)
    assert labels() == [10, 20]
    with pytest.warns(UserWarning, match="written again"):
        assert labels("id,y\n2,21\n1,11\n") == [11, 21]


@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "zone"])
def test_times_that_were_read_as_text_match_timestamps(spelling):
    times = pd.date_range("2020-01-01", periods=50, freq="h")
    local = times.tz_localize("UTC").tz_convert("Asia/Tokyo")
    text = list(map(str, local)) if spelling == "zone" else list(times.strftime(spelling))
    labels = dp.from_table({"time": [*text, "n:a"], "y": np.arange(51)})
    (batch,) = dp.from_table(pd.DataFrame({"time": times})).join_rows(labels, "time").distribute_even(50)
    assert batch["y"].tolist() == list(range(50))
