"""Whatever its attributes and its class, a graph is joined as `Batch.from_data_list` joins it, or refused."""

import random

import pytest
import torch
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from tests.graphs import assert_like_pyg, assert_same, unpacked, write_pickles

pyg = pytest.importorskip("torch_geometric.data")
pytestmark = pytest.mark.filterwarnings("ignore:.*(can only be read from their start|hides the index)")


class Harmless(pyg.Data):
    def __inc__(self, key, value, *args, **kwargs):
        return 1000 if key == "absent" else super().__inc__(key, value, *args, **kwargs)


class Renamed(pyg.Data):
    """`rings` are node numbers, and `class_index` is not."""

    def __inc__(self, key, value, *args, **kwargs):
        return {"rings": self.num_nodes, "class_index": 0}.get(key, super().__inc__(key, value, *args, **kwargs))

    def __cat_dim__(self, key, value, *args, **kwargs):
        return 1 if key == "rings" else super().__cat_dim__(key, value, *args, **kwargs)


class Pair(pyg.Data):
    def __inc__(self, key, value, *args, **kwargs):
        return len(self.x_t) if key == "other_index" else super().__inc__(key, value, *args, **kwargs)


class Stacked(pyg.Data):
    def __cat_dim__(self, key, value, *args, **kwargs):
        return None if key == "x_t" else super().__cat_dim__(key, value, *args, **kwargs)


class Counted(pyg.Data):
    @property
    def num_nodes(self):
        return len(self.x) + len(self.x_t)


# Each attribute of a graph, from its number of nodes and some other size.
ATTRIBUTES = {
    "edge_index": lambda nodes, size: torch.randint(nodes, (2, size)),
    "face": lambda nodes, size: torch.randint(nodes, (3, size)),
    "index_of_ring": lambda nodes, size: torch.randint(nodes, (2, 2, size), dtype=torch.int32),
    "root_index": lambda nodes, size: size % nodes,
    "leaf_index": lambda nodes, size: torch.tensor(size % nodes),
    "class_index": lambda nodes, size: torch.randint(nodes, (1,)),
    "index_name": lambda nodes, size: f"name {size}",
    "faces": lambda nodes, size: torch.randint(nodes, (size, 3)),
    "rings": lambda nodes, size: torch.randint(nodes, (3, 2)),
    "cluster_batch": lambda nodes, size: torch.randint(size + 1, (nodes,)),
    "batch_pairs": lambda nodes, size: torch.randint(9, (size + 1, 2)),
    "batch_index": lambda nodes, size: torch.randint(9, (2, size + 1)),
    "batch_id": lambda nodes, size: size,
    "one_batch": lambda nodes, size: torch.tensor(size),
    "num_nodes": lambda nodes, size: nodes,
    "y": lambda nodes, size: size / 7,
    "mask": lambda nodes, size: torch.rand(nodes) < 0.5,
    "ids": lambda nodes, size: list(range(size)),
    "pair_index": lambda nodes, size: [0, size],
    "array": lambda nodes, size: torch.rand(size, 2).numpy(),
    "words": lambda nodes, size: ["a"] * size,
}
ROUTES = ["files", "columns", "map", "stream", "cache", "store"]


def through(route, folder, graphs):
    rows = unpacked(folder / "in", graphs, files=2)
    names = list(graphs[0].keys())
    if route == "columns":
        return dp.shard_files(folder / "in").batched_parse_pickle(names, trust=True, unpack=True)
    if route == "map":
        return rows.vectorized_map(lambda chunk: {"id": chunk["id"]}).chunk_shuffle()
    if route == "stream":
        return IterableWrapper(sorted(map(str, (folder / "in").iterdir()))).batched_parse_pickle(
            trust=True, unpack=True
        )
    if route == "store":
        dp.write_store(rows, folder / "store")
        return dp.open_store(folder / "store", names)
    return rows.cache_chunks(folder / "store") if route == "cache" else rows


