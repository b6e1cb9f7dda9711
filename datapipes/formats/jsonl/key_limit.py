"""The limit on different keys. Each key takes memory in every row, so keys that are really data are ruinous."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from datapipes.errors import DataError
from datapipes.formats.jsonl.second_look import Path
from datapipes.formats.jsonl.tally import Tally, count_value, field_of, new_tally

MAX_KEYS = 10_000
_MOST_CELLS_A_BYTE = 16
_FEW_CELLS = 16 << 20  # so many are cheap, however small the files are


def check_not_sparse(path: str, columns: int, rows: int, nbytes: int) -> None:
    """Refuse rows that each have only a few of very many columns. `nbytes` is the size of their text."""
    if columns * rows > max(_MOST_CELLS_A_BYTE * nbytes, _FEW_CELLS):
        raise DataError(
            f"{path}: the {rows:,} rows have {columns:,} different keys, and each row has only a few of them. As "
            f"columns they would take {8 * columns * rows >> 20:,} MiB. Pass columns= with just those that you need, "
            "or save each row's keys in an object under one key."
        )


def tallied_keys(tally: Tally | None, path: Path = ()) -> Iterator[Path]:
    if tally:
        yield from tallied_keys(tally["items"], (*path, None))
        for key, field in tally["fields"].items():
            yield (*path, key)
            yield from tallied_keys(field, (*path, key))


def keys_in(row: dict[str, Any]) -> Iterator[Path]:
    tally = new_tally()
    for key, value in row.items():
        count_value(field_of(tally, key), value)
    return tallied_keys(tally)


def too_many_keys(keys: Collection[Path]) -> str:
    """What was found, and the cure: which one works depends on where the keys stand."""
    inside = Counter(path[0] for path in keys if len(path) > 1)
    wide = [column for column, count in inside.items() if count > MAX_KEYS // 20]
    others = len(keys) - sum(inside[column] for column in wide)
    found = f"with this row there are more than {MAX_KEYS:,} different keys"
    types = json.dumps(dict.fromkeys(wide, "json"), ensure_ascii=False)
    as_objects = f"types={types}, which gives Python objects with any keys"
    if others <= MAX_KEYS // 2:
        return f"{found}, most of them nested. Pass {as_objects}"
    cure = "Pass columns= with just those that you need"
    return f"{found}. {cure}, and {as_objects}" if wide else f"{found}. {cure}"
