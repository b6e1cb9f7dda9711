"""`mix`"""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence, Set
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.errors import plain_list, whole_number
from datapipes.mix.mixture import MixSettings
from datapipes.pipes.describe import describe
from datapipes.pipes.stage import Stage, indexed_recipe
from datapipes.plan.windows import Shuffle
from datapipes.run.recipe import Recipe


class Mix(Stage):
    _state_name = "Mix"

    def __init__(self, pipes: Sequence[IterDataPipe[Any]], settings: MixSettings) -> None:
        self.datapipes = tuple(pipes)
        self._settings = settings
        self._recipe()  # raises now for pipes that cannot be mixed

    def __repr__(self) -> str:
        by_epoch = {first: weights and list(weights) for first, weights in self._settings.weights}
        weights = by_epoch if len(by_epoch) > 1 else by_epoch[0]
        return describe(None, "mix", repr(list(self.datapipes)), weights=weights, epoch_rows=self._settings.epoch_rows)

    def _key(self) -> Any:
        return self._settings.weights, self._settings.epoch_rows

    def _recipe(self) -> Recipe:
        recipes = [_source(pipe) for pipe in self.datapipes]
        shuffles = {recipe.shuffle for recipe in recipes if recipe.shuffle.on}
        if len(shuffles) > 1:
            raise ValueError("The pipes of a mix are shuffled in different ways. Put one chunk_shuffle after the mix.")
        inputs = tuple(recipe.inputs[0] for recipe in recipes)
        return Recipe(inputs, shuffles.pop() if shuffles else Shuffle(), mix=self._settings)


def _source(pipe: IterDataPipe[Any]) -> Recipe:
    recipe = indexed_recipe(pipe, "mix")
    if recipe.batching:
        raise TypeError(
            f"A pipe in a mix cannot have batches of its own. Put one {recipe.batching.stage} after the mix."
        )
    if recipe.mix:
        raise TypeError("A pipe in a mix cannot be a mix of its own. Name all sources in one mix.")
    return recipe


def mix(
    pipes: Sequence[IterDataPipe[Any]],
    weights: Sequence[float] | Mapping[int, Sequence[float]] | None = None,
    *,
    epoch_rows: int | None = None,
) -> Stage:
    """Make one source of several that have the same columns, each with its own format, maps and filters.

    Each epoch holds each source's share to the row, spread evenly. A source that is smaller than its share repeats
    evenly. A larger one gives a fair sample, and carries on in the next epoch, so that all of it is seen in turn.

    Shares are rounded down, and the rows left over go to the largest remainders. A sample draws on at least 256 blocks
    if there are that many blocks and rows, or on 16 groups of packs. Stretches that can only be read from their start
    take turns whole, since each epoch would otherwise read them all. Over any number of epochs from the first, the
    counts of two rows of one source differ by at most one.

    A map or filter after the mix applies to every source. Before the first batch, a few rows of each source go through
    its maps, to check that the columns agree.

    Args:
        pipes: The sources.
        weights: Their shares of the rows, in any unit. By default their sizes, which gives their union. Or a
            schedule: a dict of such lists by their first epoch, from 0. Each source carries on where it stopped.
        epoch_rows: The rows of an epoch, over all ranks. By default, as many as the sources have together.

    Example:
        >>> pipe = dp.mix([web, books], weights=[0.8, 0.2], epoch_rows=1_000_000).chunk_shuffle()
    """
    if isinstance(pipes, IterDataPipe | Set) or not (pipes := list(pipes)):
        raise TypeError("mix takes a list of pipes, as in dp.mix([first, second], weights=[0.8, 0.2]).")
    by_epoch = weights if isinstance(weights, Mapping) else {0: weights}
    if 0 not in by_epoch or not all(isinstance(first, numbers.Integral) and int(first) >= 0 for first in by_epoch):
        raise ValueError(
            "weights must be a list, or a dict of lists by first epoch that starts at 0, as in {0: [1, 1], 7: [1, 3]}, "
            f"got {weights!r:.80}."
        )
    schedule = tuple(
        (int(first), None if weights is None else _checked(by_epoch[first], len(pipes))) for first in sorted(by_epoch)
    )
    epoch_rows = None if epoch_rows is None else whole_number("epoch_rows", epoch_rows)
    return Mix(pipes, MixSettings(schedule, epoch_rows))


def _checked(weights: Any, count: int) -> tuple[float, ...]:
    given = plain_list(weights)
    fit = all(isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf for weight in given)
    if len(given) != count or not fit or not any(given):
        raise ValueError(
            f"weights must be a list of {count} numbers, none negative and not all 0, got {weights!r:.80}."
        )
    return tuple(map(float, given))
