"""`split_rows`"""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from fractions import Fraction
from functools import wraps
from itertools import accumulate, pairwise
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.errors import plain_list, whole_number
from datapipes.mix.mixture import MixSettings
from datapipes.ops.split import HASH_BITS, Split
from datapipes.pipes.cache_chunks import stages_through_caches
from datapipes.pipes.describe import describe
from datapipes.pipes.op_stage import OpStage
from datapipes.pipes.stage import Stage, indexed_recipe


class SplitPart(OpStage):
    _state_name = "split_rows"
    _op: Split

    def __init__(self, source_datapipe: IterDataPipe[Any], op: Split, fractions: str, number: int) -> None:
        super().__init__(source_datapipe, op)
        self._fractions = fractions
        self._number = number

    def __repr__(self) -> str:
        options = {"by": self._op.by, "seed": self._op.seed or None}
        return f"{describe(self.source_datapipe, 'split_rows', self._fractions, **options)}[{self._number}]"


def split_rows(pipe: IterDataPipe[Any], fractions: Sequence[float], *, by: str | None, seed: int = 0) -> list[Stage]:
    """Disjoint pipes that together hold every row. A hash decides, so their sizes are approximate.

    Split right after the parser where you can: after a map, each epoch checks every row's part again. With `by=None`,
    the rows that `explode` makes of one row stay together.

    Args:
        fractions: Each part's share of the rows, or with `by` of the groups. They sum to 1.
        by: A column whose rows of one value stay together, and keep their side when files are added. With None, the
            row's number decides, which is only for data that will not change.
        seed: Another one gives another split. The seed of `chunk_shuffle` has no effect on it.

    Example:
        >>> train, valid = rows.split_rows([0.99, 0.01], by="cluster")
    """
    indexed_recipe(pipe, "split_rows")
    given = plain_list(fractions)
    positive = all(isinstance(fraction, numbers.Real) and float(fraction) > 0 for fraction in given)
    if not positive or not math.isclose(sum(given), 1, abs_tol=1e-6):
        raise ValueError(f"fractions must be numbers above 0 that sum to 1, as in [0.9, 0.1], got {fractions!r:.80}.")
    if not isinstance(by, str | None):
        raise TypeError(f"by must be the name of a column, got {by!r:.80}. For several, join them in a map.")
    seed = whole_number("seed", seed, None)
    sums = list(accumulate(Fraction(str(fraction)) for fraction in given))
    edges = [0, *(int(total / sums[-1] * (1 << HASH_BITS)) for total in sums)]
    if by is None:
        _refuse_overlaps(pipe)
        _refuse_renumbered_copies(pipe)
    splits_before = len(splits_in(pipe))
    parts = (Split(low, high, by, seed, splits_before) for low, high in pairwise(edges))
    return [SplitPart(pipe, part, repr(given), number) for number, part in enumerate(parts)]


def splits_in(pipe: IterDataPipe[Any]) -> list[Split]:
    """The splits in a pipe, also those before a cache."""
    return [stage._op for stage, _ in stages_through_caches(pipe) if isinstance(stage, SplitPart)]


def _refuse_overlaps(pipe: IterDataPipe[Any]) -> None:
    recipes = [recipe for stage, _ in stages_through_caches(pipe) if (recipe := stage._recipe())]
    for input in (input for recipe in recipes for input in recipe.inputs):
        source = input.source  # whose files are listed only if its options allow an overlap
        if (source.choice.overlaps and source.format.overlaps) or any(op.overlaps for op in input.ops):
            raise TypeError(
                "These windows overlap, so split_rows(by=None) would put the same values into several parts. Split by "
                "the column that names their series or record, or part them by time or place with vectorized_filter."
            )


def _refuse_renumbered_copies(pipe: IterDataPipe[Any]) -> None:
    """A cache numbers its rows anew, and so forgets which of them were one."""
    for stage, is_cached in stages_through_caches(pipe):
        recipe = stage._recipe() if is_cached else None
        if recipe is None:
            continue
        names = [op.name for op in recipe.ops() if op.multiplies_rows]
        if recipe.mix not in (None, MixSettings()):
            names.append("mix")
        if names:
            raise ValueError(
                f"split_rows(by=None) after cache_chunks would put rows that {names[0]} made of one row into different "
                "parts. Name a column that they share in by=, or split first and give each part a cache."
            )


@wraps(split_rows)
def _asking_for_by(*arguments: Any, **options: Any) -> list[Stage]:
    """Python's own error for a missing argument would not name the choices."""
    if "by" not in options:
        raise TypeError(
            'split_rows needs by=. Name a column, as in by="id" or by="cluster": its rows keep their part when files '
            "are added. For data that will not change, by=None splits by the row's number."
        )
    return split_rows(*arguments, **options)


IterDataPipe.register_function("split_rows", _asking_for_by)
