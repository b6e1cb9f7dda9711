"""The stage that shards, balances and batches, and its dealings with whoever iterates it."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Any

from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES

from datapipes.collate.group import Batch, BatchGroup, read_ahead
from datapipes.dataset.bucket_stats import BucketStats
from datapipes.dataset.bucketed import Bucketed
from datapipes.dataset.choice import dataset_of
from datapipes.dataset.dataset import Dataset, EpochSpec
from datapipes.dataset.graph import all_stages
from datapipes.dataset.indexed import IndexedDataset
from datapipes.dataset.recipe import recipe_of
from datapipes.dataset.stream import Stream
from datapipes.errors import warn, whole_number
from datapipes.index.source import Source
from datapipes.loader.drift import DriftWatch
from datapipes.loader.torch_loaders import TorchLoaderState, calling_loader
from datapipes.plan.dealing import Leg
from datapipes.ranks.agreement import agree, report_failure
from datapipes.ranks.topology import Ranks, find_ranks, reading_threads


@dataclass(frozen=True)
class Batching:
    """The arguments of `distribute_even`."""

    batch_size: int
    uneven: str
    pad_value: Any
    rank: int | None
    world_size: int | None


class Sink(IterDataPipe[Batch]):
    """A pipe of batches, of which every rank gets equally many."""

    def __init__(self, source_datapipe: IterDataPipe[Any], batching: Batching) -> None:
        # Walking a graph pickles every collection that a pipe holds, so all state is in opaque objects.
        self.source_datapipe = source_datapipe
        self._batching = batching
        self._stock = TorchLoaderState()
        self._cached_supply: Dataset | None = None
        self._asked_epoch, self._times_asked = 0, 0

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next one. Only needed where a new loader is built for each epoch."""
        self._stock.epoch = self._asked_epoch = whole_number("epoch", epoch, 0)
        self._stock.asked = True
        self._times_asked += 1

    if TYPE_CHECKING:  # a functional name, which torch looks up at run time

        def bucket_stats(self) -> BucketStats:
            """A printable report on the buckets of a pipe that has `bucket_by_length`."""

    def __len__(self) -> int:
        """The steps of an epoch, which are the same on every rank."""
        if isinstance(self._supply(), Stream):
            raise TypeError(
                "This pipe has no len(): that needs shard_files, a parser, and only stages of datapipes "
                "before distribute_even."
            )
        ranks = self._stock.ranks if self._stock.worker() and self._stock.ranks else self._ranks()
        return self._settled(ranks).steps(self._fresh_job(0, ranks, 1)) or 0

    def __iter__(self) -> Iterator[Batch]:
        worker, epoch = self._stock.worker(), self._stock.take_epoch()
        if worker is None:
            ranks = self._ranks()
            job, _ = self._start(ranks, lambda: self._fresh_job(epoch, ranks, 1))
        elif self._stock.ranks is None or not self._stock.sees_loader():
            raise RuntimeError(
                "This pipe is read in a worker, but its loader never showed it to the main process, so it knows "
                "neither rank nor epoch. Pass the pipe itself to the DataLoader, or use dp.Loader(pipe)."
            )
        else:
            job = self._fresh_job(epoch, self._stock.ranks, worker[1])
        return self._batches(job, *(worker or (0, 0)))

    # The calls that stock loaders make.

    def set_seed(self, seed: int) -> Sink:
        """Called by loaders. Their seeds differ between workers, so they are ignored: see `chunk_shuffle(seed=)`."""
        self._stock.seeded_pid = os.getpid()
        if not self._stock.in_worker():
            self._meet_loader()
        return self

    def apply_sharding(self, num_of_instances: int, instance_id: int, sharding_group: Any = None) -> None:
        """Called by loaders."""
        if sharding_group == SHARDING_PRIORITIES.MULTIPROCESSING:
            self._stock.dataloader2_worker = (instance_id, num_of_instances)

    def is_replicable(self) -> bool:
        """Called by DataLoader2's multiprocessing service: the last chance to act before its workers start."""
        if not self._stock.in_worker():
            self._meet_loader()
        return True

    def _meet_loader(self) -> None:
        stock, ranks = self._stock, self._ranks()
        caller = calling_loader(ranks.count)
        epoch = stock.follow_workers(caller.fresh) if caller.resets else stock.epoch
        if not caller.fresh:  # else the ranks have just met, before the workers started
            self._start(ranks, lambda: self._fresh_job(epoch, ranks, caller.workers))
        stock.ranks, stock.main_pid = ranks, os.getpid()

    # What `dp.Loader` uses as well.

    def _supply(self) -> Dataset:
        if self._cached_supply is None:
            recipe = recipe_of(self.source_datapipe)
            self._cached_supply = Stream(self.source_datapipe) if recipe is None else dataset_of(recipe)
        return self._cached_supply

    def _prepared(self) -> Dataset:
        """For calls that not every rank needs to make."""
        try:
            self._supply().prepare()
        except Exception as error:
            if self._batching.rank is None:
                report_failure(error)
            raise
        return self._supply()

    def _settled(self, ranks: Ranks) -> Dataset:
        self._supply().settle(ranks.count, {})
        return self._prepared()

    def _forget(self) -> None:
        """Look at the files anew, as a pipe from a pickle must."""
        self._cached_supply = None
        for stage in all_stages(self):
            if isinstance(source := vars(stage).get("_source"), Source):
                source.forget()

    def _ranks(self) -> Ranks:
        return find_ranks(self._batching.rank, self._batching.world_size)

    def _fresh_job(self, epoch: int, ranks: Ranks, workers: int) -> EpochSpec:
        leg = Leg(ranks.count, max(workers, 1), self._batching.batch_size, self._batching.uneven)
        return EpochSpec(epoch, (leg,), ranks.rank)

    def _start(
        self, ranks: Ranks, choose_job: Callable[[], EpochSpec], notes: Mapping[str, Any] | None = None
    ) -> tuple[EpochSpec, int | None]:
        """Get ready for an epoch, in the main process. `choose_job` is called once the data is indexed.

        Returns the job, and the steps of its last leg if they can be known.
        """
        supply, jobs = self._supply(), []
        supply.settle(ranks.count, notes or {})

        def settings() -> dict[str, Any]:
            supply.prepare()
            job = choose_job()
            steps, leg = supply.steps(job), job.legs[-1]
            jobs.append((job, steps))
            if isinstance(supply, IndexedDataset) and ranks.rank == 0:
                supply.advise(job)
            if steps == 0:
                warn(f'uneven="drop" leaves no step: the rows do not fill one batch on each of {ranks.count} ranks.')
            own = {"num_workers": leg.workers, "batch_size": leg.batch_size, "uneven": leg.uneven, "step": leg.steps}
            if isinstance(supply, IndexedDataset):
                own["the list of remote sources"] = supply.long_runs(job)
            if isinstance(supply, Bucketed):
                own["bucket batch sizes"] = list(job.sizes or supply.buckets.batch_sizes())
            return {**supply.identity(), "epoch": job.epoch, **own, "history": list(map(astuple, job.legs[:-1]))}

        if ranks.from_group and ranks.count > 1:
            agree(supply.listing, settings)
        else:
            settings()
        return jobs[0]

    def _groups(self, job: EpochSpec, worker: int, workers: int) -> Generator[BatchGroup, None, None]:
        return self._supply().groups(job, worker, self._batching.pad_value, reading_threads(workers))

    def _batch_lists(self, job: EpochSpec, worker: int, workers: int) -> Generator[list[Batch], None, None]:
        watch = DriftWatch()
        with closing(self._groups(job, worker, workers)) as groups:
            for group in groups:
                yield watch.see(group).batches()

    def _batches(self, job: EpochSpec, worker: int, workers: int) -> Generator[Batch, None, None]:
        lists = self._batch_lists(job, worker, workers)
        # A third-party pipe may rely on the thread that it is read on, or on the global random state.
        with closing(lists if isinstance(self._supply(), Stream) else read_ahead(lists)) as ready:
            for batches in ready:
                yield from batches
