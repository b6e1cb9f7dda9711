"""Our stages among torch's own."""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from torch.utils.data.datapipes.iter import FileLister, FileOpener, IterableWrapper

import datapipes as dp
from tests.pipes.ranks import all_ids, assert_even, play
from tests.support import ALPHABET, sequence_of, write_shards

pytestmark = pytest.mark.usefixtures("tiny_blocks")


def single_rows(count):
    return IterableWrapper([{"id": row, "sequence": sequence_of(row)} for row in range(count)], deepcopy=False)


def chunks(edges):
    spans = map(range, edges, edges[1:])
    return IterableWrapper([dp.Chunk({"id": ids, "sequence": list(map(sequence_of, ids))}) for ids in spans])


def unchanged(item):
    return item


SOURCES = {
    "rows": lambda folder: single_rows(97),
    "chunks": lambda folder: chunks([0, 1, 1, 60, 97]),
    "rows and chunks": lambda folder: chunks([40, 97]).concat(single_rows(40)),
    "shuffle": lambda folder: single_rows(97).shuffle(buffer_size=30),
    "chunk_shuffle": lambda folder: chunks([0, 20, 50, 97]).chunk_shuffle(window_bytes=1000),
    "listed": lambda folder: FileLister(folder).shard_files().batched_parse_csv(),
    "paths": lambda folder: FileLister(folder).batched_parse_csv(),
    "opened": lambda folder: FileOpener(FileLister(folder).shuffle(), "b").batched_parse_csv(),
    "opened as text": lambda folder: FileOpener(FileLister(folder)).batched_parse_csv(),
}


@pytest.mark.parametrize("uneven", ["exact", "drop", "pad"])
@pytest.mark.parametrize("source", SOURCES)
def test_ranks_are_even_after_any_pipe(tmp_path, source, uneven):
    write_shards(tmp_path, [60, 0, 7, 30])
    pipe = SOURCES[source](str(tmp_path)).vectorized_map(dp.encode_chars("sequence", ALPHABET))
    ranks = play(pipe, 3, 8, uneven=uneven)
    assert_even(ranks, 97, 8, uneven)
    for batch in (batch for batches in ranks for batch in batches):
        texts = ["".join(ALPHABET[token - 1] for token in row if token) for row in batch["sequence"].tolist()]
        assert texts == list(map(sequence_of, batch["id"].tolist()))


@pytest.mark.parametrize("uneven", ["exact", "drop", "pad"])
def test_a_stream_may_end_anywhere_in_a_step(uneven):
    for count in [*range(1, 28), 1025]:
        if uneven == "exact" and count < 3:
            with pytest.raises(ValueError, match=r'uneven="drop".*uneven="pad"'):
                play(single_rows(count), 3, 3)
        elif uneven == "drop" and count < 9:
            with pytest.raises(ValueError, match="leaves no step"):
                play(single_rows(count), 3, 3, uneven=uneven)
        else:
            assert_even(play(single_rows(count), 3, 3, uneven=uneven), count, 3, uneven)


@pytest.mark.parametrize("source", ["shuffle", "chunk_shuffle"])
def test_ranks_that_build_their_own_pipes_agree_on_a_new_order_each_epoch(source):
    sinks = [SOURCES[source](None).distribute_even(8, rank=rank, world_size=2) for rank in range(2)]
    first, second = all_ids(sinks), all_ids(sinks)
    assert sorted(first) == sorted(second) == list(range(97))
    assert first != second == all_ids(play(SOURCES[source](None), 2, 8, epoch=1))


def test_a_stage_that_hides_the_index_is_named_once(tmp_path):
    sink = dp.shard_files(write_shards(tmp_path, [30])).batched_parse_csv().map(unchanged).distribute_even(8)
    with pytest.warns(UserWarning, match="stage map hides the index") as caught:
        assert all_ids([sink]) == all_ids([sink]) == list(range(30))
    assert len(caught) == 1
    with pytest.raises(TypeError, match="no len"):
        len(sink)


def test_a_lister_before_and_a_map_after_keep_the_index(tmp_path):
    write_shards(tmp_path, [20, 10])
    pipe = FileLister(str(tmp_path)).shard_files().batched_parse_csv().distribute_even(8).map(unchanged)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert (len(pipe), all_ids([pipe])) == (4, list(range(30)))


def test_values_that_are_not_dicts_arrive_as_item():
    assert [batch["item"].tolist() for batch in IterableWrapper(range(3)).distribute_even(2)] == [[0, 1], [2]]


def test_sharding_twice_and_an_empty_stream_are_refused():
    with pytest.raises(ValueError, match=r"sharding_filter.*remove it"):
        play(single_rows(9).sharding_filter(), 1, 2)
    with pytest.raises(dp.DataError, match="no rows at all"):
        play(single_rows(0), 1, 2)


class SlowToWalk:
    """A function that lets other threads run while torch pickles it, which is how it finds a stage's inputs."""

    def __call__(self, batch):
        return batch["id"].tolist()

    def __getstate__(self):
        time.sleep(0.002)
        return {}


def test_several_threads_may_each_run_a_pipe_with_a_map_after_the_sink():
    def batches(_):
        return list(dp.Loader(dp.from_table({"id": [0, 1, 2]}).distribute_even(2).map(SlowToWalk())))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(batches, range(16))) == [[[0, 1], [2]]] * 16
