"""Rows in memory are a source like any other."""

import copy
import datetime
import pickle
import sys
import threading
import tracemalloc
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import datapipes as dp
from tests.formats.reading import columns_of, write
from tests.formats.test_arrow import unusual_types, usual_types
from tests.loader.loaders import WORKERS, available, flat, open_loader
from tests.pipes.ranks import all_ids, assert_even, play
from tests.support import ids_of, run, sequence_of, torchrun

RECORDS = [{"id": n, "sequence": sequence_of(n), "tokens": list(range(n % 5))} for n in range(100)]
COLUMNS = {name: [row[name] for row in RECORDS] for name in RECORDS[0]}
FORMS = {
    "records": lambda: copy.deepcopy(RECORDS),
    "lists": lambda: copy.deepcopy(COLUMNS),
    "arrays": lambda: (
        {"id": torch.arange(100), "sequence": np.array(COLUMNS["sequence"])} | {"tokens": pa.array(COLUMNS["tokens"])}
    ),
    "frame": lambda: pd.DataFrame(RECORDS).set_index("id"),
    "table": lambda: pa.concat_tables([pa.Table.from_pylist(RECORDS[:30]), pa.Table.from_pylist(RECORDS[30:])]),
    "batch": lambda: pa.RecordBatch.from_pylist(RECORDS[:7] + RECORDS)[7:],
}


@dataclass
class Graph:
    edges: object
    tags: object = None


def contents(data):
    """What a saved state holds of the data."""
    with dp.Loader(dp.from_table(data).distribute_even(1, pad_value=None)) as loader:
        return loader.state_dict()["data"]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_rows_on_even_ranks_and_writes_no_file(form, tiny_blocks, own_cache):
    pipe = dp.from_table(FORMS[form]())
    assert columns_of(pipe) == COLUMNS and repr(pipe) == "from_table(<100 rows of id, sequence, tokens>)"
    assert pipe.rows_at([99, 3])["sequence"].tolist() == [sequence_of(99), sequence_of(3)]
    ranks = play(pipe.chunk_shuffle(window_bytes=1000), 3, 4)
    assert_even(ranks, 100, 4)
    assert all_ids(ranks) != COLUMNS["id"] and len(pipe.distribute_even(8)) == 13
    assert contents(FORMS[form]()) == contents(RECORDS) and not list(own_cache.iterdir())


@pytest.mark.parametrize("table", [usual_types(), unusual_types()], ids=["usual", "unusual"])
def test_arrows_types_keep_their_values_and_count_by_them(table, tiny_blocks):
    assert columns_of(dp.from_table(table)) == table.to_pydict()
    for name in set(table.column_names) - {"nothing"}:
        one = table.select([name])
        assert contents(pa.concat_tables([one[:33], one[33:]])) == contents(one), name
        assert contents(pa.concat_tables([one[11:], one[:11]])) != contents(one), name


def test_numbers_keep_their_type_and_shape():
    images = np.arange(24, dtype=np.uint8).reshape(4, 3, 2).transpose(0, 2, 1)
    data = {"image": images, "rows": list(images), "half": torch.ones(4, dtype=torch.float16), "maybe": [1, None, 2, 3]}
    batch = next(iter(dp.from_table(data).distribute_even(4)))
    assert [each.dtype for each in batch.values()] == [torch.uint8, torch.uint8, torch.float16, torch.float64]
    assert batch["image"].tolist() == batch["rows"].tolist() == images.tolist()
    assert columns_of(dp.from_table([{"a": "x"}, {"b": "y"}])) == {"a": ["x", None], "b": [None, "y"]}


