"""`collate_graphs`: the graphs of a batch as one disjoint graph."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from datapipes.chunk.columns import Column, concat, describe, view_of
from datapipes.chunk.convert import objects
from datapipes.chunk.flat import Flat, along_axis, along_first_axis, along_last_axis, as_ragged, lines_by_batch
from datapipes.chunk.ragged import Ragged
from datapipes.collate.collator import Axes, Collator, Parts, Widths, usual_axis
from datapipes.collate.graph_nodes import Counted, NodeSets, node_sets
from datapipes.collate.graph_ways import ways_to_join
from datapipes.collate.group import BatchGroup, ByBatch, ByRow, Entries
from datapipes.collate.joined import Joined, offsets_entry, starts_in_batch
from datapipes.collate.pyg import RECORDS, Records, as_pyg_batch, require_pyg
from datapipes.errors import BadRowError, DataError, column_names
from datapipes.formats.pyg_rules import Way
from datapipes.plan.spans import edges_of, places_in

_NUM_NODES = "num_nodes"
_INT64 = np.dtype(np.int64)
_TRANSPOSE = "An index has its length in the last axis, as in [2, edges]: transpose it"
_UNLIKE_NODES = "Give all nodes the same features"
_UNLIKE_ARRAYS = "If it holds node numbers, name it in index=. Otherwise flatten or drop it in a map"
_NO_INDEX = "If it is not to be shifted, give it a name that is not 'face' and has no 'index' or 'batch' in it"


@dataclass(frozen=True, repr=False)
class GraphCollator(Collator):
    nodes: str
    index: tuple[tuple[str, Counted], ...] | None
    pyg: bool

    reads_rules = True

    def __repr__(self) -> str:
        counted = dict(self.index or ())
        index = "" if self.index is None else f", index={counted if any(counted.values()) else list(counted)}"
        return f"collate_graphs(nodes={self.nodes!r}{index}{', pyg=True' * self.pyg})"

    def gather(self, parts: Parts, bounds: np.ndarray, widths: Widths, axes: Axes) -> Entries:
        """`bounds` are those of the batches, in rows."""
        columns = {name: concat(name, parts[name]) for name in parts}
        index = None if self.index is None else dict(self.index)
        sets = node_sets(columns, self.nodes, index)
        ways = ways_to_join(columns, sets, index)
        nodes = {name: _node_counts(name, columns[name], sets.is_hetero) for name in sets.prefixes}
        stated = {prefix + _NUM_NODES: name for name, prefix in sets.prefixes.items() if prefix + _NUM_NODES in columns}
        for name, node_column in stated.items():
            _check_num_nodes(name, columns[name], node_column, nodes[node_column])
        joined, steps = _joined(columns, ways, sets, nodes, bounds, axes)
        entries: Entries = {
            name: Joined(joined[name], bounds) if name in joined else _by_row(columns[name], way)
            for name, way in ways.items()
        }
        for name, node_column in stated.items():
            entries[name] = ByBatch(np.diff(edges_of(nodes[node_column])[bounds]).tolist())
        place_in_batch = places_in(np.diff(bounds))
        for name, prefix in sets.prefixes.items():
            entries[f"{prefix}batch"] = Joined(Flat(place_in_batch.repeat(nodes[name]), nodes[name], _INT64), bounds)
            entries[f"{prefix}ptr"] = offsets_entry(nodes[name], bounds, np.int64)
        if self.pyg:
            entries[RECORDS] = Records({name: flat.lengths for name, flat in joined.items()}, steps, sets, bounds)
        return entries

    def split(self, group: BatchGroup) -> list[Any]:
        batches = group.split()
        return list(map(as_pyg_batch, batches)) if self.pyg else batches


def _joined(
    columns: Mapping[str, Column],
    ways: Mapping[str, Way],
    sets: NodeSets,
    nodes: Mapping[str, np.ndarray],
    bounds: np.ndarray,
    axes: Axes,
) -> tuple[dict[str, Flat], dict[str, np.ndarray]]:
    """The columns of arrays, and for those that are shifted, [1 or 2, graphs] how far each shifts the later ones."""
    indexes = [name for name, way in ways.items() if way is Way.INDEX]
    steps = {name: np.stack([nodes[column] for column in sets.counted_by(name)]) for name in indexes}
    joined = {name: _shifted_index(name, columns[name], steps[name], bounds) for name in indexes}
    for name, flat in joined.items():
        _check_measured_axis(name, flat, axes)
    edge_lists = [name for name in indexes if "edge" in name] or indexes
    edges = {name: joined[name].lengths for name in edge_lists}
    for name, way in ways.items():
        if way is Way.GROUPS:
            joined[name], steps[name] = _shifted_groups(name, columns[name], bounds)
        elif way is Way.PLAIN and (rows := as_ragged(columns[name])) is not None:
            joined[name] = along_first_axis(name, rows, _UNLIKE_NODES if name in nodes else _UNLIKE_ARRAYS)
            if rows.missing is not None and name not in nodes:
                _check_nulls(name, rows, _may_lack(name, sets, {**nodes, **edges} if sets.is_hetero else edges))
    return joined, steps


def _may_lack(name: str, sets: NodeSets, counts: Mapping[str, np.ndarray]) -> np.ndarray:
    """[graphs] true where a graph has none of the edges, or of the nodes of a type, that this column describes."""
    alike = [count == 0 for other, count in counts.items() if sets.store_of(other) == sets.store_of(name)]
    return np.asarray(np.any(alike, axis=0) & (sets.is_hetero or "edge" in name))


def _by_row(column: Column, way: Way) -> ByRow:
    if way is Way.ARRAYS and (rows := as_ragged(column)) is not None:
        return ByRow(rows.copy().to_numpy())
    if way is Way.LISTS and (rows := as_ragged(column)) is not None:
        return ByRow(objects(rows.to_arrow().to_pylist()))
    return ByRow(column)


def _check_num_nodes(name: str, stated: Any, node_column: str, counts: np.ndarray) -> None:
    if not view_of(stated).is_one_number():
        raise DataError(f"Column {name!r} holds {describe(stated)}. Make it one number for each graph, in a map.")
    if (differs := (stated != counts) & (stated == stated)).any():  # a graph that lacks it has NaN
        row = int(differs.argmax())
        found = f"{name} is {stated[row]}, but column {node_column!r} has {counts[row]:,} nodes"
        raise BadRowError(row, f"{found}. Pass nodes= the column that is right, and mend or drop the other.")


def _check_measured_axis(name: str, index: Flat, axes: Axes) -> None:
    if index.before and axes.get(name, -1) != -1:
        raise ValueError(
            f"The batches were formed by the first axis of {name!r}, but an index has its length in the last. Where "
            "all graphs have equally many edges, only a name with 'index' in it tells that. Rename it in a map."
        )


def _node_counts(name: str, column: Any, may_lack: bool) -> np.ndarray:
    if may_lack and view_of(column).all_null:
        return np.zeros(len(column), _INT64)
    if may_lack and view_of(column).is_one_number("f"):
        column = np.nan_to_num(column)
    if (rows := as_ragged(column)) is not None:
        return rows.lengths()
    if not view_of(column).is_one_number("iuf"):
        raise DataError(
            f"Column {name!r} holds {describe(column)}, but nodes= needs arrays of numbers with an item for each node, "
            "or the number of nodes. Name another column, or make one in a map."
        )
    if (wrong := ~np.isfinite(column) | (column < 0) | (column != np.floor(column))).any():
        found = f"column {name!r} has {column[wrong.argmax()]}, which is no number of nodes"
        raise BadRowError(int(wrong.argmax()), f"{found}. Mend it in a map, or leave such rows out with a filter.")
    return column.astype(np.int64)


def _shifted_index(name: str, column: Column, nodes: np.ndarray, bounds: np.ndarray) -> Flat:
    """Node numbers that count from the batch's first node, and not from their graph's. `nodes` is [1 or 2, graphs]."""
    rows = _index_rows(name, column)
    flat = along_last_axis(name, rows, bounds, _TRANSPOSE)
    is_edge_list = name == "edge_index" or len(nodes) == 2
    if not len(flat.values):  # with no entry to show the shape or the dtype
        shown = flat.before and all(flat.before)
        before = flat.before if shown or not is_edge_list else (2,)
        return Flat(np.zeros(0, _INT64), flat.lengths, np.dtype(np.int32) if flat.dtype == np.int32 else _INT64, before)
    if is_edge_list and flat.before != (2,):
        row = int(flat.lengths.argmax())
        raise BadRowError(row, f"column {name!r} has the shape {rows.all_shapes()[row].tolist()}. {_TRANSPOSE}.")
    _check_inside(name, rows, nodes)
    return _shifted(flat, nodes, bounds)


def _shifted_groups(name: str, column: Column, bounds: np.ndarray) -> tuple[Flat, np.ndarray]:
    """Numbers that go on from the highest of the graph before. With them comes each graph's highest, plus one."""
    rows = _index_rows(name, column)
    _check_nulls(name, rows, may_lack=np.zeros(len(rows), bool))
    flat = along_axis(name, rows, usual_axis(name), bounds, {0: _UNLIKE_ARRAYS, -1: _TRANSPOSE})
    filled, highest = _reduced(np.maximum, rows)
    steps = np.zeros(len(rows), _INT64)
    steps[filled] = highest.astype(_INT64) + 1
    return _shifted(flat, steps[None], bounds), steps[None]


