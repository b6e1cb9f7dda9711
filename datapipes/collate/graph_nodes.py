"""Which sets of nodes a graph has, and which of them each index counts."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from datapipes.errors import DataError
from datapipes.formats.pyg_names import GLOBAL_STORE, Store, column_name, store_and_attribute
from datapipes.formats.pyg_rules import is_rule

Counted = tuple[str, ...]  # the column of the nodes that an index counts, or one for each of its two rows
_BY_NODE = ("x", "num_nodes", "feat", "pos", "node_type", "n_id", "positions")  # PyG's names, and then ASE's


@dataclass(frozen=True)
class NodeSets:
    """Each set is known by a column that has an item for each of its nodes, or that holds their number."""

    prefixes: dict[str, str]  # by that column: what stands before `batch`, `ptr` and `num_nodes`
    counted: dict[str, Counted]  # for the indexes that the user has named, or that the types of edges explain
    usual: str | None = None  # the set that other indexes count
    is_hetero: bool = False

    def counted_by(self, index: str) -> Counted:
        return self.counted.get(index, (str(self.usual),))

    def store_of(self, name: str) -> Store:
        return store_and_attribute(name)[0] if self.is_hetero else GLOBAL_STORE


def node_sets(names: Collection[str], nodes: str, index: Mapping[str, Counted] | None) -> NodeSets:
    """`nodes` and `index` are the arguments of `collate_graphs`. An index with no nodes of its own counts `nodes`."""
    usual = _node_column(names, GLOBAL_STORE, nodes)
    if index is None and _has_types(names, nodes, usual):
        return _by_type(names, nodes)
    named = [column for counted in (index or {}).values() for column in counted]
    if usual is None and not (index and all(index.values())):
        usual = nodes  # so that it is missed
    prefixes = {column: f"{column}_" for column in named} | ({usual: ""} if usual else {})
    return NodeSets(prefixes, {name: counted or (usual or nodes,) for name, counted in (index or {}).items()}, usual)


def _node_column(names: Collection[str], store: Store, nodes: str) -> str | None:
    attributes = _BY_NODE if nodes == "x" else (nodes,)
    return next((name for attribute in attributes if (name := column_name(store, attribute)) in names), None)


def _has_types(names: Collection[str], nodes: str, usual: str | None) -> bool:
    stores = {store_and_attribute(name)[0] for name in names if not is_rule(name)}
    has_edge_types = any(isinstance(store, tuple) for store in stores)
    return has_edge_types or (usual is None and any(_node_column(names, store, nodes) for store in stores))


def _by_type(names: Collection[str], nodes: str) -> NodeSets:
    parts = {name: store_and_attribute(name) for name in names if not is_rule(name)}
    types = dict.fromkeys(store for store, _ in parts.values() if isinstance(store, str) and store != GLOBAL_STORE)
    columns = {store: _node_column(names, store, nodes) or _node_column(names, store, "x") for store in types}
    counted = {}
    for name, (store, attribute) in parts.items():
        if isinstance(store, tuple) and "index" in attribute:
            ends = store[0], store[-1]
            for end in ends:
                if not columns.get(end):
                    raise DataError(
                        f"Column {name!r} joins nodes of the type {end!r}, whose number no column tells. Give that "
                        f"type x or num_nodes, or add the column {column_name(end, 'num_nodes')!r} in a map."
                    )
            counted[name] = tuple(str(columns[end]) for end in ends)
    return NodeSets({column: f"{store}." for store, column in columns.items() if column}, counted, is_hetero=True)
