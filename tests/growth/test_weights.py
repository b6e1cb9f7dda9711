"""New weights apply to the rest of an epoch, and each source carries on with no repeats."""

import random
from collections import Counter
from fractions import Fraction
from functools import partial

import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

import datapipes as dp
from tests.growth.corpus import Corpus, play
from tests.support import ids_of, sequence_of, state_after_a_step

pytestmark = [pytest.mark.usefixtures("tiny_blocks"), pytest.mark.filterwarnings("ignore:Files such as")]

BLENDS = [[1, 1, 1], [3, 1, 0], [0, 1, 0], [1, 5, 2], [0, 1, 2], [7, 1, 1]]
SINKS = {
    "in order": lambda mixed: partial(mixed.distribute_even, 4),
    "one window": lambda mixed: partial(mixed.chunk_shuffle().distribute_even, 4),
    "many windows": lambda mixed: partial(mixed.chunk_shuffle(window_bytes=1500).distribute_even, 4),
    "buckets": lambda mixed: (
        mixed.chunk_shuffle(window_bytes=3000).bucket_by_length("sequence", num_buckets=3, batch_size=4).distribute_even
    ),
    "budget": lambda mixed: mixed.chunk_shuffle(window_bytes=3000).batch_by_budget({"sequence": 100}).distribute_even,
}


@pytest.fixture
def corpora(tmp_path):
    sizes = (210, 170, 150)
    return [Corpus(tmp_path / str(n), 1000 * n).add_many("ab", size) for n, size in enumerate(sizes)]


def mixed(corpora, weights, epoch_rows=None):
    return dp.mix([corpus.rows() for corpus in corpora], weights, epoch_rows=epoch_rows)


