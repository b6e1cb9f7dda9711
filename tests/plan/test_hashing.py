"""Saved states rest on these values, so they may never change."""

import random

import numpy as np
import pytest

from datapipes.plan.hashing import Use, key, permutation

WORD = 2**64
GAMMA = 0x9E3779B97F4A7C15


def splitmix64(state):
    """The first output of SplitMix64 from a state."""
    z = (state + GAMMA) % WORD
    z = (z ^ z // 2**30) * 0xBF58476D1CE4E5B9 % WORD
    z = (z ^ z // 2**27) * 0x94D049BB133111EB % WORD
    return z ^ z // 2**31


def test_the_oracle_gives_the_known_stream():
    stream = [splitmix64(number * GAMMA) for number in range(3)]
    assert stream == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_a_key_chains_splitmix64_over_its_parts():
    rng = random.Random(0)
    for _ in range(200):
        parts = [rng.choice([0, -1, rng.getrandbits(8), rng.getrandbits(70)]) for _ in range(rng.randint(1, 5))]
        expected = 0
        for part in parts:
            expected = splitmix64(expected ^ part % WORD)
        assert key(*parts) == expected
    assert key(np.int64(-3), np.uint8(200)) == key(-3, 200)


@pytest.mark.parametrize("count", [0, 1, 2, 3, 256, 257, 70_000])
@pytest.mark.parametrize("seed", [0, WORD - 1])
def test_a_permutation_sorts_numbers_by_the_high_bits_of_their_hashes(count, seed):
    def rank(number):
        output = splitmix64(seed + (number - 1) * GAMMA)
        unfolded = output ^ output >> 31 ^ output >> 62  # permutation leaves out the generator's last shift
        return unfolded >> (count - 1).bit_length(), number

    assert permutation(count, seed).tolist() == sorted(range(count), key=rank)


def test_golden_values():
    assert key(0) == 0xE220A8397B1DCDAF
    assert key(7, Use.ROWS, 1, 2) == 0xF5380779D7206330
    assert permutation(12, key(7)).tolist() == [10, 6, 5, 0, 3, 4, 2, 1, 9, 8, 11, 7]
    uses = (Use.BLOCKS, Use.ROWS, Use.MAPS, Use.STAGES, Use.POOLS, Use.BATCHES, Use.ROTATION, Use.WORKERS)
    assert (*uses, Use.POOLED_BLOCKS) == tuple(range(1, 10))


def test_every_order_is_about_equally_likely():
    _, counts = np.unique([permutation(4, key(seed)) for seed in range(4800)], axis=0, return_counts=True)
    assert len(counts) == 24
    assert ((counts - 200) ** 2 / 200).sum() < 50  # the 99.9th percentile of chi-squared with 23 degrees of freedom
