"""A sink that can be iterated by itself, and by the loaders of torch and torchdata."""

from __future__ import annotations

import json
import multiprocessing
import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from torch.utils.data import IterDataPipe, get_worker_info
from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES

from datapipes.collate.group import Batch
from datapipes.integrations.lightning.counts import asks_for_next_epoch
from datapipes.integrations.torch_loaders.checks import checked_caller, refuse_sharding_wrapper
from datapipes.integrations.torch_loaders.stateful import STATE, adopt
from datapipes.integrations.torch_loaders.tensors import send_small_tensors_by_value
from datapipes.loader.engine import SinkSettings
from datapipes.loader.epochs import Progress, SavedPosition
from datapipes.loader.position import Position
from datapipes.loader.processes import end_with_parent
from datapipes.loader.read_ahead import read_ahead
from datapipes.loader.sink import Sink
from datapipes.loader.state import to_state
from datapipes.mix.schedules import check_same_weights
from datapipes.ranks.topology import Ranks
from datapipes.stream.graph import is_shuffled


@dataclass
class TorchLoaderState:
    """What a sink has learnt from the calls that loaders make. Workers get a copy."""

    workers_epoch: int = 0  # the next one of DataLoader's persistent workers
    ranks: Ranks | None = None
    main_pid: int | None = None  # where `ranks` was looked up
    seeded_pid: int | None = None
    dataloader2_worker: tuple[int, int] | None = None  # (worker, workers)
    delivered: int = 0  # by this worker in the epoch that a StatefulDataLoader has restored

    def in_worker(self) -> bool:
        """A guess for `set_seed`, which DataLoader calls in a worker before it says that it is one."""
        return self.main_pid not in (None, os.getpid()) and multiprocessing.current_process().daemon

    def worker(self) -> tuple[int, int] | None:
        """(worker, workers), or None in the main process."""
        refuse_sharding_wrapper()
        if (info := get_worker_info()) is not None:
            return info.id, info.num_workers
        return self.dataloader2_worker if self.in_worker() else None

    def sees_loader(self) -> bool:
        """In a worker. A DataLoader that cannot see the pipe does not seed it, and leaves its epoch standing."""
        return get_worker_info() is None or self.seeded_pid == os.getpid()

    def follow_persistent_workers(self, position: Position) -> None:
        """They count epochs by themselves."""
        epoch = position.upcoming().epoch
        if epoch != self.workers_epoch and position.chosen:
            raise ValueError(
                f"set_epoch({epoch}) cannot reach the persistent workers of a DataLoader, which would go on with "
                f"epoch {self.workers_epoch}. Use dp.Loader(pipe), or persistent_workers=False."
            )
        position.set_epoch(self.workers_epoch)


