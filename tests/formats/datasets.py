"""Data sets that hold an open handle. Run as a program, it reads them all in spawned workers."""

import sqlite3
import sys
import threading
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pyfaidx

import datapipes as dp

ROWS = 300


class Handled:
    def __len__(self):
        return ROWS


class OpenFile(Handled):
    """Far larger than its buffer, so that a position which is shared with another process gives wrong rows."""

    def __init__(self, folder):
        np.arange(ROWS).repeat(2048).tofile(folder / "rows.bin")
        self.file = open(folder / "rows.bin", "rb")  # noqa: SIM115
        self.lock = threading.Lock()
        self.position = 0

    def __getitem__(self, number):
        with self.lock:
            self.file.seek(number * 16384 - self.position, 1)
            self.position = (number + 1) * 16384
            return {"id": int(np.frombuffer(self.file.read(16384), np.int64)[-1])}


class OpensLate(Handled):
    def __init__(self, folder):
        self.path = folder / "late.txt"
        self.path.write_text("".join(f"{number:7}\n" for number in range(ROWS)))
        self.file = None

    def __getitem__(self, number):
        self.file = self.file or open(self.path)  # noqa: SIM115
        self.file.seek(8 * number)
        return {"id": int(self.file.readline())}


class Hdf5(Handled):
    def __init__(self, folder):
        with h5py.File(folder / "rows.h5", "w") as file:
            file["id"] = np.arange(ROWS)
        self.ids = h5py.File(folder / "rows.h5")["id"]

    def __getitem__(self, number):
        return {"id": self.ids[number]}


class Sqlite(Handled):
    def __init__(self, folder):
        self.connection = sqlite3.connect(folder / "rows.db")
        with self.connection:
            self.connection.execute("create table rows (id integer primary key)")
            self.connection.executemany("insert into rows values (?)", zip(range(ROWS)))

    def __getitem__(self, number):
        return {"id": self.connection.execute("select id from rows where id = ?", [number]).fetchone()[0]}


class Lmdb(Handled):
    def __init__(self, folder):
        with lmdb.open(str(folder / "rows.lmdb"), subdir=False) as env, env.begin(write=True) as transaction:
            for number in range(ROWS):
                transaction.put(b"%d" % number, b"%d" % number)
        self.env = lmdb.open(str(folder / "rows.lmdb"), subdir=False, readonly=True, lock=False)

    def __getitem__(self, number):
        with self.env.begin() as transaction:
            return {"id": int(transaction.get(b"%d" % number))}


class Faidx(Handled):
    def __init__(self, folder):
        (folder / "rows.fa").write_text("".join(f">r{number}\n{'A' * (number + 1)}\n" for number in range(ROWS)))
        self.fasta = pyfaidx.Fasta(str(folder / "rows.fa"))

    def __getitem__(self, number):
        return {"id": len(self.fasta[f"r{number}"][:].seq) - 1}


WITH_HANDLES = (OpenFile, OpensLate, Hdf5, Sqlite, Lmdb, Faidx)


class SideBySide(Handled):
    def __init__(self, folder):
        self.members = {kind.__name__: kind(folder) for kind in WITH_HANDLES}

    def __getitem__(self, number):
        return {"number": number, **{name: member[number]["id"] for name, member in self.members.items()}}


def check_all_handles(folder, workers, context):
    pipe = dp.from_dataset(SideBySide(folder)).chunk_shuffle().distribute_even(7)
    with dp.Loader(pipe, workers, multiprocessing_context=context) as loader:
        for _ in range(2):
            batches = list(loader)
            assert sorted(number for batch in batches for number in batch["number"].tolist()) == list(range(ROWS))
            for batch in batches:
                assert [name for name, ids in batch.items() if not ids.equal(batch["number"])] == []


if __name__ == "__main__":
    from tests.warm import warm_spawn

    with warm_spawn():
        check_all_handles(Path(sys.argv[1]), 2, "spawn")
