"""The kernels in Arrow and NumPy. They say what the compiled ones must give, and serve where those were not built."""

from __future__ import annotations

import codecs
import re
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from datapipes.kernels.arrays import GAPS, Cells, Dialect, Masking, Numbers, Spelling
from datapipes.plan.hashing import keys
from datapipes.plan.spans import edges_of

# A draw's lowest bits pick the gap, the next 16 what becomes of the id, and the highest 32 a random id.
_MASKED = round(0.8 * 2**16)
_MASKED_OR_RANDOM = round(0.9 * 2**16)
_LONGEST_NUMBER = 32


def describe() -> str:
    return "plain kernels (Arrow and NumPy)"


def find_bytes(text: np.ndarray, members: bytes) -> np.ndarray:
    """Where any of up to five bytes stand."""
    return np.flatnonzero(np.logical_or.reduce([text == member for member in members]))


def split_cells(text: np.ndarray, dialect: Dialect, rows: int, width: int) -> Cells | None:
    """None unless the text is that many rows of that width, besides blank lines. Writable text may be overwritten."""
    if not len(text) or text[:3].tobytes() == codecs.BOM_UTF8:  # Arrow would refuse the one, and drop the other
        text = np.insert(text, 0, ord("\n"))
    names = [str(column) for column in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(text)),
            # One block: Arrow's own cutting can lose a byte of a quoted line break.
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote or False,
                escape_char=dialect.escape or False,
                newlines_in_values=True,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != rows:
        return None
    by_column = pa.concat_arrays([column.combine_chunks() for column in table.columns])
    return Cells.from_arrow(by_column.take(np.arange(rows * width).reshape(width, rows).T.reshape(-1)), width)


def parse_numbers(cells: Cells, columns: Sequence[int], decimal_mark: str, dtype: np.dtype) -> Numbers:
    """The plain numbers in these columns, as int64, float32 or float64. For int64, only whole ones count.

    A plain number has no spaces, plus sign or leading zero. It is shorter than 33 bytes, and lies between -2**53 and
    2**53, where a float64 holds every whole number.
    """
    text = cells.take(np.arange(cells.rows), np.array(columns, int)[:, None]).view(pa.binary())
    whole = "(0|[1-9][0-9]*)"
    mark = re.escape(decimal_mark)
    fractional = f"({whole}({mark}[0-9]*)?|{mark}[0-9]+)([eE][+-]?[0-9]+)?"
    fits = _matches(text, f"^-?{whole if dtype.kind == 'i' else fractional}$")
    places = np.flatnonzero(fits & (pc.binary_length(text).to_numpy() <= _LONGEST_NUMBER))
    numbers = pc.replace_substring(text.take(places), decimal_mark, ".")
    small = np.abs(numbers.cast(pa.float64()).to_numpy()) < 2**53
    places = places[small]
    numbers = numbers.filter(small)
    values = np.zeros(len(text), dtype)
    spellings = np.full(len(text), Spelling.OTHER, np.uint8)
    values[places] = numbers.cast(pa.from_numpy_dtype(dtype)).to_numpy()
    spellings[places] = np.where(_matches(numbers, "[.eE]"), Spelling.FRACTIONAL, Spelling.WHOLE)
    shape = len(columns), cells.rows
    return Numbers(values.reshape(shape), spellings.reshape(shape))


def look_up_letters(
    text: np.ndarray, offsets: np.ndarray, table: np.ndarray, utf8: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The ids of all letters, and the rows' offsets among them. Unless the text is UTF-8, each byte is a letter.

    `table` has the id of each code point, for at least 256 of them. Its last stands for all larger ones.
    """
    if not utf8 or text.max(initial=0) < 128:
        return table[text], offsets
    points = np.frombuffer(str(text.data, "utf-8").encode("utf-32-le"), np.uint32)
    starts_letter = text & 0xC0 != 0x80
    return table.take(points, mode="clip"), edges_of(starts_letter)[offsets]


def gather(parts: tuple[np.ndarray, ...], stretches: np.ndarray) -> np.ndarray:
    """Stretches of the parts' bytes, joined. Each of the [n, 3] stretches has a part, a start and a size."""
    views = [part.data for part in parts]
    pieces = [views[part][start : start + size] for part, start, size in stretches.tolist()]
    return np.frombuffer(bytearray().join(pieces), np.uint8)


def pad_rows(values: np.ndarray, offsets: np.ndarray, widths: np.ndarray, padding: Any, out: np.ndarray) -> None:
    """Write the rows between the offsets of flat `values` into flat `out`, each filled up to its width."""
    lengths = np.diff(offsets)
    runs = np.stack([lengths, widths - lengths], axis=1).reshape(-1)
    out[:] = padding
    out[np.repeat(np.tile([True, False], len(lengths)), runs)] = values[offsets[0] : offsets[-1]]


def first_fit(sizes: np.ndarray, capacity: int) -> np.ndarray:
    """Each item's pack: the first that has room for it, of packs that each hold `capacity`."""
    room = np.full(2 * int(sizes.sum()) // capacity + 1, capacity)
    packs = np.empty(len(sizes), np.int64)
    for item, size in enumerate(sizes.tolist()):
        packs[item] = (room >= size).argmax()
        room[packs[item]] -= size
    return packs


def mask_ids(
    masking: Masking,
    eligible: np.ndarray | None,
    seeds: np.ndarray,
    lengths: np.ndarray,
    ids: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Mask the flat `ids` of rows in place, and write the chosen ones into `labels`. Both are of one signed type.

    A row's draws follow from its seed. Each picks the gap to the next chosen id, and what becomes of that id.
    """
    edges = edges_of(lengths)
    places = edges[:-1]
    stops = edges[1:]
    number = 0
    while len(places):
        draws = keys(seeds, np.full(len(seeds), number))
        places = places + masking.gaps[draws % np.uint64(GAPS)]
        in_row = places < stops
        seeds, places, stops, draws = (array[in_row] for array in (seeds, places, stops, draws))
        free = ~np.isin(ids[places], masking.keep) & (True if eligible is None else eligible[places])
        chosen = places[free]
        chosen_draws = draws[free]
        actions = (chosen_draws >> np.uint64(16)).astype(np.uint16)
        fractions = chosen_draws >> np.uint64(32)  # of 2**32
        random_ids = masking.random_ids[(fractions * np.uint64(len(masking.random_ids))) >> np.uint64(32)]
        labels[chosen] = ids[chosen]
        ids[chosen] = np.select(
            [actions < _MASKED, actions < _MASKED_OR_RANDOM], [masking.mask, random_ids], ids[chosen]
        )
        places = places + 1
        number += 1


def crc32(data: bytes | memoryview, checksum: int = 0) -> int:
    return zlib.crc32(data, checksum)


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern))
