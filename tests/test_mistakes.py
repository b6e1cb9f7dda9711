"""A new user's likely mistakes. Each one works, or says what to do. Wrong stage orders are tested with the stages."""

import pytest

import datapipes as dp
from tests.support import ids_of, run, write_shards


@pytest.fixture
def files(tmp_path):
    return dp.shard_files(write_shards(tmp_path / "data", [30, 20]))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_names_the_missing_sink(files, workers):
    for pipe in (files, files.batched_parse_csv(), files.batched_parse_csv().chunk_shuffle()):
        with pytest.raises(TypeError, match=r"End it with \.distribute_even"):
            list(dp.Loader(pipe, num_workers=workers))


@pytest.mark.parametrize(
    "build",
    [
        lambda files: files.batched_parse_csv(columns=["sequnce"]).distribute_even(8),
        lambda files: files.batched_parse_csv().vectorized_map(dp.encode_chars("sequnce", "AC")).distribute_even(8),
        lambda files: files.batched_parse_csv().vectorized_filter(lambda c: c["sequnce"] != "").distribute_even(8),
        lambda files: files.batched_parse_csv().bucket_by_length("sequnce", batch_size=8).distribute_even(),
    ],
    ids=["parser", "encoder", "filter", "buckets"],
)
def test_a_misspelt_column_is_named_beside_the_real_ones(files, build):
    with pytest.raises((dp.DataError, KeyError), match=r"no column 'sequnce'.*id, sequence, label"):
        next(iter(build(files)))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"colums": ["id"]}, r"'colums'\. Did you mean columns\?"), ({"sep": ";"}, r"'sep'.*delimiter")],
)
def test_a_misspelt_option_leads_to_the_right_one(files, options, message):
    with pytest.raises(TypeError, match=message):
        files.batched_parse_csv(**options)


@pytest.mark.parametrize("change", [lambda ids: ids[1:], lambda ids: ids.repeat(2)], ids=["fewer", "more"])
def test_a_map_that_changes_the_row_count_of_all_columns_is_sent_to_the_filter(files, change):
    pipe = files.batched_parse_csv(columns=["id"]).vectorized_map(lambda chunk: {"id": change(chunk["id"])})
    with pytest.raises(ValueError, match=r"one value a row.*vectorized_filter"):
        list(pipe.distribute_even(8))


def test_filters_buckets_and_workers_run_without_a_cache_folder_that_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # nothing can be made below a file, even by root, who ignores permissions
    monkeypatch.setenv("DATAPIPES_CACHE", str(tmp_path / "file" / "cache"))
    shards = write_shards(tmp_path / "data", [30, 20])
    with pytest.warns(UserWarning, match="cannot be written.*DATAPIPES_CACHE"):
        rows = dp.shard_files(shards).batched_parse_csv().vectorized_filter(lambda chunk: chunk["id"] % 2 == 0)
        with dp.Loader(rows.bucket_by_length("sequence", batch_size=8).distribute_even(), num_workers=2) as loader:
            batches = ids_of(loader)
    assert sorted(row for batch in batches for row in batch) == list(range(0, 50, 2))


def test_the_example_names_the_extra_where_torchdata_has_no_dataloader2():
    hide = "import runpy, sys; sys.modules['torchdata.dataloader2'] = None"
    result = run("-c", f"{hide}; runpy.run_path('examples/train_proteins.py', run_name='__main__')", check=False)
    assert result.returncode == 1
    assert 'pip install ".[dataloader2]"' in result.stderr
    assert "Traceback" not in result.stderr


def test_slicing_a_chunk_points_to_the_filter():
    with pytest.raises(TypeError, match="vectorized_filter"):
        dp.Chunk({"x": [1, 2]})[:1]
