import gzip
import random

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import datapipes as dp
from datapipes.formats import scanner
from datapipes.formats.fasta.lines import Lines
from datapipes.formats.piece import line_ends
from tests.formats.reading import COMPRESSORS, columns_of, write
from tests.support import ALPHABET


def read(paths, **options):
    return columns_of(dp.shard_files(paths).batched_parse_fasta(**options))


def records(found):
    return list(zip(found["id"], found["description"], found["sequence"], strict=True))


@pytest.mark.parametrize("suffix", ["", *COMPRESSORS])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_records_are_whole_across_blocks_and_reads(tmp_path, tiny_blocks, monkeypatch, end, suffix):
    monkeypatch.setattr(scanner, "SCAN_BYTES", 997)
    rng = random.Random(end + suffix)
    expected, text = [], ["; made up", ""]
    for number in range(300):
        sequence = "".join(rng.choices(ALPHABET + "ac*-", k=rng.choice([0, 1, 60, 130, 1500])))
        expected.append((f"sp|{number}", rng.choice(["", "λ  phage; 5'->3' #1"]), sequence))
        text.append(">{} {}".format(*expected[-1]))
        for start in range(0, len(sequence), 60):
            text += [sequence[start : start + 60], *rng.choice([[], [], [""], [" "], [";a >note"], ["# note"]])]
    data = ("\ufeff" + end.join(text) + rng.choice(["", end])).encode()
    path = write(tmp_path / f"a.faa{suffix}", COMPRESSORS.get(suffix, bytes)(data))
    assert records(columns_of(dp.shard_files(path).batched_parse())) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (">a", [("a", "", "")]),
        (">a\xa0b\xa0c\xa0\nMK\n", [("a", "b\xa0c", "MK")]),
        (">\nNA\n>b", [("", "", "NA"), ("b", "", "")]),
        ("> a\tx y \n MK VL\tA \n  >b\n0110 \n", [("a", "x y", "MKVLA"), ("b", "", "0110")]),
        ("\ufeff>a\nMK\n\ufeff>b\nGA\n", [("a", "", "MK"), ("b", "", "GA")]),
    ],
)
def test_untidy_files_give_the_clean_records(tmp_path, content, expected):
    write(tmp_path / "empty.fa", "")
    write(tmp_path / "notes.fa", "; nothing here\n")
    write(tmp_path / "a.fa", content)
    assert records(read(tmp_path)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\nMy proteins\n>ok\nMK\n", "line 2: text stands before the first header"),
        (b">ok\nMK\n>a\nMK>b\nGA\n", 'line 4: a ">" stands inside'),
        (b">a\n1 MKVL\n>ok\nMK\n", "line 2: the sequence holds numbers"),
        (b">a\nM\xc2\xa0K\n>ok\nMK\n", "line 2: .*not printable ASCII"),
        (b">ok\nMK\n>caf\xe9\nGA\n", "line 3: .*encoding="),
        (b">ok\nMK\n>a\nGA\n@r\nAC\n+\nII\n", "line 5: .*FASTQ"),
    ],
)
def test_a_bad_record_is_named_or_skipped(tmp_path, content, message):
    path = write(tmp_path / "a.fa", content)
    with pytest.raises(dp.DataError, match=f"a.fa, {message}"):
        read(path)
    with pytest.warns(UserWarning, match=f"(?s)1 bad row.*{message}"):
        assert records(read(path, on_error="skip")) == [("ok", "", "MK")]


def test_fastq_is_refused_even_when_skipping(tmp_path):
    with pytest.raises(dp.DataError, match=r"line 1: .*FASTQ"):
        read(write(tmp_path / "a.fa", "@r\nAC\n+\n>I\n"), on_error="skip")


def test_columns_and_encoding_are_obeyed(tmp_path):
    path = write(tmp_path / "a.fa", ">a café\nMK\n".encode("utf-16"))
    assert read(path, columns=["Description"], encoding="utf-16") == {"Description": ["café"]}
    assert read(path, columns=["sequence"], encoding="utf-16") == {"sequence": ["MK"]}


def test_a_long_record_is_read_whole_up_to_the_limit(tmp_path, monkeypatch):
    content = ">a\nMK\n>chr\n" + ("ACGT" * 20 + "\n") * 65_000
    assert read(write(tmp_path / "a.fa", content))["sequence"] == ["MK", "ACGT" * 1_300_000]
    monkeypatch.setattr(scanner, "MAX_ROW_BYTES", 1 << 20)
    with pytest.raises(dp.DataError, match=r"line 3: .*limit of 1 MiB, .* Split it\.$"):
        read(write(tmp_path / "b.fa", content))


def test_uniprot_matches_a_plain_reader(real_data):
    path = real_data / "proteins" / "uniprot.fasta"
    entries = [entry.split("\n") for entry in ("\n" + path.read_text()).split("\n>")[1:]]
    assert len(entries) == 61
    assert records(read(path)) == [(*title.split(" ", 1), "".join(rest)) for title, *rest in entries]


def test_a_record_of_endless_short_lines_is_refused(tmp_path):
    (tmp_path / "a.fasta.gz").write_bytes(gzip.compress(b">a\n") + gzip.compress(b"A\n" * (1 << 20)) * 1000)
    with pytest.raises(dp.DataError, match=r"line 1: the row is longer than the limit.* lines"):
        dp.shard_files(tmp_path / "a.fasta.gz").batched_parse().count_rows()


def test_a_last_title_with_no_description_splits_whatever_follows_it_in_memory(monkeypatch):
    """The oldest Arrow that we allow looks at that byte."""
    split = pc.utf8_split_whitespace

    def split_before_a_stray_byte(text, **options):
        data = pa.py_buffer("".join(text.to_pylist()).encode() + b"\x80")
        return split(pa.Array.from_buffers(text.type, len(text), [*text.buffers()[:2], data]), **options)

    monkeypatch.setattr(pc, "utf8_split_whitespace", split_before_a_stray_byte)
    text = ">a one  twö \n>\n>b.\n".encode()
    ids, descriptions = Lines(text, line_ends(text, True)).titles()
    assert (ids.to_pylist(), descriptions.to_pylist()) == (["a", "", "b."], ["one  twö", "", ""])
