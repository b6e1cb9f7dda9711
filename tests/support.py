"""Small data sets, and ways to run them."""

import ast
import csv
import gc
import os
import random
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from tests.warm import warm_python

ROOT = Path(__file__).resolve().parents[1]
ALPHABET = "ACDEFGHIKLMNPQRSTVWY"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}


@cache
def sequence_of(row_id):
    """The sequence that `write_shards` gives a row."""
    rng = random.Random(row_id)
    return "".join(rng.choices(ALPHABET, k=rng.randint(1, 40)))


def write_shards(folder, counts):
    """CSV files of `id,sequence,label`, with ids that count from 0 over all files. Returns their glob."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    first = 0
    for number, count in enumerate(counts):
        with open(Path(folder) / f"part-{number}.csv", "w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["id", "sequence", "label"])
            writer.writerows((row, sequence_of(row), row % 7) for row in range(first, first + count))
        first += count
    return str(Path(folder) / "part-*.csv")


def ids_of(batches):
    """The ids in each batch, without the repeats of uneven="pad"."""
    return [(batch["id"][batch["row_mask"]] if "row_mask" in batch else batch["id"]).tolist() for batch in batches]


def run(*command, timeout=200, check=True, env=None, cwd=ROOT, fresh=False):
    """Run Python with these arguments. Whatever it started is killed when it ends or times out.

    The script, and any ranks that torchrun starts, are forks of a process that has imported torch: see warm.py.
    With `fresh` they are new interpreters, which take seconds each.
    """
    fresh = fresh or any(name.startswith("PYTHON") for name in env or {})  # they come too late for a fork
    python = sys.executable if fresh else warm_python()
    ours = {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT), "PYTHON_EXEC": python}  # torchrun starts PYTHON_EXEC
    env = {**os.environ, **ours, **LOOPBACK, **(env or {})}
    process = subprocess.Popen(
        [python, *map(str, command)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=env,
        cwd=cwd,
        start_new_session=True,
    )
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.terminate()  # torchrun passes this on to its ranks, which have sessions of their own
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    assert not check or process.returncode == 0, f"{command} failed:\n{out[-3000:]}\n{err[-6000:]}"
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def syntax_tree(source):
    """Early releases of Python 3.11 fail if a finalizer parses code meanwhile, so no garbage is collected."""
    gc.disable()
    try:
        return ast.parse(source)
    finally:
        gc.enable()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def torchrun(ranks, *command, **options):
    """Run a script on several ranks of this machine. `env={"FRESH_RANK": "1"}` makes only that rank a fresh one."""
    launch = ("--master-addr=127.0.0.1", f"--master-port={free_port()}", "--local-addr=127.0.0.1")
    return run("-m", "torch.distributed.run", *launch, f"--nproc-per-node={ranks}", *command, **options)


def state_after_a_step(loader):
    next(iter(loader))
    return loader.state_dict()
