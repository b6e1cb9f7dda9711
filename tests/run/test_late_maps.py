"""Maps run on a lane's own rows, a few MiB of output at a time. benchmarks/features/bounded.py measures the memory."""

import gzip
import json
import math
import pickle
import re
import zlib
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from datapipes.index.reader import BlockReader
from datapipes.plan import windows
from datapipes.rows import chunking
from datapipes.rows.access import Access
from datapipes.upgrade.releases import STATE_VERSION
from tests.loader.loaders import flat, open_loader
from tests.support import ids_of, write_shards

ROWS, ROW_BYTES = 3000, 1 << 16
FITTING = chunking.CHUNK_BYTES // ROW_BYTES


@pytest.fixture
def rows(tmp_path):
    return dp.shard_files(write_shards(tmp_path / "data", [1000, 2000])).batched_parse_csv()


class Decode:
    """A map that makes large rows, and notes the rows of each call."""

    def __init__(self, make=lambda: np.zeros(ROW_BYTES, np.uint8)):
        self.calls, self._make = [], make

    def __call__(self, chunk):
        self.calls.append(chunk["id"].tolist())
        return {"audio": [self._make()] * len(chunk)}


def shrink(chunk):
    return {"audio": chunk["id"]}


USES = {
    "shuffled": lambda rows, _: list(rows.chunk_shuffle().distribute_even(16)),
    "unshuffled": lambda rows, _: list(rows.distribute_even(16)),
    "one huge batch": lambda rows, _: list(rows.distribute_even(ROWS)),
    "surveyed": lambda rows, _: list(rows.vectorized_filter(lambda chunk: chunk["id"] % 500 == 0).distribute_even(4)),
    "mixed": lambda rows, _: list(dp.mix([rows, rows]).distribute_even(16)),
    "no sink": lambda rows, _: list(rows),
    "stored": lambda rows, folder: dp.write_store(rows, folder / "store"),
    "looked up": lambda rows, _: rows.rows_at(range(ROWS)),
}


