"""The pipes that have frozen samples, built from public names alone. Add cases, but change none that has a sample.

To add one, put it into a table below, and run `python -m tests.frozen.freeze`.
Paths are relative to the folder that `data.lay_out` fills, which is the working folder.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import fsspec
import numpy as np
from torch.utils.data.datapipes.iter import FileLister, FileOpener, IterableWrapper

import datapipes as dp
from tests.frozen.data import ALPHABET, records

WINDOW = 400_000  # several windows for each rank, on 2 MB
BUCKET = "memory://frozen"
HERE = "/proc/self/cwd"  # the working folder under one absolute path, on Linux


@dataclass(frozen=True)
class Topology:
    ranks: int
    batch_size: int | None
    workers: int = 0
    uneven: str = "exact"
    virtual_ranks: int | None = None


@dataclass(frozen=True)
class Case:
    """A state is saved after `steps` steps of `epoch` on the topology `same`. It is resumed there, and on `other`."""

    rows: Callable  # builds the pipe up to the sink
    same: Topology = Topology(2, 128)
    other: Topology = Topology(3, 101)
    steps: int = 3
    epoch: int = 0
    before: tuple[Topology, ...] = ()  # where the epoch took `steps` steps each, before it came to `same`
    saved_from: Callable | None = None  # the pipe that saves the state, if it is not `rows`
    begun_with: Callable | None = None  # likewise, the pipe that takes the steps `before`
    depends_on: tuple[str, ...] = ()  # the parts of `samples.environment` that an index's key holds
    indexed_with: tuple[str, ...] = ()  # the arguments of `datapipes index`


LARGE = {"same": Topology(1, 3000), "other": Topology(2, 1111)}
MANY_ROWS = {"same": Topology(1, 200_000), "other": Topology(2, 70_001)}
FOUR = {"virtual_ranks": 4}
BUCKETS = {"same": Topology(2, None), "other": Topology(3, None)}


# Keys hold a function's bytecode and the globals that it names. As text, it is out of reach of edits to this module.
USER_CODE = """
import datapipes as dp


def add_tokens(chunk):
    return dp.encode_chars("sequence", "ACDEFGHIKLMNPQRSTVWY", into="tokens")(chunk)


def add_double(chunk):
    return {"double": chunk["id"] * 2}


def most_rows(chunk):
    return chunk["id"] % 7 != 3


def add_noise(chunk):
    return {"noise": chunk.seeds % 1000 / 7}


def add_listed(chunk):
    with open("text/b.txt") as file:
        return {"listed": chunk["id"] + len(file.readlines())}


def add_thirds(chunk):
    return {"third": [[row] * (row % 3 + 1) for row in chunk["id"].tolist()]}


def line_starts(file):
    start = 0
    for line in file:
        yield start
        start += len(line)


def parse_words(file):
    while lines := file.readlines(100_000):
        cells = [line.decode().split() for line in lines]
        yield dp.Chunk({"id": [int(cell[0]) for cell in cells], "sequence": [cell[1] for cell in cells]})


def register():
    dp.register_parser("words")(parse_words)
    dp.register_parser("split_words", split=line_starts)(parse_words)
