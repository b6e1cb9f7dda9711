"""How PyG joins each attribute of a graph into a batch.

Its `Data` goes by the attribute's name. An attribute that is joined otherwise gets a second column, its rule. That is
text such as "index by PairData", and so reaches `collate_graphs` through maps, streams and stores.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from itertools import compress, repeat
from operator import is_
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from datapipes.chunk.columns import Column
from datapipes.chunk.flat import as_ragged, is_index_name

_PREFIX = "_pyg."
_UNJOINED = {np.ndarray, list, tuple}
_PYG_MODULES = ("torch_geometric.data.data", "torch_geometric.data.hetero_data")


class Way(Enum):
    PLAIN = "plain"  # joined along the first axis
    INDEX = "index"  # joined along the last axis, and shifted by the nodes of the earlier graphs
    GROUPS = "groups"  # shifted past the highest number of the earlier graphs
    ARRAYS = "arrays"  # not joined: a list of NumPy arrays
    LISTS = "lists"  # not joined: a list of lists
    OWN = "own"  # in any other way


def rule_name(attribute: str) -> str:
    return _PREFIX + attribute


def is_rule(name: str) -> bool:
    return name.startswith(_PREFIX)


def is_pyg(kind: type) -> bool:
    """Whether it is one of PyG's classes of graphs, or comes from one."""
    return any(base.__name__ == "BaseData" and base.__module__ in _PYG_MODULES for base in kind.__mro__)


def written_rule(way: Way, class_name: str) -> str:
    return f"{way.value} by {class_name}"


def read_rule(rule: str) -> tuple[Way, str]:
    """The way, and the name of the graph's class."""
    way, _, class_name = rule.partition(" by ")
    return Way(way), class_name


def usual_way(name: str, is_array: bool) -> Way:
    """What `Data` does with a tensor, or with a Python number."""
    if "batch" in name and is_array:
        return Way.GROUPS
    return Way.INDEX if is_index_name(name) else Way.PLAIN


def rule_columns(
    graphs: Sequence[Any], values: Mapping[str, list[Any]], columns: Mapping[str, Column]
) -> dict[str, Column]:
    """The rules that these graphs need. `values` are their attributes, and `columns` the same as columns."""
    classes = list(map(type, graphs))
    rules: dict[str, np.ndarray] = {}
    for kind in dict.fromkeys(classes):
        chosen = list(map(is_, classes, repeat(kind)))
        members = list(compress(graphs, chosen))
        for name, column in columns.items():
            if way := _unusual_way(members, name, list(compress(values[name], chosen)), column):
                rule = rules.setdefault(rule_name(name), np.full(len(graphs), None))
                rule[chosen] = written_rule(way, kind.__name__)
    return {name: pa.array(rule, pa.string()) for name, rule in rules.items()}


def unjoined_way(values: list[Any], column: Column) -> Way | None:
    """For NumPy arrays and lists of numbers, which we would join and PyG does not."""
    kinds = set(map(type, values)) - {type(None)}
    if not kinds or not kinds <= _UNJOINED or as_ragged(column) is None:
        return None
    return Way.ARRAYS if np.ndarray in kinds else Way.LISTS


def _unusual_way(graphs: Sequence[Any], name: str, values: list[Any], column: Column) -> Way | None:
    """For graphs of one class. Python runs for each graph only if that class has methods of its own."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= _UNJOINED or not has_own_methods(type(graphs[0])):
        return unjoined_way(values, column)
    usual = usual_way(name, any(issubclass(kind, torch.Tensor) for kind in kinds))
    numbers = [pair for pair in zip(graphs, values, strict=True) if isinstance(pair[1], torch.Tensor | int | float)]
    for way in dict.fromkeys([usual, Way.PLAIN, Way.INDEX]):
        if all(_follows(way, graph, name, value) for graph, value in numbers):
            return None if way is usual else way
    return Way.OWN


def has_own_methods(kind: type) -> bool:
    """`Data.__inc__` asks for `num_nodes`, so that counts too."""
    subclasses = [base for base in kind.__mro__ if base.__module__ not in _PYG_MODULES]
    return any(vars(base).keys() & {"__inc__", "__cat_dim__", "num_nodes"} for base in subclasses)


def _follows(way: Way, graph: Any, name: str, value: Any) -> bool:
    """Whether the graph's own methods join this tensor or number in that way."""
    try:
        store = graph._store
        axis = graph.__cat_dim__(name, value, store)
        step = graph.__inc__(name, value, store)
        usual_step = _step(way, store, value)
    except Exception:  # the user's methods matter only where graphs are joined, so reading goes on
        return False
    if not isinstance(step, int | np.integer | torch.Tensor) or np.ndim(step) or step != usual_step:
        return False
    if not (axes := np.ndim(value)):
        return axis in (None, 0, -1)
    along_last = way is Way.INDEX or (way is Way.GROUPS and is_index_name(name))
    return axis in ((-1, axes - 1) if along_last else (0, -axes))


def _step(way: Way, store: Any, value: Any) -> Any:
    """How far a graph shifts the later ones. PyG guesses the nodes of a graph that does not show them, and warns."""
    if way is Way.INDEX:
        return store.num_nodes if store.can_infer_num_nodes else -1
    return int(value.max()) + 1 if way is Way.GROUPS else 0
