"""`.pt` files, and graphs of every kind against PyG's own `Batch`."""

import re

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset

import datapipes as dp
from tests.formats.cases import rows_of


def saved(folder, value, **options):
    torch.save(value, folder / "data.pt")
    return dp.shard_files(folder).batched_parse_torch(**options)


X = torch.arange(12.0).reshape(6, 2)
Y = torch.arange(6)


@pytest.mark.parametrize(
    ("value", "names"),
    [
        ({"x": X, "y": Y}, ["x", "y"]),
        ((X, Y), ["item_0", "item_1"]),
        ([X, Y], ["item_0", "item_1"]),
        ([{"x": x, "y": int(y)} for x, y in zip(X, Y, strict=True)], ["x", "y"]),
        (list(zip(X, Y, strict=True)), ["item_0", "item_1"]),
        (X, ["item"]),
        (list(X), ["item"]),
    ],
)
def test_tensors_and_records_are_rows(tmp_path, value, names):
    (batch,) = saved(tmp_path, value).distribute_even(6)
    assert list(batch) == names and all(map(torch.equal, batch.values(), (X, Y)))


def test_a_file_may_be_one_row(tmp_path):
    value = {"embedding": X, "label": "a"}
    with pytest.raises(dp.DataError, match='each="row"'):
        list(saved(tmp_path, value))
    assert rows_of(saved(tmp_path, value, each="row").distribute_even(1)) == [{"embedding": X.tolist(), "label": "a"}]


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        ({"x": X, "epoch": 3}, {}, "data.pt, key 'epoch': a dict of columns .* If each file is one row"),
        ({"a": {"x": 1}, "b": {"x": 2}}, {}, "data.pt: a dict of columns .* If each file is one row"),
        ({"train": X, "test": X}, {}, "data.pt: train, test may be the splits .* If each file is one row"),
        ({"P101": Y, "P102": Y}, {}, "data.pt: P101, P102 are alike.* If each file is one row"),
        ((X, 3), {}, "data.pt: a tuple .* If each file is one row"),
        (3, {"each": "table"}, "data.pt: expected rows, .* If each file is one row"),
        ([Data(x=X), HeteroData()], {}, "data.pt, row 1: its class is HeteroData, .* those of Data"),
        ([(1, 2), (1, 2, 3)], {}, "data.pt, row 1: it has 3 .* Give all rows equally many"),
        ([{"x": X.bfloat16()}], {}, "data.pt: Column 'x': found bfloat16"),
        ({"x": X.bfloat16()}, {"each": "row"}, "data.pt: Column 'x': found bfloat16"),
    ],
)
def test_a_refusal_names_the_file_and_a_cure_that_fits_it(tmp_path, value, options, message):
    with pytest.raises(dp.DataError, match=message) as caught:
        list(saved(tmp_path, value, **options))
    assert not re.search("pickle|unpack|damaged", str(caught.value).replace(str(tmp_path), ""))


def test_several_short_dicts_are_called_files(tmp_path):
    torch.save({"x": X}, tmp_path / "more.pt")
    with pytest.raises(dp.DataError, match=r"data.pt: 2 files, .* If each file is one row"):
        list(saved(tmp_path, {"x": X}))


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_a_protocol_that_torch_cannot_load_safely_asks_for_trust(tmp_path):
    torch.save({"y": Y}, tmp_path / "data.pt", pickle_protocol=4)
    with pytest.raises(dp.DataError, match=r"data.pt: .*pickle_protocol.*trust=True"):
        list(dp.shard_files(tmp_path).batched_parse_torch())
    (batch,) = dp.shard_files(tmp_path).batched_parse_torch(trust=True).distribute_even(6)
    assert batch["y"].equal(Y)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_code_runs_only_with_trust(tmp_path):
    with pytest.raises(dp.DataError, match=r"data.pt: .*trust=True"):
        list(saved(tmp_path, [Trap(tmp_path / "ran")]))
    assert not (tmp_path / "ran").exists()
    with pytest.raises(dp.DataError, match=r"data.pt: it holds a numpy.*trust=True"):
        list(saved(tmp_path, {"x": np.arange(3)}))
    assert rows_of(saved(tmp_path, {"x": np.arange(2)}, trust=True).distribute_even(2)) == [{"x": 0}, {"x": 1}]