"""
exec(USER_CODE, user := {"__name__": "user_code"})
add_tokens, add_double, most_rows = user["add_tokens"], user["add_double"], user["most_rows"]


def csv(folder="csv", **options):
    return dp.shard_files(folder).batched_parse_csv(**options)


def words(parser="words", **options):
    user["register"]()
    return getattr(dp.shard_files("text", **options), f"batched_parse_{parser}")()


def remote(folder):
    for path in Path(folder).iterdir():
        fsspec.filesystem("memory").pipe_file(f"{BUCKET}/{folder}/{path.name}", path.read_bytes())
    return f"{BUCKET}/{folder}"


def shuffled(rows, window_bytes=WINDOW):
    return rows.chunk_shuffle(11, window_bytes=window_bytes)


def by_suffix(folder, **options):
    return shuffled(dp.shard_files(folder).batched_parse(**options))


def encoded(rows, column="sequence"):
    return rows.vectorized_map(dp.encode_chars(column, ALPHABET, into="tokens"), drop=[column])


def bucketed(rows, **options):
    return shuffled(encoded(rows), 3 * WINDOW).bucket_by_length("tokens", num_buckets=4, **options)


def grid(**options):
    rows = csv("pairs")
    for column in ("source", "target"):
        rows = rows.vectorized_map(dp.encode_chars(column, ALPHABET))
    return shuffled(rows, 5 * WINDOW).bucket_by_length(
        ["source", "target"], num_buckets=4, max_tokens=120_000, min_samples=30, **options
    )


def probed(budget):
    return bucketed(csv(), probe=lambda length: budget // length, probe_key=f"fits-{budget}", safety_factor=0.9)


def add_groups(chunk):
    return {"group": chunk["id"] % 1000 // 31 % (1 + chunk["id"] % 7), "cluster": chunk["id"] * 3 // 4}


def grouped():
    return csv().vectorized_map(add_groups)


def mixture(second="csv"):
    """The first source is upsampled, the second downsampled, and the third filtered."""
    sources = [
        csv("csv_small"),
        csv(second),
        dp.shard_files("jsonl").batched_parse_jsonl().vectorized_filter(most_rows),
    ]
    return dp.mix(sources, weights=[0.3, 0.45, 0.25], epoch_rows=5003)


def weighted(*weights):
    return shuffled(dp.mix([csv("csv_small"), csv()], weights, epoch_rows=5003))


def add_seconds(chunk):
    return {"seconds": chunk.lengths("sequence") / 70}


def packed(folder, **options):
    return encoded(csv(folder, columns=["sequence"])).pack_sequences("tokens", 900, **options)


def by_links():
    def add_links(chunk):
        return {"links": [np.zeros((2, row % 50 + 1), np.int8) for row in chunk["id"]]}

    rows = shuffled(csv().vectorized_map(add_links), 3 * WINDOW).bucket_by_length(
        "links", num_buckets=3, batch_size=150
    )
    return rows.vectorized_map(lambda chunk: {}, drop=["links"])


def exploded():
    """Its maps make some blocks much larger, so that they are split."""

    def add_frames(chunk):
        return {"frame": [np.full((row % 4 + 1, 600), row, np.int16) for row in chunk["id"]]}

    return csv().vectorized_map(add_frames).explode("frame")


def masked(rows, **options):
    mask = dp.mask_tokens("tokens", mask=30, random_ids=range(1, 21))
    return encoded(rows).vectorized_map(mask, **options)


def noisy(**options):
    return csv().vectorized_map(user["add_noise"], **options)


def wrapped():
    return IterableWrapper(records(range(1501)))


def opened(folder):
    return FileOpener(FileLister(folder), "b")


def unchanged(item):
    return item


def hidden(rows):
    """A stage of torch's makes a stream of an indexed pipe."""
    return rows.map(unchanged)


def uneven(mode, rows, same=Case.same, other=Case.other):
    return Case(rows, replace(same, uneven=mode), replace(other, uneven=mode))


