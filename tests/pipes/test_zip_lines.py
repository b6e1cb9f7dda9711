"""Line n of every side stays in row n, and a change on any side is noticed."""

import gzip
import os
import shutil
from itertools import islice, product

import fsspec
import pytest

import datapipes as dp
from datapipes.files.cache import pack
from datapipes.files.file import File
from tests.formats.cases import rows_of
from tests.formats.reading import COMPRESSORS, columns_of, write
from tests.loader.loaders import open_loader
from tests.pipes.ranks import play
from tests.support import sequence_of, torchrun
from tests.warm import warm_spawn

pytestmark = pytest.mark.filterwarnings("ignore:.*can only be read from their start")

SRC = [f"{n} ü {sequence_of(n)}" for n in range(300)]
TGT = [f"{n} {sequence_of(n + 1) * (n % 4)}" if n % 11 else "" for n in range(300)]
PAIRS = list(zip(SRC, TGT, strict=True))


@pytest.fixture(autouse=True)
def small_reads(request, tmp_path, monkeypatch):
    """A scan takes each side in several pieces, which end at different lines."""
    monkeypatch.chdir(tmp_path)
    if "real_sizes" not in request.fixturenames:
        request.getfixturevalue("tiny_blocks")
        monkeypatch.setattr("datapipes.formats.scanner.SCAN_BYTES", 700)
        monkeypatch.setattr("datapipes.formats.scanner._HEAD_BYTES", 700)


@pytest.fixture
def real_sizes():
    """Turns `small_reads` off, which a spawned worker would not see."""


def text(lines, end="\n"):
    return "".join(line + end for line in lines).encode()


@pytest.fixture
def sides(tmp_path):
    return {"src": write(tmp_path / "train.de", text(SRC)), "tgt": write(tmp_path / "train.en", text(TGT))}


def pairs_of(batches):
    return [(row["src"], row["tgt"]) for row in rows_of(batches)]


def shuffled(**arguments):
    return dp.zip_lines(**arguments).chunk_shuffle(seed=3, window_bytes=2000)


def refusal(**arguments):
    with pytest.raises(dp.DataError) as caught:
        len(dp.zip_lines(**arguments).distribute_even(4))
    return str(caught.value)


def edit(path):
    """Swap two lines in the middle, which keeps the size."""
    lines, before = path.read_bytes().splitlines(keepends=True), path.stat().st_mtime_ns
    lines[150], lines[151] = lines[151], lines[150]
    path.write_bytes(b"".join(lines))
    os.utime(path, ns=(before + 10**9, before + 10**9))


SAVED = {
    "crlf.en": text(TGT, "\r\n"),
    "cr.en": text(TGT, "\r"),
    "bom.en": b"\xef\xbb\xbf" + text(TGT),
    "joined-with-cat.en": b"\xef\xbb\xbf" + text(TGT[:100]) + b"\xef\xbb\xbf" + text(TGT[100:]),
    "no-final-end.en": text(TGT)[:-1],
    **{f"train.en{suffix}": compress(text(TGT, "\r\n")) for suffix, compress in COMPRESSORS.items()},
}


@pytest.mark.parametrize("name", SAVED)
def test_ranks_are_even_and_get_each_pair_once_however_a_side_is_saved(sides, tmp_path, name):
    sides["tgt"] = write(tmp_path / name, SAVED[name])
    assert pairs_of(dp.zip_lines(**sides).distribute_even(7)) == PAIRS
    ranks = play(shuffled(**sides), 3, 8)
    assert {*map(len, ranks), len(shuffled(**sides).distribute_even(8, rank=0, world_size=3))} == {13}
    found = [pair for batches in ranks for pair in pairs_of(batches)]
    assert found != PAIRS and sorted(found) == sorted(PAIRS)


def test_only_a_line_end_ends_a_line(tmp_path):
    odd = ["a\rb", "", " c\x0c\x85\u2028d\t", ""]
    sides = {"a": write(tmp_path / "a", "1\n2\n3\n4"), "b": write(tmp_path / "b", text(odd))}
    assert columns_of(dp.zip_lines(**sides, c=sides["a"])) == {"a": [*"1234"], "b": odd, "c": [*"1234"]}


def test_the_encoding_holds_for_all_sides(sides):
    sides["src"].write_bytes(text(SRC).decode().encode("utf-16"))
    assert "train.de, line 1: the text is not UTF-8" in (message := refusal(**sides)) and "all sides" in message
    sides["tgt"].write_bytes(text(TGT).decode().encode("utf-16"))
    assert sorted(pairs_of(shuffled(**sides, encoding="utf-16").distribute_even(7))) == sorted(PAIRS)


