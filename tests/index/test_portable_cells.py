"""A portable index holds no cell of the data, and its messages name the place instead."""

import io
import json
import pickle
import re
import tarfile
import warnings
import zlib
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import datapipes as dp
from datapipes.cli.main import main
from datapipes.formats.built_in import BUILT_IN
from tests.formats.reading import columns_of

WORD = "hushhush"
NUMBER = 48151623
COLUMNS = {"word": [WORD, WORD], "number": [NUMBER, NUMBER]}
RECORDS = [
    {"word": WORD, "number": NUMBER, "deep": {"items": [WORD], "size": NUMBER}},
    {"word": NUMBER, "number": NUMBER + 0.5, "deep": {"items": [NUMBER], "size": 0.5}},
]
LONG = WORD * 20  # a name that needs a header of its own


def save_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            if data.startswith("->"):
                info.type = tarfile.SYMTYPE
                info.linkname = data[2:]
            else:
                info.size = len(data)
            archive.addfile(info, io.BytesIO(data.encode()))


def save_tars(folder):
    in_order = [(f"{WORD}/README", ""), (f"{WORD}1.txt", WORD), (f"{WORD}2.cls", WORD), (f"{WORD}3.txt", WORD)]
    apart = [(f"{LONG}.txt", WORD), (f"{WORD}4.txt", f"->{LONG}.txt"), (f"{LONG}.json", str(NUMBER))]
    save_tar(folder / "a.tar", in_order)
    save_tar(folder / "b.tar", apart)


def save_hdf5(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file["word"] = np.array([WORD.encode(), WORD.encode() + b"\xff"])
        file["number"] = COLUMNS["number"]


def save_images(folder):
    Image.new("L", (2, 2)).save(folder / "a.png", format="JPEG", comment=WORD)
    (folder / "b.png").write_text(WORD)


def texts(**by_suffix):
    def save(folder):
        for suffix, text in by_suffix.items():
            (folder / f"a.{suffix}").write_bytes(text.encode("latin-1"))

    return save


SAVERS = {
    "arrow": lambda folder: feather.write_feather(pa.table(COLUMNS), folder / "a.arrow"),
    "csv": texts(csv=f"word,number\n{WORD},{NUMBER}\n{NUMBER},{WORD}\n{WORD},1,{WORD}\n"),
    "fasta": texts(fasta=f"{WORD}\n>{WORD} {NUMBER}\n{WORD}\n"),
    "hdf5": save_hdf5,
    "image": save_images,
    "json": texts(json=json.dumps([*RECORDS, WORD])),
    "jsonl": texts(jsonl="\n".join([*map(json.dumps, RECORDS), f'{{"word": "{WORD}"'])),
    "numpy": lambda folder: np.savez(folder / "a.npz", **COLUMNS),
    "parquet": lambda folder: pq.write_table(pa.table(COLUMNS), folder / "a.parquet"),
    "pickle": lambda folder: (folder / "a.pkl").write_bytes(pickle.dumps(COLUMNS)),
    "tar": save_tars,
    "text": texts(txt=f"{WORD}\n{WORD}\xff{NUMBER}\n"),
    "torch": lambda folder: torch.save(COLUMNS, folder / "a.pt"),
    "tokens": lambda folder: np.full(8, NUMBER, "<u4").tofile(folder / "a.bin"),
}
OPTIONS = {"pickle": {"trust": True}, "tokens": {"length": 4, "dtype": "uint32"}, "image": {"columns": ["image"]}}
FLAGS = {"pickle": "--trust", "tokens": "--option length=4 --option dtype=uint32", "image": "--columns image"}


@pytest.fixture
def indexed(tmp_path, monkeypatch):
    """Writes `data/` and `index`, and goes on with an empty cache."""
    monkeypatch.chdir(tmp_path)

    def write(name, save=None):
        Path("data").mkdir()
        (save or SAVERS[name])(Path("data"))
        assert main(f"index data --format {name} --on-error skip --output index {FLAGS.get(name, '')}".split()) == 0
        monkeypatch.setenv("DATAPIPES_CACHE", str(tmp_path / "empty"))

    return write


def rows_and_warnings(name, index):
    parse = getattr(dp.shard_files("data", index=index), f"batched_parse_{name}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rows = columns_of(parse(on_error="skip", **OPTIONS.get(name, {})))
    return repr(rows), [str(warning.message) for warning in caught]


@pytest.mark.parametrize("name", [format.name for format in BUILT_IN])
def test_no_format_leaves_a_cell_in_it_and_each_reads_as_without_it(name, indexed):
    indexed(name)
    contents = zlib.decompress(Path("index").read_bytes()[24:])
    for cell in (WORD.encode(), WORD.encode("utf-32-le"), str(NUMBER).encode(), NUMBER.to_bytes(4, "little")):
        assert cell not in contents
    rows, said = rows_and_warnings(name, "index")
    local_rows, local_said = rows_and_warnings(name, None)
    assert rows == local_rows
    place = re.compile(r"data/\w+\.\w+|(?:line|row|record) \d+")
    assert list(map(place.findall, said)) == list(map(place.findall, local_said))


def test_messages_quote_the_cell_only_from_a_local_index(indexed):
    indexed("csv")
    with pytest.raises(dp.DataError, match=r"a\.csv, line 4: expected 2 cells \(word, number\)"):
        dp.shard_files("data").batched_parse_csv().count_rows()
    with pytest.raises(dp.DataError, match=r"a\.csv, line 4: the row is bad.*leave out index="):
        dp.shard_files("data", index="index").batched_parse_csv().count_rows()


def test_the_keys_of_scattered_and_linked_samples_come_from_the_archive(indexed):
    indexed("tar")
    chunks = dp.shard_files("data/b.tar", index="index").batched_parse_tar()
    assert columns_of(chunks) == {"key": [LONG, f"{WORD}4"], "txt": [WORD, WORD], "json": [NUMBER, None]}
