"""A file as people save it gives the clean file's rows, or an error that names the cause."""

import io
import zipfile

import pyarrow as pa
import pyarrow.parquet
import pytest

import datapipes as dp
from datapipes.formats import scanner
from tests.formats.reading import COMPRESSORS, python_csv, read_csv, refusal, write

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
CLEAN = "id,name,score\n1,café,0.5\n2,tea,-3\n"
CELLS = {"id": [1, 2], "name": ["café", "tea"], "score": [0.5, -3.0]}
SAVED = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "no final newline": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n \t\n"),
    "only separators": ",,\n" + CLEAN.replace("\n", "\n,,\n,\n") + ",,",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "excel's sep line": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "all quoted": '\ufeff"id","name","score"\n"1","café","0.5"\n"2","tea","-3"\n',
    "header with spaces": CLEAN.replace("id,name,score", " id , name,score "),
    "spaces after separators": CLEAN.replace(",", ", "),
}


@pytest.mark.parametrize("saved", SAVED)
def test_other_ways_to_save_give_the_clean_rows(tmp_path, saved):
    assert read_csv(write(tmp_path / "a.csv", SAVED[saved])) == CELLS


def test_spaces_after_separators_go_only_where_the_file_is_written_that_way(tmp_path):
    spaced = 'a, "b", c\nx, "say ""hi""", 5" disk\ny, , "z"\n'
    assert read_csv(write(tmp_path / "a.csv", spaced)) == python_csv(spaced, skipinitialspace=True)
    assert read_csv(write(tmp_path / "b.csv", "a,b\nx, y\n"))["b"] == [" y"]
    assert read_csv(write(tmp_path / "c.csv", "a, b\nx,y\nx, y\n"))["b"] == ["y", " y"]
    assert read_csv([tmp_path / "b.csv", write(tmp_path / "d.csv", "a, b\nx, y\n")])["b"] == [" y", "y"]


@pytest.mark.parametrize("row", ['x, "y, z"', 'x, "y\nz, w"'])
def test_a_space_before_a_quote_is_named_where_it_splits_a_cell(tmp_path, row):
    message = refusal(write(tmp_path / "a.csv", f"a, b\nx, y\n{row}\n"))
    assert "a.csv, line 3" in message and "space before" in message


def test_a_quote_inside_an_unquoted_cell_is_text(tmp_path):
    assert read_csv(write(tmp_path / "a.csv", 'a,b\n5" disk,1\n3" disk,2\n'))["a"] == ['5" disk', '3" disk']


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("rest", ["", "\n3,z\n", '\n3,"z"\n4,w\n'])
def test_a_quote_that_never_closes_names_the_line_where_it_opens(tmp_path, rest, on_error):
    message = refusal(write(tmp_path / "a.csv", f'a,b\n1,"x\nx"\n2,"y{rest}'), on_error=on_error)
    assert "a.csv, line 4: a quote opens here and never closes" in message


def test_a_quote_that_never_closes_in_the_header_is_named(tmp_path):
    assert "line 1: a quote opens in the header" in refusal(write(tmp_path / "a.csv", 'a,"b\n1,2\n'))


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_row_longer_than_a_block_is_read_whole(tmp_path, quote):
    long = "ACDEF" * 10**6
    path = write(tmp_path / "a.csv", f"seq,n\n{quote}{long}{quote},1\nA,2\n")
    assert read_csv(path) == {"seq": [long, "A"], "n": [1, 2]}


def test_a_row_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(scanner, "MAX_ROW_BYTES", 1 << 20)
    path = write(tmp_path / "a.csv", "seq,n\nA,1\n" + "A" * (3 << 20) + ",2\n")
    assert "a.csv, line 3: the row is longer than the limit of 1 MiB" in refusal(path)


@pytest.mark.parametrize(
    "title",
    ["Results\n", "Results,,\n,,\n", "Results, May\nby hand\n\n", "# made by a tool\n", "Results, plate 4, May\n"],
)
@pytest.mark.parametrize("table", [CLEAN, CLEAN.replace(",", ";"), CLEAN.replace("\n", "\r\n")])
def test_a_title_is_passed_over(tmp_path, title, table):
    path = write(tmp_path / "a.csv", title + table)
    assert read_csv(path) == read_csv(path, skip_rows=title.count("\n")) == CELLS


@pytest.mark.parametrize("title", ["Words\n\n", "Words,\n,\n", "# words\n"])
def test_a_title_that_is_set_apart_from_a_table_of_text_is_passed_over(tmp_path, title):
    assert read_csv(write(tmp_path / "a.csv", f"{title}de,en\nHund,dog\nMaus,mouse\n"))["en"] == ["dog", "mouse"]


