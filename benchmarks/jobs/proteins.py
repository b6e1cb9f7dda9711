"""Protein sequences in CSV files of very unequal size: shuffle, turn letters into ids, pad, and batch.

Every contender delivers the tensors `id`, `label`, `tokens` and `tokens_length`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pyarrow import csv

from benchmarks import peers
from benchmarks.job import Batch, Contender, Data, Epochs, Job
from benchmarks.ours import ours, store_of

ALPHABET = "ACDEFGHIKLMNPQRSTVWY"
BATCH_SIZE = 256
FILES = 64
OPTIONS = {"pickle": {"trust": True}}
IDS_PER_FILE = 10**8
SHORTEST, LONGEST = 20, 1024
SCHEMA = pa.schema({"id": pa.int64(), "sequence": pa.binary(), "label": pa.int64()})

# Letters count from 1, any other byte is one more than the last letter, and 0 stays 0 for padding.
TO_IDS = bytes([0, *(ALPHABET.find(chr(byte)) + 1 or len(ALPHABET) + 1 for byte in range(1, 256))])
PADDING_LENGTHS = np.arange(LONGEST + 1, dtype=np.int32)
PADDING = bytes(int(PADDING_LENGTHS.sum()))


def make(write: Callable[[pa.Table, Path], None], suffix: str, folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    alphabet = np.frombuffer(ALPHABET.encode(), np.uint8)
    for file, count in enumerate(rng.multinomial(rows, rng.dirichlet(np.ones(FILES)))):
        if count == 0:
            continue  # At tiny scales. Not every peer accepts a file without rows.
        lengths = rng.lognormal(5.5, 0.6, count).clip(SHORTEST, LONGEST).astype(np.int32)
        letters = alphabet[rng.integers(len(alphabet), size=lengths.sum(), dtype=np.uint8)]
        columns = {
            "id": file * IDS_PER_FILE + np.arange(count),
            "sequence": _binary_array(letters, lengths).cast(pa.string()),
            "label": rng.integers(10, size=count),
        }
        write(pa.table(columns), folder / f"part-{file:04}.{suffix}")


def file_of(batch: Batch) -> np.ndarray:
    return batch["id"].numpy() // IDS_PER_FILE


def hand_loop(read: Callable[[str], pa.Table], data: Data) -> Iterable[Batch]:
    """The fastest plain loop that we know. It mixes no files, and has no evenness, resume or checks."""

    def batches(epoch: int) -> Iterator[Batch]:
        rng = np.random.default_rng(epoch)
        for file in rng.permutation(data.files):
            yield from _file_batches(read(str(file)), rng)

    return Epochs(batches)


def _file_batches(table: pa.Table, rng: np.random.Generator) -> Iterator[Batch]:
    rows = len(table)
    lengths = pc.binary_length(table["sequence"]).to_numpy()
    # The rows are followed by a run of padding of each length, so one take of row, padding, row, padding makes a batch.
    letters = bytearray().join([*(part.buffers()[2] for part in table["sequence"].chunks), PADDING])
    pieces = _binary_array(letters.translate(TO_IDS), np.concatenate([lengths, PADDING_LENGTHS]))

    order = rng.permutation(rows)
    lengths = lengths[order]
    starts = np.arange(0, rows, BATCH_SIZE)
    widths = np.maximum.reduceat(lengths, starts)
    picks = pa.array(np.stack([order, rows + widths.repeat(BATCH_SIZE)[:rows] - lengths], axis=1).ravel())
    columns = (table["id"].to_numpy()[order], table["label"].to_numpy()[order], lengths)
    splits = (torch.from_numpy(column).split(BATCH_SIZE) for column in columns)
    for start, width, ids, labels, sizes in zip(starts.tolist(), widths.tolist(), *splits, strict=True):
        padded = pc.take(pieces, picks.slice(2 * start, 2 * BATCH_SIZE), boundscheck=False).buffers()[2]
        tokens = torch.frombuffer(padded, dtype=torch.uint8).view(-1, width)
        yield {"id": ids, "label": labels, "tokens": tokens, "tokens_length": sizes}


def torchdata_rows(data: Data, workers: int) -> Iterable[Batch]:
    from torch.utils.data import DataLoader
    from torchdata.datapipes.iter import IterableWrapper

    files = IterableWrapper(data.files).shuffle().sharding_filter().open_files()
    rows = files.parse_csv(skip_lines=1).shuffle(buffer_size=10_000)
    return DataLoader(
        rows, BATCH_SIZE, shuffle=True, collate_fn=_collate_cells, num_workers=workers, persistent_workers=workers > 0
    )


def our_pipe(data: Data, suffix: str = "csv", dtype: str = "uint8", batch_size: int = BATCH_SIZE) -> Any:
    return _our_rows(data, suffix, dtype).distribute_even(batch_size=batch_size)


def our_bucketed_pipe(data: Data) -> Any:
    return _our_rows(data, "csv", "uint8").bucket_by_length("tokens", batch_size=BATCH_SIZE).distribute_even()


def our_store_pipe(data: Data) -> Any:
    import datapipes as dp

    return _shuffled_tokens(dp.open_store(data.converted(STORE.name)), "uint8").distribute_even(batch_size=BATCH_SIZE)


def _our_rows(data: Data, suffix: str, dtype: str) -> Any:
    return _shuffled_tokens(_parsed(data, suffix), dtype)


def _parsed(data: Data, suffix: str = "csv") -> Any:
    import datapipes as dp

    return getattr(dp.shard_files(data.files), f"batched_parse_{suffix}")(**OPTIONS.get(suffix, {}))


def _shuffled_tokens(rows: Any, dtype: str) -> Any:
    import datapipes as dp

    encode = dp.encode_chars("sequence", ALPHABET, into="tokens", dtype=dtype)
    return rows.vectorized_map(encode, drop=["sequence"]).chunk_shuffle(seed=0)


def in_format(suffix: str, rows: int, write: Callable[[pa.Table, Path], None], read: Callable[[str], pa.Table]) -> Job:
    """The same rows and hand loop in another format."""
    pipe = partial(our_pipe, suffix=suffix)
    contenders = Contender("hand-loop", partial(hand_loop, read)), ours("ours", pipe), ours("ours-2w", pipe, workers=2)
    return Job(rows, partial(make, write, suffix), contenders, file_of)


def _write_table(table: pa.Table, file: Path) -> None:
    with file.open("wb") as output:
        output.write(",".join(table.column_names).encode() + b"\n")
        csv.write_csv(table, output, csv.WriteOptions(include_header=False, quoting_style="none"))


def _read_table(file: str) -> pa.Table:
    return csv.read_csv(file, csv.ReadOptions(use_threads=False), None, csv.ConvertOptions(column_types=SCHEMA))


def _read_rows(file: str) -> Iterator[peers.Row]:
    yield from _read_table(file).to_pylist()


def _binary_array(values: np.ndarray | bytearray, lengths: np.ndarray) -> pa.Array:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return pa.Array.from_buffers(pa.binary(), len(lengths), [None, pa.py_buffer(offsets), pa.py_buffer(values)])


def _collate(ids: Sequence[int], sequences: Sequence[bytes], labels: Sequence[int]) -> Batch:
    lengths = list(map(len, sequences))
    width = max(lengths)
    padded = bytearray().join([sequence.translate(TO_IDS).ljust(width, b"\0") for sequence in sequences])
    return {
        "id": torch.from_numpy(np.array(ids)),
        "label": torch.from_numpy(np.array(labels)),
        "tokens": torch.frombuffer(padded, dtype=torch.uint8).view(-1, width),
        "tokens_length": torch.from_numpy(np.array(lengths)),
    }


def _collate_cells(rows: list[list[str]]) -> Batch:
    ids, sequences, labels = zip(*rows, strict=True)
    return _collate(list(map(int, ids)), list(map(str.encode, sequences)), list(map(int, labels)))


def _collate_rows(rows: list[peers.Row]) -> Batch:
    return _collate([row["id"] for row in rows], [row["sequence"] for row in rows], [row["label"] for row in rows])


def _collate_table(table: pa.Table) -> Batch:
    sequences = table["sequence"].combine_chunks().cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    return _collate(table["id"].to_numpy(), sequences, table["label"].to_numpy())


STORE = store_of(_parsed)
JOB = Job(
    rows=1_000_000,
    make=partial(make, _write_table, "csv"),
    file_of=file_of,
    contenders=(
        Contender("hand-loop", partial(hand_loop, _read_table)),
        Contender("torchdata", partial(torchdata_rows, workers=0), ("torchdata.datapipes.iter",)),
        Contender("torchdata-2w", partial(torchdata_rows, workers=2), ("torchdata.datapipes.iter",)),
        ours("ours", our_pipe),
        ours("ours-int32", partial(our_pipe, dtype="int32")),
        ours("ours-2w", our_pipe, workers=2),
        ours("ours-2w-dataloader2", our_pipe, workers=2, dataloader2=True),
        ours("ours-batch-32", partial(our_pipe, batch_size=32)),
        ours("ours-buckets", our_bucketed_pipe),
        ours("ours-store", our_store_pipe, conversion=STORE),
        peers.hugging_face_streaming("csv", _collate_table, BATCH_SIZE),
        peers.hugging_face_map("csv", _collate_table, BATCH_SIZE),
        peers.litdata(_read_rows, _collate_rows, BATCH_SIZE),
        peers.mosaic(_read_rows, {"id": "int", "sequence": "bytes", "label": "int"}, _collate_rows, BATCH_SIZE),
    ),
)