def test_files_are_paired_in_sorted_order_and_origin_names_the_first_side(tmp_path):
    parts = {"a": range(40), "a.extra": range(40, 80), "b2": range(0), "b9": range(80, 81), "b10": range(81, 300)}
    for name, rows in parts.items():
        write(tmp_path / "de" / f"{name}.de", text(SRC[n] for n in rows))
        write(tmp_path / f"{name}.fr", text(TGT[n] for n in rows))
    for tgt in ("*.fr", [f"{name}.fr" for name in parts]):
        found = columns_of(dp.zip_lines(src="de", tgt=tgt, origin=True))
        assert (found["src"], found["tgt"]) == (SRC, TGT)
        assert list(zip(found["file"], found["row"], strict=True)) == [
            (f"de/{name}.de", row) for name, rows in parts.items() for row in range(len(rows))
        ]
    assert "src has 5 (de/a.de, de/a.extra.de, de/b2.de and 2 more); tgt has 1 (a.fr)" in refusal(src="de", tgt="a.fr")


def test_lists_are_paired_as_given_and_unlike_names_from_a_glob_are_refused(tmp_path):
    for name in ("train.de", "news.de", "train.en", "web.en"):
        write(tmp_path / name, f"{name}\n")
    found = columns_of(dp.zip_lines(src=["train.de", "news.de"], tgt=["train.en", "web.en"]))
    assert found == {"src": ["train.de", "news.de"], "tgt": ["train.en", "web.en"]}
    assert "no partner of the same name for news.de, web.en" in refusal(src="*.de", tgt="*.en")


@pytest.mark.parametrize(
    "pairs",
    [
        {"Wiki.de": "wiki.en", "news.de": "news.en"},
        {"news_de_2019.de": "news_en_2019.en", "wiki_de_2020.de": "wiki_en_2020.en"},
        {"src-01.de": "tgt-1.en", "src-10.de": "tgt-10.en", "src-00.de": "tgt-0.en"},
    ],
)
def test_the_files_of_globs_are_paired_by_name(tmp_path, pairs):
    for name in (*pairs, *pairs.values()):
        write(tmp_path / name, f"{name}\n")
    found = columns_of(dp.zip_lines(src="*.de", tgt="*.en"))
    assert dict(zip(found["src"], found["tgt"], strict=True)) == pairs


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (text(TGT[:100]), ["train.de has 300 lines, but train.en has 100.", "cut off"]),
        (b"", ["train.de has 300 lines, but train.en has 0.", "cut off"]),
        (text([*TGT, "x", *[""] * 900]), ["train.en has 1,201 lines, but train.de has 300.", "cut off"]),
        (text([*TGT, *[""] * 900, "x"]), ["train.en has 1,201 lines, but train.de has 300.", "cut off"]),
        (text([*TGT[1:], "", ""]), ["train.en has 301 lines, but train.de has 300.", "trailing empty lines"]),
        (text([*TGT[:4], "a\rb", *TGT[6:]]), ["train.en has 299.", "Line 5 of train.en holds a carriage return"]),
    ],
    ids=range(6),
)
def test_unequal_lengths_are_refused_before_the_first_step(sides, content, expected):
    sides["tgt"].write_bytes(content)
    for on_error in ("raise", "skip"):
        message = refusal(src="train.de", again="train.de", tgt="train.en", on_error=on_error)
        assert all(words in message for words in expected), message


@pytest.mark.parametrize("blank", [[""], [" "] * 900], ids=["one", "many"])
def test_blank_lines_after_the_end_of_one_side_are_no_rows(sides, blank):
    sides["tgt"].write_bytes(text([*TGT, *blank], "\r\n"))
    assert columns_of(dp.zip_lines(**sides)) == {"src": SRC, "tgt": TGT}


def test_trailing_empty_lines_are_not_blamed_where_both_sides_have_them(sides):
    sides["src"].write_bytes(text([*SRC, ""]))
    sides["tgt"].write_bytes(text([*TGT[:5], "half of a sentence", *TGT[5:], ""]))
    assert "line break inside a sentence" in refusal(**sides)


def test_a_cut_off_side_is_named(sides, tmp_path):
    write(tmp_path / "train.en.gz", gzip.compress(text(TGT))[:-20])
    assert refusal(src="train.de", tgt="train.en.gz").startswith("train.en.gz: cannot be read")


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_bad_line_is_named_or_left_out_on_every_side(tmp_path, suffix):
    bad = {"train.de": {7, 50, 299}, f"train.en{suffix}": {0, 7, 8, *range(100, 160)}}
    for (name, rows), lines in zip(bad.items(), (SRC, TGT), strict=True):
        data = b"".join(b"\xff" * (n in rows) + text([line]) for n, line in enumerate(lines))
        write(tmp_path / name, gzip.compress(data) if name.endswith(".gz") else data)
    sides = dict(zip(("src", "tgt"), bad, strict=True))
    assert "train.de, line 8: the text is not UTF-8" in refusal(**sides)
    with pytest.warns(UserWarning, match=r"(?s)65 bad rows.*line 1 of tgt \(train.en"):
        found = rows_of(shuffled(**sides, on_error="skip", origin=True).distribute_even(7))
    good = sorted(set(range(300)).difference(*bad.values()))
    assert sorted((row["row"], row["src"], row["tgt"]) for row in found) == [(n, *PAIRS[n]) for n in good]
    assert "line 1 of tgt (train.en" in refusal(**sides)  # from the cache


