"""One measurement of one contender. The runner starts a fresh process on this module for each."""

import importlib
import json
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks import memory
from benchmarks.digest import batch_digest
from benchmarks.job import Batch, Contender, Data, Job, load_job
from benchmarks.shuffle_quality import FileMix


def convert(job: Job, contender: Contender, data: Data) -> dict[str, Any]:
    assert contender.conversion is not None
    folder = data.converted(contender.conversion.name)
    start = time.perf_counter()
    contender.conversion.write(data, folder)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "bytes": sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())}


def check(job: Job, contender: Contender, data: Data) -> dict[str, Any]:
    """An untimed epoch that looks at every value."""
    rows, digest, mix = 0, 0, FileMix()
    with _opened(contender, data) as loader:
        for batch in loader:
            rows += _rows(batch)
            digest += batch_digest(batch)
            if job.file_of:
                mix.add(job.file_of(batch))
    files_per_batch = mix.summary() if job.file_of and rows else None
    return {"rows": rows, "digest": f"{digest % 2**64:016x}", "files_per_batch": files_per_batch}


def speed(job: Job, contender: Contender, data: Data) -> dict[str, Any]:
    """A whole epoch, from asking for the iterator until it is exhausted."""
    baseline = memory.resident_bytes()
    with _opened(contender, data) as loader:
        if contender.warm_up:
            for _ in loader:
                pass
        start = time.perf_counter()
        batches = iter(loader)
        rows = _rows(next(batches))
        first_batch = time.perf_counter() - start
        rows += sum(map(_rows, batches))
        seconds = time.perf_counter() - start
        peaks = memory.peaks_above(baseline)
    return {"rows": rows, "seconds": seconds, "first_batch_seconds": first_batch, "peak_bytes": peaks}


@contextmanager
def _opened(contender: Contender, data: Data) -> Iterator[Iterable[Batch]]:
    loader = contender.open(data)
    try:
        yield loader
    finally:
        if hasattr(loader, "shutdown"):
            loader.shutdown()


def _rows(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def main(action: str, job_name: str, contender_name: str, root: str, result: str) -> None:
    job = load_job(job_name)
    (contender,) = (one for one in job.contenders if one.name == contender_name)
    for module in contender.imports:
        importlib.import_module(module)
    pa.array([0])  # Arrow imports pandas on first use, if it is installed. That belongs with the imports.
    measure = {"convert": convert, "check": check, "speed": speed}[action]
    Path(result).write_text(json.dumps(measure(job, contender, Data(Path(root)))))


if __name__ == "__main__":
    main(*sys.argv[1:])