class TorchSink(Sink):
    def __init__(self, source_datapipe: IterDataPipe[Any], settings: SinkSettings) -> None:
        super().__init__(source_datapipe, settings)
        self._position = Position()
        self._torch = TorchLoaderState()
        self._start = ""  # in a worker: the state at the start of its loop
        self._delivered = 0  # and its batches before a restart

    def __len__(self) -> int:
        """The steps of an epoch, which are the same on every rank."""
        ranks = self._ranks()
        return self._engine.steps(self._caught_up(), ranks, asks_for_next_epoch)

    def _ranks(self) -> Ranks:
        """In a worker, those that the main process has looked up."""
        return self._torch.ranks if self._torch.worker() and self._torch.ranks else self._engine.ranks()

    def __iter__(self) -> Iterator[Batch]:
        engine = self._engine
        position = self._caught_up()
        worker = self._torch.worker()
        if worker is None:
            epoch, steps = engine.start(position, engine.ranks(), 0)
        elif self._torch.ranks is None or not self._torch.sees_loader():
            raise RuntimeError(
                "This pipe is read in a worker, but its loader never showed it to the main process, so it knows "
                "neither rank nor epoch. Pass the pipe itself to the DataLoader, or use dp.Loader(pipe)."
            )
        else:
            end_with_parent()
            send_small_tensors_by_value()
            epoch = engine.next_epoch(position, self._torch.ranks, worker[1])
            steps = None
        progress = position.begin(epoch, steps, self._epochs)
        if worker is not None:
            self._start = json.dumps(to_state(SavedPosition(epoch.number, epoch.legs), position.basis))
            self._delivered = self._torch.delivered
            self._torch.delivered = 0
        return self._batches(progress, *(worker or (0, 0)))

    def _caught_up(self) -> Position:
        """This pipe's own position, past the epochs that its loaders have run."""
        self._position.follow(self._epochs)
        if not self._position.chosen and not self._position.in_loop():
            self._position.catch_up(self._epochs.count_loops())
        return self._position

    def _batches(self, progress: Progress, worker: int, workers: int) -> Generator[Batch, None, None]:
        lists = self._engine.batch_lists(progress.epoch, worker, workers, self._delivered if workers else 0)
        with closing(read_ahead(lists) if self._engine.wants_threads(progress.epoch) else lists) as ready:
            yield from self._position.count(progress, ready)

    def _own_state(self) -> dict[str, Any]:
        """For a StatefulDataLoader. A worker counts only its own batches."""
        if self._torch.ranks is None or self._torch.worker() is None:
            return {STATE: json.dumps(self._position.state())}
        delivered = self._delivered + self._position.taken()
        return {STATE: self._start, "delivered": delivered, "topology": self._topology(self._torch.ranks)}

    def _restore(self, state: Mapping[str, Any]) -> bool:
        """Whether the restored loop has steps left. Workers count from the start of their epoch."""
        saved = json.loads(state[STATE])
        self._position.load(saved, self._engine.prepared)
        self._position.overrule(self._epochs)
        self._epochs.pass_over(saved["epoch"] - 1)
        if "delivered" not in state:
            return not saved["at_last_batch"]
        topology = self._topology(self._ranks())
        if state["topology"] != topology:
            raise ValueError(
                f"The state was saved with {state['topology']}, and there are now {topology}. A StatefulDataLoader "
                "with workers resumes only as it was. dp.Loader(pipe) saves states that resume on any ranks."
            )
        if (basis := self._position.basis) and "schedule" in basis.identity:
            check_same_weights(basis.identity["schedule"], self._engine.prepared().identity["schedule"], saved["epoch"])
        self._position.restart(self._position.upcoming().legs)
        self._torch.delivered = state["delivered"] if self._torch.worker() else 0
        return True

    def _topology(self, ranks: Ranks) -> str:
        settings = self._settings
        return f"{ranks.count} rank(s), batch_size={settings.batch_size} and uneven={settings.uneven!r}"

    # The calls that torch's loaders make.

    def set_seed(self, seed: int) -> TorchSink:
        """Called by loaders. Their seeds differ between workers, so they are ignored: see `chunk_shuffle(seed=)`."""
        self._torch.seeded_pid = os.getpid()
        if not self._torch.in_worker():
            self._meet_loader()
        return self

    def set_shuffle(self, shuffle: bool = True) -> TorchSink:
        """Called by `DataLoader(shuffle=...)`."""
        if shuffle and not is_shuffled(self.source_datapipe):
            raise ValueError(
                "shuffle=True cannot shuffle the rows of this pipe, which makes its own batches. Put "
                ".chunk_shuffle(seed=0) before distribute_even."
            )
        return self

    def apply_sharding(self, num_of_instances: int, instance_id: int, sharding_group: Any = None) -> None:
        """Called by loaders."""
        if sharding_group == SHARDING_PRIORITIES.MULTIPROCESSING:
            self._torch.dataloader2_worker = (instance_id, num_of_instances)

    def is_replicable(self) -> bool:
        """Called by DataLoader2's multiprocessing service: the last chance to act before its workers start."""
        if not self._torch.in_worker():
            self._meet_loader()
        return True

    def _meet_loader(self) -> None:
        engine = self._engine
        ranks = engine.ranks()
        caller = checked_caller(ranks.count, self)
        if caller.dataloader is not None and not caller.resets and (saved := adopt(caller.dataloader)):
            self._restore(saved)
        position = self._caught_up()
        if caller.resets and not caller.fresh:
            self._torch.follow_persistent_workers(position)
        if not caller.fresh:  # else the ranks have just met, before the workers started
            engine.start(position, ranks, caller.workers)
        if caller.resets:  # the workers now begin an epoch, which this process does not iterate
            position.begin(engine.next_epoch(position, ranks, caller.workers), None, self._epochs).finished = True
            self._torch.workers_epoch = position.upcoming().epoch
        elif caller.workers and caller.dataloader is None:  # DataLoader2's workers count on from here, on copies
            position.set_epoch(epoch := position.upcoming().epoch)
            self._epochs.pass_over(epoch)
        self._torch.ranks = ranks
        self._torch.main_pid = os.getpid()
