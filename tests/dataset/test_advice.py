"""The warning about files that are not seekable."""

import gzip
import re
import warnings

import pytest

import datapipes as dp
from datapipes.formats import base
from tests.formats.reading import write
from tests.formats.registering import own_registry  # noqa: F401 (a fixture)


@pytest.fixture
def read(monkeypatch):
    """The sizes of the decompressed pieces that the parser took."""
    monkeypatch.setattr(base, "BLOCK_BYTES", 1000)
    sizes = []

    @dp.register_parser("raw", ".raw")
    def parse(file):
        while data := file.read(1000):
            sizes.append(len(data))
            yield {"row": [data]}

    return sizes


def rows_of(folder, files):
    for number in range(files):
        write(folder / f"{number}.raw.gz", gzip.compress(bytes(400_000 // files)))
    return dp.shard_files(folder).batched_parse()


@pytest.mark.parametrize(("files", "ranks"), [(1, 4), (1, 8), (3, 8)])
def test_the_factor_is_that_of_the_bytes_decompressed_and_is_told_once(tmp_path, read, files, ranks):
    rows = rows_of(tmp_path, files).chunk_shuffle(window_bytes=20_000)
    pipes = [rows.distribute_even(10, rank=rank, world_size=ranks) for rank in range(ranks)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(pipes[0]), list(pipes[0])
        (message,) = [str(each.message) for each in caught]
        read.clear()
        for pipe in pipes:
            list(pipe)
    factor = float(re.search(r"\.raw\.gz .* do ([\d.]+) times the work.*Decompress", message)[1])
    assert factor == pytest.approx(sum(read) / 400_000, rel=0.15)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("files", "shuffle"), [(1, None), (1, {}), (100, {"window_bytes": 40_000})])
def test_small_data_and_many_parts_give_no_warning(tmp_path, read, files, shuffle):
    rows = rows_of(tmp_path, files)
    rows = rows if shuffle is None else rows.chunk_shuffle(**shuffle)
    assert len(list(rows.distribute_even(10, rank=1, world_size=8))) == 5
