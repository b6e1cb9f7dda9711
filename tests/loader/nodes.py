"""Run under two torchrun nodes: every scenario of test_nodes.py. Each rank writes what it saw to a JSON file."""

import json
import sys
import time
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

import datapipes as dp
from datapipes.formats.csv import CsvFormat
from tests.support import ids_of

COUNTS = [90, 1, 40, 18, 7, 33, 60, 8]
SHORT_S, LONG_S = 1.5, 60


def rows(folder):
    return dp.shard_files(str(folder / "part-*.csv")).batched_parse_csv()


def batches(source, **place):
    return source.chunk_shuffle(seed=3).distribute_even(8, **place)


def surveyed(home):
    """Each id that is no multiple of 3, twice, and all of the small source three times, in buckets."""
    doubled = rows(home / "data").vectorized_map(lambda chunk: {"label": [[1, 2]] * len(chunk)}).explode("label")
    kept = doubled.vectorized_filter(lambda chunk: chunk["id"] % 3 > 0)
    mixed = dp.mix([kept, rows(home / "small")], [342, 36], epoch_rows=378)
    return mixed.bucket_by_length("sequence", num_buckets=3, max_tokens=300)


def train(pipe, workers=0):
    """Two epochs with a collective in each step, which fails or hangs if the ranks are uneven."""
    epochs = [[], []]
    with dp.Loader(pipe, workers, multiprocessing_context="fork") as loader:
        for epoch, seen in enumerate(epochs):
            for step, batch in enumerate(loader):
                dist.all_reduce(place := torch.tensor([epoch, step]))
                assert place.tolist() == [epoch * dist.get_world_size(), step * dist.get_world_size()]
                seen += ids_of([batch])
    return epochs


@contextmanager
def scans(before):
    """Gives the names of the files that are scanned, and calls `before` ahead of each."""
    names, scan = [], CsvFormat.scan

    def noted(self, file, *arguments):
        before()
        names.append(file.name)
        return scan(self, file, *arguments)

    with patch.object(CsvFormat, "scan", noted):
        yield names


def set_time_out(seconds):
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=seconds))
    dist.distributed_c10d._get_default_store().set_timeout(timedelta(seconds=seconds))


def outcome(work, time_out=LONG_S):
    dist.barrier()
    set_time_out(time_out)
    try:
        return work()
    except (ValueError, RuntimeError) as error:
        return f"{type(error).__name__}: {error}"
    finally:
        set_time_out(LONG_S)


def collectives():
    return [dist.group.WORLD._get_sequence_number_for_group(), dist.get_pg_count()]


def with_length(pipe):
    len(pipe)
    return ids_of(pipe)


def scenarios(home, node):
    def until_both_nodes_scan():  # or the quicker one would rightly do it all
        (home / "scanning").touch()
        deadline = time.monotonic() + 10
        while len(list(home.parent.glob("*/scanning"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)

    if node == 0:
        len(batches(rows(home / "warm"), rank=0, world_size=1))
    dist.init_process_group("gloo", timeout=timedelta(seconds=LONG_S))
    counts = [collectives()]
    with scans(until_both_nodes_scan) as names:
        ids_of(batches(rows(home / "data")))
    yield "scanned", names
    counts.append(collectives())
    dist.barrier()
    yield "collectives", [*counts, collectives()]
    yield "files", train(batches(rows(home / "data")), workers=1)
    yield "mix", train(batches(dp.mix([rows(home / "data"), rows(home / "small")], [1, 1], epoch_rows=120)))
    yield "surveyed", train(surveyed(home).chunk_shuffle(3, window_bytes=2000).distribute_even(), workers=1)
    with scans(lambda: time.sleep(2 * SHORT_S)):
        yield "slow", outcome(lambda: ids_of(batches(rows(home / "slow"))), SHORT_S)
        yield "warm", outcome(lambda: with_length(batches(rows(home / "warm"))), SHORT_S)
    yield "lacking", outcome(lambda: ids_of(batches(rows(home / "lacking"))))
    yield "lacking, after len", outcome(lambda: with_length(batches(rows(home / "lacking"))))
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("tensor", "data"))  # a replica spans both nodes
    place = {"rank": mesh["data"].get_local_rank(), "world_size": mesh["data"].size()}
    yield "mesh", train(batches(rows(home / "data"), **place))
    yield "alone", outcome(lambda: dist.get_rank() or ids_of(batches(rows(home / "data"))), SHORT_S)


if __name__ == "__main__":
    home = Path(sys.argv[1])
    record = dict(scenarios(home, int(sys.argv[2])))
    (home.parent / f"{dist.get_rank()}.json").write_text(json.dumps(record))
    dist.barrier()
    dist.destroy_process_group()
