"""Letters to ids, a whole chunk at a time."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.built_in_map import BuiltInMap
from datapipes.chunk.chunk import Chunk, column_of
from datapipes.chunk.columns import describe, view_of
from datapipes.chunk.convert import as_dtype, is_text
from datapipes.chunk.ragged import Ragged
from datapipes.chunk.views.arrow import null_mask
from datapipes.errors import whole_number
from datapipes.kernels import gather, look_up_letters
from datapipes.kernels.arrays import bytes_of
from datapipes.plan.spans import edges_of


@dataclass(frozen=True)
class EncodeChars(BuiltInMap):
    """The map function that `encode_chars` returns."""

    column: str
    alphabet: str
    into: str
    dtype: np.dtype
    # The id of each letter, and last that of any other. None where they count from 1.
    ids: tuple[int, ...] | None = field(default=None, kw_only=True)
    bos: int | None = field(default=None, kw_only=True)
    eos: int | None = field(default=None, kw_only=True)
    padding: int | None = field(default=None, kw_only=True)  # a vocabulary's own id for it
    name = "encode_chars"

    def __call__(self, chunk: Chunk) -> dict[str, Any]:
        text: pa.Array = column_of(chunk, self.column)
        if view_of(text).all_null:
            text = text.cast(pa.string())
        if not view_of(text).holds_text:
            raise TypeError(
                f"encode_chars needs text, but column {self.column!r} holds {describe(text)}. "
                f"To read it as text, pass types={{{self.column!r}: str}} to the parser."
            )
        data, offsets = bytes_of(text.fill_null("") if text.null_count else text)
        ids, offsets = look_up_letters(data, offsets, _table(self), is_text(text.type))
        rows = Ragged(ids, offsets, self.dtype, None, null_mask(text), self.padding)
        return {self.into: rows if self.bos is None and self.eos is None else _enclosed(rows, self.bos, self.eos)}


def _enclosed(rows: Ragged, bos: int | None, eos: int | None) -> Ragged:
    """Each row between these ids. A null stays empty."""
    ends = np.array([bos or 0, eos or 0], rows.values.dtype)
    present = ~rows.is_null()
    # Each row is gathered from three stretches: bos, its own ids, and eos. Part 0 is `ends`, and part 1 holds the ids.
    stretches = np.zeros((len(rows), 3, 3), np.int64)
    part, start, size = stretches.T  # each [3, rows]
    part[1] = 1
    start[1] = rows.offsets[:-1]
    start[2] = 1
    size[:] = [present & (bos is not None), rows.lengths(), present & (eos is not None)]
    offsets = rows.offsets + edges_of(size[0] + size[2])
    stretches[:, :, 1:] *= ends.itemsize  # starts and sizes, from ids to bytes
    values = gather((ends.view(np.uint8), rows.values.view(np.uint8)), stretches.reshape(-1, 3))
    return replace(rows, values=values.view(ends.dtype), offsets=offsets)


@lru_cache(maxsize=16)
def _table(encode: EncodeChars) -> np.ndarray:
    """The id of each code point. The last entry stands for all larger ones."""
    ids = encode.ids or _default_ids(encode.alphabet)
    id_of = dict(zip(encode.alphabet, ids, strict=False))
    if encode.alphabet.isupper() or encode.alphabet.islower():
        other_case = {letter.swapcase(): id for letter, id in id_of.items() if len(letter.swapcase()) == 1}
        id_of = other_case | id_of
    points = [ord(letter) for letter in id_of]
    every = (*ids, encode.bos or 0, encode.eos or 0)
    narrow = np.min_scalar_type(max(every)) if min(every) >= 0 and max(every) < 1 << 16 else encode.dtype
    table = np.full(max(256, max(points) + 2), ids[-1], narrow)
    table[points] = list(id_of.values())
    return table


def encode_chars(
    column: str,
    alphabet: str | Mapping[str, int],
    *,
    into: str | None = None,
    dtype: Any = "int32",
    bos: int | None = None,
    eos: int | None = None,
    unknown: int | None = None,
) -> EncodeChars:
    """A map function that turns each letter of a text column into an id.

    Args:
        column: The text column.
        alphabet: The letters in the order of their ids, which start at 1. Any other letter is `len(alphabet) + 1`, and
            0 is left for padding. Or a dict of ids, as a pretrained model has. Its "<pad>" or "[PAD]" pads the rows.
            Any other letter has the id of its "<unk>" or "[UNK]", or else the largest id plus 1. Its other keys of
            several letters match no text. A pandas Series works like a dict. An alphabet of one case reads both.
        into: The name of the result. By default it replaces `column`.
        dtype: The integer type of the ids in a batch.
        bos: An id to put before each row that is not null.
        eos: An id to put after each row that is not null.
        unknown: The id of any other letter, in place of the default.

    Example:
        >>> encode = dp.encode_chars("sequence", "ACGT", into="tokens")
        >>> encode(dp.Chunk({"sequence": ["GATN"]}))["tokens"][0].tolist()
        [3, 1, 4, 5]
    """
    vocabulary = _as_mapping(alphabet)
    padding = None
    if vocabulary is None:
        letters = _letters_in_order(alphabet)
        ids = _default_ids(letters)
    else:
        letters, ids = _letters_and_ids(vocabulary)
        padding = _special_id(vocabulary, "pad")
    given = {"bos": bos, "eos": eos, "unknown": unknown}
    bos, eos, unknown = (id if id is None else whole_number(name, id, 0) for name, id in given.items())
    if unknown is None and ids[-1] in (bos, eos):
        raise ValueError(
            f"bos or eos is {ids[-1]}, which is also the id of any letter outside the alphabet. Pass another, or give "
            "those letters an id with unknown=."
        )
    ids = ids if unknown is None else (*ids[:-1], unknown)
    kind = as_dtype(dtype)
    for needed in sorted((*ids, bos or 0, eos or 0, padding or 0), reverse=True):
        if kind.kind not in "iu" or not np.iinfo(kind).min <= needed <= np.iinfo(kind).max:
            raise ValueError(f"dtype must be an integer type that holds the id {needed}, got {kind}.")
    chosen_ids = None if ids == _default_ids(letters) else ids
    return EncodeChars(column, letters, into or column, kind, ids=chosen_ids, bos=bos, eos=eos, padding=padding)


def _as_mapping(alphabet: Any) -> Mapping[Any, Any] | None:
    """A pandas Series of numbers maps its index to them. One of text is a list of letters."""
    is_series = hasattr(alphabet, "iloc") and alphabet.ndim == 1
    if is_series and alphabet.index.is_unique and not any(isinstance(value, str) for value in alphabet):
        return dict(alphabet.items())
    return alphabet if isinstance(alphabet, Mapping) else None


def _holds_ids(vocabulary: Mapping[Any, Any]) -> bool:
    """Not so for counts, for weights, and for `dict.fromkeys(letters, 0)`."""
    values = [value.item() if getattr(value, "shape", None) == () else value for value in vocabulary.values()]
    whole = all(isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0 for value in values)
    return whole and not isinstance(vocabulary, Counter) and (len(set(values)) > 1 or len(values) == 1)


def _letters_and_ids(vocabulary: Mapping[Any, Any]) -> tuple[str, tuple[int, ...]]:
    """Sorted, since a tokenizer's vocabulary comes in another order in each process, and cache keys rest on it."""
    if not all(isinstance(token, str) for token in vocabulary) or 1 not in map(len, vocabulary):
        raise ValueError(f'alphabet must map single letters to ids, as in {{"A": 5}}, got {vocabulary!r:.200}.')
    if not _holds_ids(vocabulary):
        raise ValueError(
            f"The values of the alphabet {vocabulary!r:.80} are not ids. Give each letter a whole number in a plain "
            'dict. To number the letters from 1, pass "".join(alphabet).'
        )
    ids = {token: int(value) for token, value in vocabulary.items()}
    letters = "".join(sorted((token for token in ids if len(token) == 1), key=lambda letter: (ids[letter], letter)))
    unknown = _special_id(ids, "unk")
    return letters, (*(ids[letter] for letter in letters), max(ids.values()) + 1 if unknown is None else unknown)


def _special_id(vocabulary: Mapping[str, Any], word: str) -> int | None:
    """The id of a token such as <pad>, [PAD] or <|padding|>."""
    spelling = re.compile(rf"[<\[]\|?{word}(ding|nown)?\|?[>\]]", re.IGNORECASE)
    tokens = sorted(filter(spelling.fullmatch, vocabulary), key=lambda token: (token != f"<{word}>", token))
    return int(vocabulary[tokens[0]]) if tokens else None


def _letters_in_order(alphabet: Any) -> str:
    unordered = isinstance(alphabet, set | frozenset)  # each process would give other ids
    single = all(isinstance(letter, str) and len(letter) == 1 for letter in alphabet)
    if unordered or not single or not 0 < len(alphabet) == len(set(alphabet)):
        raise ValueError(
            "alphabet must hold single letters, each once and in order, or map letters to whole numbers, "
            f"got {alphabet!r:.200}."
        )
    return "".join(alphabet)


def _default_ids(letters: str) -> tuple[int, ...]:
    """From 1 for the letters, and one more for any other."""
    return tuple(range(1, len(letters) + 2))
