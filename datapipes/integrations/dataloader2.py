"""`dp.Loader` as a reading service for DataLoader2."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.errors import whole_number
from datapipes.integrations.loader import Loader
from datapipes.integrations.torch_loaders.arguments import explains_arguments
from datapipes.loader.after_sink import split_pipe
from datapipes.loader.position import Position
from datapipes.loader.stats import LoaderStats, Tally
from datapipes.stream.graph import all_stages, stage_name

_ALONE = "Use dp.ReadingService(num_workers=...) alone."


class ReadingService:
    """The reading service for DataLoader2. It covers ranks too, so it needs no other service beside it.

    DataLoader2 works on a copy of the service: reach that as `loader.reading_service`.

    Args:
        num_workers: As for `dp.Loader`, like `device`, `pin_memory` and `multiprocessing_context`.
        state: What `state_dict` returned, here or on a `dp.Loader`. The first loop goes on from there, and
            checks the state against the data when it starts.

    Example:
        >>> loader = DataLoader2(pipe, reading_service=dp.ReadingService(num_workers=4, state=saved))
        >>> saved = loader.reading_service.state_dict()
    """

    @explains_arguments("dp.ReadingService")
    def __init__(
        self,
        num_workers: int = 0,
        state: Mapping[str, Any] | None = None,
        *,
        device: Any = None,
        pin_memory: bool = False,
        multiprocessing_context: Any = None,
    ) -> None:
        _register()
        self._workers = whole_number("num_workers", num_workers, 0)
        self._options = {"device": device, "pin_memory": pin_memory, "multiprocessing_context": multiprocessing_context}
        self._loader: Loader | None = None
        self._position = Position()
        self._resumes = state is not None
        self._original = True
        self._copied = False
        self._epoch: int | None = None
        if state is not None:
            self._position.load(state)

    def __getstate__(self) -> dict[str, Any]:
        self._copied = True
        return {**vars(self), "_original": False}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _register()
        vars(self).update(state)

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next one. A restored epoch keeps its position, and one before it is refused."""
        (self._loader if self._loader is not None else self._position).set_epoch(epoch)
        self._epoch = epoch

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was taken: small, plain data that is the same on every rank."""
        self._refuse_original("state_dict()")
        if self._loader is not None:
            self._position.follow(self._loader._engine.epochs)
        return self._position.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The same as `state=`, for checkpointing tools that fill objects in place."""
        self._refuse_original("load_state_dict(state)")
        if self._loader is not None:
            return self._loader.load_state_dict(state)
        self._position.load(state)
        self._resumes = True

    def stats(self) -> LoaderStats:
        """As `dp.Loader.stats`."""
        self._refuse_original("stats()")
        return Tally().stats() if self._loader is None else self._loader.stats()

    def _refuse_original(self, call: str) -> None:
        if self._original and self._copied and self._loader is None:
            raise RuntimeError(
                f"DataLoader2 works on a copy of this service, so this one is idle. Call loader.reading_service.{call}."
            )

    def initialize(self, datapipe: IterDataPipe[Any]) -> IterDataPipe[Any]:
        """Called by DataLoader2."""
        if "_IterateQueueDataPipes" in map(stage_name, all_stages(datapipe)):
            raise ValueError(f"MultiProcessingReadingService before dp.ReadingService hides the pipe from it. {_ALONE}")
        loader = self._loader = Loader(datapipe, self._workers, **self._options)
        loader._position = self._position
        if self._resumes or self._epoch is not None:  # these count for more than a set_epoch on the pipe
            self._position.overrule(split_pipe(datapipe).engine.epochs)
        return _Served(loader)  # type: ignore[abstract]

    def checkpoint(self) -> bytes:
        """Called by DataLoader2."""
        return json.dumps(self._position.state()).encode()

    def restore(self, datapipe: IterDataPipe[Any], serialized_state: bytes) -> IterDataPipe[Any]:
        """Called by DataLoader2, with the pipe out of its own state."""
        state = json.loads(serialized_state)
        self._resumes = state != Position().state()
        if self._resumes:  # or else it was saved before any loop, and the pipe knows the epoch
            self._position.load(state)
        if self._epoch is not None:
            self._position.set_epoch(self._epoch)
        split_pipe(datapipe).engine.forget_files()
        return self.initialize(datapipe)

    def initialize_iteration(self, seed_generator: Any, iter_reset_fn: Any = None) -> None:
        """Called by DataLoader2. Its seeds are ignored: see `chunk_shuffle(seed=)`."""

    def finalize_iteration(self) -> None:
        """Called by DataLoader2."""

    def finalize(self) -> None:
        """Called by DataLoader2."""
        if self._loader is not None:
            self._loader.close()


def _register() -> None:
    """Stand in as a subclass, so that importing datapipes needs no DataLoader2."""
    try:
        from torchdata.dataloader2.reading_service import CheckpointableReadingServiceInterface
    except ImportError:
        raise ImportError(
            "dp.ReadingService needs DataLoader2, which only torchdata 0.9 with torch below 2.16 has. Use "
            "dp.Loader(pipe, num_workers=...), which is the same engine, or in the folder of the torch-datapipes "
            'source run: pip install ".[dataloader2]"'
        ) from None
    CheckpointableReadingServiceInterface.register(ReadingService)


class _Served(IterDataPipe[Any]):
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __len__(self) -> int:
        return len(self._loader)

    def is_replicable(self) -> bool:
        raise ValueError(
            f"MultiProcessingReadingService after dp.ReadingService would repeat every row in each worker. {_ALONE}"
        )

    def _iterate(self) -> Iterator[Any]:
        return iter(self._loader)


# Set after the class is made, where torch does not wrap it in a hook that costs microseconds for each batch.
_Served.__iter__ = _Served._iterate  # type: ignore[method-assign, assignment]
