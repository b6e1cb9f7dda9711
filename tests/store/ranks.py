"""Two ranks write stores and caches together. Run under torchrun, with a folder that has `csv` in it."""

import os
import sys
import time
from pathlib import Path

import torch.distributed as dist

import datapipes as dp
from datapipes.formats import base
from datapipes.store import tasks
from tests.support import ids_of

ROWS = list(range(600))
TRIED = {*range(20), *range(250, 270)}  # the first block of each file, which trials map again


def gathered(value):
    values = [None, None]
    dist.all_gather_object(values, value)
    return values


def stored(path):
    return [row for chunk in dp.open_store(path) for row in chunk["id"].tolist()]


def main(folder, rank):
    rows, seen = dp.shard_files(folder / "csv").batched_parse_csv(), []

    def noted(name, meet=False):
        """With `meet`, a rank's first task waits until the other rank has one."""

        def note(chunk):
            if TRIED.issuperset(chunk["id"].tolist()):
                return {"by": [0] * len(chunk)}
            seen.extend(row for row in chunk["id"].tolist() if row not in TRIED)
            (folder / f"{name}-{rank}").touch()
            while meet and not (folder / f"{name}-{1 - rank}").exists():
                time.sleep(0.01)
            return {"by": [rank] * len(chunk)}

        return rows.vectorized_map(note)

    def check(path, times=1):
        assert sorted(row for own in gathered(seen) for row in own) == sorted([*set(ROWS) - TRIED] * times), path
        assert stored(path) == ROWS
        assert [name for name in os.listdir(path) if not name.endswith(".parquet")] == ["_manifest.json"]
        seen.clear()
        dist.barrier()

    for name, overwrite in (("new", False), ("again", True)):
        dp.write_store(noted(name, meet=True), folder / "store", overwrite=overwrite)
        assert stored(folder / "store") == ROWS
        check(folder / "store")

    # Rank 1 comes when rank 0 has written a store and replaced it.
    if rank == 1:
        dist.barrier()
    for overwrite in (False, True):
        dp.write_store(noted("late"), folder / "late", overwrite=overwrite)
    if rank == 0:
        dist.barrier()
    check(folder / "late", times=2)

    if rank == 0:
        dp.write_store(rows.vectorized_filter(lambda chunk: chunk["id"] < 5), folder / "alone")
    dist.barrier()
    assert stored(folder / "alone") == ROWS[:5]
    dist.barrier()
    dp.write_store(noted("after", meet=True), folder / "alone", overwrite=True)
    check(folder / "alone")

    if rank == 0:
        len(noted("first").cache_chunks(folder / "cache", version=1).distribute_even(16, rank=0, world_size=1))
    check(folder / "cache")
    for version, late in ((2, False), (3, True)):
        pipe = noted(f"cache{version}", meet=not late).cache_chunks(folder / "cache", version=version)
        pipe = pipe.chunk_shuffle().distribute_even(16)
        if late:
            if rank == 0:
                len(pipe)
            dist.barrier()
        loader = dp.Loader(pipe)
        for _ in range(2):
            assert sorted(row for own in gathered(ids_of(loader)) for batch in own for row in batch) == ROWS
        check(folder / "cache")


if __name__ == "__main__":
    base.BLOCK_BYTES, tasks.TASK_BYTES = 256, 3000
    dist.init_process_group("gloo")
    main(Path(sys.argv[1]), dist.get_rank())
    dist.destroy_process_group()
    print("passed")
