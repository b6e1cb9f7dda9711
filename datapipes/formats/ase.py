"""The Atomic Simulation Environment: its databases, whose ids count from 1 and have gaps, and its structures."""

from __future__ import annotations

from typing import Any

import numpy as np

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


def is_ase_row(kind: type) -> bool:
    return _descends_from(kind, "Atoms") or _descends_from(kind, "AtomsRow")


def ase_fields(row: Any) -> dict[str, Any]:
    if _descends_from(type(row), "Atoms"):
        results = getattr(row.calc, "results", {})
        return {**row.info, **row.arrays, "cell": row.cell.array, "pbc": row.pbc, **results}
    fields = {name: row.get(name) for name in (*_OF_STRUCTURE, "momenta", *_CALCULATED)}
    stored = {name: value for name, value in fields.items() if value is not None}
    return {**row.data, **row.key_value_pairs, **stored}
