"""A copy gives the rows that the files would give now."""

import lzma
import os
import threading
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

import datapipes as dp
from tests.copies.sources import ROWS, batched, contents, copies_in, segments_in, sorted_rows, zstd_csv
from tests.formats.cases import CASES, in_order, parsed, register_own, rows_of, written
from tests.formats.reading import write
from tests.formats.registering import own_registry  # noqa: F401 (a fixture)
from tests.web import serving

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:The server names no version")


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("image", "fasta windows")])
def test_every_format_gives_its_rows_through_a_copy(tmp_path, own_cache, monkeypatch, name):
    monkeypatch.setattr("datapipes.formats.base.BLOCK_BYTES", 100)
    monkeypatch.setattr("datapipes.rows.access._is_coarse", lambda index, room: True)
    register_own()
    case = replace(CASES[name], counts=(40, 1, 20))
    expected = written(case, tmp_path, ".zst" * case.streamable)
    pipe = parsed(case, tmp_path).chunk_shuffle(window_bytes=500).distribute_even(8, pad_value=None)
    assert in_order(rows_of(pipe)) == in_order(expected)
    assert segments_in(own_cache)


def test_rows_keep_their_origin_where_bad_ones_are_skipped(tmp_path, own_cache):
    good = [row for row in range(ROWS) if not 500 <= row < 900 and row % 50]
    lines = [f"{row},{'x' * 60}" if row in good else f"{row},too,{'many' * 15}" for row in range(ROWS)]
    path = write(tmp_path / "a.csv.xz", lzma.compress("\n".join(["id,text", *lines]).encode(), preset=0))
    with pytest.warns(UserWarning, match="leaves out"):
        found = rows_of(batched(dp.shard_files(path).batched_parse(on_error="skip", origin=True)))
    assert sorted((row["id"], row["row"], row["file"]) for row in found) == [(row, row, str(path)) for row in good]
    assert copies_in(own_cache)


def test_a_file_that_changed_between_runs_gets_a_new_copy(tmp_path):
    for first in (1000, 5000):
        path = write(tmp_path / "a.csv.zst", zstd_csv(range(first, first + ROWS)))
        found = sorted_rows(contents(batched(dp.shard_files(path).batched_parse())))
        assert [row for row, _ in found] == list(range(first, first + ROWS))


def test_a_file_that_changes_during_a_run_is_refused(tmp_path):
    path = write(tmp_path / "a.csv.zst", zstd_csv(range(ROWS)))
    pipe = batched(dp.shard_files(path).batched_parse())
    list(pipe)
    write(path, zstd_csv(range(1, ROWS)))
    with pytest.raises(dp.DataError, match=r"a\.csv\.zst.*changed"):
        list(pipe)


def test_other_options_of_the_parser_get_another_copy(tmp_path):
    files = dp.shard_files(write(tmp_path / "a.csv.zst", zstd_csv(range(ROWS))))

    def first_batch(**options):
        return next(iter(batched(files.batched_parse_csv(**options))))

    assert first_batch()["id"].dtype == torch.int64
    assert first_batch(types={"id": "float32"})["id"].dtype == torch.float32
    assert set(first_batch(columns=["id"])) == {"id"}
    assert set(first_batch(origin=True)) == {"id", "text", "file", "row"}


def rows_with(folder, values_of):
    """From a parser that calls `values_of` on each few ids."""

    @dp.register_parser("ids", ".ids")
    def parse(file):
        while lines := file.readlines(1000):
            ids = [int(line) for line in lines]
            yield {"id": ids, "text": [line.decode() for line in lines], "value": values_of(ids)}

    path = write(folder / "a.ids", "".join(f"{row:060}\n" for row in range(ROWS)))
    return lambda: dp.shard_files(path).batched_parse()


def pairs_in(rows, read=lambda value: value):
    return sorted((row["id"], read(row["value"])) for row in rows_of(batched(rows, pad_value=None)))


def test_a_parser_whose_result_changes_is_not_served_from_the_copy_of_an_earlier_run(tmp_path, own_cache, monkeypatch):
    new_rows = rows_with(tmp_path, lambda ids: np.array(ids) + int(os.environ["OFFSET"]))
    for offset in (1, 2):
        monkeypatch.setenv("OFFSET", str(offset))
        assert pairs_in(new_rows()) == [(row, row + offset) for row in range(ROWS)]
    assert len(copies_in(own_cache)) == 1


