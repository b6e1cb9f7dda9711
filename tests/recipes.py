"""Random recipes, each built twice: as a pipe, and by brute force on a list of dicts.

A new stage joins `STAGES`, `BATCHERS` or `Recipe`, and is then crossed with all the others by test_recipes.py.
"""

import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import datapipes as dp
from tests.support import ALPHABET, sequence_of

APART = 10_000  # the ids of source n start at n * APART
BUDGET = 160


def source_rows(number, count):
    ids = range(number * APART, number * APART + count)
    return [{"id": n, "text": sequence_of(n), "seconds": 0.25 + n * 37 % 101 / 16, "piece": 0} for n in ids]


def written(folder, kind, rows):
    """A pipe that parses the rows from two files."""
    if kind == "dataset":
        return dp.from_dataset(rows)
    folder.mkdir()
    for number, own in enumerate([rows[: len(rows) // 3], rows[len(rows) // 3 :]]):
        path = folder / f"{number}.{kind}"
        if kind == "parquet" and own:
            pq.write_table(pa.Table.from_pylist(own), path, row_group_size=25)
        elif kind == "jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in own))
        elif own:
            text = "".join(",".join(map(str, cells)) + "\n" for cells in [own[0], *map(dict.values, own)]).encode()
            path.write_bytes(gzip.compress(text) if kind == "csv.gz" else text)
    return dp.shard_files(folder).batched_parse()


@dataclass(frozen=True)
class Stage:
    on_pipe: Callable  # (pipe, folder for its files)
    on_row: Callable  # gives the rows that one becomes
    after_mix: bool = True
    needs_neighbours: bool = False  # then `on_row` gets the next row too, and none for the last


def pieces_of(row_id, piece):
    return [piece * 10 + place + 1 for place in range((row_id * 7 + piece) % 4)]


def explode(pipe, _):
    def add_pieces(chunk):
        return {
            "piece": [np.array(pieces_of(*pair), np.int64) for pair in zip(chunk["id"], chunk["piece"], strict=True)]
        }

    return pipe.vectorized_map(add_pieces).explode("piece")


@cache
def ids_in_the_larger_part():
    """A value's side is the same in any source."""
    part, _ = dp.from_table({"id": np.arange(3 * APART)}).split_rows([0.7, 0.3], by="id")
    return {each for chunk in part for each in chunk["id"].tolist()}


def joined(pipe, _):
    ids = np.array([n for first in range(0, 3 * APART, APART) for n in range(first, first + 150) if n % 7])
    both = pipe.join_rows(dp.from_table({"id": ids[::-1], "extra": ids[::-1] % 3 / 4}), "id", missing="skip")
    return both.vectorized_map(lambda chunk: {"seconds": chunk["seconds"] + chunk["extra"]}, drop="extra")


def with_next(pipe, _):
    def of_window(chunk):
        texts = [window[0] for window in chunk["text"]]
        return {
            "id": chunk["id"][:, 0],
            "piece": chunk["piece"][:, 0],
            "text": texts,
            "seconds": chunk["seconds"][:, 1],
        }

    pipe = pipe.vectorized_map(lambda chunk: {"series": np.zeros(len(chunk), int)})
    return pipe.sliding_windows(2, by="series").vectorized_map(of_window, drop="series")


STAGES = {
    "map": Stage(
        lambda pipe, _: pipe.vectorized_map(lambda chunk: {"seconds": chunk["seconds"] + 0.5}),
        lambda row: [{**row, "seconds": row["seconds"] + 0.5}],
    ),
    "filter": Stage(
        lambda pipe, _: pipe.vectorized_filter(lambda chunk: (chunk["id"] + chunk["piece"]) % 5 > 0),
        lambda row: [row] * ((row["id"] + row["piece"]) % 5 > 0),
    ),
    "filter that empties blocks": Stage(
        lambda pipe, _: pipe.vectorized_filter(lambda chunk: chunk["id"] // 30 % 3 != 1),
        lambda row: [row] * (row["id"] // 30 % 3 != 1),
    ),
    "explode": Stage(
        explode, lambda row: [{**row, "piece": piece} for piece in pieces_of(row["id"], row["piece"])], after_mix=False
    ),
    "split": Stage(
        lambda pipe, _: pipe.split_rows([0.7, 0.3], by="id")[0],
        lambda row: [row] * (row["id"] in ids_in_the_larger_part()),
        after_mix=False,
    ),
    "join": Stage(joined, lambda row: [{**row, "seconds": row["seconds"] + row["id"] % 3 / 4}] * (row["id"] % 7 > 0)),
    "windows": Stage(
        with_next, lambda row, next: [{**row, "seconds": next["seconds"]}], after_mix=False, needs_neighbours=True
    ),
    "cache": Stage(lambda pipe, folder: pipe.cache_chunks(folder), lambda row: [row], after_mix=False),
}


@dataclass(frozen=True)
class Batcher:
    on_pipe: Callable  # (pipe, rng)
    tokens: Callable  # of a batch's rows, which must be within BUDGET


def buckets(*columns):
    def tokens(rows):
        return len(rows) * sum(max(length_of(row[name]) for row in rows) for name in columns)

    def on_pipe(pipe, rng):
        return pipe.bucket_by_length(columns, num_buckets=3, max_tokens=BUDGET, min_samples=rng.choice([1, 9]))

    return Batcher(on_pipe, tokens)


def budget(**parts):
    """Each column gets this part of BUDGET."""
    return Batcher(
        lambda pipe, _: pipe.batch_by_budget({name: BUDGET * part for name, part in parts.items()}),
        lambda rows: max(sum(length_of(row[name]) for row in rows) / part for name, part in parts.items()),
    )


def length_of(value):
    return len(value) if isinstance(value, str) else value


BATCHERS = {
    "text": buckets("text"),
    "duration": buckets("seconds"),
    "grid": buckets("text", "seconds"),
    "budget": budget(text=1),
    "two budgets": budget(text=1, seconds=0.125),
}


def draws(chunk):
    return {"seed": chunk.seeds.view(np.int64), "draw": chunk.rng.integers(1 << 60, size=len(chunk))}


class Recipe:
    """`pipe` lacks only its sink. `sources` holds each source's rows, and `shares` its number of them in an epoch."""

    def __init__(self, rng, folder):
        self._folder, self.names, pipes, self.sources = folder, [], [], []
        for number in range(rng.choice([1, 1, 2, 3])):
            rows = source_rows(number, rng.choice([12, 70, 150]))
            pipe = written(
                folder / f"source-{number}", rng.choice(["csv", "csv.gz", "jsonl", "parquet", "dataset"]), rows
            )
            pipe, (rows,) = self._through(rng.choices(list(STAGES), k=rng.randint(0, 3)), pipe, [rows])
            pipes.append(pipe)
            self.sources.append(rows)
        mixed = len(pipes) > 1 or rng.random() < 0.2
        weights = [rng.randint(1, 5) for _ in pipes] if mixed and rng.random() < 0.8 else None
        epoch_rows = rng.randint(60, 300) if weights else None
        self.pipe = dp.mix(pipes, weights, epoch_rows=epoch_rows) if mixed else pipes[0]
        if rng.random() < 0.8:
            self.pipe = self.pipe.chunk_shuffle(rng.randrange(100), window_bytes=rng.choice([900, 3000, 1 << 20]))
        self.batcher = rng.choice([None, None, None, *BATCHERS])
        if self.batcher:
            self.pipe = BATCHERS[self.batcher].on_pipe(self.pipe, rng)
        late = [
            name for name, stage in STAGES.items() if stage.after_mix and not (self.batcher and name in ("map", "join"))
        ]
        self.pipe, self.sources = self._through(rng.sample(late, rng.randint(0, 1)), self.pipe, self.sources)
        self.pipe = self.pipe.vectorized_map(dp.encode_chars("text", ALPHABET, into="tokens")).vectorized_map(draws)
        counts = list(map(len, self.sources))
        self.shares = [
            Fraction((epoch_rows or sum(counts)) * part, sum(weights or counts)) for part in weights or counts
        ]

    def _through(self, names, pipe, sources):
        for name in names:
            arguments = pairwise if STAGES[name].needs_neighbours else zip
            made = [[new for given in arguments(rows) for new in STAGES[name].on_row(*given)] for rows in sources]
            # A second split has another hash, and windows are refused where a split took rows out of their series.
            if min(map(len, made)) >= 8 and not (name in ("split", "windows") and "split" in self.names):
                self.names.append(name)
                pipe, sources = STAGES[name].on_pipe(pipe, self._folder / f"stage-{len(self.names)}"), made
        return pipe, sources
