"""What a map sees of a chunk, and what it may hand back."""

import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import datapipes as dp
from datapipes.chunk.chunk import chunk_from_rows, concat_chunks, slice_chunk, take_chunk

NAN = float("nan")
RAGGED = [[1, 2], [], [3]]


def plain(chunk, name="x"):
    return [row.tolist() if isinstance(row, np.ndarray | np.generic) else row for row in chunk[name]]


def test_a_chunk_reads_like_a_dict_of_columns():
    chunk = dp.Chunk({"text": ["añ", "", None], "label": [1, 0, 2]})
    assert (len(chunk), list(chunk), list(chunk.keys())) == (3, ["text", "label"], ["text", "label"])
    assert "text" in chunk and "other" not in chunk
    assert repr(chunk) == "Chunk(3 rows; text: text, label: int64 numbers)"
    assert chunk.arrow("text").to_pylist() == ["añ", "", None]
    assert len(dp.Chunk({})) == len(dp.Chunk({"x": []})) == 0


def test_mistakes_name_the_column():
    chunk = dp.Chunk({"a": [1], "b": [2]})
    with pytest.raises(KeyError, match=r"no column 'c'.*a.*b"):
        chunk["c"]
    with pytest.raises(TypeError, match="indexed by column name"):
        chunk[0]
    with pytest.raises(TypeError, match=r"'a' holds int64 numbers"):
        chunk.lengths("a")
    with pytest.raises(dp.DataError, match=r"a has 1.*b has 2"):
        dp.Chunk({"a": [1], "b": [1, 2]})
    with pytest.raises(TypeError, match="names must be text"):
        dp.Chunk({0: [1]})


@pytest.mark.parametrize("value", [1, "abc", None, np.float32(1), torch.tensor(1), {"a": 1}, pa.scalar(1)])
def test_one_value_is_not_a_column(value):
    with pytest.raises(TypeError, match=r"'x'.*one value a row"):
        dp.Chunk({"x": value})


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1, 2], "int64", [1, 2]),
        (range(2), "int64", [0, 1]),
        ((1, 2.5), "float64", [1, 2.5]),
        ([True, False], "bool", [True, False]),
        ([1, None], "float64", [1, NAN]),
        ([np.float32(1), np.float32(2)], "float32", [1, 2]),
        (np.array([1, 2], ">i2"), "int16", [1, 2]),
        (np.arange(6, dtype="uint8").reshape(2, 3).T, "uint8", [[0, 3], [1, 4], [2, 5]]),
        (np.array([1, 2], object), "int64", [1, 2]),
        (np.ma.array([1, 2], mask=[0, 1]), "float64", [1, NAN]),
        (np.ma.array([1, 2], "float32", mask=[0, 1]), "float32", [1, NAN]),
        (np.ma.array([1, 2**60 + 1]), "int64", [1, 2**60 + 1]),
        (np.ma.array([[1, 2]], mask=[[0, 1]]), "float64", [[1, NAN]]),
        (torch.ones(2, requires_grad=True) * 2, "float32", [2, 2]),
        ([torch.tensor(1), torch.tensor(2)], "int64", [1, 2]),
        (pa.array([0, 1, 2], pa.int8())[1:], "int8", [1, 2]),
        (pa.array([1, None], pa.float32()), "float32", [1, NAN]),
        (pa.chunked_array([[1], [2]]), "int64", [1, 2]),
        (pa.array([5, 5]).dictionary_encode(), "int64", [5, 5]),
        (pa.array([[0, 0], [1, 2]], pa.list_(pa.int16(), 2))[1:], "int16", [[1, 2]]),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4).reshape(2, 1, 2))[1:], "int64", [[[2, 3]]]),
        (pd.Series([1, 2], index=[9, 3]), "int64", [1, 2]),
        (pd.Series([1, None], dtype="Int32"), "float64", [1, NAN]),
        (pd.DataFrame({"a": [1, 2], "b": [3, 4]}), "int64", [[1, 3], [2, 4]]),
    ],
)
def test_numbers_keep_their_values_and_type(values, dtype, expected):
    chunk = dp.Chunk({"x": values})
    for column in (chunk["x"], dp.Chunk({"x": chunk.arrow("x")})["x"]):
        np.testing.assert_array_equal(column, np.array(expected, dtype), strict=True)


@pytest.mark.parametrize("values", [[2**60 + 1, None], np.ma.array([2**60 + 1, 0], mask=[0, 1])])
def test_large_whole_numbers_are_never_rounded_to_make_room_for_nulls(values):
    with pytest.raises(dp.DataError, match=r"'x'.*missing values"):
        dp.Chunk({"x": values})


