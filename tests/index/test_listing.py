"""Which files a path stands for, and in which order."""

import os
from pathlib import Path

import pytest
from torch.utils.data.datapipes.iter import FileLister

import datapipes as dp
from tests.formats.reading import columns_of, read_csv, write


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Writes files below the working folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *names: [write(Path(name), f"name\n{name}\n") for name in names]


def test_files_come_once_each_in_natural_order(make):
    names = ["d/2/b.csv", "d/10/a.csv", "d/part-1.csv", "d/part-02.csv", "d/part-10.csv"]
    make(*reversed(names))
    for paths in ("d", "d/", Path("d"), "d/**/*.csv", "d/**", "d/*", set(names), [*names, "d", "./d/part-1.csv"]):
        assert list(dp.shard_files(paths)) == names, paths
    assert columns_of(FileLister("d", recursive=True).shard_files().batched_parse_csv())["name"] == names


@pytest.mark.parametrize("paths", ["d", "d/*", "d/**", "d/**/*"])
def test_hidden_files_and_markers_are_passed_over(make, paths):
    make("d/a.csv", "d/_train.csv", "d/.b.csv", "d/._a.csv", "d/_SUCCESS", "d/~$a.csv", "d/Thumbs.db")
    make("d/.ipynb_checkpoints/a.csv", "d/_temporary/0/a.csv", "d/__MACOSX/a.csv")
    assert list(dp.shard_files(paths)) == ["d/_train.csv", "d/a.csv"]


def test_a_hidden_name_that_is_spelt_out_is_read(make):
    make(".data/_raw/a.csv", ".data/.b.csv")
    for paths in (".data/_raw", ".data/_raw/*.csv"):
        assert list(dp.shard_files(paths)) == [".data/_raw/a.csv"]
    assert list(dp.shard_files(".data/.b.csv")) == [".data/.b.csv"]


def test_names_with_brackets_are_not_taken_for_globs(make):
    make("run[1]/a[2].csv")
    for paths in ("run[1]", "run[1]/a[2].csv", "run[1]/*.csv"):
        assert list(dp.shard_files(paths)) == ["run[1]/a[2].csv"], paths


def test_the_home_folder_is_expanded(make, tmp_path, monkeypatch):
    make("a.csv")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert list(dp.shard_files("~/*.csv")) == [str(tmp_path / "a.csv")]


def test_a_folder_with_none_of_the_parsers_suffixes_gives_its_other_files(make):
    make("d/a.CSV", "d/README.md", "e/a.txt", "e/fetch.sh")
    assert read_csv("d") == {"name": ["d/a.CSV"]}
    assert read_csv("e") == {"name": ["e/a.txt"]}


@pytest.mark.parametrize(
    ("paths", "found"),
    [
        ("d/*.tsv", r"d/\*\.tsv matches no files"),
        ("b.csv", r"b\.csv is missing"),
        ("e", "e holds no files"),
        (["d", "b.csv"], r"b\.csv is missing"),
        ([], "no paths"),
    ],
)
def test_a_path_that_leads_to_no_file_is_an_error_on_first_use(make, paths, found):
    make("d/a.csv", "e/_SUCCESS")
    pipe = dp.shard_files(paths).batched_parse_csv()
    with pytest.raises(dp.DataError, match=found) as caught:
        list(pipe)
    assert isinstance(caught.value, FileNotFoundError)


@pytest.mark.parametrize("paths", ["d", "d/*.csv", "d/b.csv"])
def test_a_broken_link_is_named(make, paths):
    make("d/a.csv")
    os.symlink("gone.csv", "d/b.csv")
    with pytest.raises(dp.DataError, match=r"d/b\.csv is a link to gone\.csv, which is missing"):
        list(dp.shard_files(paths))


def test_linked_folders_are_followed_but_not_in_circles(make):
    make("d/a.csv", "e/b.csv")
    os.symlink("../e", "d/more")
    os.symlink("../d", "e/back")
    assert list(dp.shard_files("d")) == ["d/a.csv", "d/more/b.csv"]


def test_a_pipe_of_the_operating_system_is_refused_without_waiting(make):
    os.mkfifo("a.csv")
    with pytest.raises(dp.DataError, match=r"a\.csv is not a regular file"):
        list(dp.shard_files("a.csv"))


def test_a_retry_limit_that_is_no_number_is_refused_before_a_request_fails(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("id\n1\n")
    monkeypatch.setenv("DATAPIPES_RETRY_SECONDS", "2m")
    with pytest.raises(ValueError, match="DATAPIPES_RETRY_SECONDS must be a number such as 600, got '2m'"):
        list(dp.shard_files(f"local://{tmp_path}/a.csv").batched_parse_csv())
