"""A store in S3 is written, replaced and read as a local one is."""

import io

import pyarrow.parquet as pq
import pytest

import datapipes as dp
from datapipes.store import spills
from tests.s3 import KEY, SECRET
from tests.store.test_shuffle import order_of
from tests.support import ids_of, sequence_of, write_shards


@pytest.fixture(scope="module")
def s3(s3_server):
    return s3_server


def write(s3, url, folder, rows, **options):
    pipe = dp.shard_files(write_shards(folder, [rows])).batched_parse_csv()
    return dp.write_store(pipe, url, **{"rows_per_shard": 100, "storage_options": s3.options, **options})


def batches(url, **options):
    return dp.open_store(url, **options).chunk_shuffle(seed=1).distribute_even(batch_size=50)


def read(s3, url):
    return sorted(row for batch in ids_of(batches(url, storage_options=s3.options)) for row in batch)


def test_a_store_round_trips_and_holds_no_credentials(s3, tmp_path):
    report = write(s3, "s3://data/plain", tmp_path / "in", 250)
    objects = {name.rpartition("/")[2]: s3.fs.cat_file(name) for name in s3.fs.find("data/plain")}
    shards = [pq.read_table(io.BytesIO(objects[name])) for name in sorted(objects) if name.endswith(".parquet")]
    assert [row for shard in shards for row in shard["sequence"].to_pylist()] == list(map(sequence_of, range(250)))
    for kept in (*objects.values(), str(report).encode()):
        assert KEY.encode() not in kept
        assert SECRET.encode() not in kept
    (tmp_path / "copy").mkdir()
    for name, data in objects.items():
        (tmp_path / "copy" / name).write_bytes(data)
    remote = batches("s3://data/plain/", storage_options=s3.options, cache_dir=tmp_path / "pages")
    assert ids_of(dp.Loader(remote, num_workers=2)) == ids_of(dp.Loader(batches(tmp_path / "copy"), num_workers=2))


def test_a_shuffled_store_leaves_no_scratch(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(spills, "HELD_BYTES", 1 << 16)
    write(s3, "s3://data/shuffled", tmp_path, 250, shuffle=3)
    chunks = dp.open_store("s3://data/shuffled", storage_options=s3.options)
    assert [row for chunk in chunks for row in chunk["id"].tolist()] == order_of(250, 3)
    assert sorted(key.rpartition(".")[2] for key in s3.fs.find("data/shuffled")) == ["json", *["parquet"] * 3]


@pytest.mark.parametrize("name", ["replaced", "run[1]"])
def test_overwrite_replaces_the_store_and_nothing_else(s3, tmp_path, name):
    url = f"s3://data/{name}"
    s3.fs.pipe_file(f"{url}-notes/a.txt", b"mine")
    write(s3, url, tmp_path / "old", 350)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write(s3, url, tmp_path / "new", 150)
    assert read(s3, url) == list(range(350))
    write(s3, url, tmp_path / "new", 150, overwrite=True)
    assert read(s3, url) == list(range(150))
    assert sorted(key.rpartition(".")[2] for key in s3.fs.find(url)) == ["json", "parquet", "parquet"]
    assert s3.fs.cat_file(f"{url}-notes/a.txt") == b"mine"


def test_a_missing_shard_is_named(s3, tmp_path):
    write(s3, "s3://data/holed", tmp_path, 250)
    shard = s3.fs.glob("data/holed/*.parquet")[1]
    s3.fs.rm_file(shard)
    with pytest.raises(dp.DataError, match=f"s3://{shard}.*missing"):
        read(s3, "s3://data/holed")


def test_a_missing_store_is_named(s3):
    with pytest.raises((dp.DataError, FileNotFoundError), match="s3://data/nothing"):
        read(s3, "s3://data/nothing")


def test_wrong_credentials_are_named_as_the_cause(s3, tmp_path):
    options = {**s3.options, "secret": "mistyped"}
    with pytest.raises(PermissionError, match=r"s3://data/closed.*credentials"):
        write(s3, "s3://data/closed", tmp_path, 10, storage_options=options)
    with pytest.raises(PermissionError, match=r"s3://data/closed.*credentials"):
        len(batches("s3://data/closed", storage_options=options))
