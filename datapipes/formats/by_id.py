"""Tell a file that keeps each row under its id from one whose arrays are columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from datapipes.errors import DataError, listed
from datapipes.files.file import File
from datapipes.formats.kinds import Kinds

_NUMBER = re.compile(r"\d+")
_PLAIN_ID = re.compile(r"\d{3}|^\d+$")
_COLUMN = re.compile(r"(f|x|col|column|feat|feature)_?\d{1,4}", re.IGNORECASE)
_MODEL_WIDTHS = range(64, 8193, 64)
_FEW = 4  # embeddings with names in capitals, as those of genes and proteins are
_MANY = 8  # groups, or arrays with numbers in their names
_MANY_WORDS = 32  # embeddings of any names
_VERY_MANY = 200  # arrays of any names


def ids_among(kinds: Kinds, rows: int) -> list[str]:
    """The names of the columns that look like rows by their ids, if any do. Each has `rows` rows."""
    arrays = {name: (kind.get("dtype", object), [rows, *kind.get("shape", ())]) for name, kind in kinds.items()}
    return members_by_id(arrays)


def rows_or_columns(file: File, names: Sequence[str], cures: str) -> DataError:
    return DataError(f"{file.path}: {listed(names, 3)} are alike, and may be rows named by their ids. {cures}")


def members_by_id(arrays: Mapping[str, tuple[Any, Sequence[int | None]]]) -> list[str]:
    """The paths of the groups or arrays that look like rows, if any do.

    `arrays` holds each array's dtype and shape, by its path. {"P101": a, "P102": a} gives both paths, and
    {"x": a, "y": a} none.
    """
    widths = {shape[-1] if np.dtype(dtype).kind == "f" else None for dtype, shape in arrays.values()}
    are_embeddings = len(widths) == 1 and widths.pop() in _MODEL_WIDTHS
    return _by_id({path: (dtype, len(shape)) for path, (dtype, shape) in arrays.items()}, are_embeddings)


def _by_id(forms: Mapping[str, Hashable], are_embeddings: bool) -> list[str]:
    members: dict[str, dict[str, Hashable]] = {}
    for path, form in forms.items():
        name, _, rest = path.partition("/")
        members.setdefault(name, {})[rest] = form
    if len(members) > 1 and _look_like_rows(members, are_embeddings):
        return list(members)
    if any("" in inside for inside in members.values()):  # a dataset here is a column, so the groups hold more
        return []
    for name, inside in members.items():
        if paths := _by_id(inside, are_embeddings):
            return [f"{name}/{path}" for path in paths]
    return []


def _look_like_rows(members: Mapping[str, Mapping[str, Hashable]], are_embeddings: bool) -> bool:
    count = len(members)
    are_groups = all("" not in inside for inside in members.values())
    if not (are_groups or are_embeddings) and all(map(_COLUMN.fullmatch, members)):
        return False
    numbered = sum(bool(_NUMBER.search(name)) for name in members)
    enough = _MANY if are_groups or 4 * numbered > 3 * count else _VERY_MANY
    if are_embeddings:
        enough = _FEW if all(map(str.isupper, members)) else min(enough, _MANY_WORDS)
    are_series = are_groups and len({_NUMBER.sub("0", name) for name in members}) == 1  # episode_0, episode_1
    if count < enough and not are_series and not all(map(_PLAIN_ID.search, members)):
        return False
    alike = max(Counter(frozenset(inside.items()) for inside in members.values()).values())
    if are_groups or numbered == count:
        return 2 * alike > count
    return alike == count  # "label" among "x1" to "x50" makes them columns
