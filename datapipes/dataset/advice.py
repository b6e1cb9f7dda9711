"""Warn where the way that files are saved makes an epoch slow or poorly shuffled."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from datapipes.dataset.mixture import Mixture
from datapipes.dataset.rows import Rows
from datapipes.errors import warn
from datapipes.plan.costs import repeated_work, typical_stretch
from datapipes.plan.dealing import Leg
from datapipes.plan.interleaving import Limits
from datapipes.plan.order import Sizes
from datapipes.plan.windows import SHARED_BYTES, Shuffle, shared_edges

_MOST_REPEATED_WORK = 1.5
FEWEST_PLACES = 150  # With 100 sorted classes, fewer cost over 0.1 of accuracy: see docs/performance.md.
_FEW_ROWS = 4  # a stretch of so few is as good as single rows


def warn_of_repeated_work(rows: Rows, shuffle: Shuffle, lanes: int) -> None:
    sizes = rows.source.index().sizes
    nbytes = int(sizes.nbytes.sum())
    if not sizes.joined.any() or nbytes <= min(SHARED_BYTES, shuffle.window_bytes):  # read in a moment, in any case
        return
    factor, block = repeated_work(sizes, _groups(nbytes, shuffle, lanes))
    if factor > _MOST_REPEATED_WORK:
        index = rows.source.index()
        warn(
            f"{index.path_of_row(index.row_edges[block])} has long stretches that are not seekable, as in a compressed "
            f"file, a pickle or a large row group. So the {lanes} readers do {factor:.1f} times the work. Decompress "
            "the files, or save them in more parts than there are readers."
        )


def warn_of_poor_mixing(mixture: Mixture, sizes: Sequence[Sizes], window_bytes: int, leg: Leg) -> None:
    """`sizes` and `window_bytes` are those that the epoch is planned with."""
    shuffle = mixture.shuffle
    nbytes = np.array(
        [own.nbytes.sum() * (share / own.rows.sum()) for own, share in zip(sizes, mixture.shares, strict=True)]
    )
    total = nbytes.sum()
    groups = _groups(int(total), shuffle, leg.lanes)
    window, windows_a_step = min(window_bytes, total / groups), -(-groups // leg.workers)
    if not shuffle.on or total <= max(SHARED_BYTES, shuffle.window_bytes, round(window * windows_a_step)):
        return
    sharing = max(sum(own.cursor_bytes is not None for own in sizes), 1)
    stretches = [
        typical_stretch(
            own, window * part, total * part / groups, Limits.of(own, shuffle.window_bytes).shared_by(sharing)
        )
        for own, part in zip(sizes, nbytes / total, strict=True)
    ]
    matters = [
        each.rows > _FEW_ROWS and not rows.source.shuffled
        for each, rows in zip(stretches, mixture.sources, strict=True)
    ]
    weighted = np.array([each.nbytes for each in stretches]) * matters * nbytes / total
    if window * windows_a_step < FEWEST_PLACES * weighted.sum():
        worst = int(weighted.argmax())
        rows, places = mixture.sources[worst], max(round(window * windows_a_step / weighted.sum()), 1)
        path = rows.source.index().path_of_row(rows.first_row_number(stretches[worst].largest))
        warn(
            f"A step draws on only about {places:,} place{'s' * (places > 1)} in the data, since files such as {path} "
            f"are shuffled in stretches of about {stretches[worst].rows:,.0f} rows. If the rows are sorted, as by "
            "class or by date, the model will train worse: `datapipes plan --label COLUMN` measures it. Convert them "
            f"with `datapipes convert --shuffle 0` or write_store(shuffle=0), or {_other_cure(rows, sizes[worst])}."
        )


def _groups(nbytes: int, shuffle: Shuffle, lanes: int) -> int:
    """Of lanes that share their windows."""
    return len(shared_edges(np.arange(lanes + 1), nbytes, shuffle)) - 1


def _other_cure(rows: Rows, sizes: Sizes) -> str:
    if rows.source.format.name == "parquet":
        return "save row groups of about 256 KB, or raise window_bytes"
    if sizes.cursor_bytes is not None:
        return "save them as seekable files or in a few hundred parts, or raise window_bytes"
    return "raise window_bytes in chunk_shuffle"
