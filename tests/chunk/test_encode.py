"""`encode_chars` against a loop over letters."""

import random

import numpy as np
import pyarrow as pa
import pytest
import torch

import datapipes as dp

WIDE = "".join(map(chr, range(40, 440)))


def encoded(texts, alphabet, **options):
    column = dp.Chunk(dp.encode_chars("text", alphabet, **options)(dp.Chunk({"text": texts})))["text"]
    return [row if row is None else row.tolist() for row in column]


def expected(texts, alphabet):
    return [text if text is None else [alphabet.find(c) + 1 or len(alphabet) + 1 for c in text] for text in texts]


@pytest.mark.parametrize("alphabet", ["ACGT", "A", "éAß", "\0中😀A", WIDE[:254], WIDE[:255], WIDE], ids=len)
@pytest.mark.parametrize("letters", ["ACGTNacgt \0", "ACéÃ©ÿĀ中😀😁"], ids=["ascii", "unicode"])
def test_ids_match_a_loop_over_letters(alphabet, letters):
    rng = random.Random(0)
    for kind in [pa.string(), pa.large_string()] * 10:
        texts = ["".join(rng.choices(letters, k=rng.choice([0, 1, 2, 31]))) for _ in range(rng.randint(0, 8))]
        texts = [None if rng.random() < 0.1 else text for text in texts]
        assert encoded(pa.array(["x", *texts], kind)[1:], alphabet) == expected(texts, alphabet)


@pytest.mark.parametrize("texts", [[""], ["", ""], [None], [], ["ACGTN" * 30_001, "T"]], ids=len)
def test_empty_missing_and_long_texts(texts):
    assert encoded(texts, "ACGT") == expected(texts, "ACGT")


def test_bytes_are_letters_too():
    assert encoded([b"CA\xff", b""], "AC") == [[2, 1, 3], []]


@pytest.mark.parametrize(
    ("options", "dtype"),
    [({}, "int32"), ({"dtype": "uint8"}, "uint8"), ({"dtype": np.int16}, "int16"), ({"dtype": torch.long}, "int64")],
)
def test_ids_have_the_asked_type_and_name(options, dtype):
    result = dp.Chunk(dp.encode_chars("text", list("AC"), into="ids", **options)(dp.Chunk({"text": ["CAx"]})))
    assert list(result) == ["ids"]
    np.testing.assert_array_equal(result["ids"][0], np.array([2, 1, 3], dtype), strict=True)


@pytest.mark.parametrize("alphabet", ["", "ABA", ["A", "BC"], ["", "BC"], {"A", "C"}])
def test_a_bad_alphabet_is_refused(alphabet):
    with pytest.raises(ValueError, match="alphabet must"):
        dp.encode_chars("text", alphabet)


@pytest.mark.parametrize(("alphabet", "dtype"), [("AC", "float32"), (WIDE[:127], "int8"), (WIDE[:255], "uint8")])
def test_a_type_that_cannot_hold_the_ids_is_refused(alphabet, dtype):
    with pytest.raises(ValueError, match=f"holds the id {len(alphabet) + 1}"):
        dp.encode_chars("text", alphabet, dtype=dtype)


def test_a_column_of_numbers_is_refused_with_a_cure():
    with pytest.raises(TypeError, match=r"'text' holds int64.*types="):
        encoded([101], "01")
