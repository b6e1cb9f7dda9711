"""The padder gives what padding each row in plain Python gives."""

import math

import numpy as np
import pytest

from datapipes.chunk.ragged import Ragged
from datapipes.collate.padding import Padder

DTYPES = ["bool", "uint8", "int8", "int16", "uint16", "int32", "int64", "uint64", "float16", "float32", "complex128"]


def random_rows(rng, lengths, dtype="int32", tail=()):
    return [rng.integers(0, 2 if dtype == "bool" else 100, (length, *tail)).astype(dtype) for length in lengths]


def part_of(rows, seen_as=None):
    values = np.concatenate(rows)
    return Ragged(values, np.cumsum([0, *map(len, rows)]), np.dtype(seen_as or values.dtype))


def padder_of(parts, pad_value=0, seen_as=None):
    return Padder("tokens", [part_of(rows, seen_as) for rows in parts], pad_value)


def check(padder, rows, picks, padding, pad_value=0):
    tail = rows[0].shape[1:]
    expected = []
    for pick, items in zip(picks, padding, strict=True):
        expected += rows[pick].ravel().tolist() + [pad_value] * (items * math.prod(tail))
    found = padder.pad(np.array(picks), np.array(padding))
    assert found.shape[1:] == tail
    assert found.ravel().tolist() == expected
    assert padder.lengths.tolist() == list(map(len, rows))


@pytest.mark.parametrize("tail", [(), (1,), (3,), (2, 5)], ids=str)
@pytest.mark.parametrize("dtype", DTYPES)
def test_any_rows_of_any_parts_in_any_order(dtype, tail):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        parts = [
            random_rows(rng, rng.choice([0, 1, 2, 3, 13, 40], rng.integers(1, 8)), dtype, tail) for _ in range(seed + 1)
        ]
        rows, padder = [row for part in parts for row in part], padder_of(parts, pad_value=1)
        assert padder.dtype == dtype
        for most in (2, 60, 5):  # the padding grows for the second call, and serves the third
            check(padder, rows, rng.integers(len(rows), size=20), rng.integers(most, size=20), pad_value=1)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
def test_rows_and_padding_on_both_sides_of_the_12_bytes_that_a_view_holds_itself(dtype):
    rng, lengths = np.random.default_rng(0), range(15)
    for order in (lengths, lengths[::-1]):  # a short row comes first in its buffer, then last
        rows = random_rows(rng, order, dtype)
        picks, padding = zip(*((pick, items) for pick in lengths for items in lengths), strict=True)
        check(padder_of([rows], pad_value=101), rows, picks, padding, pad_value=101)


@pytest.mark.parametrize("tail", [(), (3,)], ids=str)
@pytest.mark.parametrize("padding", [[0, 0, 0], [1, 0, 20]], ids=str)
def test_rows_that_are_all_empty(tail, padding):
    rows = random_rows(np.random.default_rng(0), [0, 0], tail=tail)
    check(padder_of([rows], pad_value=-1), rows, [1, 0, 1], padding, pad_value=-1)


def test_a_part_without_items_has_no_say_in_the_dtype():
    empty, filled = [np.zeros(0, np.float64)], [np.array([1, 2], np.int16)]
    padder = padder_of([empty, filled, empty])
    assert padder.dtype == np.int16
    check(padder, empty + filled + empty, [2, 1, 0], [2, 0, 2])


def test_parts_of_different_dtypes_get_one_that_holds_them_all():
    small, signed = [np.array([255] * 20, np.uint8)], [np.array([-128, 5], np.int8)]
    padder = padder_of([small, signed])
    assert padder.dtype == np.int16
    check(padder, small + signed, [1, 0], [18, 0])


def test_values_that_are_a_view_with_gaps():
    values = np.arange(120).reshape(20, 6)[::2, ::3]
    padder = Padder("tokens", [Ragged(values, np.array([0, 1, 10]), values.dtype)], 0)
    check(padder, [values[:1], values[1:]], [1, 0], [0, 8])


def test_a_part_too_large_for_one_buffer_is_split(monkeypatch):
    monkeypatch.setattr("datapipes.collate.padding.MOST_BUFFER_BYTES", 64)
    rows = random_rows(np.random.default_rng(0), [5, 0, 40, 2, 9, 9, 1])
    check(padder_of([rows]), rows, [6, 2, 0, 1, 5, 4, 3], [1, 0, 2, 3, 0, 20, 4])


@pytest.mark.parametrize(("pad_value", "item_bytes"), [(0, 1), (255, 1), (256, 2), (-100, 2), (2**31 - 1, 4)])
def test_narrow_values_widen_only_as_far_as_the_padding_needs(pad_value, item_bytes):
    rows = [np.array([255, 0, 7], np.uint8), np.arange(200, 220, dtype=np.uint8)]
    padder = padder_of([rows], pad_value, seen_as="int32")
    check(padder, rows, [0, 1], [17, 0], pad_value)
    assert padder.dtype == np.int32
    assert padder.pad(np.array([0]), np.array([1])).itemsize == item_bytes


@pytest.mark.parametrize(
    ("dtype", "pad_value"),
    [
        ("bool", True),
        ("uint8", 255),
        ("int8", -128),
        ("int32", 3.0),
        ("int64", -(2**63)),
        ("uint64", 2**64 - 1),
        ("float16", -65504),
        ("float16", -math.inf),
        ("float32", 0.5),
    ],
)
def test_a_pad_value_at_the_edge_of_its_dtype_is_kept(dtype, pad_value):
    rows = random_rows(np.random.default_rng(0), [2, 0], dtype)
    check(padder_of([rows], pad_value), rows, [0, 1], [1, 30], pad_value)


def test_floats_may_be_padded_with_nan():
    padded = padder_of([[np.array([1.5], np.float32)]], math.nan).pad(np.array([0]), np.array([20]))
    assert padded[0] == 1.5 and np.isnan(padded[1:]).tolist() == [True] * 20


@pytest.mark.parametrize(
    ("dtype", "pad_value"),
    [
        ("bool", 2),
        ("uint8", -1),
        ("uint8", 256),
        ("int8", -129),
        ("int32", 0.5),
        ("int32", math.nan),
        ("int64", math.inf),
        ("int64", 2**63),
        ("float16", -1e9),
        ("float32", 1e39),
    ],
)
def test_a_pad_value_that_does_not_fit_is_refused(dtype, pad_value):
    with pytest.raises(ValueError, match=rf"does not fit column 'tokens', which holds {dtype}\..*pad_value="):
        padder_of([random_rows(np.random.default_rng(0), [2], dtype)], pad_value)