def _shifted(flat: Flat, steps: np.ndarray, bounds: np.ndarray) -> Flat:
    """Each row's values, plus the `steps` of the rows before it in its batch. Those are [1, rows], or one a line."""
    dtype = flat.dtype if flat.dtype == np.int32 else _INT64  # a narrower one would overflow
    starts = np.stack([starts_in_batch(of_line, bounds) for of_line in steps])
    sum_type = dtype
    if flat.values.dtype.kind == "u":  # each is below its row's step, so the sums can stay narrow until they are split
        sum_type = np.min_scalar_type((starts + steps).max())
    row_of_line, line = lines_by_batch(bounds, math.prod(flat.before))
    line_sizes = flat.lengths[row_of_line] * math.prod(flat.values.shape[1:])
    shifts = starts.astype(sum_type)[line % len(steps), row_of_line].repeat(line_sizes).reshape(flat.values.shape)
    return flat._replace(values=np.add(shifts, flat.values, out=shifts, dtype=sum_type, casting="unsafe"), dtype=dtype)


def _index_rows(name: str, column: Column) -> Ragged:
    """One number for a graph, such as its root, counts as an array of one."""
    view = view_of(column)
    if view.all_null:
        return Ragged.from_dense(np.zeros((len(column), 0), _INT64))
    rows = as_ragged(view.column[:, None] if len(view.dense_shape) == 1 else column)
    if rows is None or (rows.values.size and rows.dtype.kind not in "iu"):
        raise DataError(
            f"Column {name!r} holds {describe(column)}, in one graph or more, but an index needs arrays of "
            f"whole numbers, such as [2, edges]. Convert it in a map. {_NO_INDEX}."
        )
    return rows


