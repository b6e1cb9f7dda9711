"""Epochs that stop and go on, over random chains of topologies."""

import random
from dataclasses import replace

import pytest

from datapipes.plan.dealing import UNEVEN, Leg
from datapipes.plan.epoch import EpochPlan
from datapipes.plan.windows import Shuffle
from tests.plan.test_epoch import lane_batches, layout_of, rows_of, sizes_of


def plan_of(sizes, shuffle, legs):
    return EpochPlan(layout_of(sizes, shuffle, 3), legs)


def remaining(plan, sizes):
    """[ranks][steps left] batches."""
    leg, ranks = plan.leg, []
    for rank in range(leg.ranks):
        lanes = [lane_batches(plan, sizes, rank, worker) for worker in range(leg.workers)]
        ranks.append([lanes[step % leg.workers].pop(0) for step in range(leg.steps, plan.steps)])
        assert not any(lanes), "a worker has batches past the last step"
    return ranks


def picked(plan, rank, worker):
    """A lane's rows, repeats included, as (window, row in it)."""
    return [
        (visit.window, row)
        for visit in plan.visits(rank, worker)
        for row in visit.pick(None).rows[visit.done :].tolist()
    ]


def random_leg(rng, modes):
    return Leg(rng.choice([1, 2, 3, 5]), rng.choice([1, 1, 2, 3]), rng.choice([1, 2, 3, 8, 30]), rng.choice(modes))


@pytest.mark.parametrize("modes", [*([mode] for mode in UNEVEN), UNEVEN], ids="-".join)
@pytest.mark.long_grid
def test_any_chain_of_stops_gives_each_row_once_and_a_stop_alone_changes_nothing(modes):
    changes = 0
    for seed in range(60):
        rng = random.Random(f"{seed} {modes}")
        blocks = [rng.randint(1, 40)] + [rng.choice([0, 1, 7, 40]) for _ in range(rng.randint(0, 20))]
        sizes = sizes_of(blocks, joined=[number > 0 and rng.random() < 0.2 for number in range(len(blocks))])
        shuffle = Shuffle(rng.random() < 0.8, seed, rng.choice([1500, 8000, 1 << 20]))
        left, history = set(range(sum(blocks))), []
        for _ in range(4):
            leg = random_leg(rng, modes)
            if leg.uneven == "exact" and len(left) % leg.ranks and (len(left) < leg.ranks or leg.batch_size == 1):
                with pytest.raises(ValueError, match="cannot be dealt"):
                    plan_of(sizes, shuffle, [*history, leg])
                continue
            plan = plan_of(sizes, shuffle, [*history, leg])
            whole, per_step = remaining(plan, sizes), leg.ranks * leg.batch_size
            rows = rows_of(whole)
            assert len(set(rows)) == len(rows) and set(rows) <= left, seed
            assert len(left) - len(rows) == (len(left) % per_step if leg.uneven == "drop" else 0), seed
            for own, repeats in (batch for batches in whole for batch in batches):
                if leg.uneven == "exact":
                    assert 1 <= len(own) <= leg.batch_size and not repeats, seed
                else:
                    assert len(own) + repeats == leg.batch_size, seed
            if plan.steps < 2:
                continue
            stop = rng.choice([1, plan.steps - 1, rng.randrange(1, plan.steps), rng.randrange(1, plan.steps)])
            changes += bool(history)
            history.append(replace(leg, steps=stop))
            resumed = plan_of(sizes, shuffle, history)
            assert remaining(resumed, sizes) == [batches[stop:] for batches in whole], seed

            rank, worker = rng.randrange(leg.ranks), rng.randrange(leg.workers)
            taken = sum(len(own) + repeats for own, repeats in whole[rank][worker : stop : leg.workers])
            rest = picked(plan, rank, worker)[taken:]
            assert picked(resumed, rank, worker) == rest, seed
            assert [visit.window for visit in resumed.visits(rank, worker)] == sorted({w for w, _ in rest}), seed
            left -= set(rows_of(batches[:stop] for batches in whole))
    assert changes > 30


def test_a_history_with_more_steps_than_the_epoch_is_refused():
    with pytest.raises(ValueError, match=r"damaged.*11 of 10 steps"):
        plan_of(sizes_of([40]), Shuffle(), [Leg(2, 1, 2, "exact", 11), Leg(1, 1, 2, "exact")])
