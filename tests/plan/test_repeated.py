"""Small epochs share a plan, and still each have an order of their own."""

from itertools import islice

import numpy as np
import pytest

import datapipes as dp
from tests.loader.loaders import flat
from tests.support import ids_of

pytestmark = pytest.mark.usefixtures("tiny_blocks")


def rows(first=0):
    return dp.from_table({"id": np.arange(first, first + 1000)})


def test_an_epoch_is_the_same_whichever_came_before():
    pipe = rows().chunk_shuffle().distribute_even(64)
    epochs = [ids_of(pipe) for _ in range(3)]
    assert all(sorted(flat(epoch)) == list(range(1000)) for epoch in epochs) and epochs[1] != epochs[2]
    (alone := rows().chunk_shuffle().distribute_even(64)).set_epoch(2)
    assert ids_of(alone) == epochs[2]


@pytest.mark.parametrize("step", [1, -1])
def test_weights_for_later_epochs_leave_the_running_one_as_it_is(step):
    def loader(weights):
        return dp.Loader(dp.mix([rows(), rows(1000)], weights, epoch_rows=2000).chunk_shuffle().distribute_even(100))

    first, second = map(loader, [[1, 1], {0: [1, 1], 5: [3, 1]}][::step])
    first.set_epoch(1)
    taken = ids_of(islice(first, 10))
    second.load_state_dict(first.state_dict())
    assert sorted(flat(taken + ids_of(second))) == list(range(2000))
