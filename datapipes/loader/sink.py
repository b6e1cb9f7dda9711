"""The stage that shards, balances and batches, as a loader sees it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

from torch.utils.data import IterDataPipe

from datapipes.batching.stats import BucketStats
from datapipes.collate.group import Batch
from datapipes.errors import whole_number
from datapipes.loader.engine import Engine, SinkSettings
from datapipes.loader.epochs import PipeEpochs


class Sink(IterDataPipe[Batch]):
    """A pipe of batches, of which every rank gets equally many."""

    def __init__(self, source_datapipe: IterDataPipe[Any], settings: SinkSettings) -> None:
        # Walking a graph pickles every collection that a pipe holds, so all state is in opaque objects.
        self.source_datapipe = source_datapipe
        self._settings = settings
        self._epochs = PipeEpochs()

    @cached_property
    def _engine(self) -> Engine:
        """Made on first use, since torchdata may replace the stages before the sink until then."""
        return Engine(self.source_datapipe, self._settings, self._epochs)

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next one, for this pipe and its loaders."""
        self._epochs.name(whole_number("epoch", epoch, 0))

    if TYPE_CHECKING:  # functional names, which torch looks up at run time

        def batch_at(
            self,
            epoch: int | None = None,
            step: int = 0,
            *,
            state: Mapping[str, Any] | None = None,
            rank: int | None = None,
            world_size: int | None = None,
            num_workers: int = 0,
        ) -> Any:
            """The batch that an unbroken run gives at this step. Only the window that holds it is read."""

        def prepare(self, *, part: int = 0, parts: int = 1) -> bool:
            """Do the one-off work ahead of training, or one of several jobs' shares of it."""

        def bucket_stats(self) -> BucketStats:
            """A printable report on the batches of a pipe that has `bucket_by_length` or `batch_by_budget`."""

    def __getitem__(self, index: Any) -> NoReturn:
        raise NotImplementedError(
            f"A pipe takes no index, got {index!r:.80}. For a batch, call .batch_at(epoch, step). "
            "For rows by number, call .rows_at([5]) on the pipe before distribute_even."
        )
