"""The stages before `cache_chunks` run once, and again only after a change."""

from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from torch.utils.data.datapipes.iter import FileLister, FileOpener, IterableWrapper

import datapipes as dp
from tests.support import ids_of, write_shards
from tests.warm import warm_spawn

ROWS = list(range(300))
TRIED = 20  # more than the rows of a tiny block


def untried(rows):
    return [row for row in rows if row >= TRIED and not 100 <= row < 100 + TRIED]


class Job:
    """Builds its pipe anew each time, as a new run does. Mapped rows are noted in a file, so workers count too."""

    def __init__(self, folder):
        self.files, self.path, self.log = write_shards(folder / "csv", [100, 200]), folder / "cache", folder / "log"

    def pipe(self, factor=2, version=None):
        log = str(self.log)

        def scale(chunk):
            with open(log, "a") as file:
                file.writelines(f"{row}\n" for row in chunk["id"])
            return {"scaled": chunk["id"] * factor}

        rows = dp.shard_files(self.files).batched_parse_csv()
        return rows.vectorized_map(scale).cache_chunks(self.path, version=version)

    def sink(self):
        return self.pipe().chunk_shuffle(seed=1).distribute_even(16)

    def mapped(self):
        """Since the last call, without the first block of each file, whose rows are also mapped for a trial."""
        rows = sorted(map(int, self.log.read_text().split()))
        self.log.write_text("")
        return untried(rows)


@pytest.fixture
def job(tmp_path, tiny_blocks):
    return Job(tmp_path)


def column(pipe, name):
    return [value for chunk in pipe for value in chunk[name].tolist()]


def flat(batches):
    return [row for batch in ids_of(batches) for row in batch]


def test_later_epochs_and_runs_shuffle_and_resume_from_the_store(job):
    loader = dp.Loader(job.sink())
    first, second = flat(loader), flat(loader)
    assert sorted(first) == sorted(second) == ROWS
    assert ROWS != first != second
    stopped, resumed = dp.Loader(job.sink()), dp.Loader(job.sink())
    taken = flat(islice(stopped, 5))
    resumed.load_state_dict(stopped.state_dict())
    assert taken + flat(resumed) == first
    assert job.mapped() == untried(ROWS)


def test_a_changed_function_version_or_file_rebuilds(job, tmp_path):
    for factor, version, count, first_mapped in [
        (2, None, 300, 0),
        (2, None, 300, 300),
        (3, None, 300, 0),
        (3, "b", 300, 0),
        (3, "b", 250, 100),
        (3, "b", 250, 250),
    ]:
        write_shards(tmp_path / "csv", [100, count - 100])
        assert column(job.pipe(factor, version), "scaled") == [row * factor for row in range(count)]
        assert job.mapped() == untried(ROWS[first_mapped:count])
        assert len(list(job.path.iterdir())) == 3


def test_an_edit_of_the_same_size_rebuilds(job, tmp_path):
    assert column(job.pipe(), "id") == ROWS
    file = tmp_path / "csv" / "part-0.csv"
    file.write_text(file.read_text().replace("\n50,", "\n99,"))
    assert column(job.pipe(), "id") == [99 if row == 50 else row for row in ROWS]


@pytest.mark.parametrize("pattern", ["part-*", "_manifest.json"])
def test_a_cache_that_lost_a_file_is_rebuilt(job, pattern):
    list(job.pipe())
    next(job.path.glob(pattern)).unlink()
    assert column(job.pipe(), "id") == ROWS
    assert len(list(job.path.iterdir())) == 3


def test_a_store_from_write_store_is_not_taken_for_a_cache(job):
    dp.write_store(IterableWrapper([{"id": 7}]), job.path)
    with pytest.raises(FileExistsError, match="folder of its own"):
        list(job.pipe())
    assert column(dp.open_store(job.path), "id") == [7]


def test_a_third_party_pipe_runs_once_and_gains_a_length(job):
    log = str(job.log)

    def to_row(number):
        with open(log, "a") as file:
            print(number, file=file)
        return {"id": number}

    for rows, mapped in ((ROWS, ROWS), (ROWS, []), (ROWS[:160], ROWS[:160])):
        pipe = IterableWrapper(rows).map(to_row).cache_chunks(job.path).chunk_shuffle().distribute_even(20)
        assert len(pipe) == len(rows) // 20
        assert sorted(flat(pipe)) == rows
        assert job.mapped() == untried(mapped)


def test_spawned_workers_read_the_store(job):
    with warm_spawn(), dp.Loader(job.sink(), 1, multiprocessing_context="spawn") as loader:
        assert sorted(flat(loader)) == sorted(flat(loader)) == ROWS
    assert job.mapped() == untried(ROWS)


@pytest.mark.parametrize("stock_service", [False, True])
def test_dataloader2_maps_each_row_once(job, stock_service):
    stock = pytest.importorskip("torchdata.dataloader2")
    service = (stock.MultiProcessingReadingService if stock_service else dp.ReadingService)(num_workers=2)
    with stock.DataLoader2(job.sink(), reading_service=service) as loader:
        assert sorted(flat(loader)) == sorted(flat(loader)) == ROWS
    assert job.mapped() == untried(ROWS)
    assert column(job.pipe(), "id") == ROWS
    assert job.mapped() == []


def test_a_cache_among_its_source_files_does_not_become_part_of_them(tmp_path):
    pq.write_table(pa.table({"x": [1, 2]}), tmp_path / "a.parquet")
    for _ in range(2):
        pipe = dp.shard_files(tmp_path).batched_parse().cache_chunks(tmp_path / "cache")
        assert [x for chunk in pipe for x in chunk["x"].tolist()] == [1, 2]


def test_a_file_that_a_third_party_lister_finds_rebuilds_the_cache(tmp_path):
    def rows():
        files = FileOpener(FileLister(str(tmp_path / "source")), mode="b")
        return sum(map(len, files.batched_parse_csv().cache_chunks(tmp_path / "cache")))

    write_shards(tmp_path / "source", [3])
    assert rows() == 3
    write_shards(tmp_path / "source", [3, 4])
    with pytest.warns(UserWarning, match="is written again"):
        assert rows() == 7
