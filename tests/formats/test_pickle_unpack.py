"""`batched_parse_pickle(unpack=True)`"""

import pickle
import sys
import threading
from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import datapipes as dp
from tests.formats.reading import columns_of, write
from tests.graphs import as_data, random_graphs, write_pickles

Pair = namedtuple("Pair", "size ids")


@dataclass
class Plain:
    size: float
    ids: object


@dataclass(slots=True)
class Slotted:
    size: float
    ids: object


def read(path, **options):
    return columns_of(dp.shard_files(path).batched_parse_pickle(trust=True, unpack=True, **options))


@pytest.mark.parametrize("kind", [Plain, Slotted, Pair, SimpleNamespace, dict])
@pytest.mark.parametrize("one_each", [False, True])
def test_each_attribute_becomes_a_column(tmp_path, kind, one_each):
    rows = [kind(size=number / 10, ids=np.arange(number)) for number in range(1, 4)]
    path = write(tmp_path / "a.pkl", b"".join(map(pickle.dumps, rows if one_each else [rows])))
    assert read(path) == {"size": [0.1, 0.2, 0.3], "ids": [[0], [0, 1], [0, 1, 2]]}


def test_an_attribute_that_a_graph_lacks_is_null_and_columns_picks(tmp_path):
    graphs = as_data([{"x": torch.ones(1), "y": 1}, {"x": torch.ones(2, requires_grad=True), "tag": "b"}])
    path = write(tmp_path / "a.pkl", pickle.dumps(graphs))
    assert read(path, columns=["x", "tag"]) == {"x": [[1], [1, 1]], "tag": [None, "b"]}


def test_pygs_own_index_type_is_read(tmp_path):
    pyg = pytest.importorskip("torch_geometric")
    graphs = as_data({"edge_index": pyg.EdgeIndex([[0] * n, [1] * n])} for n in (1, 2))
    assert read(write(tmp_path / "a.pkl", pickle.dumps(graphs))) == {"edge_index": [[[0], [1]], [[0, 0], [1, 1]]]}


def test_the_same_files_are_indexed_apart_with_and_without_it(tmp_path):
    path = write(tmp_path / "a.pkl", pickle.dumps([Plain(1, 2)]))
    assert list(next(iter(dp.shard_files(path).batched_parse_pickle(trust=True)))) == ["item"]
    assert read(path) == {"size": [1], "ids": [2]}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([Plain(1, 2), None], "it is None, which has no attributes"),
        ([Plain(1, 2), {"size": 1}], "its class is dict, .* those of Plain"),
    ],
)
def test_other_rows_are_refused(tmp_path, rows, message):
    with pytest.raises(
        dp.DataError, match=f"a.pkl, pickle 1: unpack=True fails at row 1: {message}.* leave out unpack="
    ):
        read(write(tmp_path / "a.pkl", pickle.dumps(rows)))


def test_a_heterogeneous_graph_has_columns_for_each_type(tmp_path):
    graph = pytest.importorskip("torch_geometric.data").HeteroData({"atom": {"x": torch.ones(2, 1)}})
    write(tmp_path / "a.pkl", pickle.dumps([graph]))
    (chunk,) = dp.shard_files(tmp_path).batched_parse_pickle(trust=True, unpack=True)
    assert list(chunk) == ["atom.x"] and chunk["atom.x"].tolist() == [[[1], [1]]]


def test_after_unpickling_no_python_runs_for_each_graph(tmp_path, monkeypatch):
    loaded, lines = {}, [0]

    def count(frame, event, _):
        lines[0] += "threading" not in frame.f_code.co_filename
        return count

    def lines_of_an_epoch(graphs):
        folder = write_pickles(tmp_path / str(graphs), as_data(random_graphs(graphs)), files=1)
        loaded["rows"] = pickle.loads((folder / "0.pkl").read_bytes())
        rows = dp.shard_files(folder).batched_parse_pickle(trust=True, unpack=True)
        rows = rows.vectorized_map(lambda chunk: {}).chunk_shuffle()  # so that neither epoch counts as tiny
        index = ["edge_index", "angle_index", "centre_index"]
        pipe = rows.distribute_even(graphs // 2, collate=dp.collate_graphs(index=index))
        len(pipe)
        lines[0], before = 0, sys.gettrace()
        threading.settrace(count)
        sys.settrace(count)
        try:
            assert sum(len(batch["id"]) for batch in pipe) == graphs
        finally:
            sys.settrace(before)
            threading.settrace(before)
        return lines[0]

    monkeypatch.setattr("datapipes.formats.base.BLOCK_BYTES", 1 << 30)
    monkeypatch.setattr("datapipes.formats.pickle._load", lambda stream, _: stream.read(1 << 24) and loaded["rows"])
    few, many = lines_of_an_epoch(100), lines_of_an_epoch(900)
    assert 1000 < many < few + 800


def test_tensors_that_numpy_cannot_hold_stay_objects(tmp_path):
    graphs = as_data([{"x": torch.ones(2), "adj": torch.eye(2).to_sparse(), "h": torch.ones(2).bfloat16()}])
    rows = dp.shard_files(write_pickles(tmp_path, graphs, 1)).batched_parse_pickle(trust=True, unpack=True)
    (batch,) = rows.distribute_even(1)
    assert batch["x"].tolist() == [[1, 1]] and batch["adj"][0].is_sparse and batch["h"][0].dtype == torch.bfloat16


def test_a_large_whole_number_beside_python_floats_is_not_rounded(tmp_path):
    graphs = as_data([{"y": 2**24 + 1}, {"y": 0.5}])
    assert read(write(tmp_path / "a.pkl", pickle.dumps(graphs))) == {"y": [2**24 + 1, 0.5]}
