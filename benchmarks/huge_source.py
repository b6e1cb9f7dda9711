"""The time and memory that a process needs for its first batch of 10 TB in 100,000 files, once they are indexed.

The files are links to one file of 100 MB, which is scanned once for all of them. That is all that is simulated: the
index, its cache and the timed process are the real ones.
"""

import argparse
import copy
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import datapipes as dp
from datapipes.cli.main import main as command
from datapipes.files.file import File

FORMATS = ("csv", "csv.gz", "parquet", "npy")
TIMED = """
import json, sys, time
import datapipes as dp

began = time.perf_counter()
rows = dp.shard_files(sys.argv[1], index=sys.argv[2] or None).batched_parse().chunk_shuffle()
with dp.Loader(rows.distribute_even(256, rank=5, world_size=64)) as loader:
    next(iter(loader))
    seconds = time.perf_counter() - began
    peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([seconds, int(peak.split()[1]) / 1e3]))
"""


def write_file(path, suffix, nbytes):
    letters = np.random.default_rng(0).integers(65, 85, (nbytes // 1000 + 1, 1000), np.uint8)
    table = pa.table({"id": np.arange(len(letters)), "text": letters.view("S1000")[:, 0].astype(str)})
    if suffix == "npy":
        with open(path, "wb") as file:
            np.save(file, letters)
    elif suffix == "parquet":
        pq.write_table(table, path, row_group_size=25_000)
    else:
        with pa.output_stream(path, "gzip" if suffix == "csv.gz" else None) as stream:
            pyarrow.csv.write_csv(table, stream)


def once_for_all_links(owner, name):
    method = getattr(owner, name)
    results = {}

    def remembered(*arguments):
        if not results:
            results[name] = method(*arguments)
        return copy.copy(results[name])

    setattr(owner, name, remembered)


def prepare(data, portable):
    """In a process of its own, since it changes the classes."""
    pipe = dp.shard_files(data).batched_parse().chunk_shuffle().distribute_even(256)
    format = type(pipe._engine._recipe.inputs[0].source.format)
    for name in ("scan", "edge_checksums", "entered"):
        once_for_all_links(format, name)
    once_for_all_links(File, "spread_checksum")
    pipe.prepare()
    assert not command(["index", data, "--output", portable])


def timed(data, index, cache):
    env = os.environ | {"DATAPIPES_CACHE": str(cache), "PYTHONWARNINGS": "ignore"}
    return json.loads(subprocess.check_output([sys.executable, "-c", TIMED, str(data), str(index)], env=env))


def measure(folder, suffix, files, nbytes):
    blob = folder / ("0" * 32)  # named as in a hub's cache, whose links count as files of their own
    write_file(blob, suffix, nbytes)
    (data := folder / "data").mkdir()
    for number in range(files):
        (data / f"part-{number:06}.{suffix}").symlink_to(blob)
    portable = folder / "index"
    script = f"from benchmarks.huge_source import prepare; prepare({str(data)!r}, {str(portable)!r})"
    env = os.environ | {"DATAPIPES_CACHE": str(folder / "prepared")}
    subprocess.run([sys.executable, "-c", script], env=env, check=True, capture_output=True)
    return [*timed(data, "", folder / "prepared"), *timed(data, portable, folder / "empty")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=FORMATS)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--bytes", type=int, default=100_000_000, help="of a file's rows")
    args = parser.parse_args()
    print("| Format | Prepared, s | MB | From a portable index, s | MB |\n|---|--:|--:|--:|--:|")
    for suffix in args.formats:
        with tempfile.TemporaryDirectory() as folder:
            figures = measure(Path(folder), suffix, args.files, args.bytes)
        print("| {} | {:.1f} | {:,.0f} | {:.1f} | {:,.0f} |".format(suffix, *figures), flush=True)


if __name__ == "__main__":
    main()
