"""Token files, written as their own tools write them."""

import gzip
import itertools
import json
import struct

import fsspec
import h5py
import numpy as np
import pytest
import torch

import datapipes as dp
from datapipes.cli.main import main
from datapipes.files.file import File
from tests.formats.reading import columns_of, write

pytestmark = pytest.mark.usefixtures("tiny_blocks")
IDS = np.random.default_rng(0).integers(1, 65_536, 1003)
CODES = {"uint8": 1, "int32": 4, "int64": 5, "float32": 7, "uint16": 8}


def megatron(prefix, sequences, dtype="uint16", modes=False):
    lengths = np.array(list(map(len, sequences)), "<i4")
    first_bytes = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    documents = np.arange(len(lengths) + 1, dtype="<i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, CODES[dtype], len(lengths), len(documents))
    tail = bytes(len(lengths) * modes)
    write(prefix.with_suffix(".idx"), header + lengths.tobytes() + first_bytes.tobytes() + documents.tobytes() + tail)
    return write(prefix.with_suffix(".bin"), np.concatenate(sequences).astype(dtype).tobytes())


def llmc(path, ids, magic=20240520, dtype="<u2"):
    return write(path, struct.pack("<256i", magic, 1, len(ids), *[0] * 253) + ids.astype(dtype).tobytes())


def hdf5(path, ids, name="data", **options):
    with h5py.File(path, "w") as file:
        file.attrs["n_examples"] = len(ids)
        file.create_dataset(name, data=ids, **options)
    return path


def npy(path, ids):
    np.save(path, ids)
    return path


SAVED = {
    "nanoGPT": (lambda d: write(d / "a.bin", IDS.astype("<u2").tobytes()), None, torch.int32),
    "wide": (lambda d: write(d / "a.bin", IDS.astype("<u4").tobytes()), "uint32", torch.int64),
    "llm.c": (lambda d: llmc(d / "a.bin", IDS), None, torch.int32),
    "llm.c for Llama": (lambda d: llmc(d / "a.bin", IDS, 20240801, "<u4"), None, torch.int64),
    "npy": (lambda d: npy(d / "a.npy", IDS.astype(">u2")), None, torch.int32),
    "Cerebras": (lambda d: hdf5(d / "a.h5", IDS.astype("i4")), "int32", torch.int32),
    "gzip chunks": (lambda d: hdf5(d / "a.h5", IDS, chunks=(90,), compression="gzip"), None, torch.int64),
    "lzf chunks": (
        lambda d: hdf5(d / "a.h5", IDS.astype("u2"), "ids", chunks=(90,), compression="lzf"),
        None,
        torch.int32,
    ),
    "Megatron": (lambda d: megatron(d / "a", np.split(IDS, [5, 5, 700]), "int32"), None, torch.int32),
}


def windows_of(ids, length, stride):
    found = []
    for start in range(0, len(ids), stride):
        found.append(list(ids[start : start + length]))
        if start + length >= len(ids):
            return found
    return found


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(("length", "stride"), [(16, None), (17, 16), (17, 17), (40, 3), (2000, 1)])
def test_windows_hold_the_ids_in_a_type_that_an_embedding_takes(tmp_path, saved, length, stride):
    save, dtype, arriving = SAVED[saved]
    save(tmp_path)
    rows = dp.shard_files(tmp_path).batched_parse_tokens(length, dtype=dtype, stride=stride, origin=True)
    found = {}
    for batch in rows.chunk_shuffle(window_bytes=900).distribute_even(7):
        assert batch["tokens"].dtype == arriving and batch["tokens"].shape[1] == length
        for row, tokens, count in zip(batch["row"].tolist(), batch["tokens"], batch["tokens_length"], strict=True):
            assert not tokens[count:].any() and row not in found
            found[row] = tokens[:count].tolist()
    assert found == dict(enumerate(windows_of(IDS, length, stride or length)))


def test_each_file_has_its_own_windows_whatever_its_type(tmp_path):
    write(tmp_path / "a.bin", np.array([1, 2, 3], "<u2").tobytes())
    write(tmp_path / "b.bin", b"")
    npy(tmp_path / "c.npy", np.array([70_000], "i4"))
    found = columns_of(dp.shard_files(tmp_path).batched_parse_tokens(2))
    assert found == {"tokens": [[1, 2], [3, 0], [70_000, 0]], "tokens_length": [2, 1, 1]}


@pytest.mark.parametrize("named", ["", "a", "a.bin", "a.idx", "*.bin", "*", "url"])
@pytest.mark.parametrize("dtype", ["uint16", "int64"])
def test_megatrons_sequences_come_whichever_of_the_pair_is_named(tmp_path, named, dtype):
    sequences = np.split(IDS, sorted([3, 3, *range(10, 1000, 13)]))
    megatron(tmp_path / "a", sequences, dtype, modes=named == "a")
    paths = tmp_path / named
    if named == "url":
        for path in tmp_path.iterdir():
            fsspec.filesystem("memory").pipe_file(f"{tmp_path}/{path.name}", path.read_bytes())
        paths = f"memory://{tmp_path}/a.bin"
    rows = dp.shard_files(paths).batched_parse_tokens()
    assert columns_of(rows) == {"tokens": [each.tolist() for each in sequences]}
    packed = rows.pack_sequences("tokens", 64).chunk_shuffle().distribute_even(4)
    assert sorted(itertools.chain(*(batch["tokens"][batch["segment_ids"] > 0].tolist() for batch in packed))) == sorted(
        IDS
    )


def test_megatrons_pair_is_indexed_without_reading_the_ids(tmp_path, monkeypatch):
    megatron(tmp_path / "a", [np.ones(1 << 20)] * 4)
    counts, read = [], File.read
    monkeypatch.setattr(File, "read", lambda file, start, stop: counts.append(stop - start) or read(file, start, stop))
    monkeypatch.delattr(File, "open")
    assert dp.shard_files(tmp_path).batched_parse_tokens().count_rows() == 4 and sum(counts) < 300_000


def cut(path, count):
    return write(path, path.read_bytes()[:-count])


def pair(folder, name="a", count=9, dtype="uint16"):
    return megatron(folder / name, np.split(IDS[: 10 * count], count), dtype)


def patched(path, place, byte):
    data = path.read_bytes()
    return write(path, data[:place] + bytes([byte]) + data[place + 1 :])


@pytest.mark.parametrize(
    ("save", "options", "message"),
    [
        (lambda d: cut(SAVED["nanoGPT"][0](d), 1), {}, "a.bin: its 2,005 bytes are no whole number of uint16"),
        (lambda d: cut(SAVED["llm.c"][0](d), 2), {}, "a.bin: its header counts 1,003 ids"),
        (lambda d: cut(SAVED["npy"][0](d), 2), {}, "a.npy: .* cut off"),
        (lambda d: cut(SAVED["Cerebras"][0](d), 8), {}, "a.h5"),
        (SAVED["wide"][0], {}, 'as if the ids were wider. .*dtype="uint32"'),
        (lambda d: write(d / "a.bin", IDS.astype("<i8").tobytes()), {}, "as if the ids were wider"),
        (lambda d: write(d / "a.bin", IDS[1:].astype("<u2").tobytes()), {"dtype": "int32"}, "no vocabulary reaches"),
        (lambda d: torch.save(torch.ones(9), d / "a.bin"), {}, "it is a zip"),
        (SAVED["npy"][0], {"dtype": "int32"}, "says that it holds uint16, but dtype is int32"),
        (lambda d: npy(d / "a.npy", IDS.reshape(17, -1)), {}, "use batched_parse_numpy"),
        (lambda d: hdf5(d / "a.h5", IDS / 2), {}, "found float64"),
        (SAVED["nanoGPT"][0], {"length": None}, "no .idx file .* pass a length"),
        (lambda d: cut(pair(d), 2), {}, "a.bin: it has 178 bytes, but .*a.idx describes 180"),
        (lambda d: cut(pair(d).with_suffix(".idx"), 8), {"length": None}, "a.idx: .* cut off"),
        (lambda d: pair(d, "b", 4).rename(pair(d)) and (d / "b.idx").unlink(), {"length": None}, "they are not a pair"),
        (lambda d: pair(d).unlink(), {}, "a.idx: there is no .bin file"),
        (lambda d: patched(pair(d).with_suffix(".idx"), 34, 11), {}, "a.idx, sequence 1: it does not start"),
        (lambda d: patched(pair(d).with_suffix(".idx"), 0, 0), {}, "no index of Megatron's"),
        (lambda d: pair(d, dtype="float32"), {}, "code 7"),
    ],
)
def test_a_faulty_file_is_named_before_the_first_step(tmp_path, save, options, message):
    save(tmp_path)
    with pytest.raises(dp.DataError, match=message):
        dp.shard_files(tmp_path).batched_parse_tokens(**{"length": 8, **options}).count_rows()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 0}, "length"),
        ({"stride": 1}, "needs a length"),
        ({"length": 2, "stride": 3}, "would skip ids"),
        ({"dtype": float}, "integer"),
    ],
)
def test_wrong_arguments_are_refused_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dp.shard_files("a.bin").batched_parse_tokens(**options)


