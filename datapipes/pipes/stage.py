"""What all our stages before the sink have in common."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.dataset.chunks import read_chunks
from datapipes.dataset.graph import all_stages
from datapipes.dataset.recipe import Recipe
from datapipes.loader.sink import Sink
from datapipes.loader.torch_loaders import refuse_repeats
from datapipes.pipes.chain import Chain
from datapipes.plan.hashing import Use, key


class Stage(Chain):
    """A stage of datapipes. A sink reads a chain of them by block; iterated by itself, it gives every chunk."""

    _gives_paths = False
    _seed: int | None = None
    _epoch = _number = 0

    def __iter__(self) -> Iterator[Any]:
        if self._seed is None and not self._gives_paths:
            refuse_repeats()
        epoch, self._epoch = self._epoch, self._epoch + 1
        recipe = self._recipe()
        if recipe is None:
            return self._stream(key(self._seed or 0, Use.STAGES, epoch, self._number))
        return read_chunks(recipe, epoch, self._seed)

    def __str__(self) -> str:
        return repr(self)

    def _recipe(self) -> Recipe | None:
        """The chain up to here, if it can be read by block."""
        raise NotImplementedError

    def _stream(self, seed: int) -> Iterator[Any]:
        """This stage's work on the items of a third-party pipe."""
        raise NotImplementedError

    def _is_indexed(self) -> bool:
        return self._gives_paths or self._recipe() is not None

    def _begin(self, seed: int, epoch: int, number: int) -> None:
        """A sink that streams tells each stage the pipe's seed, the next epoch and the stage's place."""
        self._seed, self._epoch, self._number = seed, epoch, number


def rows_from(source: Any, stage: str) -> IterDataPipe[Any]:
    """Check that a stage which works on rows stands where there are rows."""
    if getattr(source, "_gives_paths", False):
        raise TypeError(
            f"{stage} needs rows, but shard_files gives paths. Put a parser between them, such as .batched_parse_csv()."
        )
    if any(isinstance(earlier, Sink) for earlier in all_stages(source)):
        raise TypeError(f"{stage} must stand before distribute_even. To work on batches after it, use .map(fn).")
    return source  # type: ignore[no-any-return]
