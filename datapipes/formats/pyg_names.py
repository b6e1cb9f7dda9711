"""The columns of a graph with several types of nodes: `paper.x` for nodes, and `author__writes__paper.edge_index`."""

from __future__ import annotations

GLOBAL_STORE = "_global_store"  # PyG's key for the attributes of the whole graph
Store = str | tuple[str, ...]  # a type of nodes, or of edges: (source, relation, target)


def column_name(store: Store, attribute: str) -> str:
    if store == GLOBAL_STORE:
        return attribute
    return f"{store if isinstance(store, str) else '__'.join(store)}.{attribute}"


def store_and_attribute(name: str) -> tuple[Store, str]:
    store, _, attribute = name.rpartition(".")
    source, _, rest = store.partition("__")
    relation, _, target = rest.rpartition("__")
    return (source, relation, target) if relation else store or GLOBAL_STORE, attribute
