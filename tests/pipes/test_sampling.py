"""Splits, samples and schedules, against counts that are kept by hand. Groups are scattered over the files."""

import ast
import csv
import gzip
import itertools
import math
import random
import re
from collections import Counter, defaultdict

import numpy as np
import pytest

import datapipes as dp

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*can only be read from their start"),
    pytest.mark.usefixtures("small_blocks"),
]
RULES = {"weights": "weight", "balance": "label", "one_per": "cluster"}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("datapipes.formats.base.BLOCK_BYTES", 512)


def some_rows(count=600, seed=0, first=0):
    rng = random.Random(seed)
    return [
        {
            "id": first + number,
            "cluster": f"c{int(rng.random() ** 2 * count / 4)}",
            "label": int(rng.random() ** 4 * 7),
            "weight": rng.choice([0, 0.1, 1, 1, 2.5, 11]),
            "text": "A" * rng.randint(1, 30),
        }
        for number in range(count)
    ]


def source(folder, rows, suffix=".csv", files=3):
    folder.mkdir(exist_ok=True)
    for number in range(files):
        with (gzip.open if suffix.endswith(".gz") else open)(folder / f"{number}{suffix}", "wt", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows[len(rows) * number // files : len(rows) * (number + 1) // files])
    return dp.shard_files(folder).batched_parse_csv()


def ids_in(batches):
    return [each for batch in batches for each in batch["id"][batch["row_mask"]].tolist()]


def sink(pipe, ranks=1, rank=0):
    size = None if pipe._recipe().batching else 7
    return pipe.distribute_even(size, uneven="pad", rank=rank, world_size=ranks)


def epoch_of(pipe, epoch=0, ranks=1):
    sinks = [sink(pipe, ranks, rank) for rank in range(ranks)]
    for each in sinks:
        each.set_epoch(epoch)
    batches = list(map(list, sinks))
    assert {len(own) for own in batches} == {len(batches[0])}
    return Counter(ids_in(itertools.chain(*batches)))


def ids_by(rows, column):
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row["id"])
    return groups


def spread(counts, ids):
    return max(counts[each] for each in ids) - min(counts[each] for each in ids)


def check_rule(rule, rows, epochs, epoch_rows):
    if rule == "weights":
        total = sum(row["weight"] for row in rows)
        for counts, row in itertools.product(epochs, rows):
            expected = epoch_rows * row["weight"] / total
            assert math.floor(expected) <= counts[row["id"]] <= math.ceil(expected)
            assert counts.total() == epoch_rows
        return
    groups = ids_by(rows, RULES[rule]).values()
    for counts, so_far in zip(epochs, itertools.accumulate(epochs), strict=True):
        shares = [sum(counts[each] for each in ids) for ids in groups]
        assert set(shares) == {1} if rule == "one_per" else max(shares) - min(shares) <= 1
        assert counts.total() == sum(shares) == (len(groups) if rule == "one_per" else epoch_rows)
        assert max(spread(so_far, ids) for ids in groups) <= 1


AFTER = {
    "plain": lambda pipe: pipe,
    "shuffled": lambda pipe: pipe.chunk_shuffle(seed=3, window_bytes=4096),
    "buckets": lambda pipe: pipe.chunk_shuffle(seed=3).bucket_by_length("text", max_tokens=200),
    "budget": lambda pipe: pipe.chunk_shuffle(seed=3).batch_by_budget({"text": 200}),
}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("after", AFTER)
@pytest.mark.parametrize("suffix", [".csv", ".csv.gz"])
def test_each_rule_holds_in_each_epoch(tmp_path, rule, after, suffix):
    rows = some_rows()
    pipe = AFTER[after](source(tmp_path / "a", rows, suffix).sample_rows(**{rule: RULES[rule]}))
    check_rule(rule, rows, [epoch_of(pipe, epoch, ranks=1 + epoch % 3) for epoch in range(4)], len(rows))


@pytest.mark.parametrize("rule", ["weights", "balance"])
@pytest.mark.parametrize("epoch_rows", [3, 100, 2501])
def test_an_epoch_has_the_rows_that_are_asked_for(tmp_path, rule, epoch_rows):
    rows = some_rows(seed=epoch_rows)
    kept = source(tmp_path / "a", rows).vectorized_filter(lambda chunk: chunk["id"] % 3 > 0)
    pipe = kept.sample_rows(**{rule: RULES[rule]}, epoch_rows=epoch_rows).chunk_shuffle()
    check_rule(rule, [row for row in rows if row["id"] % 3], [epoch_of(pipe, epoch) for epoch in range(3)], epoch_rows)


def test_rounding_is_unbiased(tmp_path):
    rows = some_rows(60)
    pipe = source(tmp_path / "a", rows).sample_rows(weights="weight", epoch_rows=20).chunk_shuffle()
    counts, total = sum((epoch_of(pipe, epoch) for epoch in range(200)), Counter()), sum(row["weight"] for row in rows)
    assert max(abs(counts[row["id"]] / 200 - 20 * row["weight"] / total) for row in rows) < 0.15  # 4 deviations


def stopped(pipe, ranks, steps, state=None):
    """The ids of some steps, or of the epoch's rest, and the state after them."""
    ids, loaders = [], [dp.Loader(sink(pipe, ranks, rank)) for rank in range(ranks)]
    for loader in loaders:
        if state:
            loader.load_state_dict(state)
        ids += ids_in(itertools.islice(loader, steps))
    return Counter(ids), loaders[0].state_dict()


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("after", AFTER)
def test_a_sample_resumes_on_other_ranks(tmp_path, rule, after):
    pipe = AFTER[after](source(tmp_path / "a", some_rows()).sample_rows(**{rule: RULES[rule]}))
    _, state = stopped(pipe, 1, None)
    before, state = stopped(pipe, 2, 2, state)
    assert before + stopped(pipe, 3, None, state)[0] == epoch_of(pipe, 1)


@pytest.mark.timeout(120)
@pytest.mark.parametrize("rule", RULES)
def test_workers_draw_the_same(tmp_path, rule):
    train, _ = source(tmp_path / "a", some_rows()).split_rows([0.8, 0.2], by="cluster")
    pipe = train.sample_rows(**{rule: RULES[rule]}).chunk_shuffle(window_bytes=4096)
    loader = dp.Loader(sink(pipe), num_workers=2)
    assert [Counter(ids_in(loader)) for _ in range(2)] == [epoch_of(pipe, 0), epoch_of(pipe, 1)]


@pytest.mark.parametrize(
    ("rule", "bad", "found"),
    [("weights", -1, "-1"), ("weights", "inf", "inf"), ("weights", "", "no value"), ("balance", "", "no value")],
)
def test_a_bad_value_is_named_by_file_and_row(tmp_path, rule, bad, found):
    rows = some_rows()
    rows[204][RULES[rule]] = bad
    with pytest.raises(dp.DataError, match=rf"(?s)1\.csv.*(row 4|row 5|line 6)\b.*{found}"):
        epoch_of(source(tmp_path / "a", rows).sample_rows(**{rule: RULES[rule]}))


def test_a_null_group_is_refused():
    rows = dp.from_table({"id": [0, 1], "cluster": ["a", None]})
    for pipe in (rows.sample_rows(one_per="cluster"), rows.split_rows([0.5, 0.5], by="cluster")[0]):
        with pytest.raises(dp.DataError, match="no value"):
            epoch_of(pipe)


@pytest.mark.parametrize("by", [None, "cluster"])
def test_parts_hold_each_row_once(tmp_path, by):
    rows = some_rows(3000)
    parts = source(tmp_path / "a", rows).split_rows([0.7, 0.2, 0.1], by=by)
    found = [epoch_of(part.chunk_shuffle(seed=number), number, 2) for number, part in enumerate(parts)]
    assert sum(found, Counter()) == Counter(range(3000))
    groups = [{rows[each][by or "id"] for each in ids} for ids in found]
    assert sum(map(len, groups)) == len(ids_by(rows, by or "id"))
    assert np.allclose([len(own) / sum(map(len, groups)) for own in groups], [0.7, 0.2, 0.1], atol=0.06)


def test_a_group_keeps_its_side_among_other_rows_and_in_another_format(tmp_path):
    rows = some_rows()
    table = dp.from_table({name: [row[name] for row in rows[:300]][::-1] for name in rows[0]})
    few, all_rows = (epoch_of(each.split_rows([0.5, 0.5], by="cluster")[0]) for each in (table, source(tmp_path, rows)))
    assert set(few) == {each for each in all_rows if each < 300}
    assert few != epoch_of(table.split_rows([0.5, 0.5], by="cluster", seed=1)[0])


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_share_is_a_fair_sample(tmp_path, shuffled):
    mixed = dp.mix([source(tmp_path, some_rows(10_000))], epoch_rows=400)
    ids = np.array(sorted(epoch_of(mixed.chunk_shuffle() if shuffled else mixed)))
    assert len(np.unique(ids // 16)) >= 256  # a block has about 16 rows
    assert np.bincount(ids // 2500).min() > 60
    assert np.bincount(ids % 4).min() > 60


@pytest.mark.parametrize("after", AFTER)
@pytest.mark.parametrize("suffix", [".csv", ".csv.gz"])
def test_a_run_goes_on_through_new_weights_and_a_new_source(tmp_path, after, suffix):
    rows = [some_rows(count, first=1000 * number) for number, count in enumerate([700, 90, 230])]
    sources = [source(tmp_path / str(number), own, suffix) for number, own in enumerate(rows)]
    plans = [{0: [3, 1]}, {0: [3, 1], 1: [1, 3]}, {0: [3, 1], 1: [1, 3], 2: [1, 1]}]
    plans += [{0: [3, 1, 0], 1: [1, 3, 0], 2: [1, 1, 0], 3: [1, 0, 3]}] * 3
    pipes = [AFTER[after](dp.mix(sources[: len(plan[0])], plan, epoch_rows=200)) for plan in plans]
    seen, state = Counter(), None
    for epoch, (pipe, changed) in enumerate(itertools.pairwise(pipes)):
        before, state = stopped(pipe, 2, 3, state)
        rest, state = stopped(changed, 3, None, state)
        weights, counts = [*plans[epoch][min(epoch, 3)], 0][:3], before + rest
        assert [sum(counts[row["id"]] for row in own) for own in rows] == [200 * w // sum(weights) for w in weights]
        seen += counts
        assert max(spread(seen, [row["id"] for row in own]) for own in rows) <= 1


def test_a_new_source_within_an_epoch_is_refused_with_the_schedule_that_goes_on(tmp_path):
    sources = [source(tmp_path / str(number), some_rows(300, first=1000 * number)) for number in range(2)]
    first = dp.mix(sources[:1], epoch_rows=200).chunk_shuffle()
    before, state = stopped(first, 1, 3)
    with pytest.raises(dp.DataError, match="To go on") as refusal:
        stopped(dp.mix(sources, [1, 1], epoch_rows=200).chunk_shuffle(), 1, None, state)
    weights = re.search(r"weights=(\{.*\})", str(refusal.value))[1]
    pipe = dp.mix(sources, ast.literal_eval(weights), epoch_rows=200).chunk_shuffle()
    rest, state = stopped(pipe, 1, None, state)
    assert before + rest == epoch_of(first)
    assert sum(each >= 1000 for each in stopped(pipe, 1, None, state)[0].elements()) == 100


@pytest.mark.parametrize("rule", ["one_per", "balance"])
def test_a_part_of_a_draw_gives_every_row_in_time(rule):
    rows = dp.from_table({"id": np.arange(200), "cluster": np.arange(200) // 2})
    drawn = rows.sample_rows(**{rule: "cluster"}, epoch_rows=100 if rule == "balance" else None)
    pipe = dp.mix([drawn], epoch_rows=50).chunk_shuffle()
    counts = sum((epoch_of(pipe, epoch) for epoch in range(40)), Counter())
    assert len(counts) == 200 and max(counts.values()) < 20


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("by", [None, "id"])
def test_a_part_is_split_again(tmp_path, cached, by):
    train, _ = source(tmp_path / "a", some_rows(3000)).split_rows([0.8, 0.2], by=by)
    parts = (train.cache_chunks(tmp_path / "cache") if cached else train).split_rows([0.75, 0.25], by=by)
    assert np.allclose([part.count_rows() for part in parts], [1800, 600], atol=100)


@pytest.mark.parametrize("spell", [int, float, lambda number: number + 0.5, lambda number: np.float32(number / 10)])
def test_a_group_keeps_its_side_when_its_column_becomes_text(spell):
    values = [spell(number) for number in range(-100, 100)]
    tables = ({"id": np.arange(200), "group": column} for column in (np.array(values), list(map(str, values))))
    as_numbers, as_text = (epoch_of(dp.from_table(each).split_rows([0.5, 0.5], by="group")[0]) for each in tables)
    assert as_numbers == as_text


def test_a_cache_of_a_draw_is_refused(tmp_path):
    with pytest.raises(TypeError, match="Put sample_rows after it"):
        source(tmp_path, some_rows()).sample_rows(one_per="cluster").cache_chunks(tmp_path / "cache")


def test_a_cache_follows_its_split(tmp_path):
    rows = source(tmp_path / "a", some_rows())
    for part in (*rows.split_rows([0.5, 0.5], by=None), rows.split_rows([0.5, 0.5], by=None, seed=1)[1]):
        assert epoch_of(part.cache_chunks(tmp_path / "cache")) == epoch_of(part)


def test_a_filter_after_a_split_still_acts(tmp_path):
    part, _ = source(tmp_path, some_rows()).split_rows([0.5, 0.5], by="cluster")
    even = part.vectorized_filter(lambda chunk: chunk["id"] % 2 == 0).chunk_shuffle()
    assert epoch_of(even) == Counter(each for each in epoch_of(part) if each % 2 == 0)


def test_a_split_by_number_is_refused_where_a_cache_has_forgotten_which_rows_were_one(tmp_path):
    rows = dp.from_table({"id": list(range(100)), "part": [[0, 1, 2]] * 100})
    cached = rows.explode("part").cache_chunks(tmp_path / "parts")
    with pytest.raises(ValueError, match=r"explode made of one row.*by="):
        cached.split_rows([0.5, 0.5], by=None)
    with pytest.raises(ValueError, match=r"mix made of one row"):
        dp.mix([rows], epoch_rows=200).cache_chunks(tmp_path / "twice").split_rows([0.5, 0.5], by=None)
    first, second = (
        {n for chunk in part for n in chunk["id"].tolist()} for part in cached.split_rows([0.5, 0.5], by="id")
    )
    assert first | second == set(range(100))
    assert not first & second