@pytest.mark.parametrize("seed", range(36))
def test_random_graphs_equal_pygs_batch(tmp_path, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    kind = rng.choice([pyg.Data, Harmless, Renamed])
    names = rng.sample(sorted(ATTRIBUTES), rng.randint(0, 12))
    graphs = []
    for number in range(12):
        nodes = rng.randint(1, 5)
        attributes = {name: ATTRIBUTES[name](nodes, rng.randrange(4)) for name in names}
        graphs.append(kind(id=number, x=torch.rand(nodes, 2), **attributes))
    rows = through(ROUTES[seed % len(ROUTES)], tmp_path, graphs)
    batch_size = rng.randint(1, 6)
    assert_like_pyg(rows.distribute_even(batch_size, collate=dp.collate_graphs()), graphs)
    for batch in rows.distribute_even(batch_size, collate=dp.collate_graphs(pyg=True)) if kind is not Renamed else ():
        theirs = pyg.Batch.from_data_list([graphs[number] for number in batch.id])
        for one, other in zip(batch.to_data_list(), theirs.to_data_list(), strict=True):
            assert_same(one.to_dict(), other.to_dict())


def of_class(name):
    """In the first graph both sides have equally many nodes, so it alone shows nothing."""
    from torch_geometric.data.hypergraph_data import HyperGraphData

    kind = HyperGraphData if name == "HyperGraphData" else globals()[name]
    edges = torch.tensor([[0, 1], [1, 0]])
    return [
        kind(id=n, x=torch.ones(3 + n, 2), x_t=torch.ones(3, 2), edge_index=edges, other_index=edges) for n in range(4)
    ]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", ["Pair", "Stacked", "Counted", "HyperGraphData"])
@pytest.mark.long_grid
def test_a_class_that_joins_in_its_own_way_is_refused_only_by_collate_graphs(tmp_path, name, route):
    graphs = of_class(name)
    rows = through(route, tmp_path, graphs)
    for index in (None, ["edge_index", "other_index"]):
        with pytest.raises(dp.DataError, match=f"{name} joins .* by its own .*Batch.from_data_list"):
            list(rows.distribute_even(4, collate=dp.collate_graphs(index=index)))
    (batch,) = rows.distribute_even(4, pad_value=None)
    assert set(batch) == set(graphs[0].keys())


@pytest.mark.parametrize("source", ["files", "table", "stream"])
def test_objects_are_refused_with_their_class_and_a_cure_that_works(tmp_path, source):
    graphs = of_class("Pair")
    rows = {
        "files": dp.shard_files(write_pickles(tmp_path, graphs)).batched_parse_pickle(trust=True),
        "table": dp.from_table({"item": graphs}),
        "stream": IterableWrapper(graphs),
    }[source]
    with pytest.raises(ValueError, match=r"holds Pair objects.*Batch.from_data_list\(batch\['item'\]\)"):
        list(rows.distribute_even(4, collate=dp.collate_graphs()))
    batches = rows.distribute_even(4).map(lambda batch: pyg.Batch.from_data_list(batch["item"]).to_dict())
    assert_like_pyg(batches, graphs)


def test_an_attribute_that_is_left_out_needs_no_refusal(tmp_path):
    graphs = of_class("Pair")
    files = dp.shard_files(write_pickles(tmp_path, graphs))
    picked = files.batched_parse_pickle(["id", "x", "x_t", "edge_index"], trust=True, unpack=True)
    dropped = files.batched_parse_pickle(trust=True, unpack=True).vectorized_map(lambda _: {}, drop="other_index")
    for graph in graphs:
        del graph.other_index
    for rows in (picked, dropped):
        assert_like_pyg(rows.distribute_even(4, collate=dp.collate_graphs()), graphs)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"adj": torch.eye(2).to_sparse()}, "'adj' holds tensors that are sparse"),
        ({"h": torch.ones(2).bfloat16()}, "'h' holds tensors that are sparse, bfloat16"),
        ({"x": torch.ones(2).numpy()}, "holds 'x' as a NumPy array.*to_dict"),
    ],
)
def test_attributes_that_would_differ_from_pygs_are_refused(tmp_path, attributes, message):
    rows = unpacked(tmp_path, [pyg.Data(**{"x": torch.ones(2), **attributes})], files=1)
    with pytest.raises(dp.DataError, match=message):
        list(rows.distribute_even(1, collate=dp.collate_graphs()))
