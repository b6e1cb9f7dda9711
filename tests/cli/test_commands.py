import gzip
import json
import pickle
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import datapipes as dp
from datapipes.index.reader import BlockReader
from tests.support import run, sequence_of


def test_index_names_every_bad_file(cli):
    assert cli("index data --json")["rows"] == 1002
    for name in ("a", "b"):
        Path(f"data/{name}.csv").write_text("id,sequence,label\n1,A,2\n1,A,2,3,4\n")
    Path("data/c.csv.gz").write_bytes(gzip.compress(b"id,sequence,label\n1,A,2\n")[:-9])
    for name in ("x", "y"):
        Path(f"data/{name}.csv").write_text("id,label\n1,2\n")
    bad = cli("index data --json", code=1)["bad_files"]
    assert [Path(each["path"]).name for each in bad] == ["a.csv", "b.csv", "c.csv.gz", "x.csv", "y.csv"]
    assert "5 bad files of 8" in cli("index data", code=1)
    skipping = cli("index data/a.csv data/b.csv --on-error skip --json")
    assert skipping["rows"] == 2 and [each["rows"] for each in skipping["skipped"]] == [1, 1]


def test_a_converted_store_has_the_rows_and_accounts_for_its_bytes(cli):
    report = cli("convert data out --columns id,sequence --json")
    assert report["stored_bytes"] == sum(path.stat().st_size for path in Path("out").iterdir())
    assert [row for chunk in dp.open_store("out") for row in chunk["sequence"]] == list(map(sequence_of, range(1002)))
    seen = cli("inspect out --json")
    assert seen["store"] == report and seen["sample"] == [{"id": n, "sequence": sequence_of(n)} for n in range(5)]
    assert "--overwrite" in cli("convert data out", code=1)
    assert "only path" in cli("inspect data out", code=2)
    assert "label" in cli("convert data out --overwrite --level 5")


def test_json_holds_awkward_values(cli):
    pq.write_table(pa.table({"n": [2**60 + 1, 3], "x": [float("nan"), 1.5], "b": [b"\xff", None]}), "t.parquet")
    expected = [{"n": 2**60 + 1, "x": "nan", "b": "<1 byte>"}, {"n": 3, "x": 1.5, "b": None}]
    assert cli("inspect t.parquet --json")["sample"] == expected


@pytest.mark.parametrize(("workers", "bucket"), [(0, False), (0, True), (2, True)])
def test_the_plan_is_what_ranks_then_do(cli, tiny_blocks, monkeypatch, workers, bucket):
    plan = cli(f"plan data --ranks 4 --workers {workers} --batch-size 10 --json" + " --bucket sequence" * bucket)
    pipe = dp.shard_files("data").batched_parse().chunk_shuffle()
    pipe = pipe.bucket_by_length("sequence", batch_size=10) if bucket else pipe
    read, pieces = [], BlockReader.read

    def watched(reader, blocks, *rest):
        read.append(reader._index.sizes.nbytes[blocks].sum() / reader._index.sizes.nbytes.sum())
        return pieces(reader, blocks, *rest)

    monkeypatch.setattr(BlockReader, "read", watched)
    sinks = [pipe.distribute_even(None if bucket else 10, rank=rank, world_size=4) for rank in range(4)]
    sizes = [[len(batch["id"]) for batch in dp.Loader(sink, num_workers=workers)] for sink in sinks]
    assert {len(own) for own in sizes} == {plan["steps"]}
    assert plan["last_batches"] == [[own[step] for own in sizes] for step in (-2, -1)]
    assert workers or plan["read_amplification"] == pytest.approx(sum(read))


def test_the_plan_shows_what_sharding_by_file_loses(cli):
    plan = cli("plan data --ranks 2 --batch-size 10 --json")
    assert plan["by_file"] == {"fewest_steps": 1, "most_steps": 100, "lost_rows": 989}
    parsed = sum(len(sequence_of(row)) + 20 for row in range(1002))
    assert parsed / 2 < plan["memory_per_reader"] < parsed * 2


def test_the_users_text_stays_text(cli):
    name = "$\\nope{$\x1b[2J"
    pq.write_table(pa.table({name: ["a\x1b[31m\nb", "\u202ec"]}), "t.parquet")
    Path("\x1b.csv").write_text("a,b\n1,2,3\n")
    printed = [cli("inspect t.parquet"), cli("convert t.parquet out"), cli("inspect out")]
    printed += [cli("plan t.parquet --batch-size 1 --plot p.svg --bucket", name), cli("index \x1b.csv", code=1)]
    printed += [cli("inspect t.parquet --columns other", code=1)]
    assert all(r"\x1b" in text and text.replace("\n", "").isprintable() for text in printed)
    assert r"a\x1b[31m\nb" in printed[0] and r"length of $\nope{$\x1b[2J" in Path("p.svg").read_text()


def test_flags_pick_the_parser_and_its_options(cli):
    Path("t.dat").write_text("skip me\n1|2\n")
    options = '--format csv --option delimiter=| --option skip_rows=1 --option names=["a","b"]'
    assert cli(f"inspect t.dat {options} --json")["sample"] == [{"a": 1, "b": 2}]
    Path("t.pkl").write_bytes(pickle.dumps([{"a": 1}, {"a": 2}]))
    assert "--trust" in cli("index t.pkl", code=1)
    assert cli("index t.pkl --trust --json")["rows"] == 2


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("plan --help", 0, "--batch-size"),
        ("", 2, "COMMAND"),
        ("index nowhere", 1, "nowhere is missing"),
        ("index data --format cvs", 2, "no format 'cvs'"),
        ("index data --option delimiter", 2, "NAME=VALUE"),
        ("index data --option delimter=;", 1, "Did you mean delimiter"),
        ("index data --import absent_module", 1, "absent_module"),
        ("plan data --batch-size 0", 2, "whole number"),
        ("plan data --batch-size 1 --ranks 4", 1, "cannot be dealt"),
        ("plan data --batch-size 1 --ranks 99999", 2, "limit"),
        ("plan data --batch-size 8 --plot p.png", 2, "--bucket"),
        ("plan data --batch-size 8 --bucket nope", 1, "no column 'nope'"),
        ("plan data --batch-size 8 --bucket idd", 1, "'idd'"),
        ("plan data --batch-size 8 --bucket sequence --plot no/p.png", 1, "no/p.png"),
        ("convert data/part-0.csv data/part-1.csv", 2, "is a file"),
    ],
)
def test_faults_get_a_message_and_an_exit_code(cli, line, code, said):
    assert said in cli(line, code=code)


def test_the_real_command_imports_a_parser_and_keeps_its_prints_out_of_the_json(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import datapipes as dp\n"
        "@dp.register_parser('words', '.words')\n"
        "def parse(file):\n"
        "    print('parsing')\n"
        "    yield {'word': file.read().decode().split()}\n"
    )
    (tmp_path / "good.words").write_text("a b")
    (tmp_path / "bad.words").write_bytes(b"\xff")
    done = run("-m", "datapipes", "index", "*.words", "--import", "mine.py", "--json", cwd=tmp_path, check=False)
    assert done.returncode == 1 and "parsing" in done.stderr and "Traceback" not in done.stderr
    assert [each["path"] for each in json.loads(done.stdout)["bad_files"]] == ["bad.words"]
