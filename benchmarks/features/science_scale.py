"""Peak memory and waits on large scientific data, each from an empty cache and in a process of its own.

Windows of 1,024 letters over a genome of 3 GB. Windows of 32 rows over 100 million rows of 1,000 series, in 20 Parquet
files. A join of 10 million rows to 10 million, by text keys in CSV files. Mixing is how many of 100 equal stretches of
the source the first 1,024 rows come from.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

import datapipes as dp
from benchmarks.features import Bench, empty_cache
from benchmarks.features.science import write_genome
from benchmarks.figures import Figure, apart
from benchmarks.memory import Meter


def write_series(folder: Path, bench: Bench) -> None:
    rng = np.random.default_rng(0)
    rows = bench.scaled(100_000, least=64)
    for file in range(20):
        series = np.arange(50 * file, 50 * file + 50, dtype=np.int32).repeat(rows)
        columns = {"series": series, "load": rng.integers(999, size=len(series)).astype(np.float32)}
        pq.write_table(pa.table(columns), folder / f"{file}.parquet")


def write_tables(folder: Path, bench: Bench) -> None:
    rng = np.random.default_rng(0)
    rows = bench.scaled(10_000_000, least=2000)
    for name in ("left", "right"):
        numbers = rng.permutation(rows)
        keys = pc.binary_join_element_wise("UniRef50_", pa.array(numbers).cast(pa.string()), "")
        pyarrow.csv.write_csv(pa.table({"id": keys, name: numbers}), folder / f"{name}.csv")


def genome(folder: Path) -> Any:
    rows = dp.shard_files(folder).batched_parse_fasta(["sequence"], length=1024)
    return rows.vectorized_map(dp.encode_chars("sequence", "ACGT", dtype="uint8"))


def series(folder: Path) -> Any:
    return dp.shard_files(folder).batched_parse().sliding_windows(32, by="series")


def join(folder: Path) -> Any:
    left, right = (dp.shard_files(folder / f"{name}.csv").batched_parse() for name in ("left", "right"))
    return left.join_rows(right, "id").vectorized_map(lambda chunk: {"gap": chunk["left"] - chunk["right"]}, drop="id")


def run(build: Callable[[Path], Any], folder: Path, is_first: bool) -> list[Figure]:
    pa.array([0])  # Arrow imports pandas on first use, if it is installed. That belongs with the imports.
    meter = Meter()
    rows = build(folder).vectorized_map(lambda chunk: {"number": chunk.row_numbers})
    batches = iter(dp.Loader(rows.chunk_shuffle().distribute_even(1024)))
    first = next(batches)
    figures = {f"first batch of a {'first' if is_first else 'later'} start, s": meter.seconds()}
    if is_first:
        start = time.perf_counter()
        count = len(first["number"]) + sum(len(batch["number"]) for batch in batches)
        figures |= {"rows a second": count / (time.perf_counter() - start), "peak MB": meter.peak_mb()}
        figures["mixing"] = len(np.unique(first["number"] * 100 // count))
        if count != rows.count_rows() or first.get("gap", np.zeros(1)).any():
            raise RuntimeError(f"An epoch of {build.__name__} has lost or wrong rows.")
    return [Figure(f"{build.__name__}: {name}", [value]) for name, value in figures.items()]


def measure(bench: Bench) -> list[Figure]:
    writers = {
        genome: lambda folder, _: write_genome(folder / "genome.fa", bench.scaled(3_000_000_000, least=2_000_000)),
        series: write_series,
        join: write_tables,
    }
    figures = []
    for build, write in writers.items():
        with tempfile.TemporaryDirectory() as folder, empty_cache():
            write(Path(folder), bench)
            for is_first in (True, False):
                figures += apart("spawn", run, build, Path(folder), is_first)
    return figures