@pytest.mark.parametrize("vocabulary", [5, 65, 50_257, 128_256])
@pytest.mark.parametrize(
    ("written", "read"), [("uint32", None), ("int64", None), ("int64", "uint32"), ("uint16", "uint32")]
)
def test_a_bare_file_is_read_only_as_the_type_that_it_has(tmp_path, vocabulary, written, read):
    ids = np.random.default_rng(0).integers(0, vocabulary, 5000).astype(written)
    files = dp.shard_files(write(tmp_path / "ids.bin", ids.tobytes()))
    with pytest.raises(dp.DataError, match="Pass the type that it was written with"):
        list(files.batched_parse_tokens(100, dtype=read))
    windows = [chunk["tokens"] for chunk in files.batched_parse_tokens(100, dtype=written)]
    assert np.concatenate(windows).reshape(-1).tolist() == ids.tolist()


def test_negative_ids_are_refused(tmp_path):
    files = dp.shard_files(write(tmp_path / "ids.bin", IDS.astype("uint16").tobytes()))
    with pytest.raises(dp.DataError, match="read as int16, it has ids such as -"):
        list(files.batched_parse_tokens(100, dtype="int16"))


def test_a_shuffled_pair_that_is_named_by_its_prefix_is_stored(tmp_path):
    megatron(tmp_path / "pair", [[1, 2], [3]])
    dp.write_store(dp.shard_files(tmp_path / "pair").batched_parse_tokens().chunk_shuffle(), tmp_path / "store")
    rows = [row.tolist() for chunk in dp.open_store(tmp_path / "store") for row in chunk["tokens"]]
    assert sorted(rows) == [[1, 2], [3]]