@pytest.mark.parametrize("use", USES)
def test_a_map_gets_the_rows_that_fit_a_few_mib_even_if_a_later_one_shrinks_them(rows, use, tmp_path):
    USES[use](rows.vectorized_map(decode := Decode()).vectorized_map(shrink), tmp_path)
    assert set(flat(decode.calls)) == set(range(ROWS))
    assert FITTING // 4 <= max(map(len, decode.calls)) <= 4 * FITTING


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytes(ROW_BYTES),
        lambda: {"wave": torch.zeros(ROW_BYTES // 4), "rate": 16_000},
        lambda: Image.new("RGBA", (128, ROW_BYTES // 512)),
    ],
    ids=["bytes", "dicts of tensors", "images"],
)
def test_python_objects_are_weighed_too_also_on_a_stream(make):
    stream = IterableWrapper([{"id": row} for row in range(1000)]).vectorized_map(decode := Decode(make))
    next(iter(stream))
    assert FITTING // 2 <= max(map(len, decode.calls)) <= FITTING


@pytest.mark.parametrize("buckets", [False, True])
def test_no_rank_maps_the_rows_of_another_and_few_before_its_first_batch(rows, buckets):
    rows = rows.vectorized_map(lambda chunk: {"seconds": chunk.lengths("sequence") / 8}).chunk_shuffle()
    rows = rows.bucket_by_length("seconds", max_tokens=40) if buckets else rows
    for rank in range(4):
        pipe = rows.vectorized_map(decode := Decode(lambda: np.zeros(4 * ROW_BYTES, np.uint8))).vectorized_map(shrink)
        batches = iter(pipe.distribute_even(None if buckets else 8, rank=rank, world_size=4))
        first, early = next(batches), len(flat(decode.calls))
        assert flat(ids_of([first, *batches])) == flat(decode.calls)
        assert early < 400


def test_each_rejected_row_is_checked_by_one_rank(rows):
    pipe = rows.vectorized_map(decode := Decode(bytes)).vectorized_filter(lambda chunk: chunk["id"] % 7 == 3)
    sinks = [pipe.chunk_shuffle().distribute_even(8, rank=rank, world_size=3) for rank in range(3)]
    list(map(len, sinks))
    decode.calls.clear()
    assert len(flat(flat(map(ids_of, sinks)))) == 429
    assert sorted(flat(decode.calls)) == list(range(ROWS))


def test_a_resume_maps_from_the_last_anchor_and_draws_the_same(rows):
    decode = Decode()
    rows = rows.vectorized_map(decode).vectorized_map(lambda chunk: {"audio": chunk.rng.random(len(chunk))})
    first, second = (dp.Loader(rows.chunk_shuffle().distribute_even(10)) for _ in range(2))
    batches = iter(first)
    list(islice(batches, 250))
    second.load_state_dict(first.state_dict())
    expected = [batch["audio"].tolist() for batch in batches]
    decode.calls.clear()
    assert [batch["audio"].tolist() for batch in second] == expected
    assert len(flat(decode.calls)) <= 500 + 17 * FITTING


@pytest.mark.parametrize(
    ("value", "gap", "filled"),
    [(1.5, None, lambda batch: batch.isnan().all()), ([1.5, 2.5], [], lambda batch: batch.dtype == torch.float64)],
    ids=["None", "empty lists"],
)
@pytest.mark.filterwarnings("error")
def test_a_stretch_of_missing_values_keeps_its_columns_form(rows, value, gap, filled):
    def sparse(chunk):
        return {"x": [value if row < 5 else gap for row in chunk["id"]]}

    *_, last = rows.vectorized_map(Decode()).vectorized_map(sparse, drop="audio").distribute_even(16)
    assert filled(last["x"])


def pad_with_minus_one(chunk):
    width = chunk["id"] // 100 + 1
    return {"x": np.where(np.arange(width.max()) < width[:, None], 1, -1)}


@pytest.mark.parametrize("sink", [True, False])
def test_a_map_that_pads_each_chunk_to_its_own_width_is_refused(rows, sink):
    rows = rows.vectorized_map(pad_with_minus_one)
    with pytest.raises(dp.DataError, match=r"'x' holds int64 arrays of shape \[1\] in some chunks.* unpadded arrays"):
        list(rows.distribute_even(70) if sink else rows)


def test_chunks_shrink_as_sorted_rows_grow(rows):
    made = []

    def decode(chunk):
        made.append(int((sizes := (chunk["id"] // 10) ** 2).sum()))
        return {"audio": [np.zeros(size, np.uint8) for size in sizes]}

    list(rows.vectorized_map(decode).vectorized_map(shrink).distribute_even(8))
    assert sum(made) > 20 * chunking.CHUNK_BYTES and max(made) < 8 * chunking.CHUNK_BYTES


@pytest.mark.parametrize("seed", range(30))
def test_chunks_cover_the_rows_and_are_the_same_from_wherever_a_resume_starts(seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(1, 6000))
    weights = np.sort(random.integers(1, 1 << random.integers(1, 23), count))[:: random.choice([-1, 1])]
    ends = np.flatnonzero(random.random(count) < random.choice([0, 0.001, 0.05, 1])) + 1

    def bounds(done):
        chunks = chunking.in_chunks(lambda rows: SimpleNamespace(peak_bytes=weights[rows].sum()), count, ends, done)
        return [(rows[0], rows[-1] + 1) for rows, _ in chunks]

    whole = bounds(0)
    assert flat(range(*each) for each in whole) == list(range(count))
    for done in [*random.integers(0, count, 5), whole[len(whole) // 2][0], count]:
        assert bounds(done) == [each for each in whole if each[1] > done]


@pytest.mark.parametrize(
    ("value", "later"),
    [
        (3, lambda chunk: ~np.isnan(chunk["x"])),
        (1.5, lambda chunk: chunk["x"] > 1),
        ("ab", lambda chunk: pc.equal(pc.utf8_upper(chunk.arrow("x")), "AB")),
        ([1, 2], lambda chunk: pc.equal(pc.list_value_length(chunk.arrow("x")), 2)),
    ],
    ids=["isnan", "compare", "text", "lists"],
)
def test_a_map_may_give_none_on_failure_for_a_filter_to_reject(rows, value, later):
    rows = rows.vectorized_map(lambda chunk: {"x": [value if row % 97 == 50 else None for row in chunk["id"]]})
    kept = rows.vectorized_map(lambda chunk: {"ok": later(chunk)}).vectorized_filter(later).distribute_even(4)
    assert flat(ids_of(kept)) == list(range(50, ROWS, 97))


def test_a_fault_beside_a_column_of_none_is_still_raised(rows):
    rows = rows.vectorized_map(lambda chunk: {"x": [None] * len(chunk)})
    with pytest.raises(TypeError, match="has no len") as caught:
        list(rows.vectorized_map(lambda chunk: {"y": len(5)}))
    assert "only None in 'x'" in caught.value.__notes__[1]


def test_an_earlier_none_does_not_round_later_whole_numbers(rows):
    def large(chunk):
        return {"x": [None if row == 0 else 2**53 + 1 if row > 1000 else 0 for row in chunk["id"].tolist()]}

    with pytest.raises(dp.DataError, match="'x' holds float64 in some batches and int64 in others"):
        list(rows.vectorized_map(large).distribute_even(10))
    with pytest.raises(dp.DataError, match=f"'x' .* would round {2**53 + 1}"):
        list(rows.vectorized_map(large).distribute_even(ROWS))


def test_empty_lists_among_nested_lists_stay_lists(rows):
    def boxes(chunk):
        return {"boxes": [[[1, 2, 3, 4]] if row < 2 else [] for row in chunk["id"]]}

    found = flat(batch["boxes"] for batch in rows.vectorized_map(boxes).distribute_even(10))
    assert found == [[[1, 2, 3, 4]]] * 2 + [[]] * (ROWS - 2) and set(map(type, found)) == {list}


def test_arrays_that_are_by_chance_of_one_shape_stay_a_list(rows):
    def spectrograms(chunk):
        return {"mel": [np.zeros((8, 5 if row else 3)) for row in chunk["id"]]}

    assert {type(batch["mel"]) for batch in rows.vectorized_map(spectrograms).distribute_even(10)} == {list}


def test_squeeze_works_on_a_chunk_of_one_row(rows):
    rows = rows.vectorized_map(lambda chunk: {"x": torch.tensor(chunk["id"])[:, None].squeeze()})
    assert rows.rows_at([7])["x"].tolist() == [7]
    assert rows.vectorized_filter(lambda chunk: (chunk["id"] == 7).squeeze()).count_rows() == 1


def test_stop_iteration_in_a_map_is_an_error(rows):
    with pytest.raises(RuntimeError, match=r"vectorized_map\(.*\) raised StopIteration"):
        list(rows.vectorized_map(lambda chunk: next(iter(()))).distribute_even(4))


def count_calls(chunk):
    for item in chunk["item"]:
        item.calls[0] += 1
    return {"calls": [item.calls[0] for item in chunk["item"]]}


def three_each(rows):
    return rows.vectorized_map(lambda chunk: {"start": [range(3)] * len(chunk)}).explode("start")


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (lambda rows: dp.mix([rows], epoch_rows=150).vectorized_map(count_calls).distribute_even(10), 150),
        (lambda rows: rows.vectorized_map(count_calls).chunk_shuffle().distribute_even(16, uneven="pad"), 64),
        (lambda rows: three_each(rows).vectorized_map(count_calls).chunk_shuffle().distribute_even(10), 150),
        (lambda rows: three_each(rows).vectorized_map(count_calls), 150),
    ],
    ids=["upsampled", "padded", "exploded", "exploded with no sink"],
)
def test_a_map_changes_each_copy_of_an_object_once(tmp_path, build, count):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([SimpleNamespace(calls=[0]) for _ in range(50)]))
    batches = build(dp.shard_files(tmp_path / "a.pkl").batched_parse_pickle(trust=True))
    assert flat(batch["calls"].tolist() for batch in batches) == [1] * count


def test_exploded_images_are_weighed_so_that_a_window_holds_few(tmp_path, monkeypatch):
    rows = dp.shard_files(write_shards(tmp_path, [1000, 2000]), cache_bytes=0).batched_parse_csv()
    monkeypatch.setattr("datapipes.formats.base.BLOCK_BYTES", 1024)
    frames = Decode(lambda: [Image.new("L", (256, 256))] * 2)
    sink = rows.vectorized_map(frames).explode("audio").chunk_shuffle(window_bytes=16 << 20).distribute_even(8)
    len(sink)
    frames.calls.clear()
    next(iter(sink))
    assert len(flat(frames.calls)) < ROWS / 3


@pytest.mark.parametrize("loader", ["bare", "Loader-2"])
@pytest.mark.parametrize("stage", ["vectorized_map", "vectorized_filter"])
def test_an_exception_names_the_stage_and_the_rows_files(rows, loader, stage):
    def fragile(chunk):
        if 1003 in chunk["id"]:
            raise OSError("no such clip")
        return {} if stage == "vectorized_map" else chunk["id"] >= 0

    with (
        pytest.raises(OSError, match="no such clip") as caught,
        open_loader(loader, getattr(rows, stage)(fragile).distribute_even(4)) as batches,
    ):
        list(batches)
    (note,) = caught.value.__notes__
    assert note.startswith(f"In {stage}(fragile), on ") and re.search(r"part-1.csv, rows (0, )?1, 2, 3", note)


@pytest.fixture
def held(monkeypatch):
    """The rows and the bytes of each window that is read."""
    seen, read = [], BlockReader.read

    def weighed(reader, *arguments):
        chunks = read(reader, *arguments)
        seen.append((sum(map(len, chunks)), sum(column.nbytes for c in chunks for column in c._columns.values())))
        return chunks

    monkeypatch.setattr(BlockReader, "read", weighed)
    return seen


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary()], ids=str)
@pytest.mark.parametrize("options", [{}, {"write_page_checksum": True}, {"row_group_size": 700}], ids=str)
def test_repeated_parquet_text_stays_encoded_in_the_window(tmp_path, held, kind, options):
    texts = pa.array([None if n % 100 == 0 else f"{n % 7}" * 5000 for n in range(2000)]).cast(kind)
    pq.write_table(pa.table({"id": range(2000), "text": texts}), tmp_path / "a.parquet", **options)
    pq.write_table(pa.table({"id": [2000], "text": texts[1:2]}), tmp_path / "b.parquet", use_dictionary=False)
    kinds, rows = set(), dp.shard_files(tmp_path).batched_parse_parquet().chunk_shuffle()
    batches = rows.vectorized_map(lambda chunk: kinds.add(chunk.arrow("text").type) or {}).distribute_even(100)
    found = dict(flat(zip(batch["id"].tolist(), batch["text"], strict=True) for batch in batches))
    assert [found[n] for n in range(2001)] == [*texts.to_pylist(), texts[1].as_py()]
    assert kinds == {kind} and max(nbytes for _, nbytes in held) < texts.nbytes / 20


@pytest.mark.parametrize("filtered", [False, True])
@pytest.mark.parametrize("buckets", [False, True])
def test_a_window_of_tiny_rows_is_capped_unless_its_state_has_version_1(tmp_path, held, monkeypatch, buckets, filtered):
    monkeypatch.setattr("datapipes.formats.base.BLOCK_BYTES", 1024)
    monkeypatch.setattr(windows, "WINDOW_ROWS", 5000)
    monkeypatch.setattr("datapipes.rows.access.KeptAccess", Access)  # so many rows would not count as a small source
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"\n\n\nx\n" * 10_000))
    rows = dp.shard_files(tmp_path).batched_parse_text()
    rows = rows.vectorized_filter(lambda chunk: chunk.lengths("text") > 0) if filtered else rows
    rows = rows.chunk_shuffle().bucket_by_length("text", batch_size=500) if buckets else rows.chunk_shuffle()
    loader = dp.Loader(rows.distribute_even(None if buckets else 500))
    next(iter(loader))
    loader.load_state_dict(as_version_1(loader.state_dict()))
    for version, taken, least, most in [(1, 500, 40_000, math.inf), (STATE_VERSION, 0, 1000, 7500)]:
        held.clear()
        states = [(len(batch["text"]), loader.state_dict()["version"]) for batch in loader]
        assert taken + sum(count for count, _ in states) == (10_000 if filtered else 40_000)
        assert [own for _, own in states] == [version] * (len(states) - 1) + [STATE_VERSION]
        assert least <= max(count for count, _ in held) <= most


def as_version_1(state):
    """As docs/stored-formats.md describes the format."""
    state = {**state, "version": 1}
    values = [value for name, value in state.items() if name != "checksum"]
    return {**state, "checksum": zlib.crc32(json.dumps(values, sort_keys=True).encode())}
