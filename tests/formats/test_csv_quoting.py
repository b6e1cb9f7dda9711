"""Quotes that are text, other quotes and escapes: the right cells with the option, and its name without."""

import csv
import io
import random

import pandas as pd
import pytest

import datapipes as dp
from tests.formats.reading import python_csv, read_csv, refusal, write

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ('1\t"Open\n2\tPlain\n3\tClose"\n', 2),
        ('0\tx\n1\t"Open\n\n3\tClose"', 3),
        ('1\t"Stop," he said.\n', 2),
        ('0\tx\n1\t""Stop"" he said.\n', 3),
        ('0\tx\n1\t"Hello"\n2\ta 5" nail\n', 3),
    ],
)
@pytest.mark.parametrize("delimiter", "\t|")
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_stray_quotes_get_a_warning_whose_cure_gives_every_row(tmp_path, rows, line, delimiter, end):
    text = f"a\tb\n{rows}".replace("\t", delimiter).replace("\n", end)
    path = write(tmp_path / "a.tsv", text)
    for _ in range(2):  # the second time from the cache
        with pytest.warns(UserWarning, match=rf"a\.tsv, line {line}: .*quote=None"):
            assert read_csv(path, types=str) == python_csv(text, delimiter=delimiter)
    assert read_csv(path, types=str, quote=None) == python_csv(text, delimiter=delimiter, quoting=csv.QUOTE_NONE)


def test_a_stray_quote_is_found_in_any_piece_and_other_files_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr("datapipes.formats.scanner.SCAN_BYTES", 1 << 16)
    for name in "ab":
        write(
            tmp_path / f"{name}.tsv",
            "a\tb\n" + "1\tplain words\n" * 9000 + '2\t"Open\n' + "3\tx\n" * 30_000 + '4\ty"\n',
        )
    with pytest.warns(UserWarning, match=r"a\.tsv, line 9,002: .*closes on line 39,003.*too: .*b\.tsv"):
        read_csv(tmp_path)


@pytest.mark.parametrize("rows", ['1\t"Lone\n2\tx\n', '1\t"Open\n2\tsay "hi" now\n', '"1\tx"\n'])
def test_an_error_that_quotes_may_cause_names_the_option(tmp_path, rows):
    path = write(tmp_path / "a.tsv", f"a\tb\n{rows}")
    assert "quote=None" in refusal(path) and "line 2" in refusal(path)
    assert read_csv(path, types=str, quote=None) == python_csv(path.read_text(), delimiter="\t", quoting=csv.QUOTE_NONE)


@pytest.mark.parametrize("cell", [r'"a \"b\" c"', r'"a \"b\", c"', r'"ends with \"b\""', r'"\"b"'])
def test_sparks_quotes_name_the_escape_which_reads_them(tmp_path, cell):
    path = write(tmp_path / "a.csv", f"id,t\n1,{cell}\n")
    with pytest.raises((UserWarning, dp.DataError), match=r'a\.csv, line 2: .*escape="\\\\"'):
        read_csv(path)
    assert read_csv(path, escape="\\") == {"id": [1], "t": [cell[1:-1].replace("\\", "")]}


def random_rows(rng, letters):
    return [["id", "a b", "c"]] + [
        [f"r{row}", *("".join(rng.choices(letters, k=rng.randint(0, 6))) for _ in range(2))] for row in range(120)
    ]


def columns(rows):
    return {name: list(cells) for name, *cells in zip(*rows, strict=True)}


