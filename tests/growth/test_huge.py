"""A huge source has larger blocks, so that a process starts quickly. Here a few hundred bytes count as huge."""

from itertools import islice

import pytest

import datapipes as dp
from datapipes.cli.main import main
from datapipes.formats.csv import CsvFormat
from datapipes.index import merging
from tests.formats.cases import CASES, in_order, parsed, register_own, rows_of, written
from tests.formats.registering import own_registry  # noqa: F401 (a fixture)
from tests.growth.corpus import column

pytestmark = pytest.mark.filterwarnings("ignore:.*can only be read from their start", "ignore:Files such as")


@pytest.fixture
def few_blocks(tiny_blocks, monkeypatch):
    monkeypatch.setattr(merging, "MOST_BLOCKS", 3)


def blocks_of(pipe):
    return pipe._source.index().blocks.shape[1]


@pytest.mark.usefixtures("few_blocks")
@pytest.mark.parametrize("name", CASES)
def test_every_format_gives_each_row_once_through_a_resume(name, tmp_path):
    register_own()
    expected = written(CASES[name], tmp_path)
    rows = parsed(CASES[name], tmp_path, cache_bytes=0).chunk_shuffle(window_bytes=1000)
    first, second = (dp.Loader(rows.distribute_even(size, pad_value=None)) for size in (4, 7))
    found = rows_of(islice(first, 3))
    second.load_state_dict(first.state_dict())
    assert in_order(found + rows_of(second)) == in_order(expected)


@pytest.mark.usefixtures("few_blocks")
def test_a_portable_index_serves_only_the_size_that_it_was_made_for(corpus, tmp_path, monkeypatch):
    corpus.add_many("abcd", 200)
    assert not main(["index", str(corpus.folder), "--output", str(tmp_path / "index")])
    assert blocks_of(corpus.rows()) <= 4 + 3
    monkeypatch.setenv("DATAPIPES_CACHE", str(tmp_path / "empty"))
    with monkeypatch.context() as unread:
        unread.delattr(CsvFormat, "scan_rows")
        assert column(dp.shard_files(corpus.folder, index=tmp_path / "index").batched_parse()) == corpus.ids()
    with pytest.warns(UserWarning, match="a source of another size"):
        blocks = blocks_of(dp.shard_files(corpus.folder / "a.csv", index=tmp_path / "index").batched_parse())
    assert blocks == blocks_of(dp.shard_files(corpus.folder / "a.csv").batched_parse()) > 1