def assert_shares(ids, weights):
    counts = Counter(row // 1000 for row in ids)
    assert all(abs(counts[n] - Fraction(len(ids) * weight, sum(weights))) < 1 for n, weight in enumerate(weights))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("sink", SINKS)
def test_any_weights_at_any_steps_on_any_ranks_keep_the_shares_and_repeat_no_row(corpora, sink, seed):
    rng = random.Random(seed)
    seen = Counter()
    state = weights = None
    for epoch in range(3):
        in_epoch = 0
        while not state or state["epoch"] == epoch:
            weights = rng.choice([other for other in BLENDS if other != weights])
            pipe_of = SINKS[sink](mixed(corpora, weights, 96))
            ranks = rng.randint(1, 2)
            rest, _ = play(pipe_of, ranks, state)
            assert len(rest) == 96 - in_epoch
            assert_shares(rest, weights)
            steps = rng.randint(3, 9) if len(rest) > 40 else None
            taken, after = play(pipe_of, ranks, state, steps)
            if steps and after["epoch"] == epoch:
                assert play(pipe_of, ranks, state, 0, skip=steps)[1] == after
            state = after
            in_epoch += len(taken)
            seen.update(taken)
            assert max(seen.values()) == 1
    # Whatever was left over comes before any row does again.
    for number, corpus in enumerate(corpora):
        unseen = [row for row in corpus.ids() if row not in seen]
        only = [int(other == number) for other in range(3)]
        assert sorted(play(SINKS[sink](mixed(corpora, only, len(unseen))), 1, state)[0]) == unseen


@pytest.mark.parametrize("sink", SINKS)
def test_a_union_that_is_weighted_anew_repeats_a_source_only_once_it_is_used_up(corpora, sink):
    taken, state = play(SINKS[sink](mixed(corpora, None)), 2, None, 30)
    rest, state = play(SINKS[sink](mixed(corpora, [1, 1, 6])), 3, state)
    assert len(taken + rest) == 1060
    assert_shares(rest, [1, 1, 6])
    counts = Counter(taken + rest)
    assert max(counts[row] for row in corpora[0].ids() + corpora[1].ids()) == 1
    assert {counts[row] for row in corpora[2].ids()} == {2, 3}
    assert sorted(play(SINKS[sink](mixed(corpora, None)), 1, state)[0]) == [row for one in corpora for row in one.ids()]


@pytest.mark.parametrize("options", [{"num_workers": 2}, {"virtual_ranks": 2}])
def test_a_resume_after_new_weights_gives_the_batches_of_the_run_that_went_on(corpora, options):
    def loader(weights):
        pipe = SINKS["many windows"](mixed(corpora, weights, 200))(virtual_ranks=options.get("virtual_ranks"))
        return dp.Loader(pipe, options.get("num_workers", 0))

    with loader([1, 1, 1]) as first, loader([5, 0, 1]) as second, loader([5, 0, 1]) as third:
        list(first.steps(10))
        second.load_state_dict(first.state_dict())
        list(second.steps(6))
        third.load_state_dict(second.state_dict())
        assert ids_of(third.steps(100)) == ids_of(second.steps(100))


def test_new_weights_wait_for_the_end_of_a_global_batch(corpora):
    def loader(weights):
        return dp.Loader(mixed(corpora, weights).distribute_even(4, virtual_ranks=2))

    resumed = loader([1, 2, 3])
    resumed.load_state_dict(state_after_a_step(loader([1, 1, 1])))
    with pytest.raises(ValueError, match=r"within a global batch.*weights that it had"):
        next(iter(resumed))


def test_packs_that_were_left_over_hold_each_token_once(corpora):
    def loader(weights):
        def tokens(chunk):
            return {
                "tokens": [
                    [100 * row + place for place in range(len(sequence_of(row)))] for row in chunk["id"].tolist()
                ]
            }

        packed = [
            corpus.rows().vectorized_map(tokens, drop=["id", "sequence"]).pack_sequences("tokens", 64)
            for corpus in corpora[:2]
        ]
        return dp.Loader(dp.mix(packed, weights, epoch_rows=60).chunk_shuffle().distribute_even(4))

    seen = Counter()
    state = None
    for weights, steps in (([3, 1], 5), ([1, 3], 15), ([1, 1], 20)):
        current = loader(weights)
        if state:
            current.load_state_dict(state)
        seen.update(
            token for batch in current.steps(steps) for token in batch["tokens"][batch["segment_ids"] > 0].tolist()
        )
        state = current.state_dict()
    assert len(seen) > 8000 and max(seen.values()) == 1


def test_new_weights_and_new_files_at_one_resume(corpora):
    sink = SINKS["many windows"]
    taken, state = play(sink(mixed(corpora, [1, 1, 1], 240)), 1, None, 20)
    new = corpora[0].add("c", 50).files["c"]
    rest, state = play(sink(mixed(corpora, [2, 1, 1], 240)), 2, state)
    assert_shares(rest, [2, 1, 1])
    later, _ = play(sink(mixed(corpora, [2, 1, 1], 240)), 2, state)
    assert not set(new) & set(rest) and set(new) & set(later)
    assert len(set(taken + rest)) == 240
    assert not {row for row in later if row >= 1000} & set(taken + rest)


def test_the_state_stays_small_through_new_weights_in_every_epoch(corpora):
    state = None
    for number in range(60):
        _, state = play(SINKS["one window"](mixed(corpora, [1 + number % 4, 1, not number], 24)), 1, state, 4)
    assert state["epoch"] == 30


def test_a_source_that_is_added_within_an_epoch_makes_the_next_one_larger(corpora):
    first, second, *_ = corpora
    taken, state = play(partial(mixed([first], None).chunk_shuffle().distribute_even, 4), 1, None, 3)
    pipe_of = partial(mixed([first, second], {0: [1, 0], 1: [1, 1]}).chunk_shuffle().distribute_even, 4)
    rest, state = play(pipe_of, 2, state)
    assert sorted(taken + rest) == first.ids()
    assert len(play(pipe_of, 1, state)[0]) == len(first.ids() + second.ids())


@pytest.mark.slow
def test_a_stateful_dataloader_with_workers_refuses_new_weights_and_names_a_schedule_that_works(corpora):
    def loader(weights):
        pipe = mixed(corpora[:2], weights, 40).chunk_shuffle().distribute_even(4)
        return StatefulDataLoader(pipe, batch_size=None, num_workers=2)

    stopped = loader([1, 1])
    states = [(batch["id"].tolist(), stopped.state_dict()) for batch in stopped]
    refused, resumed = loader([3, 1]), loader({0: [20, 20], 1: [30, 10]})
    refused.load_state_dict(states[2][1])
    with pytest.raises(dp.DataError, match=r"weights=\{0: \[20, 20\], 1: \[30, 10\]\}, epoch_rows=40"):
        list(refused)
    resumed.load_state_dict(states[2][1])
    assert [batch["id"].tolist() for batch in resumed] == [ids for ids, _ in states[3:]]
