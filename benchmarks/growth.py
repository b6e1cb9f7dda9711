"""What the counting pass and `cache_chunks` cost after 1% more files, and how four `prepare` jobs share them."""

import argparse
import os
import shutil
import signal
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import datapipes as dp

ALPHABET = "ACDEFGHIKLMNPQRSTVWY"
ENCODE = dp.encode_chars("sequence", ALPHABET, into="tokens")
PIPES = {
    "filter": lambda rows, _: rows.vectorized_filter(lambda chunk: chunk.lengths("sequence") < 400).distribute_even(64),
    "buckets": lambda rows, _: (
        rows.vectorized_map(ENCODE).chunk_shuffle().bucket_by_length("tokens", max_tokens=16384).distribute_even()
    ),
    "cache": lambda rows, folder: rows.vectorized_map(ENCODE).cache_chunks(folder / "store").distribute_even(64),
}


def write_file(folder, number, rows):
    rng = np.random.default_rng(number)
    offsets = np.append(0, np.cumsum(rng.integers(30, 570, rows))).astype(np.int32)
    letters = np.frombuffer(ALPHABET.encode(), np.uint8)[rng.integers(0, 20, offsets[-1], np.uint8)]
    sequences = pa.StringArray.from_buffers(rows, pa.py_buffer(offsets), pa.py_buffer(letters))
    pyarrow.csv.write_csv(
        pa.table({"id": number * rows + np.arange(rows), "sequence": sequences}), folder / f"{number}.csv"
    )


def seconds(kind, data, work, **part):
    os.environ["DATAPIPES_CACHE"] = str(work / "cache")
    began = time.perf_counter()
    PIPES[kind](dp.shard_files(data).batched_parse_csv(), work).prepare(**part)
    return time.perf_counter() - began


def four_jobs(prepare, killed_after):
    """The CPU seconds of each. They start together, and the first is killed and run again."""

    def start(part):
        if not (process := os.fork()):
            try:
                prepare(part=part, parts=4)
            finally:
                os._exit(0)
        return process

    def cpu_seconds(process):
        return sum(os.wait4(process, 0)[2][:2])

    processes = list(map(start, range(4)))
    time.sleep(killed_after)
    os.kill(processes[0], signal.SIGKILL)
    used = list(map(cpu_seconds, processes))
    used[0] += cpu_seconds(start(0))
    return used


def measure(kind, folder, files, new):
    """Each time includes the listing and the index."""
    data, work = folder / "data", folder / "work"
    first = seconds(kind, data, work)
    for number in range(files, files + new):
        (folder / f"new/{number}.csv").rename(data / f"{number}.csv")
    again = seconds(kind, data, work)
    for number in range(files, files + new):
        (data / f"{number}.csv").rename(folder / f"new/{number}.csv")
    shutil.rmtree(work)
    parts = four_jobs(partial(seconds, kind, data, work), killed_after=first / 2)
    shutil.rmtree(work)
    return first, again / first, max(parts) / sum(parts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=200)
    parser.add_argument("--rows", type=int, default=30_000, help="of a file, with about 300 bytes each")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    new = -(-args.files // 100)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part, numbers in (("data", range(args.files)), ("new", range(args.files, args.files + new))):
            (folder / part).mkdir()
            for number in numbers:
                write_file(folder / part, number, args.rows)
        print("| Pass | First, s | After 1% more files | Most CPU of four jobs |\n|---|--:|--:|--:|")
        for kind in PIPES:
            rounds = [measure(kind, folder, args.files, new) for _ in range(args.rounds)]
            print("| {} | {:.2f} | {:.1%} | {:.0%} |".format(kind, *map(statistics.median, zip(*rounds, strict=True))))


if __name__ == "__main__":
    main()
