"""Each column has one type over all rows and files, and no value changes without a word."""

import datetime
import math

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils.data.datapipes.iter import FileOpener

import datapipes as dp
from tests.formats.reading import columns_of, read_csv, refusal, write

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NAN = math.nan


@pytest.fixture
def column(tmp_path):
    """A file whose column x holds these cells from line 2 on."""
    return lambda *cells: write(tmp_path / "a.csv", "x;k\n" + "".join(f"{cell};k\n" for cell in cells))


def test_a_fraction_after_a_million_whole_numbers_makes_all_of_them_floats(tmp_path):
    chunks = list(dp.shard_files(write(tmp_path / "a.csv", "x\n" + "12345\n" * 10**6 + "0.5\n")).batched_parse_csv())
    assert len(chunks) > 1
    assert {chunk["x"].dtype for chunk in chunks} == {np.dtype("float64")}
    assert sum(chunk["x"].sum() for chunk in chunks) == 12_345_000_000.5


@pytest.mark.parametrize(("other", "expected"), [("0.5", [1.0, 0.5]), ("NA", [1.0, NAN]), ("007", ["1", "007"])])
def test_another_file_decides_the_type_too(tmp_path, other, expected):
    write(tmp_path / "a.csv", "x\n1\n")
    write(tmp_path / "b.csv", f"x\n{other}\n")
    assert repr(read_csv(tmp_path)["x"]) == repr(expected)


@pytest.mark.parametrize("odd", ["many", "#DIV/0!", "?", "-", "12%", "$5", "(3.75)", "3.75-", "true"])
@pytest.mark.parametrize("number", ["2.5", "2,5"])
def test_a_marker_or_a_lone_word_among_numbers_is_refused_with_cures_that_work(column, odd, number):
    path = column(1, number, odd, 4)
    message = refusal(path)
    assert f"a.csv, line 4: column 'x' holds {odd!r}" in message and "types=" in message and "on_error=" in message
    assert read_csv(path, types={"x": str})["x"] == ["1", number, odd, "4"]
    with pytest.warns(UserWarning, match="1 bad row"):
        assert read_csv(path, types={"x": float}, on_error="skip")["x"] == [1, 2.5, 4]


def test_markers_that_recur_are_refused_too(column):
    assert "line 3: column 'x' holds '?'" in refusal(column(1, "?", "?", "?", 2))


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12"],
        ["1", "2", "3", "X", "X"],
        ["12%", "5%", "0"],
        ["1.2", "1.10", "1.2.3"],
        ["192.168.100.200", "172.116.100.101"],
        ["1" * 400, "2"],
        [str(2**63), "2"],
        ["12e4567", "1"],
        ["0x1F", "0x20"],
        ["NA", "NAN", "NULL", "", "ACD"],
        ["NA", "NAN", "INF"],
        ["2024-01-31", "2024-02-01"],
        ["31/01/2024", "1/2/2024"],
        ["31.01.2024", "1.2.2024"],
        ["31 Jan 2024", "Feb 1, 2024"],
        ["2024-01-31T12:00:00Z", "12:30"],
    ],
    ids=lambda cells: cells[0][:20],
)
def test_codes_peptides_and_dates_stay_text(column, cells):
    assert read_csv(column(*cells))["x"] == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1, "", "NA", "n/a", "null", 2], [1.0, NAN, NAN, NAN, NAN, 2.0]),
        ([2**63 - 1, -(2**63), 2**53 + 1], [2**63 - 1, -(2**63), 2**53 + 1]),
        ([" 1", "2 ", "+3", '"4"'], [1, 2, 3, 4]),
        (["1e-3", "-inf", " NA ", "+.5"], [0.001, -math.inf, NAN, 0.5]),
        (["+inf", "-nan", "1"], [math.inf, NAN, 1.0]),
        (["\u22121.5", "2\xa0", "n/a\xa0", "1\u202f234.5"], [-1.5, 2.0, NAN, 1234.5]),
        (["\u22121", "1\xa0234"], [-1, 1234]),
        (["1.250,50", "12.400", "1E-2", "3"], [1250.5, 12400.0, 0.01, 3.0]),
        (["1.250", "1.234.567"], [1250, 1234567]),
        (["1,250", "1,234.5"], [1250.0, 1234.5]),
        (["1.250", "0.125"], [1.25, 0.125]),
        ([2**60, 0.5], [2.0**60, 0.5]),
        (["true", " False", "TRUE "], [True, False, True]),
    ],
)
def test_numbers_and_booleans_keep_their_values(column, cells, expected):
    assert repr(read_csv(column(*cells))["x"]) == repr(expected)