@pytest.mark.parametrize("top", ["Words\nde,en\n", "Words,May\nde,en\n"])
def test_a_title_that_is_not_plain_names_skip_rows_which_then_works(tmp_path, top):
    rows = "a,b\nc,d\n" if top.count(",") == 1 else "1,2\n3,4\n"
    path = write(tmp_path / "a.csv", top + rows)
    assert "skip_rows=" in refusal(path)
    assert list(read_csv(path, skip_rows=1)) == ["de", "en"]


@pytest.mark.parametrize("title", ["Results\n\n", 'May report\n""\n', "# by hand\n", "# Day: 1\n# Source: lab\n\n"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_title_above_one_column_of_numbers_is_passed_over(tmp_path, title, line_end):
    path = write(tmp_path / "a.csv", f"{title}dose\n1.5\n-3\n".replace("\n", line_end))
    assert read_csv(path) == {"dose": [1.5, -3]}


def test_metadata_above_one_column_of_text_is_passed_over(tmp_path):
    path = write(tmp_path / "a.csv", "# Exported: 2024-01-31\n# Source: lab\ntext\nGood morning\nThanks\n")
    assert read_csv(path) == {"text": ["Good morning", "Thanks"]}


def test_a_title_in_doubt_above_one_column_is_refused_with_cures_that_work(tmp_path):
    path = write(tmp_path / "a.csv", 'May report\n""\ntext\nGood morning\n')
    message = refusal(path)
    assert "a.csv, line 1" in message and "skip_rows=2" in message and "names= with skip_rows=1" in message
    assert read_csv(path, skip_rows=2) == {"text": ["Good morning"]}
    assert read_csv(path, names=["x"], skip_rows=1) == {"x": ["", "text", "Good morning"]}


@pytest.mark.parametrize(
    "text",
    [
        'text\n""\nHello\nBye\n',
        'review text\n""\nGood\n""\nBad\n',
        'review text\n""\nVery good\nBad\n',
        "review text\r\r\nGood\r\r\nBad\r\r\n",
        "# smiles\nCCO\nCCN\n",
        "tweet\n#news\nHello\nBye\n",
    ],
)
def test_the_header_of_one_column_is_no_title(tmp_path, text):
    assert read_csv(write(tmp_path / "a.csv", text)) == python_csv(text)


def test_a_header_that_is_short_of_a_name_is_no_title(tmp_path):
    assert "line 2: expected 2 cells" in refusal(write(tmp_path / "a.csv", "x,y\nr1,NA,2\nr2,3,4\nr3,5,6\n"))


@pytest.mark.parametrize(
    "text",
    [
        "name,score,\nann,absent,sick\nbob,1,\ncy,2,late\n",
        "name, height, weight\nAnn,tall,heavy\nBob,180,80\nCy,170,70\n",
        "name, test 1, test 2\nAnn,absent,sick\nBob,180,80\nCy,170,70\n",
        "id,value,\nA,?,x\nB,1,y\nC,2,z\n",
        "# x y label\n0.5,unknown,cat\n0.7,1,dog\n0.2,2,cat\n",
        "# x y\n1,2\n3,4\n5,6\n",
        "# src tgt\nhello\thallo\ncat\tKatze\ndog\tHund\n",
        "# people\nAnn,?\nBob,1\nCy,2\n",
        "# people\nAnn,1990,2010\nBob,1985,2005\nCy,1970,1995\n",
    ],
)
def test_a_first_row_does_not_take_the_place_of_the_header(tmp_path, text):
    path = write(tmp_path / "a.csv", text)
    assert "skip_rows=" in refusal(path)
    rows = [line.split(",") for line in text.replace("\t", ",").splitlines()[1:]]
    found = read_csv(path, names=list("abc")[: len(rows[0])], skip_rows=1, types=str)
    assert list(map(list, zip(*found.values(), strict=True))) == rows


def test_the_last_comment_is_the_header_where_it_is_as_wide_as_the_rows(tmp_path):
    path = write(tmp_path / "a.tsv", "# a corpus\n# src\ttgt\nhello\thallo\ncat\tKatze\n")
    assert read_csv(path) == {"# src": ["hello", "cat"], "tgt": ["hallo", "Katze"]}


def test_a_comment_that_may_be_the_header_is_refused_with_both_cures(tmp_path):
    message = refusal(write(tmp_path / "a.tsv", "# src tgt\nhello\thallo\ncat\tKatze\n"))
    assert "a.tsv, line 1" in message and "skip_rows=" in message and "names=" in message


@pytest.mark.parametrize(
    "title", ["Sales 2023,,,,\n", '\ufeff"Data Source","Indicators",\r\n\r\n"Last Updated","2023-01-01",\r\n\r\n']
)
def test_a_header_of_years_is_found_below_a_title(tmp_path, title):
    path = write(tmp_path / "a.csv", f'{title}"region","2021","2022","2023",\n"N","1","2","",\n"S","3","4","",\n')
    assert read_csv(path) == {"region": ["N", "S"], "2021": [1, 3], "2022": [2, 4], "2023": ["", ""]}


@pytest.mark.parametrize(("note", "rows"), [("# note", 2), ("# note 1, by hand", 2), ("# note", 300), ("Note", 300)])
@pytest.mark.parametrize("lines", [75, 100])
def test_a_title_up_to_the_limit_is_passed_over(tmp_path, note, rows, lines):
    path = write(tmp_path / "a.csv", f"{note}\n" * lines + "id,v\n" + "1,2\n" * rows)
    assert read_csv(path) == {"id": [1] * rows, "v": [2] * rows}


def test_a_title_past_the_limit_names_skip_rows_first(tmp_path):
    path = write(tmp_path / "a.csv", "# note\n" * 300 + "id,v\n1,2\n")
    assert "skip_rows=" in refusal(path).partition("delimiter=")[0]
    assert read_csv(path, skip_rows=300) == {"id": [1], "v": [2]}


@pytest.mark.parametrize(
    ("first", "footer"),
    [
        ("NSE", "Total,7\nSource: ONS,\n"),
        ("NSE", 'Total sales,7\n\n"Source: ONS, 2024",\n2024,\n'),
        ("NSE", "Total sales,7\n"),
        ([1, 2, 3], "Total,7\nSource: ONS,\n"),
        ([1, 2, 3], "Source: ONS,\nNote: provisional,\n"),
    ],
)
def test_a_footer_is_refused_with_cures_that_work(tmp_path, first, footer):
    write(tmp_path / "a.csv", "id,n\n{},1\n{},2\n{},4\n".format(*first) + footer)
    write(tmp_path / "b.csv", f"id,n\n{first[0]},9\n")
    message = refusal(tmp_path)
    assert "a.csv, line 5" in message and "types=" in message and "on_error=" in message
    with pytest.warns(UserWarning, match="bad row"):
        assert repr(read_csv(tmp_path, on_error="skip")) == repr({"id": [*first, first[0]], "n": [1, 2, 4, 9]})
    assert len(read_csv(tmp_path, types={"id": str})["id"]) == 4 + len(list(filter(None, footer.splitlines())))


@pytest.mark.parametrize("rows", ["Tide,1\nAll,2\nTotal Care,5\nDawn,\n", "21,1\n22,2\nX,\nY,\n"])
def test_last_rows_that_only_look_like_a_footer_are_read(tmp_path, rows):
    text = f"name,n\n{rows}"
    assert read_csv(write(tmp_path / "a.csv", text))["name"] == python_csv(text)["name"]


@pytest.mark.parametrize("last", ["Total,60,4.5", ",60,4.5", ",60,", "Grand total:,60,1.5", ",Total,4.5"])
@pytest.mark.parametrize("first", ["item", ""])
@pytest.mark.parametrize("marks", [",.", ";,"])
def test_a_row_of_totals_is_refused_with_cures_that_work(tmp_path, last, first, marks):
    text = f"{first},n,x\na,10,0.5\nb,20,1.5\nc,30,2.5\n{last}\n\n"
    write(tmp_path / "a.csv", text.translate(str.maketrans(",.", marks)))
    write(tmp_path / "b.csv", f"{first},n,x\nd,1,1\n".replace(",", marks[0]))
    message = refusal(tmp_path)
    assert "a.csv, line 5: the last row holds the totals" in message and "types=" in message
    with pytest.warns(UserWarning, match="1 bad row"):
        assert read_csv(tmp_path, on_error="skip")["n"] == [10, 20, 30, 1]
    assert len(read_csv(tmp_path, columns="x", types={first or "Unnamed: 0": str})["x"]) == 5


@pytest.mark.parametrize(
    ("encoding", "line"), [("latin-1", 2), ("cp1252", 2), ("utf-16", 1), ("utf-16-be", 1), ("utf-32", 1)]
)
def test_another_encoding_names_the_option_which_then_works(tmp_path, encoding, line):
    path = write(tmp_path / "a.csv", CLEAN.encode(encoding))
    message = refusal(path)
    assert f"a.csv, line {line}" in message and "encoding=" in message
    assert read_csv(path, encoding=encoding) == CELLS


def test_the_first_cure_for_utf_16_is_the_one_that_works(tmp_path):
    assert 'Pass encoding="utf-16"' in refusal(write(tmp_path / "a.csv", CLEAN.encode("utf-16")))


def test_a_wrong_encoding_is_named(tmp_path):
    assert "the text is not ascii" in refusal(write(tmp_path / "a.csv", CLEAN), encoding="ascii")


def test_a_separator_that_is_in_doubt_names_the_option_which_then_works(tmp_path):
    path = write(tmp_path / "a.csv", "a,b;c\nx,y;z\n")
    assert "delimiter=" in refusal(path)
    assert read_csv(path, delimiter=";") == {"a,b": ["x,y"], "c": ["z"]}


def test_a_file_without_a_header_is_refused_with_cures_that_work(tmp_path):
    path = write(tmp_path / "a.csv", CLEAN.split("\n", 1)[1])
    message = refusal(path)
    assert "a.csv, line 1" in message and "looks like a row" in message and "names= with skip_rows=1" in message
    assert read_csv(path, names=list(CELLS)) == CELLS
    assert read_csv(path, names=["1", "café", "0.5"], skip_rows=1)["1"] == [2]


@pytest.mark.parametrize(
    "text", ["Ann,1990\nBob,1985\n", "good,0\nbad,1\n", "a,true\nb,false\n", "7\n8\n", "5.1,?\n4.9,3\n"]
)
def test_a_first_row_is_not_lost_beside_text(tmp_path, text):
    assert "looks like a row" in refusal(write(tmp_path / "a.csv", text))


def test_a_column_is_found_in_another_case_where_only_one_fits(tmp_path):
    path = write(tmp_path / "a.csv", "Seq,label,LABEL\nA,1,2\n")
    assert read_csv(path, columns=["LABEL", "seq"]) == {"LABEL": [2], "seq": ["A"]}
    assert "The columns are Seq, label, LABEL" in refusal(path, columns=["Label"])


def test_files_are_matched_by_column_name(tmp_path):
    write(tmp_path / "a.csv", "x,y\n1,a\n")
    write(tmp_path / "b.tsv", "Y\tx\nb\t2\n")
    assert read_csv(tmp_path) == {"x": [1, 2], "y": ["a", "b"]}


@pytest.mark.parametrize(("lacking", "whole"), [("a.csv", "b.csv"), ("b.csv", "a.csv")])
def test_a_file_that_lacks_a_column_is_named(tmp_path, lacking, whole):
    write(tmp_path / whole, "x,y\n1,2\n")
    write(tmp_path / lacking, "x\n1\n")
    assert f"{lacking}, line 1: there is no column 'y'" in refusal(tmp_path)
    assert read_csv(tmp_path, columns="x") == {"x": [1, 1]}


def test_a_repeated_column_name_is_an_error_whose_cure_works(tmp_path):
    path = write(tmp_path / "a.csv", "x,y,x\n1,2,3\n")
    assert "a.csv, line 1: columns 1, 3 are all named 'x'" in refusal(path)
    assert read_csv(path, names=["x", "y", "z"], skip_rows=1) == {"x": [1], "y": [2], "z": [3]}


@pytest.mark.parametrize(
    ("row", "found"),
    [
        ("3,milk", "found 2: column 'score' is missing"),
        ("3,milk,1,2", "expected 3 cells (id, name, score), found 4"),
        ("id,name,score", "the header stands here again"),
        ("\ufeffid,name,score", "the header stands here again"),
    ],
)
def test_a_bad_row_is_an_error_or_is_skipped_and_reported(tmp_path, row, found):
    first, second = write(tmp_path / "a.csv", CLEAN), write(tmp_path / "b.csv", f"{CLEAN}{row}\n4,ale,1\n")
    message = refusal(tmp_path)
    assert "b.csv, line 4" in message and found in message and 'on_error="skip"' in message
    with pytest.warns(UserWarning, match=r"1 bad row\.\n.*b\.csv: 1 \(the first at line 4"):
        rows = read_csv(tmp_path, on_error="skip", origin=True)
    assert rows["id"] == [1, 2, 1, 2, 4]
    assert rows["row"] == [0, 1, 0, 1, 3]
    assert rows["file"] == [str(first)] * 2 + [str(second)] * 3
    assert refusal(tmp_path) == message  # what the lenient run cached does not hide the fault


def test_origin_does_not_overwrite_a_column(tmp_path):
    assert "origin=True adds a column 'row'" in refusal(write(tmp_path / "a.csv", "row,x\n1,2\n"), origin=True)


def test_empty_and_header_only_files_give_no_rows(tmp_path):
    for name, text in {"a.csv": "", "b.csv": "id,name,score", "c.csv": "\ufeff\n", "d.csv.gz": ""}.items():
        write(tmp_path / name, text)
    assert "no rows at all" in refusal(tmp_path)
    write(tmp_path / "b2.csv", CLEAN)
    assert read_csv(tmp_path) == CELLS


def test_skipping_every_row_is_an_error(tmp_path):
    assert "Every row is bad" in refusal(write(tmp_path / "a.csv", "x,y\n1\n2\n"), on_error="skip")


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_every_member_of_a_compressed_file_is_read(tmp_path, tiny_blocks, suffix):
    data = ("id\tname\n" + "".join(f"{row}\tcafé\n" for row in range(500))).encode("utf-16")
    members = b"".join(map(COMPRESSORS[suffix], [data[:1001], b"", data[1001:]]))
    assert read_csv(write(tmp_path / f"a.tsv{suffix}", members), encoding="utf-16")["id"] == list(range(500))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_member_that_unpacks_to_many_reads_is_read_whole(tmp_path, suffix):
    path = write(tmp_path / f"a.csv{suffix}", COMPRESSORS[suffix](b"x\n" + b"123456789\n" * 60_000))
    assert read_csv(path)["x"] == [123456789] * 60_000


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_cut_off_or_damaged_compressed_file_is_named(tmp_path, suffix):
    first, second = map(COMPRESSORS[suffix], [CLEAN.encode(), b"3,ale,1\n" * 50])
    whole = first + second
    damaged = [whole[:size] for size in (3, len(first) // 2, len(first) + 1, len(first) + 12, len(whole) - 1)]
    for number, data in enumerate([*damaged, first + b"??" + second[2:]]):
        path = write(tmp_path / f"{number}.csv{suffix}", data)
        message = refusal(path, on_error="skip")
        assert str(path) in message and "cut off" in message


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_file_without_its_suffix_is_named(tmp_path, suffix):
    data = COMPRESSORS[suffix](CLEAN.encode())
    assert f"Add {suffix} to its name" in refusal(write(tmp_path / "a.csv", data))


def test_files_of_other_kinds_are_named_for_what_they_are(tmp_path):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("a.csv", CLEAN)
    assert "zip archive or an Excel" in refusal(write(tmp_path / "a.csv", archive.getvalue()))
    pyarrow.parquet.write_table(pa.table(CELLS), tmp_path / "b.csv")
    assert "is Parquet" in refusal(tmp_path / "b.csv")
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
    assert "git lfs pull" in refusal(write(tmp_path / "c.csv", pointer))


@pytest.mark.parametrize(
    "option", [{"delimiter": "::"}, {"decimal": ";"}, {"encoding": "klingon"}, {"skip_rows": -1}, {"on_error": "no"}]
)
def test_a_bad_option_is_refused_when_the_pipe_is_built(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        dp.shard_files("a.csv").batched_parse_csv(**option)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_commas_in_one_column_of_sentences_are_text(tmp_path, either_kernels, line_end):
    lines = [
        "Well, that is a sentence with a comma",
        "and this one has \x1f none at all",
        "nor does this last one",
    ]
    path = write(tmp_path / "a.csv", line_end.join(["text", *lines, ""]))
    assert read_csv(path) == read_csv(path, on_error="skip") == {"text": lines}


@pytest.mark.parametrize("rows", ["a\nb\nc,d\ne\n", '"a long one in quotes"\nand a second one\nand a third one, too\n'])
def test_a_second_cell_among_short_or_quoted_ones_is_refused_with_the_cure(tmp_path, rows):
    message = refusal(write(tmp_path / "a.csv", f"text\n{rows}"))
    assert "line 4: expected 1 cell (text), found 2" in message and "pass a delimiter= that it does not" in message


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_sep_line_with_a_separator_beyond_ascii_is_refused(tmp_path, encoding):
    path = write(tmp_path / "a.csv", "sep=§\nx§y\n1§2\n".encode(encoding))
    assert "line 1: the sep= line names a separator that is not ASCII" in refusal(path)
