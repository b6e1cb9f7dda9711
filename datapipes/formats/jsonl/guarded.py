"""Let Arrow parse rows of unknown types, unless that would be ruinous.

Arrow gives every key a cell in every object, so keys that are really data cost gigabytes. And it recurses over the
nesting, so very deep rows end the process.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.formats.jsonl.array import marks_and_depths
from datapipes.formats.jsonl.key_limit import MAX_KEYS
from datapipes.formats.jsonl.read import arrow_table
from datapipes.formats.jsonl.values import MAX_LEVELS
from datapipes.kernels.arrays import as_text

_SAMPLE_BYTES = 16 << 10  # too few to hold ruinously many keys
_MOST_CELLS = 16 << 20


class GuardedParser:
    """Parses the pieces of one file with Arrow. Rows that fit the types of earlier ones need no check."""

    def __init__(self) -> None:
        self._schema: pa.Schema | None = None

    def table(self, data: np.ndarray, edges: np.ndarray) -> pa.Table | None:
        """None where Python must parse the rows. `edges` are where they start and end."""
        objects = int(np.count_nonzero(data == ord("{")))
        sample = data[: edges[np.searchsorted(edges, _SAMPLE_BYTES, "right") - 1]]
        if self._schema is None and 0 < len(sample) < len(data):
            with suppress(pa.ArrowInvalid):  # as for blank lines
                self._infer(sample, objects)
        if self._schema is not None and width(pa.struct(self._schema)) * objects <= _MOST_CELLS:
            with suppress(pa.ArrowInvalid):
                return arrow_table(data, self._schema, other_keys="error")
        return self._infer(data, objects)

    def _infer(self, data: np.ndarray, objects: int) -> pa.Table | None:
        if len(data) > _SAMPLE_BYTES and _distinct_keys(data) > min(_MOST_CELLS // objects, MAX_KEYS):
            return None
        if _is_too_deep(data):
            return None
        table = arrow_table(data)
        self._schema = table.schema
        return table


def width(kind: pa.DataType) -> int:
    """How many arrays hold a column of this type."""
    return 1 + sum(width(kind.field(number).type) for number in range(kind.num_fields))


def _distinct_keys(data: np.ndarray) -> int:
    """About: a key is what stands between two quotes and before a colon."""
    parts = pc.split_pattern(as_text(data, np.array([0, len(data)])), '"').flatten()
    before_colon = pc.starts_with(pc.ascii_ltrim_whitespace(parts[1:]), ":")
    return len(parts[:-1].filter(before_colon).unique())


def _is_too_deep(data: np.ndarray) -> bool:
    if np.count_nonzero(data | 0x20 == ord("{")) <= MAX_LEVELS:  # "[" differs from "{" in this bit
        return False
    _, _, depths = marks_and_depths(data.tobytes())
    return bool(depths.max(initial=0) > MAX_LEVELS)
