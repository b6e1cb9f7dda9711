"""Runs the example, and logs each rank's rows step by step. Arguments: LOG_FOLDER KILL_AT_STEP, then the example's."""

import json
import os
import signal
import sys
from itertools import count
from pathlib import Path

import torch.distributed as dist

from examples import train_proteins

folder, kill_at = Path(sys.argv.pop(1)), int(sys.argv.pop(1))
origins_of, steps = train_proteins.origins_of, count(1)


def logged_origins_of(batch):
    origins = origins_of(batch)
    with open(folder / f"rank-{dist.get_rank()}.jsonl", "a") as log:
        print(json.dumps([(Path(file).name, row) for file, row in origins]), file=log)
    if next(steps) == kill_at:
        dist.barrier()
        if dist.get_rank() == 0:
            os.kill(int(os.environ.get("STARTED_BY", os.getppid())), signal.SIGKILL)  # torchrun; see tests/warm.py
        os.killpg(0, signal.SIGKILL)  # this rank and its worker
    return origins


if __name__ == "__main__":
    train_proteins.origins_of = logged_origins_of
    train_proteins.main()
