"""Run under torchrun: every scenario of test_ranks.py. Each rank writes what it saw to a JSON file."""

import json
import os
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist

from tests.loader.loaders import WORKERS, available, indexed, open_loader, streamed
from tests.support import ids_of

COUNTS = [210, 0, 1, 60, 18]
ROWS = sum(COUNTS)  # one more than 6 full steps of 3 ranks, so the last two steps share their rows
WITHOUT_A_GROUP = ["Loader-2", "bare", "DataLoader-fresh", "DataLoader2-multiprocessing"]
STREAMING = ["Loader-2", "DataLoader-fresh", "DataLoader2-distributed-multiprocessing"]
CHECKING = ["Loader-0", "Loader-2", "bare", "DataLoader-fresh", "DataLoader2-ours-2", "DataLoader2-multiprocessing"]


def train(name, pipe):
    """Two epochs with a collective in each step, which fails or hangs if the ranks are uneven."""
    epochs = []
    with open_loader(name, pipe) as loader:
        for epoch in range(2):
            epochs.append([])
            for step, batch in enumerate(loader):
                if dist.is_initialized():
                    dist.all_reduce(place := torch.tensor([epoch, step]))
                    assert place.tolist() == [epoch * dist.get_world_size(), step * dist.get_world_size()]
                epochs[-1] += ids_of([batch])
    return epochs


def refusal(name, pipe):
    try:
        with open_loader(name, pipe) as loader:
            next(iter(loader))
    except (ValueError, FileNotFoundError) as error:
        return f"{type(error).__name__}: {error}"
    return "no error"


def at_epoch(pipe, epoch):
    pipe.set_epoch(epoch)
    return pipe


def scenarios(folder, rank):
    def files(name):
        return str(folder / name / "part-*.csv")

    make, odd = partial(indexed, files("data")), rank == 1
    for name in filter(available, WITHOUT_A_GROUP):
        yield f"no group/{name}", train(name, make())
    dist.init_process_group("gloo", timeout=timedelta(seconds=60))
    yield "len", len(make())
    for name in filter(available, WORKERS):
        yield f"indexed/{name}", train(name, make())
    for name in filter(available, STREAMING):
        yield f"streamed/{name}", train(name, streamed(ROWS))
    for name in filter(available, CHECKING):
        yield f"files/{name}", refusal(name, indexed(files("fewer" if odd else "data")))
        yield f"seed/{name}", refusal(name, make(seed=int(odd)))
        yield f"batch_size/{name}", refusal(name, make(8 if odd else 16))
        yield f"epoch/{name}", refusal(name, at_epoch(make(), int(odd)))
        yield f"bad file/{name}", refusal(name, indexed(files("bad")))
        yield f"no files/{name}", refusal(name, indexed(files("absent" if odd else "data")))
    if odd:
        with open_loader("Loader-2", indexed(files("evaluation"), rank=0, world_size=1)) as loader:
            yield "alone", ids_of(loader)
    yield "after all that", train("Loader-2", make())
    os.environ["DATAPIPES_CACHE"] = str(folder / f"cache-{rank}")
    yield "own cache", train("Loader-2", indexed(files(f"copy-{rank}")))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    (folder / f"{rank}.json").write_text(json.dumps(dict(scenarios(folder, rank))))
