"""Many tiny files share cache entries and scans, and give what each would give alone."""

import gzip
import random

import pytest

import datapipes as dp
from datapipes.files.file import local_file
from datapipes.formats.csv import CsvFormat
from datapipes.formats.fasta import FastaFormat
from datapipes.formats.jsonl import JsonlFormat
from datapipes.formats.text import TextFormat
from tests.formats.reading import read_csv, write

# Mostly sound, and sometimes odd in a way that a joint scan must leave to the file's own.
CSV = (
    ["a,b\n"] * 12 + ["\ufeffa,b\r\n", "\na,b\n", '"a","b"\n', "a;b\n", "a, b\n", ",b\n", ""],
    ["1,x\n", "2.5,y\r\n", "-3,z\n", '4,"p,\nq"\n', ",x\n", "\n"] * 9
    + ["007,x\n", "no,x\n", "1\n", " , \n", '1,"x\n', '2,y"\n', "a,b\n", '1,"x" y\n', "1,x\r", "1,\udcff\n"],
)
TEXT = ([""] * 9 + ["\ufeff"], ["a\n", "b c\r\n", "\n", "é\n"] * 9 + ["a\r", "\r", "\udcff\n"])
FASTA = ([">h\n"] * 9 + ["", "; note\n"], [">a b\n", "MKV\n", "\n", "GA\r\n"] * 9 + ["1 A\n", "@x\n", "A>b\n"])
JSONL = (
    [""] * 9 + ["\ufeff"],
    ['{"a": 1}\n', '{"a": 2.5, "b": [1]}\r\n', "\n", '{"m": {"x": 1}}\n'] * 9
    + ['{"a": "x"}\n', '{"m": {"y": 1}}\n', "{\n", "[1]\n", '{"a": 1, "a": 2}\n', " \n"],
)


def scanned(scan, *arguments):
    try:
        return scan(*arguments, False, lambda _: None)
    except dp.DataError:
        return None


def settled(format, file, scan):
    try:
        schema = format.settle([file], [scan], None)
    except dp.DataError as error:
        return str(error)
    return {name: kind[0] for name, kind in schema.columns.items()}, schema.details


@pytest.mark.parametrize(
    ("format", "parts"),
    [
        (CsvFormat(), CSV),
        (CsvFormat(types={"a": float}, quote=None), CSV),
        (CsvFormat(names=["x", "y"], skip_rows=1), CSV),
        (JsonlFormat(), JSONL),
        (TextFormat(), TEXT),
        (FastaFormat(), FASTA),
    ],
)
def test_files_that_are_scanned_together_get_the_scans_that_they_get_alone(tmp_path, monkeypatch, format, parts):
    rng, alone = random.Random(0), {}
    for number in range(150):
        text = rng.choice(parts[0]) + "".join(rng.choices(parts[1], k=rng.randint(0, 4)))
        data = (text.rstrip("\n") if number % 5 == 0 else text).encode(errors="surrogateescape")
        path = (
            write(tmp_path / f"{number}.gz", gzip.compress(data))
            if number % 7 == 0
            else write(tmp_path / str(number), data)
        )
        if scan := scanned(format.scan, file := local_file(str(path))):
            alone[file] = scan
    calls, scan_one = [], type(format).scan
    monkeypatch.setattr(type(format), "scan", lambda *arguments: calls.append(1) or scan_one(*arguments))
    for (file, own), joint in zip(alone.items(), scanned(format.scan_many, list(alone)), strict=True):
        first, second = (
            [s.blocks.tolist(), s.checksum, s.holes.tolist(), s.skipped.tolist(), s.fault] for s in (own, joint)
        )
        assert first == second, file.path
        assert not own.rows or settled(format, file, own) == settled(format, file, joint), file.path
    assert len(calls) < 0.95 * len(alone)


@pytest.fixture
def many(tmp_path):
    for number in range(2100):
        write(tmp_path / "data" / f"{number}.csv", f"id,x\n{2 * number},a\n{2 * number + 1},b\n")
    return tmp_path / "data"


def test_thousands_of_files_leave_few_cache_files_and_a_new_one_costs_one_group(many, own_cache, monkeypatch):
    assert read_csv(many)["id"] == list(range(4200))
    assert sum(path.is_file() for path in own_cache.rglob("*")) < 1000
    counts, scan_many = [], CsvFormat.scan_many
    monkeypatch.setattr(
        CsvFormat, "scan_many", lambda self, files, *rest: counts.append(len(files)) or scan_many(self, files, *rest)
    )
    write(many / "2100.csv", "id,x\n0.5,c\n")
    assert read_csv(many)["id"] == [*range(4200), 0.5]
    assert len(counts) == 1 and counts[0] < 100


def test_a_fault_among_them_names_its_file_and_line(many):
    write(many / "1500.csv", "\nid,x\n1,a\nnone,b\n")
    with pytest.raises(dp.DataError, match=r"1500\.csv, line 4: column 'id' holds 'none'"):
        read_csv(many)
    write(many / "700.csv", "id,x\n1,a\n2\n")
    with pytest.raises(dp.DataError, match=r"700\.csv, line 3: expected 2 cells"):
        read_csv(many)
