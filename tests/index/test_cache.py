"""Files are indexed once, again when they change, and before the first step."""

import gzip
import os
import shutil
from pathlib import Path

import pytest

import datapipes as dp
from datapipes.formats.csv import CsvFormat
from tests.formats.reading import read_csv, write
from tests.support import ids_of, write_shards

IDS = list(range(60))


@pytest.fixture
def data(tmp_path):
    write_shards(tmp_path / "data", [30, 20, 10])
    return tmp_path / "data"


@pytest.fixture
def scanned(monkeypatch):
    """The names of the files that were scanned."""
    names, scan = [], CsvFormat.scan

    def noted(self, file, *arguments):
        names.append(Path(file.path).name)
        return scan(self, file, *arguments)

    monkeypatch.setattr(CsvFormat, "scan", noted)
    return names


def rewrite(path, content):
    """Gives the file a later time, however coarse the clock is."""
    later = path.stat().st_mtime_ns + 10**9
    os.utime(write(path, content), ns=(later, later))


def fingerprint(paths):
    return dp.shard_files(paths).batched_parse_csv()._source.index().fingerprint


def test_a_second_run_scans_nothing(data, scanned):
    first = read_csv(data)
    assert sorted(scanned) == ["part-0.csv", "part-1.csv", "part-2.csv"]
    assert read_csv(data) == first
    assert read_csv(data / "part-[01].csv", columns=["id"]) == {"id": IDS[:50]}
    assert len(scanned) == 3


def test_only_new_and_rewritten_files_are_scanned_again(data, scanned):
    read_csv(data)
    scanned.clear()
    same_size = (data / "part-2.csv").read_bytes().replace(b"\n59,", b"\n.5,")
    rewrite(data / "part-2.csv", same_size)
    write(data / "part-3.csv", "id,sequence,label\n60,A,1\n")
    assert read_csv(data)["id"] == [*IDS[:59], 0.5, 60]
    assert sorted(scanned) == ["part-2.csv", "part-3.csv"]


def test_other_options_do_not_get_the_cached_result(tmp_path):
    path = write(tmp_path / "a.csv", "a;b\nc;é\n1;2\n")
    assert read_csv(path, types=str) == {"a": ["c", "1"], "b": ["é", "2"]}
    assert read_csv(path, types=str, skip_rows=1) == {"c": ["1"], "é": ["2"]}
    assert read_csv(path, skip_rows=1) == {"c": [1], "é": [2]}
    assert read_csv(path, skip_rows=1, encoding="latin-1") == {"c": [1], "Ã©": [2]}
    assert read_csv(path, skip_rows=1, delimiter=",") == {"c;é": ["1;2"]}


@pytest.mark.parametrize("change", ["same size", "longer", "shorter", "removed"])
@pytest.mark.parametrize(("name", "pack"), [("a.csv", bytes), ("a.csv.gz", gzip.compress)])
def test_a_file_that_changes_during_a_run_is_an_error(tmp_path, name, pack, change):
    path = write(tmp_path / name, pack(b"id\n1\n2\n"))
    pipe = dp.shard_files(path).batched_parse_csv().distribute_even(2)
    assert ids_of(pipe) == [[1, 2]]
    if change == "removed":
        path.unlink()
    else:
        rewrite(path, pack({"same size": b"id\n3\n4\n", "longer": b"id\n3\n4\n5\n", "shorter": b"id\n"}[change]))
    with pytest.raises(dp.DataError, match=f"{name}: the file was changed or removed"):
        list(pipe)


def test_a_file_that_changes_while_it_is_scanned_is_an_error(tmp_path, monkeypatch):
    path, scan_rows = write(tmp_path / "a.csv", "id\n1\n"), CsvFormat.scan_rows
    monkeypatch.setattr(CsvFormat, "scan_rows", lambda *arguments: (scan_rows(*arguments), rewrite(path, "id\n2\n"))[0])
    with pytest.raises(dp.DataError, match="the file was changed"):
        len(dp.shard_files(path).batched_parse_csv().distribute_even(1))


def test_other_rows_under_the_same_size_and_time_are_an_error(tmp_path):
    path = write(tmp_path / "a.csv", "id\n1\n2\n")
    read_csv(path)
    time = path.stat().st_mtime_ns
    os.utime(write(path, "id\n123\n"), ns=(time, time))
    with pytest.raises(dp.DataError, match=r"a\.csv: the rows differ from the index.*touch it"):
        read_csv(path)


@pytest.mark.parametrize(
    "damage",
    [lambda entry: b"", lambda entry: entry[:-9], lambda entry: entry[:-9] + bytes([entry[-9] ^ 1]) + entry[-8:]],
    ids=["empty", "cut off", "one bit"],
)
def test_a_damaged_cache_entry_is_made_again(data, own_cache, scanned, damage):
    first = read_csv(data)
    for entry in own_cache.rglob("*"):
        if entry.is_file() and entry.suffix != ".lock":
            entry.write_bytes(damage(entry.read_bytes()))
    assert read_csv(data) == read_csv(data) == first
    assert len(scanned) == 6


def test_a_cache_folder_that_cannot_be_written_gives_a_warning_and_the_rows(data, tmp_path, monkeypatch):
    # A file stands in the way, since permissions do not stop the superuser.
    monkeypatch.setenv("DATAPIPES_CACHE", str(write(tmp_path / "file", "") / "cache"))
    with pytest.warns(UserWarning, match="cannot be written.*DATAPIPES_CACHE"):
        assert read_csv(data)["id"] == IDS


def test_nothing_is_written_beside_the_data(data, own_cache, tmp_path, monkeypatch):
    def state():
        return {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]}

    monkeypatch.chdir(data)
    before = state()
    assert read_csv(".")["id"] == IDS
    assert state() == before
    assert any(own_cache.iterdir())


def test_a_copy_elsewhere_is_the_same_data_and_a_changed_cell_is_not(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "else" / "where", copy_function=shutil.copy)
    os.utime(copy / "part-0.csv", (1, 1))
    assert fingerprint(copy) == fingerprint(data)
    rewrite(copy / "part-1.csv", (copy / "part-1.csv").read_bytes().replace(b"\n40,", b"\n41,"))
    assert fingerprint(copy) != fingerprint(data)


@pytest.mark.parametrize("first_use", [len, lambda pipe: next(iter(pipe)), lambda pipe: next(iter(dp.Loader(pipe)))])
def test_a_fault_in_the_last_row_comes_before_the_first_step_and_can_be_mended(data, tiny_blocks, first_use):
    last = data / "part-2.csv"
    whole = last.read_bytes()
    write(last, whole + b"60,A\n")
    pipe = dp.shard_files(data).batched_parse_csv().distribute_even(2, rank=0, world_size=2)
    with pytest.raises(dp.DataError, match=r"part-2\.csv, line 12"):
        first_use(pipe)
    rewrite(last, whole)
    assert len(pipe) == len(list(pipe)) == 15


def test_of_many_faulty_files_the_first_is_named(tmp_path):
    for number in range(12):
        write(tmp_path / f"{number}.csv", "x,y\n" + "1,2\n" * (50_000 if number == 0 else 1) + "3\n")
    with pytest.raises(dp.DataError, match=r"/0\.csv, line 50,002"):
        read_csv(tmp_path)
