"""`dp.Loader` as a reading service for DataLoader2."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.errors import whole_number
from datapipes.runtime.graph import all_stages, stage_name
from datapipes.runtime.loader import Loader

_ALONE = "Use dp.ReadingService(num_workers=...) alone."


class ReadingService:
    """The reading service for DataLoader2. It covers ranks too, so it needs no other service beside it.

    The arguments are those of `dp.Loader`. DataLoader2 works on a copy of the service: reach that as
    `loader.reading_service`.

    Example:
        >>> loader = DataLoader2(pipe, reading_service=dp.ReadingService(num_workers=4))
    """

    def __init__(self, num_workers: int = 0, *, pin_memory: bool = False, multiprocessing_context: Any = None) -> None:
        _register()
        self._workers = whole_number("num_workers", num_workers, 0)
        self._options = {"pin_memory": pin_memory, "multiprocessing_context": multiprocessing_context}
        self._loader: Loader | None = None
        self._epoch: int | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        _register()
        vars(self).update(state)

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next one."""
        self._epoch = whole_number("epoch", epoch, 0)
        if self._loader is not None:
            self._loader.set_epoch(epoch)

    def initialize(self, datapipe: IterDataPipe[Any]) -> IterDataPipe[Any]:
        """Called by DataLoader2."""
        if "_IterateQueueDataPipes" in map(stage_name, all_stages(datapipe)):
            raise ValueError(f"MultiProcessingReadingService before dp.ReadingService hides the pipe from it. {_ALONE}")
        self._loader = Loader(datapipe, self._workers, **self._options)
        if self._epoch is not None:
            self._loader.set_epoch(self._epoch)
        return _Served(self._loader)  # type: ignore[abstract]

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
