"""The `(data, slices)` of PyG's `InMemoryDataset`: each attribute joined over all graphs, and where each begins."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from datapipes.chunk.chunk import Chunk, chunk_of
from datapipes.chunk.columns import Column
from datapipes.chunk.convert import as_column
from datapipes.chunk.flat import is_index_name, ragged
from datapipes.formats.attributes import chunk_of_attributes
from datapipes.formats.pyg_names import GLOBAL_STORE, column_name
from datapipes.formats.pyg_rules import has_own_methods, is_pyg, rule_name, unjoined_way, written_rule


def is_collated(value: Any) -> bool:
    """Releases of PyG save a graph and its slices, or a dict of its attributes, the slices and its class."""
    if not isinstance(value, tuple) or len(value) not in (2, 3) or not isinstance(value[1], Mapping | None):
        return False
    if len(value) == 3:
        return isinstance(value[0], Mapping) and isinstance(value[2], type)
    return is_pyg(type(value[0])) or (isinstance(value[0], Mapping) and "edge_index" in (value[1] or ()))


def chunk_of_collated(data: Any, slices: Mapping[Any, Any] | None, kind: Any = None) -> Chunk:
    if is_pyg(type(data)):
        kind = type(data)
        data = data.to_dict()
    if slices is not None and not (kind and has_own_methods(kind)) and (columns := _columns(data, slices)):
        return chunk_of(columns, len(next(iter(columns.values()))))
    pyg = import_module("torch_geometric.data")
    dataset = pyg.InMemoryDataset()  # so that PyG takes the graphs apart
    dataset.data = (kind or pyg.Data).from_dict(data)
    dataset.slices = slices
    return chunk_of_attributes(list(dataset))


def _columns(data: Mapping[Any, Any], slices: Mapping[Any, Any]) -> dict[str, Column] | None:
    """None if an attribute is nested or sparse."""
    is_hetero = GLOBAL_STORE in data
    columns: dict[str, Column] = {}
    stores = data if is_hetero else {GLOBAL_STORE: data}
    for store, attributes in stores.items():
        edges_of = slices if store == GLOBAL_STORE else slices.get(store, {})
        for attribute, values in attributes.items():
            name = column_name(store, attribute)
            edges = edges_of.get(attribute)
            if attribute == "num_nodes":
                columns[name] = np.array(attributes["_num_nodes"])
            elif attribute == "_num_nodes":
                continue
            elif not torch.is_tensor(edges):
                return None
            elif isinstance(values, list):
                columns[name] = as_column(values)
                if way := unjoined_way(values, columns[name]):
                    columns[rule_name(name)] = pa.array([written_rule(way, "Data")] * len(values))
            elif torch.is_tensor(values) and values.layout == torch.strided:
                is_index = isinstance(store, tuple) and "index" in attribute if is_hetero else is_index_name(attribute)
                columns[name] = ragged(values, edges, axis=-1 if is_index else 0)
            else:
                return None
    return columns
