"""Windows of FASTA records, against pyfaidx and brute force."""

import gzip
import random

import pyfaidx
import pytest

import datapipes as dp
from datapipes.formats import base, scanner
from tests.formats.cases import in_order, rows_of


def windows_of(records, length, stride):
    rows = []
    for id, sequence in records.items():
        for start in range(0, len(sequence), stride):
            rows.append({"id": id, "start": start, "sequence": sequence[start : start + length]})
            if start + length >= len(sequence):
                break
    return rows


def random_records(rng, letters="ACGTNacgt"):
    sizes = rng.choices([0, 1, 7, 60, 61, 333, 2500], k=rng.randint(1, 12))
    return {f"chr{number}": "".join(rng.choices(letters, k=size)) for number, size in enumerate([*sizes, 900])}


def text_of(records, width=60, end="\n", between=""):
    lines = []
    for id, sequence in records.items():
        lines += [f">{id} of a genome", *(sequence[at : at + width] for at in range(0, len(sequence), width)), *between]
    return end.join(lines)


@pytest.mark.filterwarnings("ignore:Files such as")
@pytest.mark.parametrize("seed", range(60))
def test_any_layout_gives_each_window_once(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(base, "BLOCK_BYTES", rng.choice([64, 256, 1000]))
    monkeypatch.setattr(scanner, "SCAN_BYTES", 100)
    monkeypatch.setattr(scanner, "_LEAST_HEAD_BYTES", 100)
    width = rng.choice([1, 13, 60, 10_000])
    records = random_records(rng, "ACGT;#" if width > 60 else "ACGTNacgt")
    records = {id: sequence and "A" + sequence[1:] for id, sequence in records.items()}
    text = text_of(records, width, rng.choice(["\n", "\r\n", "\r", " \n"]), rng.choice([[], [""], ["; note " * 40]]))
    name, data = rng.choice([("g.fa", text.encode()), ("g.fa.gz", gzip.compress(text.encode()))])
    (tmp_path / name).write_bytes(data)
    length = rng.choice([1, 10, 64, 700])
    stride = rng.choice([None, 3, 50, 900])
    expected = windows_of(records, length, stride or length)
    files = dp.shard_files(tmp_path, cache_bytes=rng.choice([0, 1 << 30]))
    rows = files.batched_parse_fasta(length=length, stride=stride)
    assert rows_of(rows.distribute_even(500)) == expected
    shuffled = rows.chunk_shuffle(seed, window_bytes=rng.choice([3000, 1 << 20]))
    pipe = shuffled.distribute_even(200)
    for _ in range(2):
        assert in_order(rows_of(pipe)) == in_order(expected)


def test_windows_equal_the_slices_of_pyfaidx_in_a_record_past_the_limit_for_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(scanner, "MAX_ROW_BYTES", 100_000)
    rng = random.Random(0)
    (tmp_path / "g.fa").write_text(text_of({f"chr{n}": "".join(rng.choices("ACGT", k=400_007)) for n in (1, 2)}))
    rows = rows_of(dp.shard_files(tmp_path / "g.fa").batched_parse_fasta(length=1000, stride=800).distribute_even(64))
    fasta = pyfaidx.Fasta(str(tmp_path / "g.fa"))
    assert len(rows) == 2 * 500
    assert all(row["sequence"] == fasta[row["id"]][row["start"] : row["start"] + 1000].seq for row in rows)


@pytest.mark.parametrize("bad", ["chr0", "chr2", "chr4"])
@pytest.mark.parametrize("size", [30, 2000])
def test_a_bad_record_is_named_or_skipped_whole(tmp_path, tiny_blocks, bad, size):
    records = {f"chr{number}": "ACGT" * (size // 4) for number in range(5)}
    text = text_of({**records, bad: records[bad][:-5] + "é" + records[bad][-5:]})
    (tmp_path / "g.fa").write_text(text, "utf-8")
    line = text[: text.index("é")].count("\n") + 1
    with pytest.raises(dp.DataError, match=f"g.fa, line {line}: the sequence holds a character"):
        list(dp.shard_files(tmp_path).batched_parse_fasta(length=20, stride=15))
    del records[bad]
    with pytest.warns(UserWarning, match="bad row"):
        rows = rows_of(
            dp.shard_files(tmp_path).batched_parse_fasta(length=20, stride=15, on_error="skip").distribute_even(9)
        )
    assert rows == windows_of(records, 20, 15)


@pytest.mark.parametrize(
    ("text", "found"), [("\nACGT\n>a\nAC", "line 2: text stands before"), ("@a\nAC\n+\n>I", "FASTQ")]
)
def test_a_file_that_starts_with_no_header_is_refused(tmp_path, text, found):
    (tmp_path / "g.fa").write_text(text)
    with pytest.raises(dp.DataError, match=found):
        list(dp.shard_files(tmp_path).batched_parse_fasta(length=2))


def test_the_first_batch_draws_on_the_whole_genome(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BLOCK_BYTES", 1000)
    (tmp_path / "g.fa").write_text(text_of({"chr1": "ACGT" * 250_000}))
    rows = dp.shard_files(tmp_path).batched_parse_fasta(length=100).chunk_shuffle(window_bytes=200_000)
    assert set((next(iter(rows.distribute_even(256)))["start"] // 50_000).tolist()) == set(range(20))
