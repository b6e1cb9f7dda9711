"""Edges and merging, against brute force."""

import random
from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest

from datapipes.plan.buckets import DROPPED, Census, best_edges, bucket_of_cells, cells_of


def padding_of(tops, lengths, counts):
    return sum((min(t for t in tops if t >= n) - n) * count for n, count in zip(lengths, counts, strict=True))


def test_edges_match_brute_force():
    for seed in range(400):
        rng = random.Random(seed)
        lengths = sorted(rng.sample(range(rng.choice([10, 1000])), rng.randint(1, 10)))
        counts = [rng.choice([1, 1, 2, rng.randint(1, 500)]) for _ in lengths]
        buckets = rng.randint(1, 7)
        tops = best_edges(np.array(lengths), np.array(counts), buckets).tolist()
        assert len(tops) == min(buckets, len(lengths)) and tops == sorted(set(tops)), seed
        choices = combinations(lengths[:-1], len(tops) - 1)
        least = min(padding_of([*choice, lengths[-1]], lengths, counts) for choice in choices)
        assert padding_of(tops, lengths, counts) == least, seed


def test_10_000_distinct_lengths_give_the_optimum_of_a_plain_dynamic_program():
    rng, buckets = random.Random(0), 16
    lengths = np.array(sorted(rng.sample(range(1, 50_000), 10_000)))
    counts = np.array([int(rng.paretovariate(1.2)) for _ in lengths])
    below = np.concatenate([[0], counts.cumsum()])
    least = np.zeros((buckets, len(below)))  # tokens of the first so many lengths, in 1, 2, ... ranges
    for stop in range(1, len(below)):
        last = (below[stop] - below[:stop]) * float(lengths[stop - 1])
        least[:, stop] = [last[0], *((before[:stop] + last).min() for before in least[:-1])]
    tops = best_edges(lengths, counts, buckets)
    assert len(tops) == buckets
    assert (tops[np.searchsorted(tops, lengths)] * counts).sum() == least[-1, -1]


def random_grid(rng):
    """Rows of lengths by their place in the grid, the grid's shape, and its census."""
    columns = rng.randint(1, 2)
    rows = [[int(rng.triangular(0, 60, 5)) for _ in range(columns)] for _ in range(rng.randint(1, 80))]
    lengths = np.array(rows).T
    edges = [best_edges(*np.unique(own, return_counts=True), rng.randint(1, 6)) for own in lengths]
    shape, grid = [len(tops) for tops in edges], {}
    for row in rows:
        place = tuple(sum(top < n for top in tops.tolist()) for n, tops in zip(row, edges, strict=True))
        grid.setdefault(place, []).append(row)
    return grid, shape, Census.of_rows(lengths).grouped(cells_of(edges, lengths), int(np.prod(shape)))


def merged_by_brute_force(grid, min_samples):
    groups = {place: [place] for place in sorted(grid)}

    def rows(places):
        return [row for place in places for row in grid[place]]

    def padded(places):
        return len(rows(places)) * sum(map(max, zip(*rows(places), strict=True)))

    def distance(one, other):
        return min(max(abs(a - b) for a, b in zip(p, q, strict=True)) for p, q in product(one, other))

    while len(groups) > 1:
        sparse = min(groups, key=lambda place: len(rows(groups[place])))
        if len(rows(groups[sparse])) >= min_samples:
            break
        own = groups.pop(sparse)
        _, _, into = min((distance(own, g), padded(own + g) - padded(own) - padded(g), p) for p, g in groups.items())
        groups[into] += own
    return {place: number for number, group in enumerate(groups.values()) for place in group}


@pytest.mark.parametrize("merge", [True, False], ids=["merge", "drop"])
def test_a_sparse_cell_joins_the_neighbour_where_it_adds_least_padding_or_is_dropped(merge):
    for seed in range(200):
        rng = random.Random(seed)
        (grid, shape, cells), min_samples = random_grid(rng), rng.randint(1, 15)
        if merge:
            expected = merged_by_brute_force(grid, min_samples)
        else:
            expected = {p: number for number, p in enumerate(p for p in sorted(grid) if len(grid[p]) >= min_samples)}
        found = bucket_of_cells(cells, shape, min_samples, merge)
        assert found.tolist() == [expected.get(place, DROPPED) for place in product(*map(range, shape))], seed
        rows = Counter(bucket for place, bucket in expected.items() for _ in grid[place])
        assert cells.grouped(found, len(rows)).rows.tolist() == [rows[bucket] for bucket in range(len(rows))], seed
