"""The blocks of a sampled source. A block whose rows are drawn many times is served several times in an epoch.

The drawn copies of a block's rows are dealt to its servings in turn. Each is a block to the plan, which scatters them
over the epoch. With three servings, the copies a0 a1 a2 a3 b0 c0 c1 go as a0 a3 c1, then a1 b0, then a2 c0.
"""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from datapipes.plan.order import Sizes
from datapipes.plan.spans import places_in, ranges

# Times the bytes that one serving of each block takes, or the bytes of the drawn rows if those are more.
_MOST_READS = 3


@dataclass(frozen=True)
class Servings:
    blocks: np.ndarray  # [servings] of the source
    turns: np.ndarray  # [servings] which serving of its block each one is
    counts: np.ndarray  # [servings] of all servings of its block

    @staticmethod
    def of(sizes: Sizes, drawn: np.ndarray, most_copies: np.ndarray) -> Servings:
        """`drawn` has each block's copies in a typical epoch, and `most_copies` those of its most frequent row.

        Each copy of a row gets a serving of its own, as far as the limit on reading allows. A run is served whole.
        """
        runs = np.flatnonzero(~sizes.joined)
        rows, nbytes, drawn = (np.add.reduceat(by_block, runs) for by_block in (sizes.rows, sizes.nbytes, drawn))
        least = np.maximum(drawn // np.maximum(rows, sizes.rows.sum() // len(sizes.rows) + 1), 1)
        wanted = np.maximum(np.maximum.reduceat(most_copies, runs), least)
        costs = nbytes * (drawn > 0)
        counts = _within_limit(least, wanted, costs.astype(float))
        run = np.arange(len(runs)).repeat(counts)
        turns = places_in(counts)
        spread = np.argsort((2 * turns + 1) / counts[run], kind="stable")  # for an epoch that is not shuffled
        run = run[spread]
        turns = turns[spread]
        lengths = np.diff(runs, append=len(sizes.rows))[run]
        return Servings(ranges(runs[run], lengths), turns.repeat(lengths), counts[run].repeat(lengths))

    def sizes(self, source: Sizes, drawn: np.ndarray) -> Sizes:
        """A serving weighs as much as the rows that it gives."""
        blocks = self.blocks
        rows = (drawn[blocks] - self.turns + self.counts - 1) // self.counts
        nbytes = -(-source.nbytes[blocks] * rows // np.maximum(source.rows_read[blocks], 1))
        rows_read = np.where(rows > 0, np.maximum(rows, source.rows_read[blocks]), 0)
        cursor_bytes = None if source.cursor_bytes is None else source.cursor_bytes[blocks]
        return Sizes(rows, np.maximum(nbytes, 1), source.joined[blocks], rows_read, cursor_bytes, source.most_open)


def _within_limit(least: np.ndarray, wanted: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """[runs] the servings that they want, up to the highest cap that the limit on reading allows."""
    caps = range(1, int(wanted.max()) + 1)
    limit = _MOST_READS * (least * costs).sum()
    cap = bisect_right(caps, limit, key=lambda tried: (np.clip(tried, least, wanted) * costs).sum())
    return np.clip(cap, least, wanted)
