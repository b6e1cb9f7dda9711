"""Large Parquet row groups are entered at their pages, and still give what pyarrow reads from them."""

import functools
import json
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import datapipes as dp
from datapipes.files.file import File
from datapipes.formats.parquet import groups, runs
from tests.formats.reading import columns_of
from tests.formats.test_parquet import every_type
from tests.web import Handler, serving

pytestmark = pytest.mark.filterwarnings("ignore:.*shuffle.*:UserWarning")

ROWS = 3000
CODECS = ["none", "snappy", "gzip", "brotli", "lz4", "zstd"]
SMALL_PAGES = {"data_page_size": 1024, "write_batch_size": 50, "dictionary_pagesize_limit": 512}
LAYOUTS = {
    "version 1": {"data_page_version": "1.0"},
    "version 2": {"data_page_version": "2.0"},
    "offset index": {"data_page_version": "1.0", "write_page_index": True},
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("datapipes.formats.base.BLOCK_BYTES", 2048)


@pytest.fixture(params=["at once", "streamed"])
def either_reading(request, monkeypatch):
    """Every run is read as a short one is, and then as a long one."""
    monkeypatch.setattr("datapipes.formats.base._SHORT_RUN_BLOCKS", 10**6 if request.param == "at once" else 0)


@pytest.fixture
def bytes_read(monkeypatch):
    """The size of each read of a local file."""
    sizes = []
    read = File.read
    read_into = File.read_into

    def counting_read(file, start, stop):
        sizes.append(stop - start)
        return read(file, start, stop)

    def counting_read_into(file, start, buffers):
        sizes.extend(map(len, buffers))
        read_into(file, start, buffers)

    monkeypatch.setattr(File, "read", counting_read)
    monkeypatch.setattr(File, "read_into", counting_read_into)
    return sizes


@functools.cache
def documents():
    """Each cell tells its row, and hardly compresses."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 30, ROWS).tolist()
    return pa.table(
        {
            "id": np.arange(ROWS),
            "text": [f"{row} {rng.bytes(length).hex()}" for row, length in enumerate(lengths)],
            "tokens": [[row, *rng.integers(2**62, size=length)] for row, length in enumerate(lengths)],
        }
    )


def save(folder, table, layout="version 2", **options):
    path = folder / "a.parquet"
    pq.write_table(table, path, **(SMALL_PAGES | LAYOUTS[layout] | options))
    return path


def shuffled(path, columns=None, seed=0, window_bytes=32 << 10):
    """With no room for a copy, which would be read in place of the pages."""
    rows = dp.shard_files(path, cache_bytes=0).batched_parse_parquet(columns)
    return rows.chunk_shuffle(seed, window_bytes=window_bytes)


def as_rows(columns):
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def assert_like_pyarrow(path, columns=None, seed=0):
    found = as_rows(columns_of(shuffled(path, columns, seed)))
    assert by_id(found) == pq.read_table(path, columns=columns).to_pylist()


def ids_in(batches):
    return [row for batch in batches for row in batch["id"].tolist()]


def rank_of(pipe, rank, ranks):
    return pipe.distribute_even(50, rank=rank, world_size=ranks)


def documents_in(batch):
    lengths = batch["tokens_length"].tolist()
    cells = zip(batch["id"].tolist(), batch["text"], batch["tokens"].tolist(), lengths, strict=True)
    return [{"id": row, "text": text, "tokens": tokens[:length]} for row, text, tokens, length in cells]


def assert_mixed(path, columns=None):
    """A rank that could only start at the row group's first row would get one band of it."""
    quarters = (
        np.array(ids_in(rank_of(shuffled(path, columns, window_bytes=4096), 3, 4)))
        * 4
        // pq.read_metadata(path).num_rows
    )
    assert np.bincount(quarters, minlength=4).min() > len(quarters) / 10


@pytest.fixture(scope="module")
def all_types():
    return pa.table(every_type(ROWS)).drop_columns("words")


@pytest.mark.parametrize("seed", range(18))
def test_any_columns_in_any_pages_give_pyarrows_values(tmp_path, all_types, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr("datapipes.formats.base._SHORT_RUN_BLOCKS", rng.choice([0, 10**6]))
    monkeypatch.setattr(groups, "_HELD_BYTES", rng.choice([1000, 1 << 24]))
    path = save(
        tmp_path,
        all_types,
        list(LAYOUTS)[seed // len(CODECS)],
        compression=CODECS[seed % len(CODECS)],
        data_page_size=rng.choice([1, 200, 1000]),
        write_batch_size=rng.choice([13, 50, 128]),
        dictionary_pagesize_limit=rng.choice([100, 2000, 1 << 20]),
        use_dictionary=rng.random() < 0.7,
        write_page_checksum=rng.random() < 0.5,
        write_statistics=rng.random() < 0.7,
        row_group_size=rng.choice([ROWS, 1400]),
    )
    others = [name for name in all_types.column_names[1:] if name != "a.b"]
    columns = ["id", others[seed % len(others)], others[(seed + 5) % len(others)], others[(seed + 11) % len(others)]]
    found = as_rows(columns_of(shuffled(path, columns, seed)))
    assert by_id(found) == all_types.select(columns).to_pylist()


@every_layout
def test_all_types_side_by_side_give_pyarrows_values(tmp_path, all_types, layout):
    assert_like_pyarrow(save(tmp_path, all_types, layout, data_page_size=200))


@every_layout
def test_lists_that_are_longer_than_a_page_or_empty_or_null_stay_whole(tmp_path, layout, either_reading):
    rng = random.Random(0)
    lengths = rng.choices([None, 0, 1, 7, 50, 700], k=300)
    columns = {
        "id": range(300),
        "tokens": [None if length is None else [row] * length for row, length in enumerate(lengths)],
        "words": [[str(row), None] * (length or 0) for row, length in enumerate(reversed(lengths))],
        "vector": pa.array([[row + 0.5] * 33 for row in range(300)], pa.list_(pa.float32(), 33)),
    }
    assert_like_pyarrow(save(tmp_path, pa.table(columns), layout, use_dictionary=False))


@pytest.mark.parametrize("column", ["tokens", "words", "vector", "nested"])
def test_pages_that_start_within_a_row_give_whole_rows(column, either_reading, monkeypatch):
    """pyarrow 21 wrote this file, with pages of version 1 and 50 values. Later releases end each page with a row."""
    monkeypatch.setattr(runs, "_MOST_EXTRA", 100)  # so that each page starts a run
    path = Path(__file__).with_name("split_rows.parquet")
    assert_like_pyarrow(path, ["id", column])
    if column != "nested":
        assert_mixed(path, ["id", column])


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_pages_of_delta_encodings_stand_alone(tmp_path, encoding):
    encodings = {"id": "DELTA_BINARY_PACKED", "text": encoding, "tokens.list.element": "BYTE_STREAM_SPLIT"}
    assert_like_pyarrow(save(tmp_path, documents(), use_dictionary=False, column_encoding=encodings))


def by_polars(table, path):
    pytest.importorskip("polars").from_arrow(table).write_parquet(path, data_page_size=1024, row_group_size=ROWS)


def by_duckdb(table, path):
    pytest.importorskip("duckdb").from_arrow(table).write_parquet(str(path))


def by_fastparquet(table, path):
    frame = table.select(["id", "text", "kind"]).to_pandas()
    pytest.importorskip("fastparquet").write(str(path), frame, write_index=False)


@pytest.mark.parametrize("write", [by_polars, by_duckdb, by_fastparquet])
def test_files_of_other_writers_give_pyarrows_values(tmp_path, write):
    kinds = pa.array([None if row % 11 == 0 else f"kind {row % 5}" for row in range(ROWS)])
    table = documents().append_column("kind", kinds).append_column("category", kinds.dictionary_encode())
    write(table, tmp_path / "a.parquet")
    assert_like_pyarrow(tmp_path / "a.parquet")


def test_a_file_of_polars_is_entered_at_its_pages(tmp_path):
    by_polars(documents(), tmp_path / "a.parquet")
    assert_mixed(tmp_path / "a.parquet")


@every_layout
def test_each_rank_draws_on_the_whole_row_group(tmp_path, layout):
    assert_mixed(save(tmp_path, documents(), layout))


@every_layout
def test_each_of_eight_ranks_reads_under_a_quarter_of_the_file(tmp_path, layout, bytes_read, monkeypatch):
    monkeypatch.setattr(groups, "_LOCAL_GAP", 0)
    path = save(tmp_path, documents(), layout)
    pipe = shuffled(path)
    ids_in(rank_of(pipe, 0, 8))
    for rank in range(1, 8):
        bytes_read.clear()
        assert len(ids_in(rank_of(pipe, rank, 8))) == ROWS // 8
        assert sum(bytes_read) < path.stat().st_size / 4


@pytest.mark.timeout(60)
def test_ranks_with_workers_get_each_row_once(tmp_path):
    table = documents()
    pipe = shuffled(save(tmp_path, table, "version 1", row_group_size=1700))
    found = []
    for rank in range(3):
        with dp.Loader(rank_of(pipe, rank, 3), 2, multiprocessing_context="fork") as loader:
            found += [row for batch in loader for row in documents_in(batch)]
    assert by_id(found) == table.to_pylist()


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_late_resume_goes_on_alike_and_reads_little(tmp_path, bytes_read, shuffle, monkeypatch):
    monkeypatch.setattr(groups, "_LOCAL_GAP", 0)
    path = save(tmp_path, documents(), "version 1")
    rows = dp.shard_files(path, cache_bytes=0).batched_parse()
    pipe = (shuffled(path) if shuffle else rows).distribute_even(50)
    with dp.Loader(pipe) as loader:
        steps = [(documents_in(batch), json.dumps(loader.state_dict())) for batch in loader]
    bytes_read.clear()
    with dp.Loader(pipe) as loader:
        loader.load_state_dict(json.loads(steps[53][1]))
        assert list(map(documents_in, loader)) == [batch for batch, _ in steps[54:]]
    assert not shuffle or sum(bytes_read) < path.stat().st_size / 2


def test_large_dictionaries_are_not_held_once_for_each_block(tmp_path, monkeypatch):
    monkeypatch.setattr("datapipes.index.reader.PIECE_BYTES", 16 << 10)
    rng = np.random.default_rng(0)
    names = pa.array([rng.bytes(8).hex() for _ in range(2000)])
    table = pa.table({"id": np.arange(40_000), "name": names.take(rng.integers(2000, size=40_000))})
    path = save(tmp_path, table, dictionary_pagesize_limit=1 << 20, use_dictionary=["name"], row_group_size=5000)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in shuffled(path, window_bytes=512 << 10).distribute_even(1000)]
    assert max(held) < 1.2 * table.nbytes


def read_until_refused(path):
    """The rows that four ranks get, and the errors that stop them."""
    rows = []
    errors = []
    for rank in range(4):
        try:
            for batch in rank_of(shuffled(path), rank, 4):
                rows += documents_in(batch)
        except dp.DataError as error:
            errors.append(str(error))
    return rows, errors


@pytest.mark.parametrize(("column", "layout"), list(enumerate(LAYOUTS)))
def test_a_damaged_page_is_refused_by_the_files_name(tmp_path, layout, column):
    table = documents()
    path = save(tmp_path, table, layout, write_page_checksum=True)
    chunk = pq.read_metadata(path).row_group(0).column(column)
    middle = chunk.data_page_offset + chunk.total_compressed_size // 2
    data = bytearray(path.read_bytes())
    data[middle : middle + 64] = b"\xee" * 64
    path.write_bytes(data)
    rows, errors = read_until_refused(path)
    assert errors and all(str(path) in error for error in errors)
    expected = table.to_pylist()
    assert all(row == expected[row["id"]] for row in rows)


def varint(number):
    """As Thrift writes a number that is not negative."""
    rest = 2 * number
    septets = [rest >> shift & 0x7F for shift in range(0, rest.bit_length(), 7)]
    return bytes([*(septet | 0x80 for septet in septets[:-1]), septets[-1]])


def with_even_pages(folder):
    """A file whose pages hold 100 rows each, and where its offset indexes start."""
    table = documents()
    table = table.set_column(2, "tokens", pa.array([[row] * 10 for row in range(ROWS)]))
    options = {"data_page_size": 1, "write_batch_size": 100, "use_dictionary": False, "write_statistics": False}
    path = save(folder, table, "offset index", **options)
    last = pq.read_metadata(path).row_group(0).column(2)
    return table, path, last.data_page_offset + last.total_compressed_size


@pytest.mark.parametrize("column", range(3))
def test_a_wrong_row_in_the_offset_index_never_gives_wrong_rows(tmp_path, either_reading, monkeypatch, column):
    monkeypatch.setattr(runs, "_MOST_EXTRA", 100)  # so that each page starts a run
    first_row = 2100
    table, path, index_start = with_even_pages(tmp_path)
    data = path.read_bytes()
    field = b"\x16" + varint(first_row) + b"\x00"  # the last of a page's location
    pieces = data[index_start:].split(field)
    assert len(pieces) == 4
    wrong = b"\x16" + varint(first_row + 1) + b"\x00"
    path.write_bytes(data[:index_start] + field.join(pieces[: column + 1]) + wrong + field.join(pieces[column + 1 :]))
    rows, errors = read_until_refused(path)
    expected = table.to_pylist()
    assert all(row == expected[row["id"]] for row in rows)
    assert errors and all(str(path) in error for error in errors)


def test_an_unreadable_offset_index_is_passed_over(tmp_path):
    _, path, index_start = with_even_pages(tmp_path)
    data = bytearray(path.read_bytes())
    data[index_start + 20 : index_start + 600] = b"\xff" * 580
    path.write_bytes(data)
    assert_like_pyarrow(path)
    assert_mixed(path)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("layout", ["version 1", "offset index"])
def test_a_remote_file_takes_far_fewer_requests_than_it_has_pages(tmp_path, layout, monkeypatch):
    table = documents()
    path = save(tmp_path, table, layout)
    requests = []
    answer = Handler.do_GET
    monkeypatch.setattr(Handler, "do_GET", lambda handler: (requests.append(handler.path), answer(handler)))
    with serving() as server:
        server.files["/a.parquet"] = path.read_bytes()
        pipe = shuffled(f"http://{server.host}/a.parquet").distribute_even(50)
        with dp.Loader(pipe) as loader:
            assert len(loader) == ROWS // 50
            assert len(requests) < 12
            found = [row for batch in loader for row in documents_in(batch)]
    assert by_id(found) == table.to_pylist()
    pages = path.stat().st_size / SMALL_PAGES["data_page_size"]
    assert len(requests) < pages / 4
