"""Every format keeps every promise."""

from dataclasses import replace
from functools import partial
from itertools import islice

import pytest

import datapipes as dp
from datapipes.formats.built_in import BUILT_IN
from tests.formats.cases import CASES, in_order, parsed, register_own, rows_of, written
from tests.formats.reading import COMPRESSORS
from tests.formats.registering import own_registry  # noqa: F401 (a fixture)
from tests.support import run

pytestmark = pytest.mark.filterwarnings("ignore:.*can only be read from their start", "ignore:Files such as")


@pytest.fixture(params=CASES)
def case(request, tiny_blocks):
    register_own()
    return CASES[request.param]


@pytest.fixture(params=[*CASES, "from_table", "from_dataset"])
def any_source(request, tiny_blocks):
    """Also the sources that have no files. They get the rows of JSON files."""
    register_own()
    return CASES.get(request.param) or replace(CASES["json"], format=request.param)


def loaders(case, folder, ranks, batch_size, workers=0):
    """They read in place. tests/copies takes every format through a copy."""
    rows = parsed(case, folder, cache_bytes=0).chunk_shuffle(seed=3, window_bytes=1000)
    pipes = [rows.distribute_even(batch_size, pad_value=None, rank=rank, world_size=ranks) for rank in range(ranks)]
    return [dp.Loader(pipe, workers, multiprocessing_context="fork") for pipe in pipes]


def test_every_built_in_format_has_a_case():
    assert {format.name for format in BUILT_IN} <= {case.format for case in CASES.values()}


def test_values_come_in_file_order_with_their_origin(case, tmp_path):
    expected = written(case, tmp_path)
    stage = getattr(dp.shard_files(tmp_path), f"batched_parse_{case.format}", partial(parsed, case, tmp_path))
    found = rows_of(stage(origin=True, **case.options).distribute_even(7, pad_value=None))
    assert [(row.pop("file"), row.pop("row")) for row in found] == [
        (str(tmp_path / f"part-{number}{case.suffix}"), row) for number, n in enumerate(case.counts) for row in range(n)
    ]
    assert found == expected


def test_ranks_are_even_and_each_row_comes_once(any_source, tmp_path):
    case = any_source
    expected = written(case, tmp_path)
    ranks = loaders(case, tmp_path, 3, 4)
    epochs = [[list(loader) for loader in ranks] for _ in range(2)]
    for epoch in epochs:
        assert {*map(len, epoch), *map(len, ranks)} == {-(-len(expected) // 12)}
        assert in_order(row for batches in epoch for row in rows_of(batches)) == in_order(expected)
    assert rows_of(epochs[0][0]) != rows_of(epochs[1][0])


def test_a_resume_on_another_topology_gives_the_rest_from_a_copy(any_source, tmp_path):
    case = any_source
    expected, found = written(case, tmp_path / "first"), []
    (tmp_path / "copy").mkdir()
    for path in (tmp_path / "first").iterdir():
        (tmp_path / "copy" / path.name).write_bytes(path.read_bytes())
    for loader in loaders(case, tmp_path / "first", 3, 4):
        with loader:
            found += rows_of(islice(loader, 2))
            state = loader.state_dict()
    for loader in loaders(case, tmp_path / "copy", 1, 5, workers=2):
        with loader:
            loader.load_state_dict(state)
            found += rows_of(loader)
    assert in_order(found) == in_order(expected)


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_compressed_files_give_the_same_rows_or_a_refusal_that_says_why(case, tmp_path_factory, compression):
    folder = tmp_path_factory.mktemp("data")
    expected = written(case, folder, compression)
    if case.streamable:
        assert in_order(row for loader in loaders(case, folder, 2, 9) for row in rows_of(loader)) == in_order(expected)
    else:
        with pytest.raises(dp.DataError, match=r"part-\d.*(compress|[Uu]npack)"):
            list(parsed(case, folder))


def test_a_cut_off_file_is_named_before_the_first_step(case, tmp_path):
    for compression in [""] * case.shows_a_cut + [*COMPRESSORS] * case.streamable:
        written(case, folder := tmp_path / f"data{compression}", compression)
        path = folder / f"part-2{case.suffix}{compression}"
        path.write_bytes(path.read_bytes()[: -30 if case.format == "image" else -3])
        with pytest.raises(dp.DataError, match="part-2"):
            len(parsed(case, folder).distribute_even(4))


def test_every_format_is_read_in_a_spawned_process(tmp_path):
    run("-m", "tests.formats.cases", tmp_path)
