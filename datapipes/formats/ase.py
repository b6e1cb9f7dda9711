"""The Atomic Simulation Environment: its databases, whose ids count from 1 and have gaps, and its structures."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, with_columns
from datapipes.formats.pyg_rules import Way, rule_name, usual_way, written_rule

_OF_STRUCTURE = ("id", "numbers", "positions", "cell", "pbc", "initial_magmoms", "initial_charges", "masses", "tags")
_CALCULATED = ("energy", "free_energy", "forces", "stress", "dipole", "magmom", "magmoms", "charges")


def _descends_from(kind: type, name: str) -> bool:
    return any(base.__name__ == name and base.__module__.startswith("ase.") for base in kind.__mro__)


def is_ase_database(dataset: Any) -> bool:
    return _descends_from(type(dataset), "Database")


def ids_and_times(database: Any) -> tuple[np.ndarray, np.ndarray]:
    """Of its rows, by rising id. ASE notes the time of a row's last change."""
    rows = database.select(columns=["id", "mtime"], include_data=False)
    ids, times = np.array(sorted((row.id, row.get("mtime", 0)) for row in rows)).T
    return ids.astype(np.int64), times.copy()


def all_keys(database: Any) -> list[str]:
    """Also those that few rows have."""
    return sorted(database.get_all_key_names()) if hasattr(database, "get_all_key_names") else []


def one_connection(database: Any) -> AbstractContextManager[Any]:
    """Otherwise ASE opens an SQLite file again for each row."""
    is_closed = _descends_from(type(database), "SQLite3Database") and database.connection is None
    return database if is_closed else nullcontext()


def with_rules(chunk: Chunk) -> Chunk:
    """A key such as `conformer_index` holds no atom numbers, so `collate_graphs` must not go by its name."""
    names = [name for name in chunk if usual_way(name, is_array=True) is not Way.PLAIN and "edge" not in name]
    rule = pa.repeat(written_rule(Way.PLAIN, "ASE"), len(chunk))
    return with_columns(chunk, dict.fromkeys(map(rule_name, names), rule))


def is_ase_row(kind: type) -> bool:
    return _descends_from(kind, "Atoms") or _descends_from(kind, "AtomsRow")


def ase_fields(row: Any) -> dict[str, Any]:
    if _descends_from(type(row), "Atoms"):
        results = getattr(row.calc, "results", {})
        return {**row.info, **row.arrays, "cell": row.cell.array, "pbc": row.pbc, **results}
    fields = {name: row.get(name) for name in (*_OF_STRUCTURE, "momenta", *_CALCULATED)}
    stored = {name: value for name, value in fields.items() if value is not None}
    return {**row.data, **row.key_value_pairs, **stored}
