"""Joined graphs, held against the real PyG."""

import json

import numpy as np
import pytest
import torch

import datapipes as dp
from tests.graphs import as_data, assert_like_pyg, assert_same, random_graphs, unpacked, write_pickles
from tests.loader.loaders import NEED_A_GROUP, WORKERS, open_loader

pytestmark = pytest.mark.filterwarnings("ignore:.*can only be read from their start", "error:Column")


def only_batch(graphs, **options):
    (batch,) = dp.from_table(graphs).distribute_even(len(graphs), collate=dp.collate_graphs(**options))
    return batch


def path(nodes, **more):
    return {"x": np.ones((nodes, 2)), "edge_index": np.array([range(nodes - 1), range(1, nodes)], np.int64), **more}


@pytest.mark.parametrize("batch_size", [1, 2, 16])
@pytest.mark.parametrize("source", ["objects", "dicts", "a file each", "store", "map"])
@pytest.mark.long_grid
def test_batches_equal_pygs(tmp_path, tiny_blocks, either_kernels, source, batch_size):
    records = random_graphs(40)
    graphs = as_data(records)
    if source == "map":  # whose few rows may all have one shape, or no edge
        columns = {name: [record[name] for record in records] for name in records[0]}
        rows = dp.from_table({"id": range(40)}).vectorized_map(
            lambda chunk: {name: [values[number] for number in chunk["id"]] for name, values in columns.items()}
        )
    else:
        rows = unpacked(tmp_path / "in", records if source == "dicts" else graphs, 40 if source == "a file each" else 3)
    rows = rows.cache_chunks(tmp_path / "store") if source == "store" else rows
    for order in (rows, rows.chunk_shuffle(1, window_bytes=9000)):
        assert_like_pyg(order.distribute_even(batch_size, collate=dp.collate_graphs()), graphs)


@pytest.mark.parametrize(("nodes", "edges"), [(1, 0), (2, 2), (5, 8)])
def test_graphs_that_all_have_one_shape_equal_pygs(tmp_path, nodes, edges):
    graphs = as_data(
        {
            "id": n,
            "x": torch.rand(nodes, 2),
            "edge_index": torch.randint(nodes, (2, edges)),
            "y": n / 7,
            "num_nodes": nodes,
        }
        for n in range(12)
    )
    rows = unpacked(tmp_path / "in", graphs)
    for source in (rows, rows.cache_chunks(tmp_path / "store")):
        assert_like_pyg(source.distribute_even(5, collate=dp.collate_graphs()), graphs)


def test_a_number_of_nodes_stands_for_their_features(tmp_path):
    graphs = as_data(
        {"id": n, "num_nodes": n + 2, "edge_index": torch.tensor([[0] * n, [1] * n]).long()} for n in range(9)
    )
    pipe = unpacked(tmp_path, graphs).batch_by_budget({"num_nodes": 20})
    assert_like_pyg(pipe.distribute_even(collate=dp.collate_graphs(nodes="num_nodes")), graphs)


@pytest.mark.parametrize("name", sorted(WORKERS.keys() - NEED_A_GROUP.keys()))
@pytest.mark.timeout(60)
@pytest.mark.long_grid
def test_a_pyg_batch_comes_through_every_loader_and_gives_its_graphs_back(tmp_path, name):
    graphs = as_data(random_graphs(60))
    from torch_geometric.data import Batch

    pipe = unpacked(tmp_path, graphs).chunk_shuffle().batch_by_budget({"x": 64, "edge_index": 100})
    pipe = pipe.distribute_even(collate=dp.collate_graphs(pyg=True)).map(lambda batch: batch)
    with open_loader(name, pipe) as loader:
        batches = list(loader)
    assert_like_pyg([batch.to_dict() for batch in batches], graphs)
    for batch in batches:
        theirs = Batch.from_data_list([graphs[number] for number in batch.id])
        assert type(batch) is type(theirs) and batch.num_graphs == theirs.num_graphs and batch.validate()
        assert batch.num_nodes <= 64 and batch.num_edges <= 100
        for one, other in zip(batch.to_data_list(), theirs.to_data_list(), strict=True):
            assert_same(one.to_dict(), other.to_dict())