def test_a_dataset_gives_its_selected_rows_and_columns(tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    data = datasets.Dataset.from_list(RECORDS).shuffle(seed=0).select(range(40))
    assert columns_of(dp.from_table(data)) == data.to_dict()
    assert columns_of(dp.from_table(data.with_format("torch", ["id"]))) == {"id": data.to_dict()["id"]}
    with pytest.raises(TypeError, match="splits train, test"):
        dp.from_table(data.train_test_split(0.5))
    with pytest.raises(TypeError, match="vectorized_map"):
        dp.from_table(data.with_transform(dict))
    data.save_to_disk(tmp_path / "saved")
    monkeypatch.setattr("datapipes.formats.memory.convert._MOST_MAPPED_BYTES", 100)
    with pytest.raises(ValueError, match="batched_parse_arrow"):
        dp.from_table(datasets.load_from_disk(tmp_path / "saved"))


def test_neither_the_user_nor_a_map_changes_the_rows():
    numbers, tensor, graphs = np.arange(4), torch.arange(4), [Graph(torch.zeros(2), ["a"]) for _ in range(4)]
    pipe = dp.from_table({"a": numbers, "b": tensor, "c": pa.array(numbers), "graph": graphs})
    numbers[:], tensor[:], graphs[0].edges[:], graphs[1].tags[0] = 9, 9, 9, "changed"

    def change(chunk):
        chunk["a"][:] += 1
        for graph in chunk["graph"]:
            graph.edges += 1
            graph.tags.append("b")
        return {}

    for _ in range(2):
        (batch,) = pipe.vectorized_map(change).distribute_even(4)
        assert (batch["a"] - 1).tolist() == batch["b"].tolist() == batch["c"].tolist() == [0, 1, 2, 3]
        assert [(graph.edges.tolist(), graph.tags) for graph in batch["graph"]] == [([1, 1], ["a", "b"])] * 4


def test_what_rows_share_is_kept_once():
    features, edges = torch.arange(200_000.0).reshape(200, 1000), np.zeros(100_000)
    pipe = dp.from_table({"graph": [Graph(edges, row) for row in features]})
    assert len(pickle.dumps(pipe)) < 2 * (features.nbytes + edges.nbytes)
    assert torch.equal(pipe.rows_at([150])["graph"][0].tags, features[150])


def test_objects_count_by_their_values():
    def cycle(tag):
        graph = Graph([], tag)
        graph.edges.append(graph)
        return graph

    makers = [
        lambda n: {"role": "user", "n": [n]},
        lambda n: Graph(torch.tensor([0, n]), "a"),
        lambda n: Graph(np.array([0, n]), "a"),
        lambda n: Graph(torch.tensor([[0, n]]).to_sparse()),
        lambda n: {"a", n},
        lambda n: datetime.date(2020, 1, n),
        cycle,
    ]
    found = [[contents({"x": [make(1), make(n)]}) for n in (2, 2, 3)] for make in makers]
    assert all(same == again for same, again, _ in found) and len(set(flat(found))) == 2 * len(makers)
    word = "word"
    assert contents([{"x": {"a": word, "b": word}}]) == contents([{"x": {"a": word, "b": "".join(word)}}])


def test_filters_buckets_and_a_mix_take_a_table(tiny_blocks):
    first, second = dp.from_table(RECORDS[:60]), dp.from_table(pd.DataFrame(RECORDS[60:]))
    rows = dp.mix([first, second]).vectorized_filter(lambda chunk: chunk["id"] % 3 > 0).chunk_shuffle()
    ranks = play(rows.bucket_by_length("sequence", num_buckets=2, batch_size=4), 2, None)
    assert sorted(all_ids(ranks)) == [n for n in range(100) if n % 3] and len(ranks[0]) == len(ranks[1])


def test_surveys_and_caches_follow_the_values(tmp_path):
    def odd(ids):
        return dp.from_table({"id": ids}).vectorized_filter(lambda chunk: chunk["id"] % 2 == 1)

    assert [odd(ids).count_rows() for ids in ([1, 2, 4], [1, 3, 4])] == [1, 2]
    assert columns_of(odd([1, 2, 4]).cache_chunks(tmp_path / "cache")) == {"id": [1]}
    written = {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").iterdir()}
    assert columns_of(odd([1, 2, 4]).cache_chunks(tmp_path / "cache")) == {"id": [1]}
    assert written == {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").iterdir()}
    with pytest.warns(UserWarning, match="written again"):
        assert columns_of(odd([1, 3, 4]).cache_chunks(tmp_path / "cache")) == {"id": [1, 3]}
    dp.write_store(dp.from_table(RECORDS), tmp_path / "store")
    assert columns_of(dp.open_store(tmp_path / "store")) == COLUMNS


def test_a_resume_gives_the_rest_on_another_topology_and_refuses_other_rows(tiny_blocks):
    def loader(data, workers=0, **ranks):
        pipe = dp.from_table(data).chunk_shuffle(window_bytes=1000).distribute_even(4, **ranks)
        return dp.Loader(pipe, workers, multiprocessing_context="fork")

    found = []
    for rank in range(3):
        with loader(RECORDS, rank=rank, world_size=3) as first:
            found += ids_of(islice(first, 2))
            state = first.state_dict()
    with loader(COLUMNS, 2) as second:
        second.load_state_dict(state)
        assert sorted(flat(found + ids_of(second))) == COLUMNS["id"]
    changed = [{**row, "sequence": row["sequence"].lower()} if row["id"] == 50 else row for row in RECORDS]
    with loader(changed) as third, pytest.raises(dp.DataError, match="contents"):
        third.load_state_dict(state)
        next(iter(third))


@pytest.mark.parametrize("name", [name for name in WORKERS if available(name) and "distributed" not in name])
def test_every_loader_gives_each_row_once(name):
    pipe = dp.from_table([{"id": n, "graph": Graph(n)} for n in range(50)]).chunk_shuffle().distribute_even(8)
    with open_loader(name, pipe) as loader:
        found = [(int(n), graph) for batch in loader for n, graph in zip(batch["id"], batch["graph"], strict=True)]
    assert sorted(found) == [(n, Graph(n)) for n in range(50)]


def test_copies_of_a_pipe_share_its_rows_and_do_no_work_for_each():
    pipe = dp.from_table({"x": np.zeros((20_000, 50)), "meta": [{"n": n} for n in range(20_000)]}).distribute_even(8)
    pickle.dumps(pipe)
    calls = []
    tracemalloc.start()
    sys.setprofile(lambda *_: calls.append(None))
    copies = [pickle.loads(pickle.dumps(pipe)) for _ in range(2)]
    sys.setprofile(None)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1e6 and len(calls) < 5000 and next(iter(copies[1]))["meta"][7] == {"n": 7}


SCRIPT = """
import os, sys, torch, datapipes as dp
from tests.warm import warm_spawn

def table(last=0):
    class Local:
        def __init__(self, n):
            self.words, self.tensor = {f"word {k}" for k in range(n)}, torch.arange(n)
    return dp.from_table([{"id": n, "object": Local(n)} for n in [*range(1, 20), last]]).distribute_even(4)

if __name__ == "__main__" and "RANK" not in os.environ:
    with warm_spawn(), dp.Loader(table(), 1, multiprocessing_context="spawn") as loader:
        assert [len(each.words) for batch in loader for each in batch["object"]] == [*range(1, 20), 0]
elif __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    assert len(list(dp.Loader(table()))) == 3
    try:
        list(dp.Loader(table(torch.distributed.get_rank())))
    except ValueError as error:
        print(error)
"""


def test_spawned_workers_get_objects_of_any_class(tmp_path):
    run(write(tmp_path / "script.py", SCRIPT))


def test_ranks_agree_on_equal_rows_and_refuse_others(tmp_path):
    """One rank is a new interpreter, whose sets have another order."""
    output = torchrun(2, write(tmp_path / "script.py", SCRIPT), env={"FRESH_RANK": "1"}).stdout
    assert output.count("The ranks disagree: contents") == 2


@pytest.mark.parametrize(
    ("data", "error", "words"),
    [
        ("train.csv", TypeError, "shard_files"),
        (["a.csv", "b.csv"], TypeError, '{"item": rows}.*shard_files'),
        ([(1, "a"), (2, "b")], TypeError, r"row 0 is \(1, 'a'\). Name the fields"),
        ([{"a": 1}, None], TypeError, "row 1 is None"),
        (np.zeros((3, 2)), TypeError, "Name the column"),
        (pd.Series([1, 2]), TypeError, "Name the column"),
        ([{"a": "half \ud83d"}], dp.DataError, "half .* is not valid Unicode"),
        (iter(RECORDS), TypeError, r"list\(data\)"),
        ({"a": [1, 2], "b": [1]}, dp.DataError, "a has 2 rows, b has 1 rows"),
        ({"a": "xy", "b": [1, 2]}, dp.DataError, "a is one str"),
        ({"a": pd.Series([1, 2]), "b": pd.Series([1, 2], [1, 0])}, dp.DataError, "different indexes"),
        (pa.table([[1], [2]], ["a", "a"]), dp.DataError, "repeated"),
        (pa.table({"a": [2**60, None]}), dp.DataError, "'a'.*Fill the missing"),
        ({"a": [{}, {"lock": threading.Lock()}]}, dp.DataError, "row 1 of column 'a' cannot be pickled"),
        *[(empty, dp.DataError, "is empty") for empty in ([], {}, [{}], {"a": []}, pd.DataFrame({"a": []}))],
        (pa.table({"a": [1]})[:0], dp.DataError, "is empty"),
    ],
)
def test_wrong_input_is_told_what_to_do(data, error, words):
    with pytest.raises(error, match=words):
        dp.from_table(data)
