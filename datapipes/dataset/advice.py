"""Warn where the way that files are saved makes an epoch slow or poorly shuffled."""

from __future__ import annotations

import numpy as np

from datapipes.errors import warn
from datapipes.index.index import Index
from datapipes.plan.costs import run_costs
from datapipes.plan.windows import SHARED_BYTES, Shuffle

_MOST_REPEATED_WORK = 1.5
_FEWEST_RUNS_PER_WINDOW = 4


def warn_of_runs(index: Index, shuffle: Shuffle, lanes: int) -> None:
    if not index.sizes.joined.any():
        return
    if index.sizes.nbytes.sum() <= min(SHARED_BYTES, shuffle.window_bytes):  # read in a moment, whatever the factor
        return
    costs, found = run_costs(index.sizes, shuffle, lanes), []
    if costs.repeated_work > _MOST_REPEATED_WORK:
        found.append(f"the {lanes} readers do {costs.repeated_work:.1f} times the work")
    if costs.runs_per_window < _FEWEST_RUNS_PER_WINDOW and costs.lost_mixing >= 4:
        found.append(f"a shuffle window draws on {costs.lost_mixing:,.0f} times fewer places in the data")
    if found:
        file = index.files[int(index.file_numbers(np.array(costs.largest)))]
        warn(
            f"{file.path} has long stretches that are not seekable, as in a compressed file, a pickle or a "
            f"large row group. So {' and '.join(found)}. Decompress the files, or save them in parts of about 1 MB."
        )
