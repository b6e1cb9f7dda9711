"""The buckets of a data set, and their batch sizes."""

from __future__ import annotations

import math

import numpy as np

from datapipes.dataset.recipe import Bucketing
from datapipes.dataset.survey import Survey
from datapipes.errors import DataError, listed, warn
from datapipes.index.index import Index
from datapipes.plan.buckets import DROPPED, best_edges, bucket_of_cells
from datapipes.plan.order import Sizes
from datapipes.plan.pools import Pools, cut_pools
from datapipes.plan.windows import Shuffle


class Buckets:
    """What the survey makes of the user's settings."""

    def __init__(self, settings: Bucketing, survey: Survey, index: Index, sizes: Sizes, shuffle: Shuffle) -> None:
        self.settings = settings
        self.edges = [best_edges(lengths, rows, settings.num_buckets) for lengths, rows in survey.histograms]
        cells, counts, widest = survey.sort(self.edges)
        self.of_cell = bucket_of_cells(cells, [len(each) for each in self.edges], settings.min_samples, settings.merge)
        self.cell_tops = cells.max_lengths
        self.census = cells.grouped(self.of_cell, int(self.of_cell.max()) + 1)
        self.dropped = int(cells.rows.sum() - self.census.rows.sum())
        if not len(self.census.rows):
            raise DataError(
                f'sparse="drop" leaves no rows: the fullest bucket has {cells.rows.max():,}, and min_samples is '
                f"{settings.min_samples:,}. Lower min_samples or num_buckets."
            )
        blocks, edges = cut_pools(sizes, shuffle)
        pool_of = np.zeros(len(sizes.rows), np.int64)
        pool_of[blocks] = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
        pooled, first, used = np.zeros((len(edges) - 1, len(self.census.rows)), np.int64), 0, self.of_cell != DROPPED
        widest_cell = np.where(used, cells.widest, -1).argmax()
        has_cell = []  # by block. Its widest row may be a dropped one, so that alone cannot place the widest kept row.
        for stretch in counts:
            has_cell.append(stretch[:, widest_cell] > 0)
            places = (pool_of[first : first + len(stretch), None], self.of_cell[used])
            np.add.at(pooled, places, stretch[:, used].astype(np.int64))
            first += len(stretch)
        self.pools = Pools(blocks, edges, pooled)
        self._check_budget(index, np.where(np.concatenate(has_cell), widest, 0))
        if self.dropped:
            warn(
                f'sparse="drop" leaves out {self.dropped:,} of {cells.rows.sum():,} rows, in buckets below min_samples.'
            )

    def batch_sizes(self) -> tuple[int, ...]:
        """A probe must have answered by now."""
        settings, tops = self.settings, self.census.max_lengths
        if settings.probe is not None:
            sizes = settings.probe.answers(tops)
        elif settings.max_tokens is not None:
            sizes = (settings.max_tokens // np.maximum(tops.sum(axis=0), 1)).tolist()
        else:
            sizes = [settings.batch_size or 1] * tops.shape[1]
        return tuple(max(math.floor(size * settings.safety_factor + 1e-9), 1) for size in sizes)

    def _check_budget(self, index: Index, widest_of_blocks: np.ndarray) -> None:
        budget, census = self.settings.max_tokens, self.census
        if budget is None:
            return
        if (widest := int(census.widest.max())) > budget:
            blocks = np.flatnonzero(widest_of_blocks == widest_of_blocks[widest_of_blocks >= widest].min())
            file = index.files[int(index.file_numbers(blocks)[0])]
            raise DataError(
                f"{file.path}: a row has {widest:,} tokens in {listed(self.settings.columns)}, more than "
                f"max_tokens={budget:,}. Raise max_tokens, cut long rows short in a map, or leave them out with "
                "vectorized_filter."
            )
        if self.settings.pad_to_bucket and (padded := int(census.max_lengths.sum(axis=0).max())) > budget:
            raise DataError(
                f"A row that is padded to its bucket's tops has {padded:,} tokens, more than max_tokens={budget:,}. "
                'Raise max_tokens, or pass pad_to="batch".'
            )