def test_the_command_line_converts_windows(tmp_path):
    path = write(tmp_path / "ids.bin", IDS[:16].astype("uint16").tobytes())
    assert main(["convert", str(path), f"{tmp_path}/s", "--format", "tokens", "--option", "length=8"]) == 0
    assert next(iter(dp.open_store(tmp_path / "s")))["tokens"].tolist() == IDS[:16].reshape(2, 8).tolist()


def nemo(folder, ids):
    positions = np.zeros(3, "<i4")
    write(folder / "a.bos.idx", positions.tobytes())
    return write(
        folder / "a.bin", struct.pack("<256i", 278895051, 1, len(ids), ids.itemsize, *[0] * 252) + ids.tobytes()
    )


def lit_gpt(folder, ids):
    return write(folder / "a.bin", b"LITPKDS" + struct.pack("<QBQ", 1, CODES[ids.dtype.name], len(ids)) + ids.tobytes())


def dolma(folder, ids):
    write(folder / "part-0.csv.gz", gzip.compress(b"0,1003,doc,a.json.gz,1\n"))
    return write(folder / "part-0.npy", ids.tobytes())


def datatrove(folder, ids):
    write(folder / "a.ds.index", struct.pack("<Q", len(ids)))
    write(folder / "a.ds.loss", bytes([1]) * len(ids))
    write(folder / "a.ds.metadata", f"gpt2|{ids.itemsize}\n{len(ids)}\n1 kT".encode())
    return write(folder / "a.ds", ids.tobytes())


def litdata(folder, ids, **config):
    data_format = {"uint16": "no_header_numpy:5", "int32": "no_header_tensor:16"}[ids.dtype.name]
    config = {"data_format": [data_format], "item_loader": "TokensLoader", "compression": None} | config
    chunks = [{"filename": "chunk-0-0.bin", "dim": len(ids)}]
    write(folder / "index.json", json.dumps({"chunks": chunks, "config": config}).encode())
    table = struct.pack("<4I", 2, 16, 16 + ids[:9].nbytes, 16 + ids.nbytes)
    return write(folder / "chunk-0-0.bin", table + ids.tobytes())


def fairseq(folder, ids):
    code = {"uint16": 8, "uint32": 9}[ids.dtype.name]
    index = struct.pack("<QBQ2i2q", 1, code, 2, 9, len(ids) - 9, 0, ids[:9].nbytes)
    write(folder / "a.idx", b"MMIDIDX\0\0" + index)
    return write(folder / "a.bin", ids.tobytes())