@pytest.mark.parametrize("source", ["json", "python"])
def test_lists_of_lists_are_graphs_too(tmp_path, source):
    records = [{name: each[name] for name in ("id", "x", "edge_index")} for each in random_graphs(30)]
    graphs = as_data({**record, "x": record["x"].double()} for record in records)
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps(each, default=torch.Tensor.tolist) for each in records))
    lists = list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines()))
    rows = dp.shard_files(tmp_path).batched_parse_jsonl() if source == "json" else dp.from_table(lists)
    pipe = rows.chunk_shuffle().batch_by_budget({"edge_index": 50})
    batches = list(pipe.distribute_even(collate=dp.collate_graphs()))
    assert_like_pyg(batches, graphs)
    assert max(batch["edge_index"].shape[1] for batch in batches) <= 50


@pytest.mark.parametrize("nothing", [None, [], np.zeros(0), np.zeros((0, 2), np.int64), np.zeros((2, 0))], ids=repr)
@pytest.mark.parametrize("batch_size", [1, 3])
def test_no_edges_may_be_saved_in_any_way(nothing, batch_size):
    graphs = [
        path(1, edge_attr=None) | {"edge_index": nothing},
        path(3, edge_attr=np.ones((2, 4))),
        path(2, edge_attr=np.ones((1, 4))),
    ]
    batches = list(dp.from_table(graphs).distribute_even(batch_size, collate=dp.collate_graphs()))
    expected = [[[1, 2, 4], [2, 3, 5]]] if batch_size == 3 else [[[], []], [[0, 1], [1, 2]], [[0], [1]]]
    assert [batch["edge_index"].tolist() for batch in batches] == expected
    assert {(batch["edge_index"].dtype, batch["edge_attr"].shape[1]) for batch in batches} == {(torch.int64, 4)}


def test_a_narrow_index_is_widened_and_one_number_a_graph_is_shifted():
    graphs = [{"x": np.ones(200), "edge_index": np.array([[199], [0]], np.uint8), "root": 7}] * 2
    batch = only_batch(graphs, index=["edge_index", "root"])
    assert batch["edge_index"].tolist() == [[199, 399], [0, 200]] and batch["root"].tolist() == [7, 207]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("node", [3, -1])
@pytest.mark.timeout(60)
def test_an_index_outside_its_graph_names_the_file_and_the_row(tmp_path, workers, node):
    graphs = [path(3 + number % 4) for number in range(30)]
    graphs[24]["edge_index"][1, 0] = node  # which lies within the batch, though not within the graph
    pipe = unpacked(tmp_path, graphs).chunk_shuffle().distribute_even(8, collate=dp.collate_graphs())
    message = f"2.pkl, row 4: column 'edge_index' points to node {node}, but the graph has 3 nodes"
    with dp.Loader(pipe, workers) as loader, pytest.raises(dp.DataError, match=message):
        list(loader)