def test_counts_that_were_taken_from_a_copy_follow_a_file_that_the_parser_reads(tmp_path):
    setting = tmp_path / "offset"
    new_rows = rows_with(tmp_path, lambda ids: np.array(ids) + int(setting.read_text()))
    for offset in (0, 1000):
        setting.write_text(str(offset))
        rows = new_rows()
        next(iter(batched(rows)))
        assert len(batched(rows.vectorized_filter(lambda chunk: chunk["value"] < ROWS))) == (ROWS - offset) // 100


def test_categories_keep_their_values_and_nulls(tmp_path, own_cache):
    def name_of(row):
        return f"class {row // 70}" if row % 5 else None

    rows = rows_with(tmp_path, lambda ids: pa.array(list(map(name_of, ids))).dictionary_encode())
    assert pairs_in(rows()) == [(row, name_of(row)) for row in range(ROWS)]
    assert segments_in(own_cache)


class Plain:
    def __init__(self, number):
        self.number = number


class Locked(Plain):
    def __init__(self, number):
        self.number = number
        self.lock = threading.Lock()


class Refusing(Plain):
    def __getstate__(self):
        raise RuntimeError("not to be sent")


class Unloadable(Plain):
    def __setstate__(self, state):
        raise ValueError("not to be loaded")


@pytest.mark.parametrize("kind", [Locked, Refusing, Unloadable])
def test_objects_that_do_not_survive_pickling_come_from_the_files(tmp_path, kind):
    rows = rows_with(tmp_path, lambda ids: list(map(kind, ids)))
    numbered = rows().vectorized_map(lambda chunk: {"value": [value.number for value in chunk["value"]]})
    with pytest.warns(UserWarning, match="No copy .* pickling.*cache_bytes=0"):
        assert pairs_in(numbered) == [(row, row) for row in range(ROWS)]


def test_an_error_of_the_parser_is_not_taken_for_one_of_the_copy(tmp_path, own_cache, monkeypatch):
    def values_of(ids):
        if ids[0] > 1000 and os.environ.get("BROKEN"):
            raise OSError("the table is gone")
        return ids

    rows = rows_with(tmp_path, values_of)()
    len(batched(rows))
    monkeypatch.setenv("BROKEN", "1")
    with pytest.raises((OSError, dp.DataError), match="the table is gone"):
        list(batched(rows))
    assert not segments_in(own_cache)


@pytest.fixture
def server(monkeypatch):
    for module in ("index.index", "rows.access"):
        monkeypatch.setattr(f"datapipes.{module}.LONG_RUN_BYTES", 8000)
    with serving() as server:
        yield server


def as_csv(ids):
    return ("id,text\n" + "".join(f"{row},x{row:060}\n" for row in ids)).encode()


def test_remote_rows_are_fetched_once_in_long_requests_as_they_are_needed(server):
    server.files["/a.csv"] = data = as_csv(range(5 * ROWS))
    url = f"http://{server.host}/a.csv"
    pipe = batched(dp.shard_files(url).batched_parse())
    len(pipe)
    server.sent.clear()
    with dp.Loader(pipe) as loader:
        next(iter(loader))
    assert 0 < sum(server.sent) < len(data) / 2
    for _ in range(2):
        found = sorted_rows(contents(batched(dp.shard_files(url).batched_parse())))
        assert [row for row, _ in found] == list(range(5 * ROWS))
    assert sum(server.sent) < 1.2 * len(data)
    assert len(server.sent) < 1.2 * len(data) / 8000


@pytest.mark.parametrize("version_header", ["ETag", None])
def test_a_remote_file_that_changed_in_its_middle_gets_a_new_copy(server, own_cache, version_header):
    server.version_header = version_header
    ids = list(range(1000, 1000 + ROWS))
    for middle in (8888, 9999):
        ids[ROWS // 2] = middle
        server.files["/a.csv"] = as_csv(ids)
        found = sorted_rows(contents(batched(dp.shard_files(f"http://{server.host}/a.csv").batched_parse())))
        assert [row for row, _ in found] == sorted(ids)
    assert copies_in(own_cache)


def test_wide_rows_of_plain_hdf5_are_shuffled_in_place(tmp_path, own_cache):
    import h5py

    with h5py.File(tmp_path / "wide.h5", "w") as file:
        file["x"] = np.arange(800, dtype=np.int32).repeat(6144).reshape(800, -1)
    batches = dp.shard_files(tmp_path).batched_parse_hdf5().chunk_shuffle().distribute_even(32)
    assert sorted(row for batch in batches for row in batch["x"][:, -1].tolist()) == list(range(800))
    assert not list(own_cache.glob("*/copies-*"))
