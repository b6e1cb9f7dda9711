"""Keep repeated text dictionary encoded. A megabyte of it can be gigabytes once decoded, which no footer tells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import pyarrow as pa

from datapipes.formats.parquet.footer import Footer
from datapipes.formats.parquet.headers import dictionary_size

_LEAST_GROWTH = 1.5  # below that it saves little, and Arrow takes twice as long to read a column encoded
_LARGE_TYPES = (pa.large_string(), pa.large_binary())


def repetitive_leaves(
    footer: Footer,
    groups: Sequence[int],
    leaves: Sequence[int],
    read: Callable[..., bytes],
    most_bytes: float = inf,
    rows: float = inf,
) -> list[int]:
    """The leaves of whole text or binary columns that grow much when decoded, and have at most `most_bytes` before.

    `read` takes a start and a stop. `rows` are how many share a copy of the dictionary, which they must outweigh.
    """

    def grows(stored: Any) -> bool:
        size = stored.total_uncompressed_size
        if size > most_bytes or not stored.has_dictionary_page:
            return False
        nbytes, entries = dictionary_size(read, stored.dictionary_page_offset)
        if rows < _LEAST_GROWTH * entries:
            return False
        return bool(stored.num_values * nbytes > _LEAST_GROWTH * size * max(entries, 1))

    texts = footer.text_leaves.intersection(leaves)
    return [leaf for leaf in texts if any(map(grows, footer.stored(groups, [leaf])))]


def with_stored_types(table: Any, footer: Footer) -> Any:
    """Arrow gives the values of an encoded column 32-bit offsets, whatever type they were saved with.

    `table` is a table or a record batch.
    """
    for place, field in enumerate(table.schema):
        stored = footer.types[field.name]
        if pa.types.is_dictionary(field.type) and stored in _LARGE_TYPES:
            table = table.set_column(place, field.name, table[place].cast(pa.dictionary(field.type.index_type, stored)))
    return table
