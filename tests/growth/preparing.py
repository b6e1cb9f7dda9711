"""One of four jobs: `folder kind part [rows after which it is killed]`."""

import os
import sys
from pathlib import Path

import datapipes as dp
from tests.growth.corpus import Noting


def kept(rows, noting):
    return rows.vectorized_filter(noting.keep)


PIPES = {
    "filter": lambda rows, noting, folder: kept(rows, noting).distribute_even(8),
    "buckets": lambda rows, noting, folder: (
        kept(rows, noting).chunk_shuffle().bucket_by_length("sequence", max_tokens=200).distribute_even()
    ),
    "cache and budget": lambda rows, noting, folder: (
        kept(rows, noting).cache_chunks(folder / "cache").batch_by_budget({"sequence": 200}).distribute_even()
    ),
}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    kind, part, *killed_after = sys.argv[2:]
    os.environ |= {"OWN_LOG": str(folder / f"rows-{part}"), "KILLED_AFTER": "".join(killed_after)}
    pipe = PIPES[kind](dp.shard_files(folder / "data").batched_parse_csv(), Noting(folder / "log"), folder)
    print(pipe.prepare(part=int(part), parts=4), flush=True)
