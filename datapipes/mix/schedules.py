"""Hold a state from within an epoch against a mixture that has changed."""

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
    if len(then) < len(now) and not _are_alike(then, now):
        raise DataError(
            f"The state is from within epoch {epoch} of a mix of {len(then)} sources, and this one has {len(now)}. New "
            "sources come last in the list, and join with the next epoch. To go on with this run, pass dp.mix "
            f"weights={_weights(then, here, epoch)}"
        )


def check_same_weights(saved: Schedule, here: Schedule, epoch: int) -> None:
    """For a loader that cannot cut an epoch short."""
    then = shares_in(saved, epoch)
    now = shares_in(here, epoch)
    if len(then) == len(now) and then != now:
        raise DataError(
            f"The state is from within epoch {epoch} of a mix with the shares {then}, and this one has {now}. A "
            "StatefulDataLoader with workers must end the epoch on the same ones. To go on with this run, pass dp.mix "
            f"weights={_weights(then, here, epoch)}, epoch_rows={sum(then)}"
        )


def _are_alike(then: list[int], now: list[int]) -> bool:
    """Whether the old sources alone have shares, and the same weights but for rounding."""
    rounding = sum(then) + sum(now)
    pairs = zip(then, now, strict=False)
    return not any(now[len(then) :]) and all(abs(old * sum(now) - new * sum(then)) <= rounding for old, new in pairs)


def _weights(then: list[int], here: Schedule, epoch: int) -> dict[int, list[int]]:
    """A schedule that changes only after this epoch."""
    later = {first: list(shares) for first, shares in here if first > epoch}
    following = shares_in(here, epoch + 1)
    return {0: then + [0] * (len(following) - len(then)), epoch + 1: following, **later}
