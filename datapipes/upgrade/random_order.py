"""The order of state version 4.

Blocks stayed as they were scanned, with no points of entry and no copies, and runs were drawn at random. A pool was
half a window, and virtual ranks had more memory.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from datapipes.mix.mixture import Mixture
from datapipes.ops.input import Input
from datapipes.plan.order import Sizes, joined_within, shuffle_runs
from datapipes.plan.windows import SharedBytes, Shuffle
from datapipes.run.recipe import Recipe


class RandomRecipe(Recipe):
    def mixture(self, inputs: Sequence[Input]) -> Mixture:
        return ScannedMixture(inputs, self.mix, RandomShuffle(**vars(self.shuffle)), self.virtual_ranks)


class ScannedMixture(Mixture):
    def room(self, input: Input, inputs: Sequence[Input]) -> None:
        return None


class RandomShuffle(Shuffle):
    for_windows = for_cursors = SharedBytes(512 << 20, 8 << 20)
    deals_in_bulk = repeats_plans = balances_work = False

    def pool_bytes(self) -> int:
        return max(self.pool_window_bytes() // 2, 1)

    def spread(self, sizes: Sizes, seed: int | None, blocks: np.ndarray | None = None) -> np.ndarray:
        return shuffle_runs(sizes.joined if blocks is None else joined_within(sizes, blocks), seed)