def test_a_row_costs_one_block_which_weighs_all_sides(sides, monkeypatch):
    sides["src"].write_bytes(b"x\n" * 300)
    pipe, read, sizes = dp.zip_lines(**sides), File.read, []
    assert pipe._source.index().sizes.nbytes.sum() == sum(path.stat().st_size for path in sides.values())
    monkeypatch.setattr(File, "read", lambda file, start, stop: sizes.append(stop - start) or read(file, start, stop))
    assert pipe.rows_at([250]).arrow("tgt").to_pylist() == [TGT[250]]
    assert len(sizes) == 2 and sum(sizes) < 2 * 256


def test_many_compressed_sides_are_each_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr("datapipes.index.reader.PIECE_BYTES", 10_000)
    sides = {f"side{n}": write(tmp_path / f"{n}.gz", gzip.compress(text(SRC))) for n in range(12)}
    pipe, open_file, opened = dp.zip_lines(**sides), File.open_without_descriptor, []
    assert pipe.count_rows() == 300
    monkeypatch.setattr(File, "open_without_descriptor", lambda file: opened.append(file) or open_file(file))
    assert columns_of(pipe) == dict.fromkeys(sides, SRC)
    assert len(opened) == 12


def test_small_files_get_the_same_scans_together_as_alone(tmp_path):
    saved = [b"a\nb\n", b"\xef\xbb\xbfa\r\nb", b"a\rb\r", b"a\rb\nc\n", b"\xff\nb\n", b"a" * 200 + b"\nb\n"]
    for number, (src, tgt) in enumerate([(b"", b""), *product(saved, saved)]):
        write(tmp_path / "src" / str(number), src)
        write(tmp_path / "tgt" / f"{number}.gz", gzip.compress(tgt))
    source = dp.zip_lines(src="src", tgt="tgt")._source
    together = source.format.scan_many(source.files(), False, lambda _: None)
    alone = [source.format.scan(file, False, lambda _: None) for file in source.files()]
    assert [pack(vars(scan)) for scan in together] == [pack(vars(scan)) for scan in alone]


def test_a_side_may_be_remote(sides, tmp_path):
    fsspec.filesystem("memory").pipe_file(f"{tmp_path}/train.en", text(TGT))
    pipe = shuffled(src=sides["src"], tgt=f"memory://{tmp_path}/train.en", cache_dir=tmp_path / "pages")
    assert sorted(pair for batches in play(pipe, 2, 9) for pair in pairs_of(batches)) == sorted(PAIRS)
    assert list((tmp_path / "pages").iterdir())


def started(sides):
    """The pairs of two steps on three ranks, and the state after them."""
    found = []
    for rank in range(3):
        with dp.Loader(shuffled(**sides).distribute_even(4, rank=rank, world_size=3)) as loader:
            found += pairs_of(islice(loader, 2))
            state = loader.state_dict()
    return found, state


def resumed(sides, state, workers=0):
    with dp.Loader(shuffled(**sides).distribute_even(5), workers, multiprocessing_context="fork") as loader:
        loader.load_state_dict(state)
        return pairs_of(loader)


@pytest.mark.long_grid
def test_a_resume_on_another_topology_gives_the_rest_from_a_copy(sides):
    found, state = started(sides)
    copies = {name: shutil.copy(sides[name], f"copy-of-{name}") for name in ("tgt", "src")}
    assert sorted(found + resumed(copies, state, workers=2)) == sorted(PAIRS)


@pytest.mark.parametrize("change", ["src", "tgt", "swap files", "swap keywords"])
def test_a_change_is_noticed_by_the_index_a_resume_and_a_cache(sides, change):
    _, state = started(sides)
    assert columns_of(dp.zip_lines(**sides).cache_chunks("cache")) == {"src": SRC, "tgt": TGT}
    if change in sides:
        edit(sides[change])
    else:
        swapped = {"src": sides["tgt"], "tgt": sides["src"]}
        sides = swapped if change == "swap files" else dict(reversed(swapped.items()))
    expected = {name: path.read_bytes().decode().splitlines() for name, path in sides.items()}
    assert columns_of(dp.zip_lines(**sides)) == expected
    with pytest.raises(dp.DataError, match="contents"):
        resumed(sides, state)
    with pytest.warns(UserWarning, match="written again"):
        assert columns_of(dp.zip_lines(**sides).cache_chunks("cache")) == expected