def all_ids(paths, **options):
    found = columns_of(dp.shard_files(paths).batched_parse_tokens(50, **options))
    return [token for row, count in zip(found["tokens"], found["tokens_length"], strict=True) for token in row[:count]]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("named", ["folder", "glob", "file", "url"])
@pytest.mark.parametrize(
    ("save", "dtype"),
    [
        *itertools.product([nemo, datatrove, fairseq], ["uint16", "uint32"]),
        *itertools.product([lit_gpt, litdata], ["uint16", "int32"]),
        (dolma, "uint16"),
    ],
)
def test_each_writers_folder_gives_just_its_ids(tmp_path, save, dtype, named):
    path = save(tmp_path, IDS.astype(dtype))
    if named == "url":
        for each in tmp_path.iterdir():
            fsspec.filesystem("memory").pipe_file(str(each), each.read_bytes())
    paths = {"folder": tmp_path, "glob": tmp_path / "*", "file": path, "url": f"memory://{path}"}
    assert all_ids(paths[named]) == IDS.tolist()


def test_fairseqs_sentences_are_rows(tmp_path):
    rows = dp.shard_files(fairseq(tmp_path, IDS.astype("uint16"))).batched_parse_tokens()
    assert columns_of(rows) == {"tokens": [IDS[:9].tolist(), IDS[9:].tolist()]}


@pytest.mark.parametrize("save", [nemo, lit_gpt, datatrove, litdata])
def test_a_file_with_fewer_ids_than_its_writer_counted_is_refused(tmp_path, save):
    with pytest.raises(dp.DataError, match="cut off"):
        all_ids(cut(save(tmp_path, IDS.astype("uint16")), 2))


def test_a_litdata_chunk_needs_its_index_or_a_dtype(tmp_path):
    path = litdata(tmp_path, IDS.astype("int32"), item_loader="PyTreeLoader")
    with pytest.raises(dp.DataError, match=r"index\.json.*TokensLoader"):
        all_ids(path)
    (tmp_path / "index.json").unlink()
    with pytest.raises(dp.DataError, match=r"index\.json.*dtype="):
        all_ids(path)
    assert all_ids(path, dtype="int32") == IDS.tolist()


def test_an_unknown_header_and_appended_ids_are_refused(tmp_path):
    with pytest.raises(dp.DataError, match="magic number 20240522"):
        all_ids(llmc(tmp_path / "a.bin", IDS, 20240522))
    path = npy(tmp_path / "a.npy", IDS)
    with pytest.raises(dp.DataError, match=r"a\.npy"):
        all_ids(write(path, path.read_bytes() + IDS.tobytes()))


@pytest.mark.parametrize(
    "data",
    [b"Even length text" * 50, "Ein Bär läuft. 熊が走る。 ".encode() * 50, (IDS[1:] % 4).astype("u1").tobytes()],
    ids=["ASCII", "UTF-8", "bases"],
)
def test_ids_of_one_byte_are_refused_with_an_option_for_each_reading(tmp_path, data):
    path = write(tmp_path / "a.bin", data)
    with pytest.raises(dp.DataError, match=r'dtype="uint8".*dtype="uint16"'):
        all_ids(path)
    assert all_ids(path, dtype="uint8") == list(data)
    assert all_ids(path, dtype="uint16") == np.frombuffer(data, "<u2").tolist()


@pytest.mark.parametrize("vocabulary", [65, 258, 1000, 32_000, 50_257, 65_536])
@pytest.mark.parametrize("count", [40, 2000])
def test_bare_uint16_ids_are_not_taken_for_bytes(tmp_path, vocabulary, count):
    ranked = np.random.default_rng(0).zipf(1.2, count) % vocabulary  # as in text, where a few ids are most
    padded = np.append(ranked, [vocabulary - 1] * count)
    for number, ids in enumerate([ranked, padded]):
        assert all_ids(write(tmp_path / f"{number}.bin", ids.astype("<u2").tobytes())) == ids.tolist()


def test_windows_that_share_more_than_a_target_are_not_split_by_row(tmp_path):
    np.arange(1000, 2000, dtype="uint16").tofile(tmp_path / "train.bin")
    files = dp.shard_files(tmp_path / "train.bin")
    assert (
        sum(part.count_rows() for part in files.batched_parse_tokens(10, stride=9).split_rows([0.5, 0.5], by=None))
        == 111
    )
    with pytest.raises(TypeError, match="These windows overlap"):
        files.batched_parse_tokens(10, stride=5).split_rows([0.5, 0.5], by=None)