@pytest.mark.parametrize("other", ["", "NA", "0.5"])
def test_an_integer_that_a_float_would_round_is_an_error_whose_cures_work(column, other):
    path = column(1, 2**53 + 1, other)
    message = refusal(path)
    assert all(part in message for part in ("a.csv, line 3", "9007199254740993", "line 4", "types="))
    assert read_csv(path, types={"x": str})["x"] == ["1", "9007199254740993", other]
    assert read_csv(path, types={"x": float})["x"][1] == 2.0**53


@pytest.mark.parametrize("types", [None, {"x": float}])
def test_decimal_commas_between_semicolons_are_numbers(column, types):
    path = column(1, "0,5", "-1,25e2", "")
    for decimal in (None, ","):
        assert repr(read_csv(path, types=types, decimal=decimal)["x"]) == repr([1.0, 0.5, -125.0, NAN])
    message = refusal(path, types=types, decimal=".")
    assert "a.csv, line 3" in message and 'decimal=","' in message


@pytest.mark.parametrize("types", [None, {"x": float}])
@pytest.mark.parametrize(("cell", "point", "comma"), [("1.250", 1.25, 1250), ("1,250", 1250, 1.25)])
def test_a_column_that_fits_both_decimal_marks_names_both_which_work(column, types, cell, point, comma):
    path = column(980, cell)
    message = refusal(path, types=types)
    assert f"line 3: column 'x' holds '{cell}'" in message and 'decimal="."' in message and 'decimal=","' in message
    assert read_csv(path, types=types, decimal=".")["x"] == [980, point]
    assert read_csv(path, types=types, decimal=",")["x"] == [980, comma]


@pytest.mark.parametrize(("other", "value"), [("2,5", 1250), ("2.5", 1.25)])
def test_another_column_of_any_file_shows_the_decimal_mark(tmp_path, other, value):
    write(tmp_path / "a.csv", "x;y\n1.250;1\n")
    write(tmp_path / "b.csv", f"x;y\n7;{other}\n")
    assert read_csv(tmp_path) == {"x": [value, 7], "y": [1, 2.5]}
    assert read_csv(tmp_path, columns="x") == {"x": [value, 7]}
    if value == 1250:
        assert read_csv(tmp_path, types={"x": "int32"})["x"] == [1250, 7]
    else:
        assert "holds '1.250', which is a fraction" in refusal(tmp_path, types={"x": "int32"})


def test_other_columns_do_not_make_thousands_of_fractions_with_three_digits(tmp_path):
    path = write(tmp_path / "a.csv", "lat;price\n52.520;3,5\n48.137;4,25\n")
    assert "line 2: column 'lat' holds '52.520', whose mark may" in refusal(path)
    assert read_csv(path, decimal=".", types={"price": str})["lat"] == [52.52, 48.137]
    assert read_csv(path, decimal=",") == {"lat": [52520, 48137], "price": [3.5, 4.25]}


def test_a_column_with_both_decimal_marks_is_refused(column):
    message = refusal(column("0,5", "1.5"))
    assert "line 2: column 'x' holds '0,5'" in message and "line 3: column 'x' holds '1.5'" in message


@pytest.mark.parametrize(
    ("declared", "dtype"),
    [
        (int, "int64"),
        (float, "float64"),
        (bool, "bool"),
        (str, "object"),
        ("float32", "float32"),
        ("float16", "float16"),
        (np.uint8, "uint8"),
        (np.dtype("int16"), "int16"),
        (torch.int32, "int32"),
        (pa.int8(), "int8"),
    ],
)
def test_types_takes_the_names_of_python_numpy_torch_and_arrow(column, declared, dtype):
    (chunk,) = dp.shard_files(column(0, 1)).batched_parse_csv(types={"X": declared})
    assert chunk["x"].dtype == dtype
    assert [int(value) for value in chunk["x"]] == [0, 1]


def test_types_reads_codes_as_numbers_and_dates_as_dates(column):
    assert read_csv(column("007", "+8"), types={"x": int})["x"] == [7, 8]
    assert read_csv(column("2024-01-31", ""), types={"x": "date"})["x"] == [datetime.date(2024, 1, 31), None]
    assert read_csv(column("2024-01-31 12:30:00"), types={"x": "datetime"})["x"] == [
        datetime.datetime(2024, 1, 31, 12, 30)
    ]


def test_one_type_for_all_applies_to_the_columns_asked_for(column):
    assert repr(read_csv(column(1, 2), columns=["x"], types=float)) == "{'x': [1.0, 2.0]}"
    opened = FileOpener([str(column(1, 2))], mode="b")
    assert repr(columns_of(opened.batched_parse_csv(columns=["x"], types=float))) == "{'x': [1.0, 2.0]}"
    assert "line 2: column 'k' holds 'k'" in refusal(column(1, 2), types=float)


