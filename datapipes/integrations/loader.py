"""`dp.Loader`: the plain loader, and what Lightning and torch's loaders need of it."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.integrations.lightning import counts
from datapipes.integrations.lightning.loops import FitLoop, is_fitting, prefetched_batches
from datapipes.integrations.torch_loaders.arguments import explains_arguments
from datapipes.integrations.torch_loaders.checks import refuse_in_worker
from datapipes.loader.epochs import Progress
from datapipes.loader.loader import PlainLoader


class Loader(PlainLoader):
    """Iterates a pipe that has a `distribute_even` stage, with read-ahead and persistent workers.

    Workers send batches through shared memory. A loader serves one iterator at a time: a new one ends the one before.

    Args:
        pipe: The pipe. One-to-one stages such as `.map(fn)` may follow `distribute_even`, and run in the workers.
        num_workers: Worker processes of this rank. With none, threads of this process do the reading.
        device: Where the batches' tensors arrive. For CUDA they are pinned, and copied on a side stream one batch
            ahead. "cuda" is the current device when a loop starts.
        pin_memory: Put tensors into page-locked memory. Without a CUDA device, it only warns.
        multiprocessing_context: "fork", "spawn", "forkserver" or a context. By default Python's, or "spawn" where a
            function of the pipe uses Polars, DuckDB, JAX or TensorFlow, which hang after a fork.

    Example:
        >>> loader = dp.Loader(pipe, num_workers=4)
        >>> for epoch in range(10):
        ...     for batch in loader:
        ...         train_on(batch)
    """

    batch_sampler = None  # Lightning reads this from any loader that has a `sampler`
    _length_in_fit: int | None = None  # Lightning keeps one length, so it is not told that of a short restored epoch

    @explains_arguments("dp.Loader")
    def __init__(
        self,
        pipe: IterDataPipe[Any],
        num_workers: int = 0,
        *,
        device: Any = None,
        pin_memory: bool = False,
        multiprocessing_context: Any = None,
    ) -> None:
        super().__init__(pipe, num_workers, pin_memory, multiprocessing_context, device)

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same on every rank: of the running one, or else of the next."""
        self._position.follow(self._engine.epochs)
        counts.before_setup(self._engine, self._position)
        if self._length_in_fit and is_fitting():
            return self._length_in_fit
        return self._engine.steps(self._position, self._engine.ranks(), counts.asks_for_next_epoch)

    @property
    def sampler(self) -> SimpleNamespace:
        """For Lightning, which loads no loader state at an epoch's end and tells only `sampler.set_epoch` the epoch."""
        return SimpleNamespace(set_epoch=self._position.start_at)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was taken: small, plain data that is the same on every rank."""
        return self._state(counts.unlearnt_batches())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next loop go on from a state. Ranks, workers, batch size and `uneven` may differ from then.

        Loops go on with that epoch until it has ended, also after a `break`. If it has no step left, as `uneven="drop"`
        can cause, the next loop runs the next epoch, unless `set_epoch` names this one. After files were added, it ends
        on the old ones. Raises `DataError` for other changes within an epoch, and `ValueError` for a state that is
        damaged or from a newer release.
        """
        if loop := FitLoop.calling("_load_combined_loader_states"):
            self._length_in_fit = counts.resume(loop, state, self._load, self._engine, self._position, self._workers)
        else:
            self._length_in_fit = None
            self._load(state)

    def _begin(self) -> Progress:
        refuse_in_worker()
        progress = super()._begin()
        progress.prefetched = prefetched_batches()
        return progress
