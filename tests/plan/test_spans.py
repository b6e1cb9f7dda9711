"""Spans against plain lists."""

import random
from bisect import bisect_right
from itertools import groupby

import numpy as np

from datapipes.plan.spans import Spans


def random_spans(rng, limit):
    """Spans below `limit`, in any order and some of them empty, and their positions."""
    pairs = [sorted((rng.randint(0, limit), rng.randint(0, limit))) for _ in range(rng.randint(0, 6))]
    starts, stops = np.array(pairs, np.int64).reshape(-1, 2).T
    return Spans(starts, stops), [position for start, stop in pairs for position in range(start, stop)]


def test_spans_join_and_select_like_lists():
    for seed in range(400):
        rng = random.Random(seed)
        spans, positions = random_spans(rng, rng.choice([0, 4, 40]))
        picks, indices = random_spans(rng, len(positions))
        assert (len(spans), spans.positions().tolist()) == (len(positions), positions)
        assert (spans + picks).positions().tolist() == positions + indices
        assert spans.select(picks).positions().tolist() == [positions[index] for index in indices]


def test_spans_are_cut_into_stays_in_windows():
    for seed in range(400):
        rng = random.Random(seed)
        spans, positions = random_spans(rng, 20)
        cuts = [0, *sorted(rng.sample(range(1, 20), rng.randint(0, 6))), 20]
        stays = groupby(positions, lambda position, cuts=cuts: bisect_right(cuts, position) - 1)
        expected = [(window, [position - cuts[window] for position in own]) for window, own in stays]
        assert [(window, own.positions().tolist()) for window, own in spans.by_window(np.array(cuts))] == expected