@pytest.mark.parametrize("side", ["src", "tgt"])
def test_a_change_during_a_run_names_its_file(sides, side):
    pipe = dp.zip_lines(**sides).distribute_even(4)
    assert len(pipe) == 75
    edit(sides[side])
    with pytest.raises(dp.DataError, match=f"{sides[side].name}: the file was changed"):
        list(pipe)


def test_a_second_pipe_finds_the_index_in_the_cache(sides, monkeypatch):
    assert dp.zip_lines(**sides).count_rows() == 300
    monkeypatch.delattr(File, "open")
    assert dp.zip_lines(**sides).count_rows() == 300


def test_filters_buckets_mixes_and_stores_keep_the_pairs(sides):
    rows = dp.zip_lines(**sides)
    filled = rows.vectorized_filter(lambda chunk: chunk.lengths("tgt") > 0).chunk_shuffle()
    bucketed = filled.bucket_by_length(["src", "tgt"], num_buckets=3, max_tokens=900).distribute_even()
    assert sorted(pairs_of(bucketed)) == sorted(pair for pair in PAIRS if pair[1])
    both_ways = dp.mix([rows, dp.zip_lines(tgt=sides["src"], src=sides["tgt"])]).distribute_even(7)
    assert sorted(pairs_of(both_ways)) == sorted(PAIRS + [pair[::-1] for pair in PAIRS])
    assert dp.write_store(rows, "store").source_bytes == sum(path.stat().st_size for path in sides.values())
    assert columns_of(dp.open_store("store")) == {"src": SRC, "tgt": TGT}


@pytest.mark.parametrize(("name", "context"), [("Loader-2", "spawn"), ("DataLoader2-ours-2", "fork")])
def test_workers_read_it(sides, real_sizes, name, context):
    with warm_spawn(), open_loader(name, shuffled(**sides).distribute_even(7), context) as loader:
        assert sorted(pairs_of(loader)) == sorted(PAIRS)


RANKS = """
import os, pathlib, sys
import torch.distributed as dist
import datapipes as dp

dist.init_process_group("gloo")
rank = dist.get_rank()
os.chdir(sys.argv[1])
os.environ["DATAPIPES_CACHE"] = f"cache{rank}"
answers = []
for src, tgt in [("train.de", "train.en"), ("train.en", "train.de"), ("train.de", "edited/train.en")]:
    pipe = dp.zip_lines(src=src, tgt=tgt) if rank else dp.zip_lines(src="train.de", tgt="train.en")
    try:
        answers.append(str(sum(len(batch["tgt"]) for batch in pipe.distribute_even(10))))
    except ValueError as error:
        answers.append(str(error))
pathlib.Path(f"answers{rank}").write_text("\\n".join(answers))
dist.destroy_process_group()
"""


def test_ranks_notice_that_their_sides_differ(sides, tmp_path):
    edit(write(tmp_path / "edited" / "train.en", text(TGT)))
    torchrun(2, write(tmp_path / "ranks.py", RANKS), tmp_path)
    for rank in range(2):
        same, swapped, edited = (tmp_path / f"answers{rank}").read_text().splitlines()
        assert same == "150"
        assert "rank 1 lacks train.de (src)" in swapped
        assert "The ranks disagree: contents" in edited


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({}, TypeError, "two or more sides"),
        ({"tgt": []}, TypeError, "tgt= for a side.*got no paths"),
        ({"tgt": "train.en", "shuffle": True}, TypeError, "shuffle= for a side.*got bool"),
        ({"tgt": "train.en", "errors": "skip"}, FileNotFoundError, "side errors=.*skip is missing"),
        ({"tgt": "train.en", "on_error": "ignore"}, ValueError, "on_error must be"),
        ({"row": "train.en", "origin": True}, ValueError, "'row', but a side has that name"),
    ],
)
def test_a_wrong_argument_is_named(sides, arguments, error, words):
    with pytest.raises(error, match=words):
        dp.zip_lines(src="train.de", **arguments).count_rows()


def test_repr_reads_as_the_call_and_hides_credentials():
    pipe = dp.zip_lines(src=["a", "b"], tgt="s3://key:secret@bucket/*.en", on_error="skip")
    assert repr(pipe) == "zip_lines(src=['a', 'b'], tgt='s3://bucket/*.en', on_error='skip')"


def test_a_real_corpus_gives_its_lines(real_data, real_sizes):
    sides = {side: real_data / "translation" / f"{side}-train.txt" for side in ("src", "tgt")}
    expected = {side: path.read_bytes().decode().split("\n")[:-1] for side, path in sides.items()}
    assert columns_of(dp.zip_lines(**sides)) == expected
