"""Nested values come as they were written, or with a warning that names the way to get them so."""

import json
import warnings

import pytest

import datapipes as dp
from datapipes.formats import scanner
from datapipes.formats.jsonl import scan, second_look
from tests.formats.reading import write

pytestmark = [pytest.mark.usefixtures("tiny_blocks"), pytest.mark.filterwarnings("error::UserWarning")]


@pytest.fixture(params=["jsonl", "json"])
def pipe(request, tmp_path_factory):
    """Takes the rows of each file. Row n stands on line n in either layout."""

    def make(*files, **options):
        folder = tmp_path_factory.mktemp("rows")
        for number, rows in enumerate(files):
            lines = list(map(json.dumps, rows))
            text = "\n".join(lines) if request.param == "jsonl" else "[" + ",\n".join(lines) + "]"
            write(folder / f"{number}.{request.param}", text)
        return dp.shard_files(folder).batched_parse(**options)

    return make


@pytest.fixture(params=["arrow", "python"])
def either_parser(request, monkeypatch):
    monkeypatch.setattr(scan, "SMALL_BYTES", 0 if request.param == "arrow" else 1 << 30)


def column(values):
    return [{"m": value} for value in values]


def values_of(pipe, name="m"):
    return [value for chunk in pipe for value in chunk[name]]


def notices(pipe):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(pipe)
    return [str(each.message) for each in caught]


ODD = [[0, 4, "Gene"], 2**70, 1, 1.0, {"n": 1}, {"s": "x", "n": 2.5}, None, "\ud800", True, [], {}, "2024-01-02", 1e999]


@pytest.mark.usefixtures("either_parser")
@pytest.mark.parametrize("values", [ODD, [1, 2**53 + 1], [[1, 2], [3]], [None], ["a"], [0.5, 1]], ids=str)
def test_json_columns_are_what_json_loads_gives(pipe, values):
    values = values * 30
    rows = pipe([{"id": n, "m": value} for n, value in enumerate(values)], [{"id": -1}], types={"m": "json"})
    assert {(chunk["m"].dtype.kind, chunk["m"].ndim, chunk["id"].dtype.kind) for chunk in rows} == {("O", 1, "i")}
    batches = rows.vectorized_map(lambda chunk: {"next": chunk["id"] + 1}).chunk_shuffle().distribute_even(7)
    found = sorted((int(n), repr(value)) for batch in batches for n, value in zip(batch["id"], batch["m"], strict=True))
    assert found == list(enumerate(map(repr, [None, *values]), -1))


def test_one_type_makes_every_column_json(pipe):
    (batch,) = pipe([{"a": 1, "b": [1]}, {"a": 2.0}], types="json").distribute_even(2)
    assert repr(batch) == repr({"a": [1, 2.0], "b": [[1], None]})


def test_a_number_too_long_for_int_stops_no_json_column(tmp_path):
    path = write(tmp_path / "a.jsonl", f'{{"m": 1{"0" * 5000}}}\n\ufeff{{"m": 2}}\n\n')
    assert values_of(dp.shard_files(path).batched_parse_jsonl(types="json")) == [10**5000, 2]


CHANGED = [
    ({"a": 1, "b": 2}, {"a": 1}, "an object without the key 'b'"),
    ([{"x": {"a": None}}], [{"x": {}}], "an object at [].x without the key 'a'"),
    ({"a": None, "b": {"a": 1}}, {"a": None, "b": {}}, "an object at .b without the key 'a'"),
    ({"t": '"a": null,', "a": 1}, {"t": '"a": null,'}, "an object without the key 'a'"),
    ([{"n": 2.0}], [{"n": 1}], "1 at [].n, which becomes a float"),
    ([0, 4], [0, 4, "Gene"], '"Gene" at [], after numbers'),
    ({"n": 1}, {"n": 2**70}, f"{2**70} at .n, which is too large"),
]


@pytest.mark.usefixtures("either_parser")
@pytest.mark.parametrize(("usual", "odd", "found"), CHANGED)
def test_a_changed_value_is_named_with_its_cure(pipe, usual, odd, found):
    in_one, in_two = [column([usual] * 4 + [odd] * 2)], [column([usual]), column([None] * 4 + [odd])]
    for files in (in_one, in_two):
        (notice,) = notices(pipe(*files))
        assert f"/{len(files) - 1}.json" in notice and ", line 5: " in notice
        assert f"column 'm' holds {found}" in notice and 'types={"m": "json"}' in notice
        assert repr(values_of(pipe(*files, types={"m": "json"}))) == repr([row["m"] for rows in files for row in rows])


@pytest.mark.parametrize(("late", "line"), [({"a": 1}, "9,001"), ({"a": 1, "b": 1, "c": None}, "1")])
def test_keys_may_differ_between_pieces(pipe, monkeypatch, late, line):
    monkeypatch.setattr(scanner, "SCAN_BYTES", 9973)
    (notice,) = notices(pipe(column([{"a": 1, "b": 1}] * 3000 + [None] * 6000 + [late] * 200)))
    assert f"line {line}: " in notice


@pytest.mark.usefixtures("either_parser")
def test_a_column_has_one_warning_and_its_inferred_values(pipe):
    chats = [[{"args": {"n": 1}}], [{"args": {"s": "x", "n": 2.5}}]]
    rows = pipe([{"m": chat, "o": chat} for chat in chats])
    first, second = notices(rows)
    assert "without the key 's'" in first and "1 at [].args.n" in first and '{"o": "json"}' in second
    assert repr(values_of(rows)[0]) == repr([{"args": {"n": 1.0, "s": None}}])


def test_a_null_object_may_stand_beside_mixed_values(pipe):
    rows = pipe(column([{"n": 1, "s": 1}, None, {"n": 2, "s": "x"}]))
    assert len(notices(rows)) == 1
    assert values_of(rows) == [{"n": 1, "s": "1"}, None, {"n": 2, "s": "x"}]


CLEAN = [{"a": None, "s": 1.0, "v": [1, 0.5], "o": None}, {"o": {"k": None}, "v": [], "s": 0.5, "a": 7}, None]


@pytest.mark.usefixtures("either_parser")
def test_nulls_and_lists_of_floats_give_no_warning(pipe):
    rows = [{"m": [each], "x": x} for each in CLEAN for x in (1, 0.5)]
    assert notices(pipe([*rows, {}], rows[:1])) == []


def test_clean_rows_are_cleared_without_being_parsed_again(pipe, monkeypatch):
    monkeypatch.setattr(second_look, "exact_value", None)
    assert values_of(pipe([{"id": 1, "m": each} for each in CLEAN] * 50)) == CLEAN * 50


def test_too_many_nested_keys_name_their_line_and_a_cure_that_works(pipe):
    wide = {f"k{n}": n for n in range(20_000)}
    rows = [{"id": 0}, {"id": 1, "m": wide, "o": [wide]}, {"id": 2}, {"id": 3}]
    with pytest.raises(dp.DataError, match=r'line 2: .*10,000 different keys.*types=\{"m": "json", "o": "json"\}'):
        list(pipe(rows))
    assert values_of(pipe(rows, types={"m": "json", "o": "json"})) == [None, wide, None, None]


def test_too_many_columns_name_their_line_and_a_cure_that_works(pipe):
    rows = [{"m": {"a": 0}}, {"m": {"a": 1}} | {f"k{n}": None for n in range(10_000)}, {"m": {"a": 2}}]
    with pytest.raises(dp.DataError, match=r"line 2: .*10,000 different keys. Pass columns= [^=]*$"):
        list(pipe(rows))
    assert values_of(pipe(rows, columns="m")) == [row["m"] for row in rows]
