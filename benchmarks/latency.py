"""The protein job from an S3 server on loopback, with and without 30 ms added to each request."""

import argparse
import os
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import datapipes as dp
from benchmarks.digest import batch_digest
from benchmarks.figures import Figure, parse_options, ratios, save, show, turns
from benchmarks.job import Batch, Data
from benchmarks.jobs.proteins import BATCH_SIZE, JOB, encoded
from benchmarks.proxy import proxy
from benchmarks.targets.bench import Bench
from tests.s3 import WEED, S3Server

DELAYS_MS = (0, 30)


def epoch_digest(loader: Iterable[Batch]) -> int:
    return sum(map(batch_digest, loader)) % 2**64


def measure(bench: Bench, server: S3Server) -> list[Figure]:
    folder = f"s3://{server.bucket}/proteins"
    rates: dict[int, list[float]] = {delay: [] for delay in DELAYS_MS}
    requests: list[float] = []
    with ExitStack() as stack:
        opened = stack.enter_context(proxy(server.port, [delay / 1000 for delay in DELAYS_MS]))
        entrances, loaders = dict(zip(DELAYS_MS, opened, strict=True)), {}
        server.fs.put(str(bench.data.source), folder, recursive=True)
        expected = epoch_digest(JOB.contenders[0].open(bench.data))
        for delay, entrance in entrances.items():
            files = dp.shard_files(f"{folder}/*.csv", storage_options={**server.options, "endpoint_url": entrance.url})
            pipe = encoded(files.batched_parse_csv()).chunk_shuffle(seed=0).distribute_even(batch_size=BATCH_SIZE)
            loaders[delay] = stack.enter_context(dp.Loader(pipe))
            if epoch_digest(loaders[delay]) != expected:
                raise RuntimeError(f"With a delay of {delay} ms, an epoch delivered other rows than the hand loop.")
        for delay in turns(DELAYS_MS, bench.rounds):
            before = entrances[delay].requests.value
            rates[delay].append(bench.rows / bench.epoch_seconds(loaders[delay]))
            if delay:
                requests.append(entrances[delay].requests.value - before)
    plain, delayed = rates.values()
    return [
        *(Figure(f"Rows/s, {delay} ms added", values) for delay, values in rates.items()),
        Figure("Delayed requests an epoch", requests),
        Figure("Rate, delayed to plain", ratios(delayed, plain), least=0.7),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.latency", description=__doc__)
    args = parse_options(parser, "where data is made, and deleted at the end")
    if not WEED:
        parser.error("SeaweedFS is needed: put `weed` on PATH, or name it in DATAPIPES_WEED.")
    if args.data:
        args.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.data) as scratch:
        root = Path(scratch).resolve()
        os.environ["DATAPIPES_CACHE"] = str(root / "cache")
        bench = Bench(Data(root), max(1, round(JOB.rows * args.scale)), args.rounds, args.scale)
        bench.data.source.mkdir()
        JOB.make(bench.data.source, bench.rows)
        with S3Server(root / "server") as server:
            figures = measure(bench, server)
    show(f"Latency: {bench.rows:,} proteins from S3", figures)
    save(args, {"latency": figures})


if __name__ == "__main__":
    main()
