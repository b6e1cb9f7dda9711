"""A small data set in every format. Other libraries write the files, and read them back for comparison.

Run as a program, it reads each in a spawned worker.
"""

import csv
import io
import json
import pickle
import sys
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

import datapipes as dp
from tests.formats.reading import COMPRESSORS, write
from tests.support import sequence_of


@dataclass
class Case:
    format: str
    suffix: str
    save: Callable  # (stream, row numbers)
    load: Callable  # bytes to a list of rows
    streamable: bool = True
    shows_a_cut: bool = True  # whether a plain file that is cut off can be told from a whole one
    options: dict = field(default_factory=dict)
    counts: tuple = (61, 1, 35)


def records(ids):
    return [{"id": n, "sequence": sequence_of(n), "tokens": list(range(n % 5))} for n in ids]


def arrays(ids):
    return {"id": np.array(ids), "point": np.array([[n, n / 2, -n] for n in ids], np.float32)}


def rows_in(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*(plain(c) for c in columns.values()), strict=True)]


def plain(values):
    if isinstance(values, list):
        return [plain(value) for value in values]
    return values.tolist() if hasattr(values, "tolist") else values


def lines(line, header=""):
    return lambda stream, ids: stream.write((header + "".join(f"{line(row)}\n" for row in records(ids))).encode())


def save_hdf5(stream, ids):
    with h5py.File(stream, "w") as file:
        for name, values in arrays(ids).items():
            file.create_dataset(name, data=values, chunks=(min(8, len(ids)), *values.shape[1:]), compression="gzip")


def load_hdf5(data):
    with h5py.File(io.BytesIO(data)) as file:
        return rows_in({name: file[name][:] for name in file})


def save_hdf5_groups(stream, ids):
    with h5py.File(stream, "w") as file:
        for record in records(ids):
            group = file.create_group(f"row{record['id']}")
            group["tokens"] = np.array(record.pop("tokens"), np.int64)
            group.attrs.update(record)


def load_hdf5_groups(data):
    with h5py.File(io.BytesIO(data)) as file:
        return [
            {"key": key, "tokens": group["tokens"][:].tolist(), **{n: plain(v) for n, v in group.attrs.items()}}
            for key, group in file.items()
        ]


def arrow_case(suffix, new_writer, new_reader):
    def save(stream, ids):
        table = pa.Table.from_pylist(records(ids))
        with new_writer(stream, table.schema) as writer:
            writer.write_table(table, 20)

    return Case("arrow", suffix, save, lambda data: new_reader(data).read_all().to_pylist())


def load_fasta(data):
    entries = [entry.split("\n", 1) for entry in data.decode().split(">")[1:]]
    return [{"id": head.split()[0], "sequence": body.replace("\n", "")} for head, body in entries]


def load_windows(data):
    ((id, letters),) = map(dict.values, load_fasta(data))
    return [{"id": id, "start": at, "sequence": letters[at : at + 7]} for at in range(0, len(letters) - 1, 5)]


def save_tar(stream, ids):
    import webdataset

    with webdataset.TarWriter(stream) as writer:
        for row in records(ids):
            writer.write({"__key__": f"s{row['id']}", "cls": row["id"], "txt": row["sequence"], "json": row})