def _reduced(function: np.ufunc, rows: Ragged, lines: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The rows that hold numbers, and [lines * those] the function's result over each of so many parts of each."""
    offsets = rows.offsets * math.prod(rows.values.shape[1:])
    filled = np.flatnonzero(offsets[1:] > offsets[:-1])
    starts = offsets[filled, None] + np.diff(offsets)[filled, None] // lines * np.arange(lines)
    return filled, function.reduceat(rows.values.reshape(-1), starts.reshape(-1))


def _check_inside(name: str, rows: Ragged, nodes: np.ndarray) -> None:
    filled, found = _reduced(np.maximum, rows, len(nodes))
    if rows.values.dtype.kind == "i" and rows.values.min() < 0:
        _, lowest = _reduced(np.minimum, rows, len(nodes))
        found = np.where(lowest < 0, lowest, found)
    counts = nodes.T[filled].reshape(-1)
    if (outside := (found >= counts) | (found < 0)).any():
        place = int(outside.argmax())
        fault = f"column {name!r} points to node {found[place]}, but the graph has {counts[place]:,} nodes"
        cure = "Mend the graph, or pass nodes= the column that has its nodes"
        raise BadRowError(int(filled[place // len(nodes)]), f"{fault}, which count from 0. {cure}. {_NO_INDEX}.")


def _check_nulls(name: str, rows: Ragged, may_lack: np.ndarray) -> None:
    """A graph with no edges may lack `edge_attr`. Any other gap would give later graphs the wrong values."""
    if (gaps := rows.is_null() & ~may_lack).any():
        cure = "Fill it or drop it in a map, or leave such rows out with vectorized_filter"
        raise BadRowError(int(gaps.argmax()), f"column {name!r} has no value, while other graphs have one. {cure}.")


def collate_graphs(
    nodes: str = "x", index: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None, pyg: bool = False
) -> Collator:
    """For `distribute_even(collate=...)`: join a batch's graphs into one, as PyG's `Batch.from_data_list` does.

    Arrays are joined along their first axis, single numbers are stacked, and text comes as a list. `batch` has each
    node's graph, and `ptr` each graph's first node.

    An `int32` index stays so, and others become `int64`.

    Args:
        nodes: A column that has an item for each node, or that holds their number. If there is no `x`, the default is
            `num_nodes`, `pos` or `positions`.
        index: All the columns of node numbers. They are joined along their last axis, and shifted to the batch's nodes.
            By default they are those that PyG shifts: `face`, and any with `index` in its name. A dict gives each the
            column of the nodes that it counts, or a pair of those for the two rows of a bipartite edge list.
        pyg: Give a `torch_geometric.data.Batch`, and not a dict.

    Example:
        >>> graphs = dp.from_table({"x": [[1.0, 2.0], [3.0, 4.0]], "edge_index": [[[0], [1]], [[1], [0]]]})
        >>> batch = next(iter(graphs.distribute_even(2, collate=dp.collate_graphs())))
        >>> batch["edge_index"].tolist(), batch["batch"].tolist()
        ([[0, 3], [1, 2]], [0, 0, 1, 1])
    """
    if not isinstance(nodes, str):
        raise TypeError(f"nodes must be the name of a column, got {nodes!r:.80}.")
    counted = {} if index is None else _counted(index)
    node_columns = {nodes}.union(*counted.values())
    if both := [name for name in counted if name in node_columns]:
        raise ValueError(f"{both[0]!r} cannot be both nodes= and an index. For nodes=, name a column by node.")
    if pyg:
        require_pyg()
    return GraphCollator(nodes, None if index is None else tuple(counted.items()), bool(pyg))


def _counted(index: Any) -> dict[str, Counted]:
    if not isinstance(index, Mapping):
        return dict.fromkeys(column_names("index", index), ())
    counted = {}
    for name, given in index.items():
        nodes = tuple(given) if isinstance(given, tuple | list) else (given,)
        if len(nodes) not in (1, 2) or not all(isinstance(column, str) for column in (name, *nodes)):
            raise TypeError(
                f"index must give each column the name of its nodes, or a pair, got {name!r}: {nodes!r:.80}."
            )
        counted[name] = nodes
    return counted
