"""Molecular graphs in many pickles: shuffle, and join each batch into one disjoint graph.

Every contender delivers `label`, `x`, `edge_index`, and where each graph starts in `node_offsets` and `edge_offsets`.
"""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.job import Batch, Contender, Data, Epochs, Job
from benchmarks.ours import ours

BATCH_SIZE = 128
GRAPHS_PER_FILE = 200
NODE_FEATURES = 9


def make(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    for file, start in enumerate(range(0, rows, GRAPHS_PER_FILE)):
        nodes = rng.lognormal(3.2, 0.35, min(GRAPHS_PER_FILE, rows - start)).clip(4, 100).astype(np.int64)
        edges = 2 * (nodes + rng.integers(4, size=len(nodes)) - 1)  # A tree and a few rings, in both directions.
        features = np.split(rng.random((nodes.sum(), NODE_FEATURES), np.float32), nodes.cumsum()[:-1])
        ends = np.split(rng.integers(nodes.repeat(edges), size=(2, edges.sum())), edges.cumsum()[:-1], axis=1)
        records = [
            {"x": x, "edge_index": edge_index.copy(), "label": label}
            for x, edge_index, label in zip(features, ends, rng.random(len(nodes)).tolist(), strict=True)
        ]
        (folder / f"graphs-{file:05}.pkl").write_bytes(pickle.dumps(records, protocol=4))


def collate(batch: Batch) -> Batch:
    """Joins lists of x [nodes, features] and edge_index [2, edges], and renumbers the edges' ends."""
    node_offsets = np.cumsum([0, *(x.shape[0] for x in batch["x"])])
    edge_offsets = np.cumsum([0, *(edges.shape[1] for edges in batch["edge_index"])])
    edge_index = _joined(batch["edge_index"], axis=1)
    edge_index += torch.from_numpy(node_offsets[:-1].repeat(np.diff(edge_offsets)))
    return {
        "label": batch["label"],
        "x": _joined(batch["x"], axis=0),
        "edge_index": edge_index,
        "node_offsets": torch.from_numpy(node_offsets),
        "edge_offsets": torch.from_numpy(edge_offsets),
    }


def by_row(batch: Batch) -> Batch:
    nodes, edges = np.diff(batch["node_offsets"]), np.diff(batch["edge_offsets"])
    ends = batch["edge_index"].numpy() - batch["node_offsets"].numpy()[:-1].repeat(edges)
    x = _padded(batch["x"].numpy(), nodes)
    return {"label": batch["label"], "x": x, "nodes": nodes, "ends": _padded(ends.T, edges), "edges": edges}


def hand_loop(data: Data) -> Iterable[Batch]:
    """Mixes files only where a batch spans two, and has no evenness, resume or checks."""

    def batches(epoch: int) -> Iterator[Batch]:
        rng = np.random.default_rng(epoch)
        waiting: list[dict[str, Any]] = []
        for file in rng.permutation(data.files):
            records = pickle.loads(Path(file).read_bytes())
            waiting += [records[row] for row in rng.permutation(len(records)).tolist()]
            while len(waiting) >= BATCH_SIZE:
                yield _collate_records(waiting[:BATCH_SIZE])
                del waiting[:BATCH_SIZE]
        if waiting:
            yield _collate_records(waiting)

    return Epochs(batches)


def our_pipe(data: Data) -> Any:
    import datapipes as dp

    graphs = dp.shard_files(data.files).batched_parse_pickle(trust=True).chunk_shuffle(seed=0)
    return graphs.distribute_even(batch_size=BATCH_SIZE, pad_value=None).map(collate)


def _collate_records(records: list[dict[str, Any]]) -> Batch:
    columns = {name: [record[name] for record in records] for name in ("x", "edge_index", "label")}
    return collate(columns | {"label": torch.from_numpy(np.array(columns["label"]))})


def _joined(parts: Sequence[Any], axis: int) -> torch.Tensor:
    return torch.cat(parts, axis) if torch.is_tensor(parts[0]) else torch.from_numpy(np.concatenate(parts, axis))


def _padded(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    padded = np.zeros((len(lengths), lengths.max(), values.shape[1]), values.dtype)
    padded[np.arange(lengths.max()) < lengths[:, None]] = values
    return padded


JOB = Job(
    rows=200_000,
    make=make,
    by_row=by_row,
    contenders=(Contender("hand-loop", hand_loop), ours("ours", our_pipe), ours("ours-2w", our_pipe, workers=2)),
)
