"""No cache keeps one draw for all epochs, or outlives a file that the user's functions read."""

import json
import os
import random
import shutil
import signal
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from datapipes.store import tasks
from datapipes.store.folder import Folder
from tests.formats.registering import own_registry  # noqa: F401 (a fixture)
from tests.store.test_writer import die_after, forked
from tests.support import write_shards

ROWS = list(range(300))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch, tiny_blocks):
    monkeypatch.chdir(tmp_path)
    write_shards("csv", [100, 200])


def rows():
    return dp.shard_files("csv").batched_parse_csv(["id"])


def stream():
    return IterableWrapper([{"id": row} for row in ROWS])


def column(pipe, name="id"):
    return [value for chunk in pipe for value in chunk[name].tolist()]


DRAWS = {
    "seeds": lambda chunk: {"x": chunk.seeds},
    "rng": lambda chunk: {"x": chunk.rng.random(len(chunk))},
    "seeds of late rows": lambda chunk: {"x": chunk.seeds if chunk["id"].max() > 250 else chunk["id"].view("u8")},
    "NumPy": lambda chunk: {"x": np.random.rand(len(chunk))},
    "torch": lambda chunk: {"x": torch.randn(len(chunk))},
    "rarely": lambda chunk: {"x": [random.random() < 1e-9] * len(chunk)},
    "the system": lambda chunk: {"x": np.random.default_rng().integers(0, 99, len(chunk))},
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_random_map_is_refused_unless_it_is_to_stay_the_same(name):
    with pytest.raises(ValueError, match="Put the random map after cache_chunks"):
        list(rows().vectorized_map(DRAWS[name]).cache_chunks("cache"))
    fixed = [column(rows().vectorized_map(DRAWS[name], same_each_epoch=True).cache_chunks("cache"), "x") for _ in "ab"]
    assert fixed[0] == fixed[1]


@pytest.mark.parametrize(
    "before",
    [
        lambda: stream().vectorized_map(DRAWS["seeds"]),
        lambda: dp.mix([rows().vectorized_map(DRAWS["seeds"])] * 2),
        lambda: dp.mix([rows(), rows()], [1, 2]),
        lambda: dp.mix([rows(), rows()], {0: [1, 0], 1: [0, 1]}),
        lambda: rows().sample_rows(weights="id"),
        lambda: stream().shuffle(),
    ],
    ids=["map in a stream", "map in a mix", "shares", "schedule", "sample", "order of a stream"],
)
def test_whatever_varies_by_epoch_is_refused(before):
    with pytest.raises((TypeError, ValueError), match=r"cache_chunks (would keep|keeps) one"):
        list(before().cache_chunks("cache").distribute_even(8))


def test_whole_copies_of_sources_and_a_stream_that_is_shuffled_again_are_cached():
    assert sorted(column(dp.mix([rows(), rows()], [1, 2], epoch_rows=900).cache_chunks("mix"))) == sorted(ROWS * 3)
    assert sorted(column(stream().shuffle().cache_chunks("stream").chunk_shuffle().distribute_even(8))) == ROWS


def add_to_last(row):
    """No trial reaches that row."""
    return row + (int(Path("offset").read_text()) if row == ROWS[-1] and Path("offset").exists() else 0)


def shifted(chunk):
    return {"id": list(map(add_to_last, chunk["id"].tolist()))}


def shifted_row(row):
    return {"id": add_to_last(row["id"])}


def parse_shifted(file):
    yield {"id": [add_to_last(int(line.split(b",")[0])) for line in file.readlines()[1:]]}


def parsed():
    dp.register_parser("shifted")(parse_shifted)
    return dp.shard_files("csv").batched_parse_shifted()


READERS = {
    "map": lambda: rows().vectorized_map(shifted),
    "map in a mix": lambda: dp.mix([rows().vectorized_map(shifted)]),
    "third-party stage": lambda: stream().map(shifted_row),
    "parser": parsed,
}


@pytest.mark.parametrize("reader", READERS)
def test_a_cache_follows_the_contents_of_a_file_that_is_read_and_not_its_time(reader, recwarn):
    def last_id():
        recwarn.clear()
        return column(READERS[reader]().cache_chunks("cache"))[-1]

    Path("offset").write_text("1")
    assert last_id() == 300
    os.utime("offset", (1, 1))
    assert last_id() == 300 and not [each for each in recwarn if "written again" in str(each.message)]
    Path("offset").write_text("2")
    assert last_id() == 301
    assert any("offset has changed, which a function reads" in str(each.message) for each in recwarn)


@pytest.mark.parametrize("reader", READERS)
def test_counts_follow_a_file_that_is_read(reader):
    def count():
        pipe = READERS[reader]()
        pipe = pipe.cache_chunks("cache") if reader == "third-party stage" else pipe
        return pipe.vectorized_filter(lambda chunk: chunk["id"] < 1000).count_rows()

    for offset, expected in ((0, 300), (999, 299), (1, 300)):
        Path("offset").write_text(str(offset))
        assert count() == expected


def times_table(chunk):
    return {"id": chunk["id"] * pq.read_table("factor.parquet")["factor"][0].as_py()}


@pytest.mark.parametrize("factors", [(2, 3), (0.5, 0.51)])
def test_a_cache_follows_a_file_that_native_code_reads(factors):
    for factor in factors:
        pq.write_table(pa.table({"factor": [factor]}), "factor.parquet")
        assert column(rows().vectorized_map(times_table).cache_chunks("cache")) == [row * factor for row in ROWS]


@pytest.mark.filterwarnings("error")
def test_a_log_and_the_rounding_of_a_device_leave_a_cache_as_it_is():
    def embed(chunk):
        with open("log", "a+") as log:
            log.write("called\n")
        return {"x": (chunk["id"] * (1 + int.from_bytes(os.urandom(1), "big") / 1e6)).astype("float32")}

    first, second = (column(rows().vectorized_map(embed).cache_chunks("cache"), "x") for _ in range(2))
    assert first == second == pytest.approx(ROWS, rel=1e-3)


def times_text(chunk):
    return {"id": chunk["id"] * (json.loads(Path("factor").read_text()) if chunk["id"].max() > 50 else 1)}


@pytest.mark.parametrize("shuffle", [None, 0])
@pytest.mark.parametrize("function", [times_text, times_table])
def test_a_store_that_goes_on_after_a_crash_holds_no_row_from_before_a_change(function, shuffle, monkeypatch):
    def write(path, factor):
        Path("factor").write_text(str(factor))
        pq.write_table(pa.table({"factor": [factor]}), "factor.parquet")
        dp.write_store(rows().vectorized_map(function), path, shuffle=shuffle)

    monkeypatch.setattr(tasks, "TASK_BYTES", 2000)
    receipt = "/1.json" if shuffle is None else "/spill-1.json"
    assert forked(lambda: (die_after(Folder, "write", 1, receipt), write("store", 2))) == -signal.SIGKILL
    write("store", 3)
    write("unbroken", 3)
    assert column(dp.open_store("store")) == column(dp.open_store("unbroken"))


def test_a_filter_that_drops_duplicates_loses_no_row_to_the_trial(monkeypatch):
    seen = set()
    monkeypatch.setattr(tasks, "TASK_BYTES", 2000)
    dp.write_store(rows().vectorized_filter(lambda c: [row not in seen and not seen.add(row) for row in c["id"]]), "s")
    assert column(dp.open_store("s")) == ROWS


def test_ranks_without_a_group_never_take_an_outdated_store_for_their_own(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    Path("offset").write_text("1")
    for _ in ("first rank", "late rank"):
        assert dp.write_store(READERS["map"](), "store").rows == 300
    Path("offset").write_text("22")
    with pytest.raises(FileExistsError):
        dp.write_store(READERS["map"](), "store")
    with pytest.raises(RuntimeError, match="Start the process group"):
        dp.write_store(READERS["map"](), "store", overwrite=True)


@pytest.mark.filterwarnings("ignore:cache is written again")
@pytest.mark.parametrize("how", ["replaced", "removed"])
def test_a_pipe_whose_cache_is_gone_says_so(how):
    first = rows().cache_chunks("cache")
    first.count_rows()
    rows().cache_chunks("cache", version=2).count_rows() if how == "replaced" else shutil.rmtree("cache")
    with pytest.raises(dp.DataError, match="another cache_chunks with the same path"):
        list(first)


@pytest.mark.filterwarnings("ignore:cache is written again")
@pytest.mark.parametrize("form", [int, str, lambda value: [value] * 2])
def test_a_cache_that_is_written_again_differs_in_even_one_late_value(form):
    for last in (1, 2):
        values = [form(last if row == ROWS[-1] else 0) for row in ROWS]
        cached = dp.from_table({"x": values}).cache_chunks("cache")
        assert [value for chunk in cached for value in chunk.arrow("x").to_pylist()] == values


@pytest.mark.filterwarnings("ignore:.*is written again")
@pytest.mark.parametrize("way", ["in place", "by renaming"])
def test_a_cache_follows_one_edited_value_of_a_large_file(way):
    values = np.zeros((70, 1 << 20), np.uint8)
    np.save("large.npy", values)

    def sum_rows(chunk):
        return {"sum": chunk["array"].sum(axis=1)}

    def total():
        summed = dp.shard_files("large.npy").batched_parse_numpy().vectorized_map(sum_rows, drop=["array"])
        return sum(column(summed.cache_chunks("cache"), "sum"))

    assert total() == 0
    values.flat[256 * (values.size // 512) + 100_000] = 7  # between two of the stretches that a checksum covers
    np.save("large.npy" if way == "in place" else "new.npy", values)
    if way == "by renaming":
        os.replace("new.npy", "large.npy")
    assert total() == 7


@pytest.mark.filterwarnings("ignore:.*is written again")
@pytest.mark.parametrize("size", [None, 4])
def test_a_cache_follows_a_file_that_a_helper_loaded_before(size):
    @lru_cache(size)
    def table(name, offset=0):
        return np.array(json.loads(Path(name).read_text())) + offset

    def look_up(chunk):
        return {"x": table("table.json", offset=1)[chunk["id"]]}

    for last in (5, 7):  # which no trial reaches
        Path("table.json").write_text(json.dumps([0] * 299 + [last]))
        table.cache_clear()
        assert len(table("table.json", offset=1)) == 300
        assert column(rows().vectorized_map(look_up).cache_chunks("cache"), "x")[-1] == last + 1


def test_a_map_that_is_to_stay_the_same_does_not_excuse_another():
    fixed = rows().vectorized_map(DRAWS["the system"], same_each_epoch=True)
    assert column(fixed.vectorized_map(lambda chunk: {"y": chunk["x"] + 1}).cache_chunks("cache")) == ROWS
    with pytest.raises(ValueError, match="Put the random map after cache_chunks"):
        list(fixed.vectorized_map(lambda chunk: {"y": np.random.rand(len(chunk))}).cache_chunks("other"))


def test_a_random_flip_of_floats_is_refused():
    def flip(chunk):
        images = np.tile(np.linspace(0, 1, 64, dtype="f4"), (len(chunk), 8, 1))
        flipped = np.random.default_rng().random(len(chunk)) < 0.5
        return {"image": np.where(flipped[:, None, None], images[..., ::-1], images)}

    with pytest.raises(ValueError, match="Put the random map after cache_chunks"):
        list(rows().vectorized_map(flip).cache_chunks("cache"))


def test_a_cache_whose_map_has_lost_its_file_names_the_way_to_read_it():
    Path("word").write_text("one")
    mapped = rows().vectorized_map(lambda chunk: {"x": [Path("word").read_text()] * len(chunk)})
    list(mapped.cache_chunks("cache"))
    os.remove("word")
    with pytest.raises(FileNotFoundError, match="open_store"):
        list(mapped.cache_chunks("cache"))
    assert column(dp.open_store("cache")) == ROWS


def test_a_filter_that_remembers_rows_is_sent_to_write_store():
    def unseen():
        seen = set()
        return lambda chunk: [row // 2 not in seen and not seen.add(row // 2) for row in chunk["id"].tolist()]

    with pytest.raises(ValueError, match=r"vectorized_filter.*write_store"):
        list(rows().vectorized_filter(unseen()).cache_chunks("cache"))
    dp.write_store(rows().vectorized_filter(unseen()), "store")
    assert column(dp.open_store("store")) == ROWS[::2]


def test_a_map_of_random_objects_is_refused():
    def draw(chunk):
        return {"x": [{f"k{value}": 1} for value in np.random.default_rng().integers(0, 99, len(chunk))]}

    with pytest.raises(ValueError, match="Put the random map after cache_chunks"):
        list(rows().vectorized_map(draw).cache_chunks("cache"))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_tokenizers_earlier_calls_do_not_outdate_its_cache_and_a_new_token_does(tmp_path):
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers

    backend = Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 2}, "?"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="?", model_max_length=4)

    def shards():
        rows = dp.from_table({"text": ["a b a", "b"]})
        ids = rows.vectorized_map(
            lambda c: {"ids": tokenizer(list(c["text"]), truncation=True, max_length=2).input_ids}
        )
        assert [row.tolist() for row in ids.cache_chunks(tmp_path / "c").rows_at([0, 1])["ids"]] == [[1, 2], [2]]
        return sorted((tmp_path / "c").glob("part-*"))

    first = shards()
    assert shards() == first
    tokenizer(["a " * 9, "b"], padding=True)
    assert shards() == first
    tokenizer.add_tokens("c")
    with pytest.warns(UserWarning, match="written again"):
        assert shards() != first