@pytest.mark.parametrize(
    ("written", "options"),
    [
        ({}, {}),
        ({"quoting": csv.QUOTE_ALL}, {"escape": '"'}),
        ({"quotechar": "'"}, {"quote": "'"}),
        ({"escapechar": "\\", "doublequote": False}, {"escape": "\\"}),
        ({"escapechar": "\\", "doublequote": False, "quoting": csv.QUOTE_ALL}, {"escape": "\\"}),
        ({"escapechar": "\\", "quotechar": None, "quoting": csv.QUOTE_NONE}, {"quote": None, "escape": "\\"}),
    ],
)
@pytest.mark.parametrize("delimiter", ",\t")
def test_what_pythons_csv_writes_comes_back_with_no_warning(tmp_path, tiny_blocks, written, options, delimiter):
    rows = random_rows(random.Random(0), "ab \"'\\,\t\n")
    csv.writer(stream := io.StringIO(), delimiter=delimiter, **written).writerows(rows)
    assert read_csv(write(tmp_path / "a.csv", stream.getvalue()), types=str, **options) == columns(rows)


def test_spark_leaves_the_backslashes_of_unquoted_cells_as_they_are(tmp_path, tiny_blocks):
    def spark(cell):
        return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"' if set(cell) & set('",\n') else cell

    rows = random_rows(random.Random(1), 'ab"\\\\,\n')
    write(tmp_path / "a.csv", "".join(",".join(map(spark, row)) + "\n" for row in rows))
    write(tmp_path / "b.csv", "id,a b,c\nlast,\\\\host,x\n")
    assert read_csv(tmp_path, escape="\\", types=str) == columns([*rows, ["last", "\\\\host", "x"]])
    with pytest.warns(UserWarning, match=r"b\.csv, line 2: .*twice"):  # alone, it could be either writer's
        assert read_csv(tmp_path / "b.csv", escape="\\")["a b"] == ["\\host"]


@pytest.mark.parametrize(
    "text",
    [
        'a,b\n1,"x\ny"\n',
        'a,b\n1,"x\ny, z"\n2,"p, q"\n',
        'a\n"x\ny"\n',
        'a,b\n1,5" nail\n',
        'a,b\n1,5" nail\n2,"p, q"\n',
    ],
)
def test_quoting_that_the_file_needs_gives_no_warning(tmp_path, text):
    assert read_csv(write(tmp_path / "a.csv", text), types=str) == python_csv(text)


def test_the_header_and_spaced_cells_follow_the_quote(tmp_path):
    assert read_csv(write(tmp_path / "a.tsv", '"a\tb\n1\t"x\n'), quote=None) == {'"a': [1], "b": ['"x']}
    assert read_csv(write(tmp_path / "b.csv", "a, 'b'\n1, 'it''s'\n"), quote="'") == {"a": [1], "b": ["it's"]}
    assert read_csv(write(tmp_path / "c.csv", 'a, b\n1, "x"\n'), quote=None) == {"a": [1], "b": ['"x"']}


@pytest.mark.parametrize("options", [{"quote": ""}, {"quote": 3}, {"escape": "\\\\"}, {"quote": ";", "delimiter": ";"}])
def test_marks_that_cannot_work_are_refused(options):
    with pytest.raises(ValueError, match="one ASCII character"):
        dp.shard_files("a.csv").batched_parse_csv(**options)


def test_a_frame_that_pandas_saved_again_and_again_has_pandas_names(tmp_path):
    frame, path = pd.DataFrame({"score": [5, 6]}), tmp_path / "a.csv"
    for _ in range(12):
        frame.to_csv(path)
        frame = pd.read_csv(path)
        assert list(read_csv(path).items()) == list(frame.to_dict("list").items())


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("a\tb\n" + '1\t"Open\n2\tx\n3\tClose"\n' * 5 + '1\t"Open\n2\tragged\t\n3\tClose"\n', 2),
        ('a\t"b\n1\tx\n2\ty"\n3\tz\n', 1),
        ('\na\t"b" c\n1\tx\n', 2),
    ],
)
def test_neither_a_ragged_line_nor_the_header_hides_stray_quotes(tmp_path, text, line):
    with pytest.warns(UserWarning, match=rf"a\.tsv, line {line}: .*quote=None"):
        read_csv(write(tmp_path / "a.tsv", text))