STATES = {
    # Formats
    "csv": Case(lambda: shuffled(csv())),
    "csv-gzip": Case(lambda: by_suffix("csv_gzip")),
    "csv-quotes-and-bad-rows": Case(lambda: shuffled(csv("csv_quoted", on_error="skip"))),
    "fasta": Case(lambda: by_suffix("fasta")),
    "hdf5": Case(lambda: by_suffix("hdf5")),
    "image": Case(lambda: by_suffix("images", columns=["image"]), Topology(2, 6), Topology(3, 5)),
    "jsonl": Case(lambda: by_suffix("jsonl")),
    "npy": Case(lambda: by_suffix("npy")),
    "npz": Case(lambda: by_suffix("npz")),
    "parquet": Case(lambda: by_suffix("parquet")),
    "parquet-one-group": Case(lambda: by_suffix("parquet_one_group")),
    "pickle": Case(lambda: by_suffix("pickles", trust=True)),
    "text": Case(lambda: by_suffix("text")),
    "parser": Case(lambda: shuffled(words())),
    "parser-with-split": Case(lambda: shuffled(words("split_words"))),
    "store": Case(lambda: shuffled(dp.open_store("store"))),
    # Order and dealing
    "unshuffled": Case(csv),
    "filter": Case(lambda: shuffled(csv().vectorized_filter(most_rows))),
    "uneven-drop": uneven("drop", lambda: shuffled(csv())),
    "uneven-pad": uneven("pad", lambda: shuffled(csv())),
    "workers": Case(lambda: shuffled(csv()), Topology(1, 200, workers=2), Topology(2, 101, workers=3), epoch=2),
    "three-legs": Case(lambda: shuffled(csv()), before=(Topology(3, 50, workers=2), Topology(1, 77, uneven="drop"))),
    # Windows of several pieces. Under another batch size, the rows of a batch that straddles two go by their piece.
    "pieces": Case(lambda: shuffled(csv("csv_large"), 6 << 20), **LARGE),
    "pieces-filter": Case(lambda: shuffled(csv("csv_large").vectorized_filter(most_rows), 6 << 20), **LARGE),
    "pieces-wide-rows": Case(lambda: shuffled(csv("csv_wide"), 7 << 20), Topology(1, 256), Topology(2, 101)),
    # One window, or one pool, of over a million rows
    "many-rows": Case(lambda: csv("csv_many_rows", columns=["id"]).chunk_shuffle(11), **MANY_ROWS),
    "many-rows-buckets": Case(
        lambda: encoded(csv("csv_many_rows")).chunk_shuffle(11).bucket_by_length("tokens", batch_size=130_000),
        Topology(1, None),
        Topology(2, None),
        steps=5,
    ),
    "many-rows-stream": Case(lambda: hidden(csv("csv_many_rows", columns=["id"]).chunk_shuffle(11)), **MANY_ROWS),
    # Buckets
    "buckets-filter": Case(
        lambda: bucketed(csv().vectorized_filter(most_rows), max_tokens=80_000),
        Topology(2, None),
        Topology(3, None, uneven="pad"),
        epoch=1,
    ),
    "buckets-unshuffled": Case(
        lambda: csv().bucket_by_length("sequence", num_buckets=4, batch_size=150),
        Topology(2, None, uneven="drop"),
        Topology(1, None, workers=2),
    ),
    "buckets-grid-drop": Case(lambda: grid(sparse="drop", pad_to="bucket"), **BUCKETS),
    "buckets-grid-merge": Case(grid, **BUCKETS),
    "probe": Case(lambda: probed(90_000), **BUCKETS),
    "probe-with-new-answers": Case(lambda: probed(200_000), saved_from=lambda: probed(90_000), **BUCKETS),
    "buckets-first-axis": Case(by_links, **BUCKETS),  # the first release took the 2 of [2, n] for the length
    "buckets-last-axis": Case(by_links, **BUCKETS),
    # Budgets, from state version 3 on
    "budget": Case(lambda: shuffled(csv(), 3 * WINDOW).batch_by_budget({"sequence": 40_000}), **BUCKETS, epoch=1),
    "two-budgets-in-a-mix": Case(
        lambda: shuffled(mixture().vectorized_map(add_seconds)).batch_by_budget({"sequence": 40_000, "seconds": 555.5}),
        **BUCKETS,
        epoch=2,
    ),
    # Packs and token files, from state version 3 on
    "packs-fit": Case(lambda: shuffled(packed("csv_large"), 6 << 20), Topology(2, 900), Topology(3, 701), epoch=1),
    "packs-concat-gzip": Case(
        lambda: shuffled(packed("csv_packed", mode="concat")), Topology(2, 900), Topology(1, 701)
    ),
    "packs-unshuffled": Case(lambda: packed("csv")),
    "packs-in-a-mix": Case(
        lambda: shuffled(dp.mix([packed("csv_small"), packed("csv")], [1, 1], epoch_rows=1500)), epoch=2
    ),
    "token-windows": Case(lambda: shuffled(dp.shard_files("token_bins").batched_parse_tokens(257, stride=256))),
    # Splits, samples and schedules, from state version 4 on
    "split-by-row": Case(lambda: shuffled(csv().split_rows([0.8, 0.2], by=None, seed=1)[0])),
    "split-by-text": Case(lambda: shuffled(csv().split_rows([0.2, 0.8], by="sequence")[1])),
    "split-with-bad-rows": Case(
        lambda: shuffled(csv("csv_quoted", on_error="skip").split_rows([0.5, 0.5], by=None)[0])
    ),
    "split-of-a-list": Case(lambda: shuffled(csv(["csv/c.csv", "csv/a.csv"]).split_rows([0.7, 0.3], by=None)[0])),
    "list-of-paths": Case(lambda: shuffled(csv(["csv/c.csv", "csv/a.csv", "csv/b.csv"]))),
    "masks": Case(lambda: shuffled(masked(csv())), epoch=1),
    "crops-in-buckets": Case(
        lambda: bucketed(csv().vectorized_map(dp.random_crop("sequence", 300)), max_tokens=60_000), **BUCKETS, epoch=1
    ),
    "seeds-with-bad-rows": Case(lambda: shuffled(csv("csv_quoted", on_error="skip").vectorized_map(user["add_noise"]))),
    "sample-weights": Case(lambda: shuffled(grouped().sample_rows(weights="group", epoch_rows=9001)), epoch=1),
    "sample-balance": Case(lambda: shuffled(grouped().sample_rows(balance="group")), epoch=2),
    "sample-one-per": Case(
        lambda: shuffled(grouped().split_rows([0.9, 0.1], by="cluster")[0].sample_rows(one_per="cluster")), epoch=1
    ),
    "mix-schedule": Case(
        lambda: shuffled(dp.mix([csv("csv_small"), csv()], {0: [1, 1], 2: [1, 3]}, epoch_rows=5003)), epoch=3
    ),
    # Virtual ranks, from state version 4 on
    "virtual-ranks": Case(lambda: shuffled(csv()), Topology(2, 64, **FOUR), Topology(4, 64, **FOUR), steps=4, epoch=1),
    "virtual-ranks-within-a-step": Case(
        lambda: shuffled(csv()).batch_by_budget({"sequence": 20_000}),
        Topology(1, None, **FOUR),
        Topology(1, None, workers=2, **FOUR),
    ),
    "virtual-ranks-default-window": Case(
        lambda: csv("csv_packed").chunk_shuffle(11),
        Topology(2, 90, virtual_ranks=32),
        Topology(1, 211, virtual_ranks=32),
        steps=16,
    ),
    # Mixtures
    "mix": Case(lambda: shuffled(mixture()), epoch=3),
    "mix-pieces": Case(lambda: shuffled(dp.mix([csv(), csv("csv_large")], [1, 4]), 7 << 20), **LARGE, epoch=1),
    "mix-unshuffled": Case(mixture, epoch=1),
    "mix-union": Case(lambda: shuffled(dp.mix([csv("csv_small"), csv()]))),
    # From state version 2 on
    "mix-buckets": Case(lambda: bucketed(mixture(), max_tokens=80_000), **BUCKETS, epoch=2),
    "numeric-buckets": Case(
        lambda: shuffled(csv().vectorized_map(add_seconds)).bucket_by_length("seconds", max_tokens=900),
        **BUCKETS,
    ),
    "explode": Case(lambda: shuffled(exploded()), Topology(2, 700), Topology(3, 501)),
    "explode-buckets": Case(lambda: bucketed(exploded(), batch_size=600), **BUCKETS),
    "arrow": Case(lambda: by_suffix("arrow")),
    "json": Case(lambda: by_suffix("json_arrays")),
    "tar": Case(lambda: by_suffix("tar")),
    "parquet-partitions": Case(lambda: by_suffix("partitioned", partitions=True)),
    "parquet-with-checks": Case(lambda: by_suffix("parquet")),
    "zip-lines": Case(lambda: shuffled(dp.zip_lines(source="text", target="jsonl/*"))),
    "table": Case(lambda: shuffled(dp.from_table(records(range(4001))))),
    "stores": Case(lambda: shuffled(dp.open_store(["store", remote("store")]))),
    # From state version 3 on, these are interleaved
    "gzip-buckets": Case(lambda: shuffled(csv("csv_gzip")).bucket_by_length("sequence", batch_size=90), **BUCKETS),
    "gzip-mix": Case(lambda: shuffled(dp.mix([csv("csv_gzip"), csv("csv_small")], [9, 1], epoch_rows=6100)), epoch=1),
    "gzip-one-reader": Case(lambda: by_suffix("csv_gzip"), Topology(1, 256), epoch=1),
    "few-open": Case(lambda: shuffled(csv("csv_packed"), 3 << 20), Topology(1, 500), Topology(2, 211)),
    # From state version 5 on
    "files-added": Case(lambda: shuffled(csv()), saved_from=lambda: shuffled(csv("csv/[ab].csv"))),
    "files-added-to-a-split": Case(
        lambda: shuffled(csv().split_rows([0.8, 0.2], by=None)[0]),
        saved_from=lambda: shuffled(csv("csv/[ab].csv").split_rows([0.8, 0.2], by=None)[0]),
    ),
    "new-weights": Case(lambda: weighted(1, 3), before=(Topology(3, 50),), begun_with=lambda: weighted(2, 1), epoch=1),
    "new-weights-in-buckets": Case(
        lambda: weighted(1, 3).bucket_by_length("sequence", num_buckets=4, batch_size=90),
        before=(Topology(3, None),),
        begun_with=lambda: weighted(2, 1).bucket_by_length("sequence", num_buckets=4, batch_size=90),
        **BUCKETS,
    ),
    "categories": Case(
        lambda: shuffled(grouped().vectorized_map(dp.encode_categories("group", grouped().categories("group"))))
    ),
    "sliding-windows": Case(lambda: shuffled(csv(columns=["id"]).sliding_windows(5, stride=2))),
    "join": Case(
        lambda: shuffled(
            csv().join_rows(dp.from_table({"id": np.arange(0, 4001, 2), "half": np.arange(2001)}), "id", missing="skip")
        )
    ),
    "dataset": Case(lambda: dp.from_dataset(records(range(4001))).chunk_shuffle(11)),
    "fasta-windows": Case(lambda: shuffled(dp.shard_files("fasta").batched_parse_fasta(length=200, stride=150))),
    "gzip-without-a-copy": Case(lambda: shuffled(dp.shard_files("csv_packed", cache_bytes=0).batched_parse(), 3 << 20)),
    # Remote files
    "remote": Case(lambda: shuffled(csv(remote("csv_large")), 3 << 20), **LARGE),
    "remote-then-local": Case(lambda: shuffled(csv()), saved_from=lambda: shuffled(csv(remote("csv")))),
    "remote-in-a-mix": Case(lambda: shuffled(mixture(remote("csv"))), epoch=1),
    "remote-store": Case(lambda: shuffled(dp.open_store(remote("store")))),
    # Streams. A state names their stages.
    "stream-rows": Case(lambda: wrapped().shuffle(buffer_size=500), other=Topology(1, 301, workers=2), epoch=1),
    "stream-rows-our-stages": uneven(
        "pad", lambda: shuffled(wrapped().vectorized_filter(most_rows).vectorized_map(add_double))
    ),
    "stream-file-opener": Case(lambda: shuffled(opened("csv").batched_parse_csv()), epoch=1),
    "stream-file-lister": uneven("drop", lambda: FileLister("csv_gzip").batched_parse()),
    "stream-shuffled-files": Case(lambda: dp.shard_files("csv").shuffle().batched_parse_csv(), epoch=1),
    "stream-parser": Case(lambda: hidden(words())),
    "stream-by-suffix": Case(lambda: hidden(FileLister("jsonl").shard_files().batched_parse())),
    "stream-store": Case(lambda: shuffled(hidden(dp.open_store("store")))),
    "stream-mix": Case(lambda: hidden(shuffled(mixture())), epoch=1),
    "stream-filter": Case(lambda: hidden(csv().vectorized_filter(most_rows))),
    # torch's shuffle permutes our chunks, so it matters where they end.
    "stream-chunks-of-a-map": Case(lambda: csv("csv_large").vectorized_map(add_double).shuffle(), **LARGE),
    "stream-chunks-of-a-shuffle": Case(lambda: csv("csv_large").chunk_shuffle(11).shuffle(), **LARGE),
    "stream-chunks-of-a-late-shuffle": Case(lambda: shuffled(hidden(csv("csv_large")), 6 << 20).shuffle(), **LARGE),
}

