"""Every way to iterate a pipe, by name, and the pipes that the tests give them."""

from contextlib import contextmanager
from importlib.util import find_spec

import pytest
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp

# The number of workers in each.
OURS = {"Loader-0": 0, "Loader-2": 2, "DataLoader2-ours-0": 0, "DataLoader2-ours-2": 2}
STOCK = {
    "bare": 0,
    "DataLoader-0": 0,
    "DataLoader-fresh": 2,
    "DataLoader-persistent": 2,
    "DataLoader2-none": 0,
    "DataLoader2-multiprocessing": 2,
}
NEED_A_GROUP = {"DataLoader2-distributed": 0, "DataLoader2-distributed-multiprocessing": 2}
WORKERS = OURS | STOCK | NEED_A_GROUP


def available(name):
    return "DataLoader2" not in name or find_spec("torchdata.dataloader2") is not None


@contextmanager
def open_loader(name, pipe, context="fork"):
    workers = WORKERS[name]
    context = context if workers else None
    if name == "bare":
        yield pipe
    elif name.startswith("Loader"):
        with dp.Loader(pipe, workers, multiprocessing_context=context) as loader:
            yield loader
    elif name.startswith("DataLoader-"):
        options = {"multiprocessing_context": context, "persistent_workers": "persistent" in name}
        yield (loader := DataLoader(pipe, batch_size=None, num_workers=workers, **options))
        loader._iterator = None  # stops persistent workers
    else:
        stock = pytest.importorskip("torchdata.dataloader2")
        services = [dp.ReadingService(workers, multiprocessing_context=context)] if "ours" in name else []
        if "distributed" in name:
            services.append(stock.DistributedReadingService())
        if "multiprocessing" in name:
            services.append(stock.MultiProcessingReadingService(workers, context))
        if len(services) > 1:
            services = [stock.SequentialReadingService(*services)]
        with stock.DataLoader2(pipe, None, *services) as loader:
            yield loader


def indexed(paths, batch_size=16, seed=0, **options):
    return dp.shard_files(paths).batched_parse_csv().chunk_shuffle(seed).distribute_even(batch_size, **options)


def streamed(rows, batch_size=16, **options):
    return IterableWrapper([{"id": row} for row in range(rows)]).shuffle().distribute_even(batch_size, **options)


def played(make, ranks=1, workers=0, epochs=2):
    """The ids by rank, epoch and step, with one `dp.Loader` after the other playing the ranks."""
    found = []
    for rank in range(ranks):
        with dp.Loader(make(rank=rank, world_size=ranks), workers, multiprocessing_context="fork") as loader:
            found.append([[batch["id"].tolist() for batch in loader] for _ in range(epochs)])
    return found


def flat(lists):
    return [item for each in lists for item in each]
