"""Write small files, and read them through the public stages."""

import bz2
import csv
import gzip
import io
import lzma

import pytest
import zstandard

import datapipes as dp

COMPRESSORS = {".gz": gzip.compress, ".zst": zstandard.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def columns_of(pipe):
    """All chunks of a pipe, as a list for each column."""
    found = {}
    for chunk in pipe:
        for name in chunk.keys():  # noqa: SIM118 (a chunk is no dict)
            found.setdefault(name, []).extend(chunk.arrow(name).to_pylist())
    return found


def read_csv(paths, **options):
    return columns_of(dp.shard_files(paths).batched_parse_csv(**options))


def refusal(paths, **options):
    """The message of the error that comes before the first chunk."""
    with pytest.raises(dp.DataError) as caught:
        next(iter(dp.shard_files(paths).batched_parse_csv(**options)))
    return str(caught.value)


def python_csv(text, **dialect):
    """The columns as Python's `csv` reads them, without the rows that hold nothing."""
    header, *rows = filter(None, csv.reader(io.StringIO(text, newline=""), **dialect))
    return {name: list(cells) for name, *cells in zip(header, *rows, strict=True)}