ONLY_RESUMED = "stream-chunks-of-"  # a new epoch of these states' pipes is refused
ONE_DRAW = ("mix", "one-draw-of-a-map", "one-draw-of-rows")  # such caches are refused, and the changelog has the cure
# Each `rows` takes the folder of its cache.
CACHES = {
    "parser-only": Case(lambda cache: shuffled(csv().cache_chunks(cache))),
    "encode-chars": Case(
        lambda cache: shuffled(encoded(csv()).cache_chunks(cache, version=3)),
    ),
    "map-and-filter": Case(
        lambda cache: shuffled(csv().vectorized_map(add_tokens).vectorized_filter(most_rows)).cache_chunks(cache),
    ),
    "mix": Case(  # its key holds the files' absolute paths
        lambda cache: shuffled(dp.mix([csv(f"{HERE}/csv_small"), csv(f"{HERE}/csv")], [1, 2]).cache_chunks(cache)),
    ),
    "wrapped-rows": Case(
        lambda cache: shuffled(encoded(wrapped()).cache_chunks(cache)),
    ),
    "own-parser": Case(lambda cache: shuffled(words().cache_chunks(cache))),
    "hidden-in-a-stream": Case(lambda cache: hidden(csv().cache_chunks(cache))),
    # From state version 4 on
    "union": Case(lambda cache: shuffled(dp.mix([csv(f"{HERE}/csv_small"), csv(f"{HERE}/csv")]).cache_chunks(cache))),
    "split": Case(lambda cache: shuffled(csv().split_rows([0.8, 0.2], by="id")[0].cache_chunks(cache))),
    "explode": Case(
        lambda cache: shuffled(csv().vectorized_map(user["add_thirds"]).explode("third").cache_chunks(cache))
    ),
    "packs": Case(lambda cache: shuffled(packed("csv").cache_chunks(cache))),
    "map-that-reads-a-file": Case(lambda cache: shuffled(csv().vectorized_map(user["add_listed"]).cache_chunks(cache))),
    "fixed-masks": Case(
        lambda cache: shuffled(masked(csv("csv_small"), same_each_epoch=True).cache_chunks(cache)),
        Topology(2, 32),
    ),
    "one-draw-of-a-map": Case(lambda cache: shuffled(noisy().cache_chunks(cache))),
    "one-draw-of-rows": Case(lambda cache: shuffled(grouped().sample_rows(balance="group").cache_chunks(cache))),
    "draws-after-it": Case(
        lambda cache: shuffled(encoded(csv()).cache_chunks(cache).vectorized_map(user["add_noise"])), epoch=1
    ),
}


