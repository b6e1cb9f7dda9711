"""Show an epoch's steps, last batches, reading and memory, beside sharding by file, and how labels mix."""

from __future__ import annotations

import argparse
from collections import Counter
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from datapipes.batching.by_length import BucketBatcher
from datapipes.chunk.chunk import chunk_bytes
from datapipes.cli import labels, plot
from datapipes.cli.output import Result, UsageError, counted, in_units, shown
from datapipes.cli.source import add_source_arguments, first_rows, pipe_of, source_of, whole
from datapipes.index.index import Index
from datapipes.plan.dealing import Leg, batch_sizes
from datapipes.plan.epoch import EpochPlan, PlannedEpoch
from datapipes.plan.order import Sizes
from datapipes.plan.spans import edges_of
from datapipes.run.indexed import Indexed
from datapipes.text_table import table

_MOST_READERS = 16384
_WINDOWS_HELD = 2
_SAMPLE_ROWS = 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    add = parser.add_argument
    add("--ranks", type=whole(1), default=1, metavar="N", help="training processes (default: 1)")
    add("--workers", type=whole(0), default=0, metavar="N", help="workers of each rank (default: 0)")
    add("--batch-size", type=whole(1), required=True, metavar="N", help="rows in a batch, per rank")
    add("--bucket", metavar="COLUMN", help="form batches by this column's lengths, and show the buckets")
    add("--label", metavar="COLUMN", help="show how well this column's classes mix, beside a perfect shuffle")
    add("--plot", type=plot.picture_file, metavar="FILE", help="draw lengths and bucket edges (.png, .svg or .pdf)")


def run(args: argparse.Namespace) -> Result:
    leg = Leg(args.ranks, max(args.workers, 1), args.batch_size, "exact")
    if leg.lanes > _MOST_READERS:
        raise UsageError(f"--ranks times --workers is {leg.lanes:,}, above this command's limit of {_MOST_READERS:,}.")
    if args.plot and args.bucket is None:
        raise UsageError("--plot draws a column's lengths. Name the column with --bucket.")
    if args.plot:
        plot.check(args.plot)  # before the long work
    parsed = pipe_of(args)
    pipe = parsed.chunk_shuffle()
    if args.bucket is not None:
        pipe = pipe.bucket_by_length(args.bucket, batch_size=leg.batch_size)
        leg = replace(leg, batch_size=1)  # the plan deals whole batches
    prepared = Indexed(pipe._recipe())
    batcher = prepared.batcher
    epoch = prepared.epoch(PlannedEpoch(), leg, 0)
    prepared.advise(epoch)
    plan = batcher.plan(epoch)
    index = batcher.mixture.sources[0].origin.access.index
    rows = int(index.sizes.rows.sum())
    read, held = _reading(plan, index.sizes)
    memory_per_reader = round(held * _growth_when_parsed(parsed, index.sizes))
    facts: dict[str, Any] = {
        "files": len(index.files),
        "rows": rows,
        "steps": plan.steps,
        "last_batches": _last_batches(plan, rows) if args.bucket is None else _last_bucket_batches(plan),
        "read_amplification": read / max(int(index.sizes.nbytes.sum()), 1),
        "memory_per_reader": memory_per_reader,
        "memory_per_rank": memory_per_reader * leg.workers,
        "by_file": _by_file(index, leg.ranks, args.batch_size),
    }
    text = _text(facts)
    if isinstance(batcher, BucketBatcher):
        stats = batcher.stats()
        facts["buckets"] = asdict(stats)
        text += f"\n\n{replace(stats, columns=tuple(map(shown, stats.columns)))}"
        if args.plot:
            ((lengths, counts),) = batcher.buckets.histograms
            plot.draw(args.plot, lengths, counts, stats)
    if args.label is not None:
        facts["labels"] = labels.mixing(batcher, epoch, _with_label(args, parsed), args.label, args.batch_size)
        text += f"\n\n{labels.text(facts['labels'], plan.steps, args.bucket is not None)}"
    return Result(facts, text)


def _growth_when_parsed(parsed: Any, sizes: Sizes) -> float:
    """The bytes in memory for each byte that is read, judged by the first block that has rows."""
    first = np.flatnonzero(sizes.rows)[0]
    rows = int(sizes.rows[first])
    nbytes = int(sizes.nbytes[first])
    sample = first_rows(source_of(parsed), min(rows, _SAMPLE_ROWS))
    return chunk_bytes(sample) / len(sample) * rows / max(nbytes, 1)


