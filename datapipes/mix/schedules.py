"""Hold a state from within an epoch against a mixture that has gained or lost sources."""

from __future__ import annotations

from datapipes.errors import DataError
from datapipes.plan.mixture import Schedule, shares_in


def check_sources(saved: Schedule, here: Schedule, epoch: int) -> None:
    """An epoch ends on the sources that it began with."""
    then = shares_in(saved, epoch)
    now = shares_in(here, epoch)
    if len(then) > len(now):
        raise DataError(
            f"The state is from a mix of {len(then)} sources, and this one has {len(now)}. Keep them all, in their "
            "order, and give the weight 0 to those that are to end."
        )
    padded = then + [0] * (len(now) - len(then))
    if len(then) < len(now) and now != padded:
        later = {first: list(shares) for first, shares in here if first > epoch}
        weights = {0: padded, epoch + 1: shares_in(here, epoch + 1), **later}
        raise DataError(
            f"The state is from within epoch {epoch} of a mix of {len(then)} sources, and this one has {len(now)}. New "
            "sources come last in the list, and join with the next epoch. To go on with this run, pass dp.mix "
            f"weights={weights}, epoch_rows={sum(then)}"
        )
