"""Joined graphs as PyG's `Batch`, with the private records by which it takes itself apart again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch

from datapipes.collate.graph_nodes import NodeSets
from datapipes.collate.group import Batch, GroupColumn, RowRanges
from datapipes.collate.joined import offsets_entry
from datapipes.errors import require
from datapipes.formats.pyg_names import GLOBAL_STORE, store_and_attribute

RECORDS = "_records"


def require_pyg() -> ModuleType:
    return require("torch_geometric.data", "pyg", "collate_graphs(pyg=True)")


class Records(GroupColumn):
    """For each batch: where each graph lies in each column, how far it was shifted, and the sets of nodes."""

    def __init__(
        self, lengths: Mapping[str, np.ndarray], steps: Mapping[str, np.ndarray], sets: NodeSets, edges: np.ndarray
    ) -> None:
        self._slices = {name: offsets_entry(lengths[name], edges, np.int64) for name in lengths}
        self._shifts = {name: [offsets_entry(line, edges, np.int64) for line in steps[name]] for name in steps}
        self._sets = sets

    def split(self, row_ranges: RowRanges) -> list[tuple[Any, ...]]:
        slices = {name: entry.split(row_ranges) for name, entry in self._slices.items()}
        shifts = {name: [line.split(row_ranges) for line in lines] for name, lines in self._shifts.items()}
        return [
            (
                stop - start,
                {name: slices[name][batch] for name in slices},
                {name: _as_increments([line[batch][:-1] for line in shifts[name]]) for name in shifts},
                self._sets,
            )
            for batch, (start, stop) in enumerate(row_ranges)
        ]


def _as_increments(lines: Sequence[torch.Tensor]) -> torch.Tensor:
    """[graphs], or [graphs, 2, 1] for a bipartite edge list."""
    return lines[0] if len(lines) == 1 else torch.stack(list(lines), 1)[:, :, None]


def as_pyg_batch(entries: Batch) -> Any:
    pyg = require_pyg()
    graphs, slices, shifts, sets = entries.pop(RECORDS)
    batch = pyg.Batch(_base_cls=pyg.HeteroData) if sets.is_hetero else pyg.Batch()
    batch._num_graphs = graphs
    batch._slice_dict = {}
    batch._inc_dict = {}
    one_each = torch.arange(graphs + 1)
    added = {prefix + name: prefix for prefix in sets.prefixes.values() for name in ("batch", "ptr", "num_nodes")}
    for name, value in entries.items():
        key, attribute = store_and_attribute(name) if sets.is_hetero else (GLOBAL_STORE, name)
        store = batch.stores[0] if key == GLOBAL_STORE else batch[key]
        store[attribute] = value
        if name not in added:
            for records, found in (batch._slice_dict, slices.get(name, one_each)), (batch._inc_dict, shifts.get(name)):
                (records if key == GLOBAL_STORE else records.setdefault(key, {}))[attribute] = found
        elif attribute == "num_nodes":
            store._num_nodes = entries[f"{added[name]}ptr"].diff().tolist()
            if key != GLOBAL_STORE:
                batch._slice_dict.setdefault(key, {})
                batch._inc_dict.setdefault(key, {})
    return batch
