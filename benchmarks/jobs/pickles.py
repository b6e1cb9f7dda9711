"""The protein job on pickled lists of records."""

import pickle
from pathlib import Path

import pyarrow as pa

from benchmarks.jobs import proteins


def write(table: pa.Table, file: Path) -> None:
    file.write_bytes(pickle.dumps(table.to_pylist()))


def read(file: str) -> pa.Table:
    return pa.Table.from_pylist(pickle.loads(Path(file).read_bytes()))


JOB = proteins.in_format("pickle", 750_000, write, read)