@pytest.mark.parametrize(
    ("declared", "good", "bad"),
    [
        (int, 1, "0.5"),
        (int, 1, ""),
        (int, 1, "0x1F"),
        ("uint8", 1, "256"),
        ("uint8", 1, "-1"),
        (float, 1, "word"),
        ("float32", 1, "1e39"),
        ("float16", 1, "70000"),
        (bool, 1, "2"),
        ("date", "2024-01-31", "01/02/2024"),
    ],
)
def test_a_cell_that_does_not_fit_its_type_is_an_error_or_skipped(column, declared, good, bad):
    path, types = column(good, bad, good), {"x": declared}
    assert f"a.csv, line 3: column 'x' holds {bad!r}" in refusal(path, types=types)
    with pytest.warns(UserWarning, match="leaves out 1 bad row"):
        assert read_csv(path, types=types, on_error="skip", origin=True)["row"] == [0, 2]


def test_types_with_an_unknown_column_or_type_is_refused(column):
    assert "types= names 'y', but the columns are x, k" in refusal(column(1), types={"y": int})
    with pytest.raises(ValueError, match="types= takes"):
        dp.shard_files("a.csv").batched_parse_csv(types={"x": "number"})


@pytest.mark.parametrize(("odd", "values"), [("7", [1, 7]), ("1e2", [1.0, 100.0]), ("007", ["1", "007"])])
def test_each_column_of_a_wide_table_has_its_own_type(tmp_path, odd, values):
    lines = [[f"c{place}" for place in range(40)], ["1"] * 40, ["-2"] * 38 + ["0.5", odd]]
    found = read_csv(write(tmp_path / "a.csv", "".join(",".join(line) + "\n" for line in lines)))
    assert repr((found["c0"], found["c38"], found["c39"])) == repr(([1, -2], [1.0, 0.5], values))


@pytest.mark.parametrize(
    ("cell", "nearest"), [("7.038531e-26", 7.038530691851209e-26), ("1.0000000596046448", 1 + 2**-23)]
)
def test_a_float32_is_rounded_once_however_it_is_spelt(tmp_path, either_kernels, cell, nearest):
    path = write(tmp_path / "a.csv", f"x,y\n{cell},0\n+{cell},0\n")
    assert read_csv(path, types="float32")["x"] == [nearest, nearest]


@pytest.mark.parametrize("cells", [["255,255,255", "255,192,203"], ["101", "205,310"]])
def test_lists_of_three_digit_numbers_are_not_one_number(tmp_path, cells):
    path = tmp_path / "a.csv"
    path.write_text("score,x\n" + "".join(f'0.91,"{cell}"\n' for cell in cells))
    with pytest.raises(dp.DataError, match="one number or a list"):
        read_csv(path)
    assert read_csv(path, types={"x": str})["x"] == cells
    assert read_csv(path, decimal=".")["x"] == [int(cell.replace(",", "")) for cell in cells]
    path.write_text(path.read_text() + '0.5,"1,234,567"\n')
    assert read_csv(path)["x"][-1] == 1234567


@pytest.mark.parametrize(
    "text", ["text,\nhello,pos\nbad,neg\nok,pos\nmeh,neg\n", "id,scores,\n,math,art\n1,2,3\n4,5,6\n"]
)
def test_a_header_that_lacks_a_name_is_no_title(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(dp.DataError, match=r"line [12]"):
        read_csv(tmp_path / "a.csv")


def test_a_whole_number_has_one_sign_at_most(column):
    path = column("+4", "+-5", "++6", "-7")
    assert "line 3: column 'x' holds '+-5'" in refusal(path, types={"x": int})
    with pytest.warns(UserWarning, match="line 3"):
        assert read_csv(path, types={"x": int}, on_error="skip")["x"] == [4, -7]


@pytest.mark.parametrize("format", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("types", "error", "message"),
    [
        ({"x": pa.duration("s")}, ValueError, "cannot be parsed from text. Pass str"),
        ({"x": None}, ValueError, "got None"),
        ({0: str}, TypeError, "names of columns, got the key 0"),
    ],
)
def test_types_that_no_file_could_fit_are_blamed_on_the_option(tmp_path, format, types, error, message):
    files = dp.shard_files(write(tmp_path / f"a.{format}", ""))
    with pytest.raises(error, match=message):
        getattr(files, f"batched_parse_{format}")(types=types)
