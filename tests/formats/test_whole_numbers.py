"""No source rounds a whole number, and `types=` says what Parquet and Arrow files should give in its place."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from pyarrow import feather

import datapipes as dp
from tests.formats.reading import columns_of

BIG = 2**53 + 1


def saved(folder, suffix, *tables):
    for number, table in enumerate(tables):
        path = folder / f"{number}.{suffix}"
        if suffix in ("parquet", "arrow"):
            write_table = pq.write_table if suffix == "parquet" else feather.write_feather
            write_table(pa.table(table), path)
        elif suffix == "npz":
            np.savez(path, **table)
        elif suffix == "h5":
            with pytest.importorskip("h5py").File(path, "w") as file:
                file.update(table)
        elif suffix == "pkl":
            path.write_bytes(pickle.dumps(table))
        else:
            dp.write_store(dp.from_table(table), path)
    return dp.shard_files(folder)


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "npz", "h5", "pkl", "store"])
@pytest.mark.parametrize(
    ("whole", "other", "fits"),
    [
        (np.int64(BIG), np.float64(0.5), False),
        (np.int64(-BIG), np.float32(0.5), False),
        (np.uint64(2**63 + 1), np.int64(-1), False),
        (np.int64(BIG), np.uint64(1), True),
        (np.int64(2**24 + 1), np.float32(0.5), True),
        (np.int32(2**24 + 1), np.float16(0.5), True),
    ],
    ids=repr,
)
def test_files_of_two_types_give_exact_values_or_are_refused(tmp_path, suffix, whole, other, fits):
    files = saved(tmp_path, suffix, {"id": np.array([whole])}, {"id": np.array([other])})
    options = {"trust": True, "each": "table"} if suffix == "pkl" else {}
    rows = dp.open_store(sorted(tmp_path.iterdir())) if suffix == "store" else files.batched_parse(**options)
    if fits or suffix == "pkl":
        assert [value for chunk in rows for value in chunk["id"].tolist()] == [whole.item(), other.item()]
    else:
        with pytest.raises(dp.DataError, match=r"column 'id' holds .* a float cannot hold"):
            list(rows)


@pytest.fixture(params=["parquet", "arrow"])
def suffix_with_types(request):
    return request.param


@pytest.mark.parametrize("parts", [[[BIG, None, 7]], [[BIG], [None, 7]], [[BIG, None], [7.0]]])
def test_the_refusal_names_types_which_keeps_the_digits(tmp_path, suffix_with_types, parts):
    files = saved(tmp_path, suffix_with_types, *({"id": part} for part in parts))
    with pytest.raises(dp.DataError, match=r"types=\{'id': str\}"):
        list(files.batched_parse())
    assert columns_of(files.batched_parse(types={"id": str})) == {"id": [str(BIG), None, "7"]}
    rounded = columns_of(files.batched_parse(types={"id": float}))["id"]
    np.testing.assert_equal(rounded, [float(BIG), np.nan, 7])


def test_types_convert_numbers_text_and_the_items_of_lists(tmp_path, suffix_with_types):
    table = {
        "X": [0.5, 1.5],
        "code": pa.array(["7", "8"]).dictionary_encode(),
        "gaps": pa.array([1, None], pa.int8()),
        "ids": [[BIG, None], []],
        "pair": pa.array([[1, 2], [3, 4]], pa.list_(pa.int64(), 2)),
        "day": ["2024-01-02", None],
    }
    types = {"x": torch.float32, "code": "int16", "gaps": int, "ids": str, "pair": "int32", "day": "date"}
    (batch,) = saved(tmp_path, suffix_with_types, table).batched_parse(types=types).distribute_even(2)
    expected = {
        "X": torch.tensor([0.5, 1.5]),
        "code": torch.tensor([7, 8], dtype=torch.int16),
        "gaps": torch.tensor([1, np.nan], dtype=torch.float64),
        "pair": torch.tensor([[1, 2], [3, 4]], dtype=torch.int32),
    }
    torch.testing.assert_close({name: batch[name] for name in expected}, expected, equal_nan=True)
    assert batch["ids"] == [[str(BIG), None], []]
    assert batch["day"] == [datetime.date(2024, 1, 2), None]


def test_one_type_is_for_all_the_columns_that_are_read(tmp_path, suffix_with_types):
    frame = pd.DataFrame({"a": [1, 2], "name": ["p", "q"]}, pd.RangeIndex(2, name="n"))
    rows = saved(tmp_path, suffix_with_types, frame).batched_parse(["a", "n"], types="float32")
    (batch,) = rows.distribute_even(2)
    torch.testing.assert_close(batch, {"a": torch.tensor([1.0, 2.0]), "n": torch.tensor([0.0, 1.0])})


def test_a_partition_key_takes_a_type(tmp_path):
    pq.write_to_dataset(pa.table({"a": [1, 2], "year": [2024, None]}), tmp_path, partition_cols=["year"])
    rows = dp.shard_files(tmp_path).batched_parse_parquet(partitions=True, types={"year": str})
    assert columns_of(rows) == {"a": [1, 2], "year": ["2024", None]}


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ({"id": "int32"}, r"1\.\w+: column 'id' holds int64 values that cannot be read as int32"),
        ({"x": int}, r"1\.\w+: column 'x' holds double values that cannot be read as int64"),
        ({"ids": str}, "types= names 'ids', but the columns are id, x"),
    ],
)
def test_a_type_that_does_not_fit_is_refused_before_the_first_step(tmp_path, suffix_with_types, types, message):
    files = saved(tmp_path, suffix_with_types, {"id": [1], "x": [1.0]}, {"id": [BIG], "x": [0.5]})
    with pytest.raises(dp.DataError, match=message):
        files.batched_parse(types=types).count_rows()


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([np.inf, 1e300], "float32"),
        ([None, 70_000], "float16"),
        (["1e300"], "float32"),
        ([[1.0], [1e300]], "float32"),
        ([{"a": 1e300}], pa.struct({"a": pa.float32()})),
    ],
)
def test_a_narrow_float_type_makes_no_infinity_of_a_number(tmp_path, suffix, values, kind):
    files = saved(tmp_path, suffix, pa.table({"x": values}))
    with pytest.raises(dp.DataError, match=rf"0\.{suffix}: column 'x' .* too large .* another type"):
        files.batched_parse(types={"x": kind}).count_rows()


@pytest.mark.parametrize("values", [[-np.inf, 0.5], ["-inf", "0.5"]])
def test_a_narrow_float_type_keeps_the_infinities_that_were_saved(tmp_path, values):
    files = saved(tmp_path, "parquet", pa.table({"x": values}))
    assert columns_of(files.batched_parse(types="float32")) == {"x": [-np.inf, 0.5]}
