"""`encode_chars` against a loop over letters."""

import random
from collections import Counter
from types import MappingProxyType

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from tests.support import write_shards

WIDE = "".join(map(chr, range(40, 440)))


def encoded(texts, alphabet, **options):
    column = dp.Chunk(dp.encode_chars("text", alphabet, **options)(dp.Chunk({"text": texts})))["text"]
    return [row if row is None else row.tolist() for row in column]


def id_of(letter, ids, unknown):
    """Where all the letters that have a case have the same one, the other counts too."""
    letters = "".join(token for token in ids if len(token) == 1)
    one_case = letters in (letters.upper(), letters.lower())
    return ids.get(letter, ids.get(letter.swapcase(), unknown) if one_case else unknown)


def expected(texts, alphabet):
    ids = {letter: number for number, letter in enumerate(alphabet, 1)}
    return [text if text is None else [id_of(letter, ids, len(ids) + 1) for letter in text] for text in texts]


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


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [dict, MappingProxyType, pd.Series])
@pytest.mark.parametrize(
    ("ids", "unknown"),
    [
        ({"L": 4, "A": 5}, 6),
        ({"A": 2, "L": 1}, 3),
        ({"<cls>": 0, "<unk>": 3, "L": 4, "A": 5, "LA": 6}, 3),
        ({"L": 0, "A": 1, "a": 1, "<mask>": 300}, 301),
        ({"L": np.int8(-100), "A": 5.0}, 6),
        ({"é": 70_000, "A": 1}, 70_001),
        ({"[PAD]": 0, "[UNK]": 1, "l": 2, "a": 3, "unk": 4}, 1),
    ],
)
def test_a_mapping_gives_its_own_ids(form, ids, unknown):
    for texts in (["LAaX", "", "<cls>"], ["Lé中A"]):
        assert encoded(texts, form(ids)) == [[id_of(letter, ids, unknown) for letter in text] for text in texts]


@pytest.mark.parametrize(("ids", "dtype"), [({"L": -3, "A": 5}, "int8"), ({"L": 2**40, "A": 5}, "int64")])
def test_unusual_ids_reach_the_batch(ids, dtype):
    rows = IterableWrapper([{"s": "LA"}, {"s": "A"}]).vectorized_map(dp.encode_chars("s", ids, dtype=dtype))
    (batch,) = rows.distribute_even(2, pad_value=-1)
    np.testing.assert_array_equal(batch["s"].numpy(), np.array([[ids["L"], 5], [5, -1]], dtype), strict=True)


@pytest.mark.parametrize(
    "alphabet",
    [dict.fromkeys("LA"), dict.fromkeys("LA", 0), {"L": 0.5, "A": 2}, {"L": "Leu", "A": "Ala"}, Counter("LAAA")],
)
def test_a_mapping_without_ids_is_refused_with_a_cure_that_works(alphabet):
    with pytest.raises(ValueError, match=r'are not ids.*"".join'):
        dp.encode_chars("text", alphabet)
    assert encoded(["LAX"], "".join(alphabet)) == [[1, 2, 3]]


def test_a_series_of_letters_gives_its_order():
    assert encoded(["LAX"], pd.Series(["L", "A"], [7, 9])) == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        ({4: "L"}, "alphabet must"),
        ({"Ala": 1, "Leu": 2}, "alphabet must"),
        ({}, "alphabet must"),
    ],
)
def test_a_mapping_that_cannot_be_followed_is_refused(ids, cause):
    with pytest.raises(ValueError, match=cause):
        dp.encode_chars("text", ids, dtype="uint8")


@pytest.mark.filterwarnings("error")
def test_a_cache_is_written_again_for_other_ids_and_not_for_another_order(tmp_path):
    rows = dp.shard_files(write_shards(tmp_path / "csv", [30])).batched_parse_csv()

    def cached(ids):
        pipe = rows.vectorized_map(dp.encode_chars("sequence", ids)).cache_chunks(tmp_path / "cache")
        return {int(id) for chunk in pipe for row in chunk["sequence"] for id in row}

    assert cached({"L": 4, "A": 5}) == cached({"A": 5, "L": 4}) == {4, 5, 6}
    with pytest.warns(UserWarning, match="written again"):
        assert cached({"L": 4, "A": 7}) == {4, 7, 8}
    assert "{'L': 4, 'A': 7, '<unk>': 8}" in repr(rows.vectorized_map(dp.encode_chars("sequence", {"L": 4, "A": 7})))


@pytest.mark.parametrize("ids", [{"A": 255}, {"A": -1, "C": 2}])
def test_a_vocabulary_that_the_type_cannot_hold_is_refused(ids):
    with pytest.raises(ValueError, match=r"holds the id (256|-1), got uint8"):
        dp.encode_chars("text", ids, dtype="uint8")


@pytest.mark.parametrize(
    "values",
    [
        np.array([True, False, True]),
        *(np.array([9, 2, 9], kind) for kind in ("M8[D]", "M8[s]", "M8[ns]", "m8[s]", "m8[ns]")),
    ],
    ids=lambda values: str(values.dtype),
)
def test_categories_may_be_the_values_that_numpy_finds_in_the_column(values):
    chunk = dp.Chunk({"a": values})
    categories = {value: id for id, value in enumerate(np.unique(chunk["a"]), 1)}
    assert dp.encode_categories("a", categories)(chunk)["a"].tolist() == [2, 1, 2]


def test_categories_of_no_rows_keep_their_shape():
    assert dp.encode_categories("a", {7: 1})(dp.Chunk({"a": np.zeros((0, 2), int)}))["a"].shape == (0, 2)