def indexed(folder, *arguments, **options):
    def rows(index):
        return shuffled(dp.shard_files(folder, index=index).batched_parse(**options))

    small = {"same": Topology(2, 6), "other": Topology(3, 5)} if folder == "images" else {}
    return Case(rows, indexed_with=(folder, *arguments), **small)


# Each `rows` takes its index file.
INDEXES = {
    "split_words": Case(
        lambda index: shuffled(words("split_words", index=index)),
        depends_on=("python",),
        indexed_with=("text", "--import", "user_code.py", "--format", "split_words"),
    ),
    "csv_quoted": indexed("csv_quoted", "--on-error", "skip", on_error="skip"),
    "pickles": indexed("pickles", "--trust", trust=True),
    "images": indexed("images", "--columns", "image", columns=["image"]),
    **{
        folder: indexed(folder)
        for folder in "arrow csv csv_gzip fasta hdf5 json_arrays jsonl npy npz parquet tar text".split()  # noqa: SIM905
    },
}


@dataclass(frozen=True)
class StoreCase:
    rows: Callable  # what is stored
    options: dict  # of `write_store`
    then: Callable = lambda store: None  # a further write
    write: Callable = dp.write_store

    @property
    def case(self):
        return Case(lambda store: shuffled(dp.open_store(store)), Topology(2, 32))


STORES = {
    "in-shards": StoreCase(csv, {"rows_per_shard": 1500, "level": 3}),
    "shuffled": StoreCase(csv, {"shuffle": 5}),
    "masks": StoreCase(lambda: masked(csv("csv_small")), {}),
    "packs": StoreCase(lambda: packed("csv"), {}),
    "arrays": StoreCase(lambda: dp.shard_files("hdf5").batched_parse(), {}),
    "stream": StoreCase(wrapped, {}),
    # From state version 5 on
    "appended": StoreCase(
        lambda: csv("csv/a.csv"), {"shuffle": 5}, lambda store: dp.write_store(csv("csv/c.csv"), store, append=True)
    ),
    "results": StoreCase(
        lambda: shuffled(csv()).distribute_even(500),
        {},
        write=lambda pipe, store: dp.write_results(pipe, add_double, store),
    ),
}
