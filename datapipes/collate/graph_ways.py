"""Choose the way in which PyG would join each column of graphs, and refuse those that we cannot join so."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain, compress, repeat

import numpy as np
import pyarrow as pa
import torch

from datapipes.chunk.columns import Column, view_of
from datapipes.chunk.convert import NUMERIC, is_number
from datapipes.chunk.flat import as_ragged
from datapipes.chunk.nested import holds
from datapipes.chunk.views.arrow import Structs
from datapipes.collate.collator import name_taken
from datapipes.collate.graph_nodes import Counted, NodeSets
from datapipes.errors import BadRowError, DataError, listed
from datapipes.formats.pyg_rules import Way, is_rule, read_rule, rule_name, usual_way

_LET_PYG_JOIN = (
    "To let PyG join them, read the graphs as objects, with no unpack=, collate= or store, and call "
    "Batch.from_data_list(batch[{column!r}]) after distribute_even"
)
_NAME_THE_NODES = 'say which nodes each index counts, as in index={"edge_index_s": "x_s", "links": ("x_s", "x_t")}'
_OTHER_TENSORS = ("SparseTensor", "TensorFrame")  # of libraries that PyG works with


def ways_to_join(columns: Mapping[str, Column], sets: NodeSets, index: Mapping[str, Counted] | None) -> dict[str, Way]:
    """The way of each column that a batch gets. `index` is the argument of `collate_graphs`."""
    attributes = {name: column for name, column in columns.items() if not is_rule(name)}
    _check_names(attributes, sets)
    asked_ways = {**dict.fromkeys(sets.prefixes, Way.PLAIN), **dict.fromkeys(sets.counted, Way.INDEX)}
    ways = {}
    for name, column in attributes.items():
        asked = asked_ways.get(name)
        rules = None if index and index.get(name) else columns.get(rule_name(name))  # the user has said how
        way = _way_by_rule(name, rules, asked) or asked or _way_by_name(name, column, sets.is_hetero)
        if way is Way.INDEX and index is not None and name not in index:
            raise ValueError(
                f"PyG shifts {name!r} as node numbers, but index= lacks it. Add it there, or leave out index=. "
                "If it holds no node numbers, rename it in a map."
            )
        if way is Way.PLAIN and (found := _joined_only_by_pyg(column)):
            raise DataError(
                f"Column {name!r} holds {found}, which PyG joins and collate_graphs does not. Drop it or make columns "
                f"of plain arrays from it, in a map. {_LET_PYG_JOIN.format(column='item')}."
            )
        ways[name] = way
    return ways


def _check_names(columns: Mapping[str, Column], sets: NodeSets) -> None:
    added = (prefix + name for prefix in sets.prefixes.values() for name in ("batch", "ptr"))
    if taken := [name for name in added if name in columns]:
        raise name_taken(taken[0], "collate_graphs")
    if not (lacking := [name for name in (*sets.prefixes, *sets.counted) if name not in columns]):
        return
    cure = "Correct index="
    if lacking[0] == sets.usual:
        cure = (
            "Pass nodes= a column that has an item for each node, or that holds their number. For pairs and bipartite "
            f"graphs, {_NAME_THE_NODES}"
        )
    for name, column in columns.items():
        if view_of(column).holds_objects and (name == "item" or hasattr(column[0], "__inc__")):
            cure = (
                f"Column {name!r} holds {type(column[0]).__name__} objects. Pass unpack=True to batched_parse_pickle, "
                f"for a column for each attribute. {_LET_PYG_JOIN.format(column=name)}"
            )
    raise ValueError(f"collate_graphs needs the column {lacking[0]!r}, but there are {listed(columns)}. {cure}.")


def _way_by_name(name: str, column: Column, is_hetero: bool) -> Way:
    if is_hetero:  # only edges have an index there
        return Way.GROUPS if "batch" in name.rpartition(".")[2] and as_ragged(column) is not None else Way.PLAIN
    if usual_way(name, is_array=True) is Way.PLAIN:
        return Way.PLAIN
    lacks_numbers = isinstance(column, pa.Array) and not (view_of(column).all_null or holds(column.type, is_number))
    return Way.PLAIN if lacks_numbers else usual_way(name, as_ragged(column) is not None)


def _way_by_rule(name: str, rules: pa.Array | None, asked: Way | None) -> Way | None:
    """None where the graphs have no rule for this attribute. `asked` is the way that the user's arguments imply."""
    if rules is None or rules.null_count == len(rules):
        return None
    distinct = rules.drop_null().unique().to_pylist()
    first, _ = read_rule(distinct[0])
    for rule in distinct:
        way, class_name = read_rule(rule)
        if way in (Way.ARRAYS, Way.LISTS):
            if asked is None:
                continue
            fault = (
                f"{class_name} holds {name!r} as a NumPy array or a list, which PyG does not join. Save it as a "
                "tensor, or save each graph's to_dict()."
            )
        elif way is Way.OWN or way is not (asked or first) or rules.null_count:
            fault = (
                f"{class_name} joins {name!r} by its own __inc__, __cat_dim__ or num_nodes, which collate_graphs "
                f"cannot follow. If it holds node numbers, {_NAME_THE_NODES}. {_LET_PYG_JOIN.format(column='item')}."
            )
        else:
            continue
        raise BadRowError(rules.index(rule).as_py(), fault)
    return first


def _joined_only_by_pyg(column: Column) -> str:
    """What a column holds, if we would give it as a list and PyG would not."""
    view = view_of(column)
    if not view.holds_objects:
        return "dicts" if isinstance(view, Structs) else ""
    values = view.to_python()
    kinds = set(map(type, values))
    if any(issubclass(kind, Mapping) for kind in kinds):
        return "dicts"
    if any(map(_is_tensor, kinds)):
        return "tensors that are sparse, bfloat16 or beside other values"
    arrays = compress(values, map(isinstance, values, repeat(np.ndarray)))
    if any(array.dtype.kind in NUMERIC for array in arrays):
        return "arrays that differ in their number of axes, or stand beside other values"
    lists = compress(values, map(isinstance, values, repeat((list, tuple))))
    return "lists of tensors" if any(map(_is_tensor, set(map(type, chain.from_iterable(lists))))) else ""


def _is_tensor(kind: type) -> bool:
    return issubclass(kind, torch.Tensor) or kind.__name__ in _OTHER_TENSORS
