"""`repr(pipe)` shows the stages as they are written. None of these paths exists, so nothing can be read."""

import pickle

import pytest
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp

CSV = "shard_files('absent/*.csv').batched_parse_csv()"
STORE = "open_store('absent.store')"


def double(item):
    return item


@pytest.mark.parametrize(
    "chain",
    [
        "shard_files(['absent/a.csv', 'absent/b.csv']).batched_parse(columns=['x'], delimiter=';')",
        "shard_files('absent').batched_parse_csv(types={'zip': str}, skip_rows=2, on_error='skip', origin=True)",
        "shard_files('absent').batched_parse_pickle(trust=True)",
        f"{CSV}.vectorized_map(encode_chars('sequence', 'ACGT', into='tokens'), drop=['sequence'])",
        f"{CSV}.vectorized_map(encode_chars('sequence', 'ACGT', dtype='uint8'))",
        f"{CSV}.vectorized_filter(double).chunk_shuffle(seed=3, window_bytes=4096).distribute_even(batch_size=8)",
        f"{CSV}.distribute_even(batch_size=8, pad_value=None, uneven='pad', rank=0, world_size=2)",
        f"{CSV}.bucket_by_length(['x'], num_buckets=4, max_tokens=512).distribute_even()",
        f"{CSV}.cache_chunks('absent.cache', version=2).chunk_shuffle(seed=0)",
        f"{CSV}.distribute_even(batch_size=8).map(double)",
        f"{CSV}.map(double).filter(double).distribute_even(batch_size=8)",
        f"mix([{CSV}, {STORE}], weights=[0.75, 0.25], epoch_rows=100).distribute_even(batch_size=8)",
    ],
)
def test_a_chain_reads_as_it_was_written(chain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pipe = eval(chain, {**vars(dp), "double": double})
    assert repr(pipe) == str(pipe) == repr(pickle.loads(pickle.dumps(pipe))) == chain
    assert not list(tmp_path.glob("absent*"))


def test_a_third_party_source_is_named_and_not_read():
    rows = iter([{"x": 1}])
    pipe = IterableWrapper(rows, deepcopy=False).vectorized_map(lambda chunk: {})
    assert repr(pipe) == "IterableWrapperIterDataPipe(...).vectorized_map(<lambda>)"
    assert list(rows) == [{"x": 1}]


def test_options_read_the_same_in_every_process():
    pipe = dp.shard_files("absent").batched_parse(tags={"a", "b"}, steps=[object(), double])
    assert repr(pipe) == "shard_files('absent').batched_parse(tags=<set>, steps=[<object>, double])"
