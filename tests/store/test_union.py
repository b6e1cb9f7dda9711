"""Several stores open as one source."""

import json
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from datapipes.cli.main import main
from tests.formats.reading import columns_of
from tests.pipes.ranks import assert_even, play
from tests.support import ids_of


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store(path, **columns):
    dp.write_store(IterableWrapper([dp.Chunk(columns)]), path, rows_per_shard=30)
    return path


@pytest.fixture
def stores(tmp_path):
    """A remote store and a local one, whose names sort the other way round."""
    first = store(f"memory://{tmp_path}/z", id=np.arange(70), word=[f"w{n}" for n in range(70)])
    return [first, store("a", word=[f"w{n}" for n in range(70, 101)], id=np.arange(70, 101, dtype=np.int16))]


def loader(path):
    return dp.Loader(dp.open_store(path).chunk_shuffle(seed=1).distribute_even(8))


def test_rows_come_in_the_order_given_with_columns_matched_by_name(stores):
    assert columns_of(dp.open_store(stores)) == {"id": list(range(101)), "word": [f"w{n}" for n in range(101)]}
    found = columns_of(dp.open_store(stores[::-1], "id", origin=True))
    assert list(found) == ["id", "file", "row"]
    assert found["id"] == [*range(70, 101), *range(70)]
    assert [file.rpartition("/")[0] for file in found["file"]] == [stores[1]] * 31 + [stores[0]] * 70
    assert found["row"] == [n % 30 for n in (*range(31), *range(70))]
    assert_even(play(dp.open_store(stores).chunk_shuffle(), 3, 4), 101, 4)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([1, 2], pa.int8()), pa.array([2**40, 3])),
        (pa.array([1, 2]), pa.array([0.5, 3], pa.float32())),
        (pa.array([[1, 2], [3, 4]], pa.list_(pa.int64(), 2)), pa.array([[5, 6, 7]], pa.list_(pa.int64(), 3))),
        (pa.array([[1], [2, 3]]), pa.array([[0.5], []])),
        (pa.array([[], []], pa.list_(pa.int64())), pa.array([[0.5], []])),
        (pa.nulls(2), pa.array(["a", "b"])),
        (pa.nulls(2), pa.array([[1], [2, 3]])),
        (pa.array([1], pa.timestamp("ms")), pa.array([1], pa.timestamp("us"))),
    ],
    ids=lambda column: str(column.type),
)
def test_a_column_gets_the_type_that_it_would_over_parquet_files(first, second):
    for name, column in {"a": first, "b": second}.items():
        pq.write_table(pa.table({"x": column}), f"{name}.parquet")
        dp.write_store(dp.shard_files(f"{name}.parquet").batched_parse_parquet(), name)
    union, files = dp.open_store(["a", "b"]), dp.shard_files("*.parquet").batched_parse_parquet()
    assert columns_of(union) == {"x": first.to_pylist() + second.to_pylist()}
    for row in (0, len(first)):  # also where a chunk has rows of one store alone
        assert repr(union.rows_at([row])) == repr(files.rows_at([row]))


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"x": ["a"]}, "^b: column 'x' holds text, but .* a on it holds float64"),
        ({"x": [2**60 + 1]}, "^b: column 'x' holds int64 numbers that a float cannot hold"),
        ({}, "^b: there is no column 'x'"),
        ({"x": [0.5], "y": [1]}, "^a: there is no column 'y'"),
    ],
)
def test_columns_that_do_not_fit_are_named_and_can_be_left_out(columns, words):
    stores = [store("a", id=[0], x=[0.5]), store("b", id=[1], **columns)]
    with pytest.raises(dp.DataError, match=words):
        dp.open_store(stores).count_rows()
    assert columns_of(dp.open_store(stores, ["id"])) == {"id": [0, 1]}


def test_a_resume_needs_the_same_stores_in_the_same_order(stores):
    with loader(stores) as first, loader(tuple(stores)) as second, loader(stores[::-1]) as swapped:
        found = ids_of(islice(first, 3))
        second.load_state_dict(first.state_dict())
        assert sorted(row for ids in found + ids_of(second) for row in ids) == list(range(101))
        with pytest.raises(dp.DataError, match="their order"):
            swapped.load_state_dict(first.state_dict())
            list(swapped)


def test_a_list_of_one_is_that_store(stores):
    with loader("a") as alone, loader(["a"]) as in_list:
        assert ids_of(islice(alone, 2)) == ids_of(islice(in_list, 2))
        assert alone.state_dict() == in_list.state_dict()
    assert repr(dp.open_store(["a"])) == repr(dp.open_store("a"))  # it enters the keys of caches


def test_a_wrong_list_is_refused(stores, tmp_path):
    (tmp_path / "link").symlink_to("a")
    for twice in (["a", "link/"], [stores[0], "a", f"{stores[0]}/"]):
        with pytest.raises(ValueError, match="one store twice"):
            dp.open_store(twice)
    with pytest.raises(ValueError, match="no stores"):
        dp.open_store([])
    with pytest.raises(TypeError, match="or a list of them, got list"):
        dp.open_store([stores])
    with pytest.raises(dp.DataError, match=r"^b is not a store"):
        dp.open_store(["a", "b"]).count_rows()


def test_the_command_takes_several_stores(stores, capsys):
    assert main(["inspect", *stores, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["rows"] == 101 and "store" not in facts
    assert main(["convert", *stores, "joined"]) == 0
    assert columns_of(dp.open_store("joined"))["id"] == list(range(101))
    assert main(["index", "a", "a"]) == 1 and "twice" in capsys.readouterr().err