@pytest.mark.parametrize(
    ("graphs", "options", "message"),
    [
        ([path(4) | {"edge_index": path(n)["edge_index"].T} for n in (2, 4)], {}, "row 1: .*transpose it"),
        ([path(3) | {"edge_index": np.zeros((2, 2))}], {}, "an index needs arrays of whole numbers"),
        ([path(2, y=np.ones(1)), path(3, y=None), path(4, y=np.ones(1))], {}, "row 1: column 'y' has no value"),
        ([path(n, distances=np.ones((n, n))) for n in (2, 3)], {}, r"row 1: column 'distances' has the shape \[3, 3\]"),
        ([path(n, bonds=path(n)["edge_index"]) for n in (2, 3)], {}, "name it in index="),
        ([path(2, num_nodes=2), path(2, num_nodes=3)], {}, "row 1: num_nodes is 3, but column 'x' has 2"),
        ([path(2, size=2.5)], {"nodes": "size"}, "row 0: column 'size' has 2.5, which is no number of nodes"),
        ([path(2, name="CO")], {"nodes": "name"}, "holds text, but nodes= needs"),
        ([path(2)], {"nodes": "pos"}, "needs the column 'pos', but there are x, edge_index. Pass nodes="),
        ([path(2)], {"index": "bonds"}, "needs the column 'bonds', .* Correct index="),
        ([path(2, face=np.ones((3, 1), int))], {"index": "edge_index"}, "PyG shifts 'face' .* Add it there"),
        ([path(2, refractive_index=1.5)], {}, "'refractive_index' holds float64 .* give it a name"),
        ([path(2, sub_batch=np.zeros(2, int)), path(2)], {}, "row 1: column 'sub_batch' has no value"),
        ([path(2, edge_attr=np.ones(1)), path(2, face=np.ones((3, 0), int))], {}, "row 1: column 'edge_attr' has no"),
        ([path(2, index=70)], {}, "'index' points to node 70.* give it a name"),
        ([path(2, meta={"y": 1})], {}, "'meta' holds dicts, which PyG joins"),
        ([path(2, levels=[torch.ones(2), torch.ones(3)])], {}, "'levels' holds lists of tensors"),
        ([path(2, y=1.0), path(2, y=torch.ones(1))], {}, "'y' holds tensors that are .* beside other values"),
        ([path(2, y=np.ones(())), path(2, y=np.ones(1))], {}, "'y' holds arrays that differ in their number of axes"),
        ([path(4) | {"edge_index": path(4)["edge_index"].T}] * 2, {}, r"shape \[3, 2\]\. .*transpose it"),
        ([path(2, y=np.ones(1)), path(1, y=None), path(2, y=np.ones(1))], {}, "row 1: column 'y' has no value"),
        ([path(2, edge_attr=np.ones(1)), path(3, edge_attr=None)], {}, "row 1: column 'edge_attr' has no value"),
        ([path(1, num_nodes=np.array([50]))], {"nodes": "num_nodes"}, "one number for each graph"),
        ([path(2, ptr=1)], {}, "adds the column 'ptr'"),
    ],
)
def test_what_cannot_be_joined_is_refused_with_its_cure(graphs, options, message):
    with pytest.raises(ValueError, match=message):
        only_batch(graphs, **options)


def test_objects_that_are_not_unpacked_are_refused_with_the_cure(tmp_path):
    rows = dp.shard_files(write_pickles(tmp_path, as_data(random_graphs(5)))).batched_parse_pickle(trust=True)
    with pytest.raises(ValueError, match="Pass unpack=True"):
        list(rows.distribute_even(2, collate=dp.collate_graphs()))


def test_repeats_are_marked_by_graph():
    rows = dp.from_table([path(n) for n in (2, 3, 4)])
    (batch,) = rows.distribute_even(2, uneven="pad", collate=dp.collate_graphs(), rank=1, world_size=2)
    assert batch["row_mask"].tolist() == [True, False] and len(batch["ptr"]) == 3


def test_a_budget_that_took_another_axis_of_an_index_is_refused():
    pipe = dp.from_table([{"x": np.ones(3), "bonds": np.ones((2, 50), int)}] * 6).batch_by_budget({"bonds": 100})
    with pytest.raises(ValueError, match="formed by the first axis of 'bonds'"):
        list(pipe.distribute_even(collate=dp.collate_graphs(index="bonds")))


def test_a_graph_alone_in_its_file_may_lack_its_edges(tmp_path):
    graphs = as_data([{"x": torch.ones(1)}, {"x": torch.ones(2), "edge_index": torch.tensor([[0], [1]])}])
    (batch,) = unpacked(tmp_path, graphs, files=2).distribute_even(2, collate=dp.collate_graphs())
    assert batch["edge_index"].tolist() == [[1], [2]]


def test_a_wrong_number_of_nodes_of_one_type_is_named_by_its_column():
    graphs = dp.from_table({"user.x": [[1.0, 2.0]], "user.num_nodes": [5]})
    with pytest.raises(dp.DataError, match=r"user\.num_nodes is 5, but column 'user\.x' has 2 nodes"):
        list(graphs.distribute_even(1, collate=dp.collate_graphs()))
