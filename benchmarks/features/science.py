"""Scientists' jobs, each beside the field's own reader. The ratios are of rows a second, in shuffled batches.

- `from_dataset` against torch's `DataLoader` on the same object: rows of 64 floats and images of 3 x 64 x 64, both
  in memory, and molecules that are unpickled, as from LMDB.
- PyG's `data.pt` against its `InMemoryDataset` and `DataLoader`: graphs of about 26 nodes, in batches of 128.
- Windows of 1,024 letters as `uint8` ids, against a data set that slices with pyfaidx and looks the letters up.
- Sliding windows of 96 rows of 8 floats, against a data set that slices an array in memory.
"""

import pickle
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.utils.data import DataLoader

import datapipes as dp
from benchmarks.features import Bench
from benchmarks.figures import Figure, in_turns, ratios

WINDOW = 1024


def write_genome(path: Path, letters: int) -> None:
    """Twelve records, in lines of 60."""
    rng = np.random.default_rng(0)
    with open(path, "wb") as file:
        for number in range(12):
            lines = np.full((letters // 12 // 60, 61), ord("\n"), np.uint8)
            lines[:, :60] = np.frombuffer(b"ACGT", np.uint8)[rng.integers(4, size=(len(lines), 60), dtype=np.uint8)]
            file.writelines([f">chr{number}\n".encode(), lines.data])


def genome_windows(path: Path) -> Any:
    rows = dp.shard_files(path).batched_parse_fasta(["start", "sequence"], length=WINDOW)
    return rows.vectorized_map(dp.encode_chars("sequence", "ACGT", dtype="uint8")).chunk_shuffle().distribute_even(256)


class Dicts:
    def __init__(self, rows: int, *shape: int) -> None:
        self.x = torch.rand(rows, *shape)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, number: int) -> dict[str, Any]:
        return {"x": self.x[number], "y": number % 10}


class Pickles:
    def __init__(self, rows: int) -> None:
        rng = np.random.default_rng(0)
        self.rows = [pickle.dumps({"pos": rng.random((21, 3)), "z": np.ones(21, int), "y": 0.5}) for _ in range(rows)]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, number: int) -> dict[str, Any]:
        return pickle.loads(self.rows[number])


class Slices:
    def __init__(self, values: np.ndarray, length: int) -> None:
        self.values = values
        self.length = length

    def __len__(self) -> int:
        return len(self.values) - self.length + 1

    def __getitem__(self, number: int) -> dict[str, Any]:
        return {"x": self.values[number : number + self.length]}


class Faidx:
    def __init__(self, path: Path) -> None:
        import pyfaidx

        self.fasta = pyfaidx.Fasta(str(path), as_raw=True)
        self.windows = [(record.name, at) for record in self.fasta for at in range(0, len(record), WINDOW)]
        self.ids = bytes.maketrans(b"ACGT", b"\1\2\3\4")

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, number: int) -> dict[str, Any]:
        name, start = self.windows[number]
        ids = self.fasta[name][start : start + WINDOW].encode().translate(self.ids).ljust(WINDOW, b"\0")
        return {"start": start, "sequence": np.frombuffer(bytearray(ids), np.uint8)}


def _data_set(dataset: Any, workers: int) -> tuple[Any, Any, str]:
    ours = dp.Loader(dp.from_dataset(dataset).chunk_shuffle().distribute_even(128), workers)
    return ours, DataLoader(dataset, 128, True, num_workers=workers, persistent_workers=workers > 0), "y"


def _graphs(folder: Path, count: int) -> tuple[Any, Any, str]:
    from torch_geometric import data, loader

    sizes = np.random.default_rng(0).integers(5, 47, count).tolist()
    graphs = [data.Data(torch.rand(n, 9), torch.randint(n, (2, 2 * n)), y=torch.rand(1)) for n in sizes]
    data.InMemoryDataset.save(graphs, str(folder / "data.pt"))
    dataset = data.InMemoryDataset()
    dataset.load(str(folder / "data.pt"))
    rows = dp.shard_files(folder / "data.pt").batched_parse_torch().chunk_shuffle()
    return (
        dp.Loader(rows.distribute_even(128, collate=dp.collate_graphs(pyg=True))),
        loader.DataLoader(dataset, 128, True),
        "y",
    )


def _genome(folder: Path, letters: int) -> tuple[Any, Any, str]:
    write_genome(folder / "genome.fa", letters)
    return dp.Loader(genome_windows(folder / "genome.fa")), DataLoader(Faidx(folder / "genome.fa"), 256, True), "start"


def _series(folder: Path, count: int) -> tuple[Any, Any, str]:
    values = np.random.default_rng(0).random((count, 8), np.float32)
    names = list("abcdefgh")
    pq.write_table(pa.table(dict(zip(names, values.T, strict=True))), folder / "series.parquet")
    rows = dp.shard_files(folder / "series.parquet").batched_parse().vectorized_map(dp.stack_columns(names, into="x"))
    pipe = rows.sliding_windows(96).chunk_shuffle().distribute_even(256)
    return dp.Loader(pipe), DataLoader(Slices(values, 96), 256, True), "x"


def _epoch(loader: Iterable[Any], column: str) -> tuple[int, float]:
    start = time.perf_counter()
    return sum(batch[column].shape[0] for batch in loader), time.perf_counter() - start


def measure(bench: Bench) -> list[Figure]:
    torch.set_num_threads(1)
    figures = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = Dicts(bench.scaled(100_000, 500), 64)
        images = Dicts(bench.scaled(10_000, 200), 3, 64, 64)
        jobs = {
            "Rows from a data set": partial(_data_set, rows, 0),
            "Rows from a data set, 2 workers": partial(_data_set, rows, 2),
            "Images from a data set": partial(_data_set, images, 0),
            "Images from a data set, 2 workers": partial(_data_set, images, 2),
            "Molecules from a data set": partial(_data_set, Pickles(bench.scaled(30_000, 200)), 0),
            "PyG's data.pt": partial(_graphs, folder, bench.scaled(40_000, 200)),
            "Genome windows": partial(_genome, folder, bench.scaled(120_000_000, 100_000)),
            "Sliding windows": partial(_series, folder, bench.scaled(600_000, 1000)),
        }
        for title, make in jobs.items():
            *loaders, column = make()
            turns = {side: partial(_epoch, loader, column) for side, loader in enumerate(loaders)}
            (our_rows, ours), (their_rows, theirs) = (
                zip(*epochs, strict=True) for epochs in in_turns(turns, bench.rounds, warm_up=True).values()
            )
            if our_rows != their_rows:
                raise RuntimeError(f"{title}: we gave {our_rows} rows, and the other {their_rows}.")
            figures.append(Figure(title, ratios(theirs, ours)))
    return figures