def load_tar(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        found = {member.name: archive.extractfile(member).read() for member in archive}
    keys = [name.removesuffix(".cls") for name in found if name.endswith(".cls")]
    decoders = {"cls": int, "json": json.loads, "txt": bytes.decode}
    return [{"key": key, **{name: decode(found[f"{key}.{name}"]) for name, decode in decoders.items()}} for key in keys]


def own_case(name):
    return Case(
        name,
        f".{name}",
        lines(lambda row: f"{row['id']} {row['sequence']}", "ROWS\n"),
        lambda data: [{"id": int(n), "word": word} for n, word in map(str.split, data.decode().splitlines()[1:])],
        shows_a_cut=False,
    )


def register_own():
    """As in a notebook, the functions cannot be imported."""

    def parse(file):
        assert file.readline() == b"ROWS\n"
        while cells := [line.split() for line in file.readlines(100)]:
            yield {"id": [int(n) for n, _ in cells], "word": [word.decode() for _, word in cells]}

    dp.register_parser("own", ".own")(parse)
    dp.register_parser("cut", ".cut", split=lambda file: np.cumsum([len(line) for line in file]))(parse)


CASES = {
    "csv": Case(
        "csv",
        ".csv",
        lines(lambda row: f'{row["id"]},"{row["sequence"]},\n"', "id,sequence\n"),
        lambda data: [{**row, "id": int(row["id"])} for row in csv.DictReader(io.StringIO(data.decode()))],
    ),
    "json": Case("json", ".json", lambda stream, ids: stream.write(json.dumps(records(ids)).encode()), json.loads),
    "jsonl": Case("jsonl", ".jsonl", lines(json.dumps), lambda data: list(map(json.loads, data.splitlines()))),
    "text": Case(
        "text",
        ".txt",
        lines(lambda row: f"{row['id']} é {row['sequence']}"),
        lambda data: [{"text": line} for line in data.decode().splitlines()],
        shows_a_cut=False,
    ),
    "zip_lines": Case(
        "zip_lines",
        ".txt",
        lines(lambda row: f"{row['id']} é {row['sequence']}"),
        lambda data: [{"src": line, "tgt": line} for line in data.decode().splitlines()],
        shows_a_cut=False,
    ),
    "fasta": Case(
        "fasta",
        ".fasta",
        lines(lambda row: f">p{row['id']} a protein\n{row['sequence']}\nMKV"),
        load_fasta,
        shows_a_cut=False,
        options={"columns": ["id", "sequence"]},
    ),
    "fasta windows": Case(
        "fasta",
        ".fa",
        lambda stream, ids: stream.write(f">from{ids[0]} {'a long title ' * 9}\n{'ACGTA' * len(ids)}C\n".encode()),
        load_windows,
        shows_a_cut=False,
        options={"length": 7, "stride": 5},
    ),
    "torch": Case(
        "torch",
        ".pt",
        lambda stream, ids: torch.save(records(ids), stream),
        lambda data: torch.load(io.BytesIO(data)),
    ),
    "bare matrix": Case(
        "numpy",
        ".npy",
        lambda stream, ids: stream.write(arrays(ids)["point"].tobytes()),
        lambda data: rows_in({"array": np.frombuffer(data, np.float32).reshape(-1, 3)}),
        options={"dtype": "float32", "shape": 3},
    ),
    "parquet": Case(
        "parquet",
        ".parquet",
        lambda stream, ids: pq.write_table(pa.Table.from_pylist(records(ids)), stream, row_group_size=20),
        lambda data: pq.ParquetFile(pa.BufferReader(data)).read().to_pylist(),
        streamable=False,
    ),
    "arrow file": arrow_case(".feather", pa.ipc.new_file, pa.ipc.open_file),
    "arrow stream": arrow_case(".arrow", pa.ipc.new_stream, pa.ipc.open_stream),
    "hdf5": Case("hdf5", ".h5", save_hdf5, load_hdf5, streamable=False),
    "hdf5 groups": Case(
        "hdf5", ".h5", save_hdf5_groups, load_hdf5_groups, streamable=False, options={"rows": "groups"}
    ),
    "pickle": Case(
        "pickle", ".pkl", lambda stream, ids: pickle.dump(records(ids), stream), pickle.loads, options={"trust": True}
    ),
    "npy": Case(
        "numpy",
        ".npy",
        lambda stream, ids: np.save(stream, arrays(ids)["point"]),
        lambda data: rows_in({"array": np.load(io.BytesIO(data))}),
    ),
    "npz": Case(
        "numpy",
        ".npz",
        lambda stream, ids: np.savez_compressed(stream, **arrays(ids)),
        lambda data: rows_in(dict(np.load(io.BytesIO(data)))),
        streamable=False,
    ),
    "image": Case(
        "image",
        ".png",
        lambda stream, ids: Image.fromarray(np.arange(60, dtype=np.uint8).reshape(4, 5, 3) + ids[0]).save(
            stream, "PNG"
        ),
        lambda data: [{"image": np.asarray(Image.open(io.BytesIO(data))).tolist()}],
        options={"columns": ["image"]},
        counts=(1,) * 41,
    ),
    "tar": Case("tar", ".tar", save_tar, load_tar),
    "tokens": Case(
        "tokens",
        ".bin",
        lambda stream, ids: stream.write((np.array(ids).repeat(9) + 1000).astype("<u2").tobytes()),
        lambda data: [
            {"tokens": own, "tokens_length": 9} for own in np.frombuffer(data, "<u2").reshape(-1, 9).tolist()
        ],
        streamable=False,
        options={"length": 9},
    ),
    "own": own_case("own"),
    "own with split": own_case("cut"),
}


def written(case, folder, compression=""):
    """Write the files, and return their rows."""
    rows = []
    for number, count in enumerate(case.counts):
        case.save(stream := io.BytesIO(), range(len(rows), len(rows) + count))
        packed = COMPRESSORS.get(compression, bytes)(stream.getvalue())
        write(folder / f"part-{number}{case.suffix}{compression}", packed)
        rows += case.load(stream.getvalue())
    assert len(set(map(str, rows))) == sum(case.counts)
    return rows


def parsed(case, folder, cache_bytes=1 << 30, **options):
    if case.format in ("from_table", "from_dataset"):
        rows = [row for path in sorted(folder.iterdir()) for row in case.load(path.read_bytes())]
        return getattr(dp, case.format)(rows)
    if case.format == "zip_lines":
        return dp.zip_lines(src=folder, tgt=folder, cache_bytes=cache_bytes, **options)
    if case.format == "tokens":
        return dp.shard_files(folder, cache_bytes=cache_bytes).batched_parse_tokens(**case.options)
    return dp.shard_files(folder, cache_bytes=cache_bytes).batched_parse(**case.options)


def rows_of(batches):
    return [row for batch in batches for row in rows_in(batch)]


def in_order(rows):
    return sorted(rows, key=lambda row: json.dumps(row, sort_keys=True))


def read_all(pickled, expected):
    for name, data in pickled.items():
        with dp.Loader(pickle.loads(data)) as loader:
            assert in_order(rows_of(loader)) == in_order(expected[name]), name


if __name__ == "__main__":
    import multiprocessing

    from tests.warm import warm_spawn

    register_own()
    folders = {name: Path(sys.argv[1], name) for name in CASES}
    expected = {name: written(case, folders[name]) for name, case in CASES.items()}
    pipes = {
        name: parsed(case, folders[name]).chunk_shuffle().distribute_even(8, pad_value=None)
        for name, case in CASES.items()
    }
    for pipe in pipes.values():
        next(iter(pipe))  # whatever reading leaves open must not hinder pickling
    # One fresh interpreter gets them all, pickled as for a worker. It shows that no format relies on earlier imports.
    arguments = {name: pickle.dumps(pipe) for name, pipe in pipes.items()}, expected
    (process := multiprocessing.get_context("spawn").Process(target=read_all, args=arguments)).start()
    with warm_spawn(), dp.Loader(pipes["own with split"], 1, multiprocessing_context="spawn") as loader:
        assert in_order(rows_of(loader)) == in_order(expected["own with split"])
    process.join()
    sys.exit(process.exitcode)