def _with_label(args: argparse.Namespace, parsed: Any) -> Any:
    """A pipe of the same rows, with the label alone if that can be had. Which rows are bad depends on the columns."""
    if args.on_error == "skip":
        return parsed
    alone = pipe_of(argparse.Namespace(**vars(args) | {"columns": [args.label], "modules": []}))
    return alone if alone.count_rows() == parsed.count_rows() else parsed


def _last_batches(plan: EpochPlan, rows: int) -> list[list[int]]:
    """[steps, ranks] the rows in the batches of the last two steps."""
    leg = plan.leg
    smaller = batch_sizes(rows, leg.ranks, leg.batch_size, leg.uneven).last
    two_full_steps = np.full(2 * leg.ranks, leg.batch_size)
    by_step = np.append(two_full_steps, smaller).reshape(-1, leg.ranks)
    return by_step[-min(plan.steps, 2) :].tolist()


def _last_bucket_batches(plan: EpochPlan) -> list[list[int]]:
    """[steps, ranks] the rows in the last two steps' batches. They follow from the buckets' counts alone."""

    def size(step: int, rank: int) -> int:
        visits = list(plan.visits(rank, step % plan.leg.workers))[-2:]
        sizes = [size for visit in visits for size in np.diff(visit.ends, prepend=0).tolist()]
        later_batches = (plan.steps - 1 - step) // plan.leg.workers  # of the same worker
        return sizes[-1 - later_batches]

    return [[size(step, rank) for rank in range(plan.leg.ranks)] for step in range(plan.steps)[-2:]]


def _reading(plan: EpochPlan, sizes: Sizes) -> tuple[int, int]:
    """The bytes that all readers go through, and the most that one has in its windows at a time."""
    before = edges_of(sizes.nbytes)
    run_start = np.maximum.accumulate(np.where(sizes.joined, 0, np.arange(len(sizes.joined))))
    in_run = sizes.joined | np.append(sizes.joined[1:], False)
    read = held = 0
    for lane in range(plan.leg.lanes):
        windows = []
        reached = dict[int, int]()  # by run, the last block that this reader had from it
        for visit in plan.visits(lane % plan.leg.ranks, lane // plan.leg.ranks):
            blocks = np.concatenate([of_source for _, of_source in visit.reads])
            windows.append(int(sizes.nbytes[blocks].sum()))
            for block in blocks[in_run[blocks]].tolist():  # the blocks before it in its run must be read through
                start = int(run_start[block])
                last = reached.get(start, start - 1)
                goes_on_at = start if last > block else last + 1  # to go back, a reader starts the run again
                read += max(int(before[block] - before[goes_on_at]), 0)
                reached[start] = block
        read += sum(windows)
        held = max(held, sum(sorted(windows)[-_WINDOWS_HELD:]))
    return read, held


def _by_file(index: Index, ranks: int, batch_size: int) -> dict[str, int]:
    """Whole files are dealt to the ranks in turn, and all stop with the first that runs out."""
    rows = np.zeros(ranks, np.int64)
    file_rows = np.diff(index.row_edges[index.file_edges])
    np.add.at(rows, np.arange(len(index.files)) % ranks, file_rows)
    steps = -(-rows // batch_size)
    lost = np.maximum(rows - steps.min() * batch_size, 0).sum()
    return {"fewest_steps": int(steps.min()), "most_steps": int(steps.max()), "lost_rows": int(lost)}


def _text(facts: dict[str, Any]) -> str:
    by_file = facts["by_file"]
    last = facts["last_batches"]
    steps = " to ".join(dict.fromkeys(f"{by_file[name]:,}" for name in ("fewest_steps", "most_steps")))
    lost = f"{by_file['lost_rows']:,} ({by_file['lost_rows'] / facts['rows']:.1%})"
    compared = [["steps per rank", facts["steps"], steps], ["rows lost", 0, lost]]
    lines = [f"{counted(facts['rows'], 'row')} in {counted(facts['files'], 'file')}", ""]
    lines += [table(["", "datapipes", "sharding by file"], compared), ""]
    for step, sizes in enumerate(last, facts["steps"] - len(last) + 1):
        ranks_by_size = Counter(sorted(sizes, reverse=True))
        alike = [f"{counted(size, 'row')} on {counted(ranks, 'rank')}" for size, ranks in ranks_by_size.items()]
        lines.append(f"step {step:,}: {', '.join(alike)}")
    lines.append(f"read amplification: {facts['read_amplification']:.2f}")
    reader = in_units(facts["memory_per_reader"])
    rank = in_units(facts["memory_per_rank"])
    return "\n".join([*lines, f"memory for rows, before maps: about {reader} a reader, {rank} a rank"])
