"""The array codec, against a decoder in plain Python that knows only the layout."""

import math
import struct
from itertools import accumulate, pairwise

import numpy as np
import pytest
import zstandard

from datapipes.store import codec

DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
DTYPES += ["float16", "float32", "float64", "complex64", "complex128"]


def any_bits(rng, shape, dtype, distinct=None):
    """Every bit pattern may occur, so floats include NaNs with payloads."""
    count, dtype = distinct or math.prod(shape), np.dtype(dtype)
    values = rng.random(count) < 0.5 if dtype.kind == "b" else np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    return (values[rng.integers(distinct, size=math.prod(shape))] if distinct else values.copy()).reshape(shape)


def plain_decode(blob, itemsize):
    """The shape and the little-endian bytes of an array."""
    axes, axis, width, planes, entries = struct.unpack_from("<BbBBI", blob)
    count = axes + 1 + (width if planes else 1)
    numbers = struct.unpack_from(f"<{count}I", blob, 8)
    shape, edges = numbers[:axes], list(accumulate(numbers[axes:], initial=8 + 4 * count))
    assert edges[-1] == len(blob)
    palette, *streams = (zstandard.decompress(blob[a:b]) for a, b in pairwise(edges))

    def whole_numbers(data, size):
        return [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)]

    word = min(itemsize, 8)
    codes = whole_numbers(bytes(byte for code in zip(*streams, strict=True) for byte in code), width)
    if axis >= 0:
        stride = math.prod(shape[axis + 1 :]) * itemsize // word
        for at, code in enumerate(codes):
            step = -(code + 1) // 2 if code % 2 else code // 2
            codes[at] = (step + (codes[at - stride] if at // stride % shape[axis] else 0)) % 256**width
    if entries:
        values = list(accumulate(whole_numbers(palette, word)))
        assert len(values) == entries
        codes = [values[code] for code in codes]
    return shape, b"".join(code.to_bytes(word, "little") for code in codes)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_recipe_is_lossless_and_follows_the_layout(dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    for shape in [(1,), (37,), (0,), (0, 3), (3, 0), (1, 1), (5, 7), (2, 260), (3, 4, 2), (2, 1, 3, 2)]:
        for distinct in (None, 3):
            array = any_bits(rng, shape, dtype, distinct)
            before = array.tobytes()
            for recipe in codec.recipes(len(shape)):
                blob = codec.encode(array, recipe, 1)
                back = codec.decode(blob, array.dtype)
                assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, shape, before), recipe
                assert plain_decode(blob, array.itemsize) == (shape, before), recipe
            assert array.tobytes() == before


@pytest.mark.parametrize(
    ("distinct", "width", "entries"), [(256, 1, 256), (257, 2, 257), (65536, 2, 65536), (65537, 4, 0)]
)
def test_codes_are_as_narrow_as_the_palette_allows(distinct, width, entries):
    array = np.random.default_rng(0).permutation(distinct).astype(np.int32) * 1001 - 70000
    blob = codec.encode(array, codec.Recipe(palette=True, axis=0), 1)
    assert struct.unpack_from("<BbBBI", blob) == (1, 0, width, 1, entries)
    assert codec.decode(blob, array.dtype).tobytes() == array.tobytes()


def test_the_order_of_an_array_in_memory_does_not_matter():
    array = any_bits(np.random.default_rng(0), (6, 8), "uint16")
    for view in (array.T, array[::2, ::-3], array[:, 0], array[:1, :1], np.broadcast_to(array[0], (3, 8))):
        for recipe in codec.recipes(view.ndim):
            assert plain_decode(codec.encode(view, recipe, 1), 2) == (view.shape, view.tobytes())