class Pair(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return {"edge_index_s": len(self.x_s), "edge_index_t": len(self.x_t)}.get(key, 0)


class Bipartite(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return torch.tensor([[len(self.x_s)], [len(self.x_t)]]) if key == "edge_index" else 0


def edges(rng, sources, targets):
    count = rng.integers(6)
    return torch.tensor(np.stack([rng.integers(sources, size=count), rng.integers(targets, size=count)]))


def plain(rng, s, t):
    index = edges(rng, s, s)
    return Data(torch.rand(s, 3), index, torch.rand(index.shape[1], 2), torch.rand(1, 4), name=f"m{t}", level=int(t))


def featureless(rng, s, t):
    return Data(edge_index=edges(rng, s, s), num_nodes=int(s))


def pair(rng, s, t):
    return Pair(
        x_s=torch.rand(s, 2), edge_index_s=edges(rng, s, s), x_t=torch.rand(t, 3), edge_index_t=edges(rng, t, t)
    )


def bipartite(rng, s, t):
    return Bipartite(x_s=torch.rand(s, 2), x_t=torch.rand(t, 3), edge_index=edges(rng, s, t), y=torch.rand(1))


def hetero(rng, s, t):
    graph = HeteroData()
    graph.y = torch.rand(1)
    graph["paper"].x = torch.rand(s, 2)
    graph["paper"].n_index = torch.arange(s)  # only an edge's index is shifted
    graph["author"].num_nodes = int(t)
    graph["author"].age = torch.rand(t)
    graph["author", "writes", "paper"].edge_index = index = edges(rng, t, s)
    graph["author", "writes", "paper"].edge_attr = torch.rand(index.shape[1], 3)
    graph["paper", "cites", "paper"].edge_index = edges(rng, s, s)
    return graph


KINDS = {
    plain: None,
    featureless: None,
    pair: {"edge_index_s": "x_s", "edge_index_t": "x_t"},
    bipartite: {"edge_index": ("x_s", "x_t")},
    hetero: None,
}


def graphs_of(kind, count=23):
    rng = np.random.default_rng(0)
    return [kind(rng, *rng.integers(1, 7, 2)) for _ in range(count)]


def flat(graph):
    stores = graph.stores
    values = {(getattr(store, "_key", None), name): value for store in stores for name, value in store.items()}
    return {key: (value.dtype, value.tolist()) if torch.is_tensor(value) else value for key, value in values.items()}


@pytest.mark.filterwarnings("ignore:Unable to accurately infer")
@pytest.mark.parametrize("source", ["collated", "list", "dataset", "store"])
@pytest.mark.parametrize("kind", KINDS)
def test_batches_equal_those_of_pyg(tmp_path, kind, source):
    graphs = graphs_of(kind)
    index = KINDS[kind]
    rows = dp.from_dataset(graphs)
    if source == "collated":
        InMemoryDataset.save(graphs, str(tmp_path / "data.pt"))
        torch.save("None", tmp_path / "pre_filter.pt")
        rows = dp.shard_files(tmp_path).batched_parse(trust=bool(index))
    elif source == "list":
        rows = saved(tmp_path, graphs, trust=bool(index))
    elif source == "store":
        dp.write_store(rows, tmp_path / "store")
        rows = dp.open_store(tmp_path / "store")
    batches = list(rows.distribute_even(5, collate=dp.collate_graphs(index=index, pyg=True)))
    assert len(batches) == 5
    for number, batch in enumerate(batches):
        expected = Batch.from_data_list(graphs[5 * number : 5 * number + 5], follow_batch=index and ["x_s", "x_t"])
        if kind is bipartite:  # PyG makes these up from the highest node number
            del expected.batch, expected.ptr
        assert flat(batch) == flat(expected) and isinstance(batch, HeteroData) == (kind is hetero)
        assert list(map(flat, batch.to_data_list())) == list(map(flat, expected.to_data_list()))


def test_a_type_that_a_graph_lacks_has_no_nodes():
    whole, lacking = graphs_of(hetero, 2)
    del lacking["author"], lacking["author", "writes", "paper"]
    (batch,) = dp.from_dataset([lacking, whole]).distribute_even(2, collate=dp.collate_graphs())
    assert batch["author.ptr"].tolist() == [0, 0, whole["author"].num_nodes]
    shifted = whole["writes"].edge_index + torch.tensor([[0], [len(lacking["paper"].x)]])
    assert batch["author__writes__paper.edge_index"].equal(shifted)


def test_pairs_need_their_nodes_named_and_each_side_is_checked():
    with pytest.raises(ValueError, match="say which nodes each index counts"):
        list(dp.from_dataset(graphs_of(pair)).distribute_even(4, collate=dp.collate_graphs()))
    rows = dp.from_table({"a": [[1.0] * 3, [1.0] * 3], "b": [[1.0] * 3, [1.0]], "links": [[[2], [2]], [[2], [1]]]})
    with pytest.raises(dp.DataError, match="row 1: column 'links' points to node 1, but the graph has 1 nodes"):
        list(rows.distribute_even(2, collate=dp.collate_graphs(index={"links": ("a", "b")})))


def test_a_collated_graph_that_is_alone_or_nested_is_taken_apart_by_pyg(tmp_path):
    graphs = [Data(x=torch.rand(2, 2), extra={"a": torch.tensor([number])}) for number in range(3)]
    for count in (1, 3):
        InMemoryDataset.save(graphs[:count], str(tmp_path / f"{count}.pt"))
        (chunk,) = dp.shard_files(tmp_path / f"{count}.pt").batched_parse_torch()
        assert [extra["a"].item() for extra in chunk["extra"]] == list(range(count))


def test_a_short_list_of_unlike_matrices_is_refused_and_a_tensor_data_set_gives_its_columns(tmp_path):
    columns = [torch.rand(50, 8), torch.rand(50, 1)]
    torch.save(columns, tmp_path / "a.pt")
    with pytest.raises(dp.DataError, match=r"a\.pt.*\[50, 8\], \[50, 1\] may be columns or rows"):
        dp.shard_files(tmp_path / "a.pt").batched_parse().count_rows()
    torch.save(torch.utils.data.TensorDataset(*columns), tmp_path / "b.pt")
    (batch,) = dp.shard_files(tmp_path / "b.pt").batched_parse_torch(trust=True).distribute_even(50)
    assert batch["item_0"].equal(columns[0]) and batch["item_1"].equal(columns[1])