@pytest.mark.parametrize(
    "values",
    [
        ["añ", None],
        np.array(["añ", None]),
        np.ma.array(["añ", "hidden"], mask=[0, 1]),
        pa.array(["", "añ", None], pa.large_string())[1:],
        pa.array(["añ", None], pa.string_view()),
        pa.array(["añ", None]).dictionary_encode(),
        pd.Series(["añ", None]),
        pd.Series(["añ", NAN], dtype=object),
        pd.Series(["añ", None], dtype="category"),
    ],
)
def test_text_keeps_its_nulls_and_is_measured_in_characters(values):
    chunk = dp.Chunk({"x": values})
    assert chunk["x"].dtype == object
    assert plain(chunk) == chunk.arrow("x").to_pylist() == ["añ", None]
    assert chunk.lengths("x").tolist() == [2, 0]


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        (RAGGED, "int64", RAGGED),
        ([[1, 2], [3, 4]], "int64", [[1, 2], [3, 4]]),
        ([[1], None, [2.5, 3]], "float64", [[1], None, [2.5, 3]]),
        ([np.array(row, "int16") for row in RAGGED], "int16", RAGGED),
        ([np.array(row) for row in RAGGED], "int64", RAGGED),
        ([torch.tensor(row) for row in RAGGED], "int64", RAGGED),
        ([torch.tensor([1, 2]), [], [3]], "int64", RAGGED),
        (pa.array([[9], *RAGGED, None], pa.list_(pa.uint8()))[1:], "uint8", [*RAGGED, None]),
        ([np.ones((1, 2)), np.ones((2, 2))], "float64", [[[1, 1]], [[1, 1], [1, 1]]]),
        ([np.ones((1, 2), "float32"), []], "float32", [[[1, 1]], []]),
        ([np.ones((1, 2)), None, np.ones((2, 1))], "float64", [[[1, 1]], None, [[1], [1]]]),
    ],
)
def test_ragged_rows_keep_their_values_and_type(values, dtype, expected):
    chunk = dp.Chunk({"x": values})
    assert (chunk["x"].dtype, chunk["x"].shape, chunk["x"][0].dtype) == (object, (len(expected),), dtype)
    assert plain(chunk) == chunk.arrow("x").to_pylist() == expected
    assert chunk.lengths("x").tolist() == [len(row or ()) for row in expected]


@pytest.mark.parametrize(
    "values", [[{"a": 1}, {"b": 2}], [1, "a"], ["a", b"a"], [2**70, 1], [b"\0", b"a\0"], [["a"], []], [None, None]]
)
def test_other_values_come_back_as_they_went_in(values):
    assert plain(dp.Chunk({"x": values})) == values


def test_bfloat16_is_refused_with_a_cure():
    with pytest.raises(TypeError, match=r"'x'.*bfloat16.*float32"):
        dp.Chunk({"x": torch.ones(2, dtype=torch.bfloat16)})


def test_writing_to_a_column_leaves_its_source_alone():
    source = np.arange(3)
    lists = pa.array(RAGGED)
    chunk = dp.Chunk({"x": source, "y": lists})
    chunk["x"][0] = chunk["y"][0][0] = 9
    assert (source.tolist(), lists.to_pylist()) == ([0, 1, 2], RAGGED)
    assert chunk.arrow("y").to_pylist() == [[9, 2], [], [3]]


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.randint(0, 9),
        lambda rng: rng.choice([None, "", "é", "abc"]),
        lambda rng: rng.choice([None, [], [1], [2, 3]]),
        lambda rng: rng.choice([None, [], ["a"], ["b", "c"]]),
        lambda rng: rng.choice([None, [], [[1]], [[2], [3, 4]]]),
        lambda rng: rng.choice([None, {"a": 1}]),
        lambda rng: rng.choice([None, np.full((rng.randint(0, 2), rng.randint(1, 2)), rng.random())]),
    ],
)
def test_rows_survive_joining_slicing_and_picking_wherever_chunks_are_cut(make):
    for seed in range(60):
        rng = random.Random(seed)
        parts = [[make(rng) for _ in range(rng.randint(1, 3))] for _ in range(rng.randint(1, 4))]
        rows = [row.tolist() if isinstance(row, np.ndarray) else row for part in parts for row in part]
        start = rng.randrange(len(rows))
        picks = rng.choices(range(len(rows) - start), k=5)
        joined = concat_chunks([dp.Chunk({"x": part}) for part in parts])
        assert plain(joined) == rows, seed
        picked = take_chunk(slice_chunk(joined, start, len(rows)), np.array(picks))
        assert plain(picked) == [rows[start + pick] for pick in picks], seed


def test_chunks_that_do_not_fit_together_are_refused():
    with pytest.raises(dp.DataError, match=r"'x' changes its kind.*int64.*text"):
        concat_chunks([dp.Chunk({"x": [1]}), dp.Chunk({"x": ["a"]})])
    with pytest.raises(dp.DataError, match="same columns"):
        concat_chunks([dp.Chunk({"x": [1]}), dp.Chunk({"y": [1]})])


def test_single_rows_become_columns():
    chunk = chunk_from_rows([{"a": "x"}, {"b": "y", "a": "z"}])
    assert (plain(chunk, "a"), plain(chunk, "b")) == (["x", "z"], [None, "y"])
    assert plain(chunk_from_rows([(1, 2), (3, 4)]), "item") == [(1, 2), (3, 4)]
    assert plain(chunk_from_rows([{0: "a"}, {0: "b"}]), "0") == ["a", "b"]
