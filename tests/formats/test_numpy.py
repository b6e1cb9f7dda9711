"""NumPy files give what np.load reads from them."""

import io
import zipfile

import fsspec
import numpy as np
import pytest

import datapipes as dp
from tests.formats.reading import COMPRESSORS, columns_of, write

CUBE = np.arange(200 * 12).reshape(200, 3, 4)


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def parse(paths, *columns):
    return dp.shard_files(paths).batched_parse_numpy(list(columns) or None)


def refusal(paths, *columns):
    with pytest.raises(dp.DataError) as caught:
        next(iter(parse(paths, *columns)))
    return str(caught.value)


@pytest.mark.parametrize("suffix", ["", *COMPRESSORS])
@pytest.mark.parametrize("order", "CF")
def test_any_layout_gives_the_same_rows(tmp_path, tiny_blocks, suffix, order):
    for dtype in ("<i4", ">i4", ">f2", "bool", "complex64"):
        array = np.array(CUBE, dtype, order=order)
        path = write(tmp_path / f"{dtype[1:]}{ord(dtype[0])}.npy{suffix}", COMPRESSORS.get(suffix, bytes)(npy(array)))
        (chunk,) = dp.shard_files(path).batched_parse()
        np.testing.assert_array_equal(chunk["array"], array.astype(array.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("shape", [(200, 3, 4), (750_000, 3)], ids=["one read", "several reads"])
def test_fortran_order_is_read_from_a_url(tmp_path, shape):
    array = np.arange(np.prod(shape)).reshape(shape, order="F")
    memory = fsspec.filesystem("memory")
    memory.pipe_file(f"{tmp_path}/a.npy", npy(array))
    rows = [0, 77, len(array) - 1]
    np.testing.assert_array_equal(parse(f"memory://{tmp_path}/a.npy").rows_at(rows)["array"], array[rows])
    memory.rm(f"{tmp_path}/a.npy")


@pytest.mark.parametrize(
    "array",
    [
        np.array(["", "é", "NA", "long one"], ">U9"),
        np.array(["a\0b", "c"]),
        np.array([b"\0\1", b"", b"\xff"]),
        np.array([b"ab", b"c"]),
        np.array([b"a\0", b"\0\0"], "V2"),
        np.array([["a", "bc"], ["d", ""]]),
        np.array(["2020-01-02", "NaT"], "M8[D]"),
        np.array(["2020-01-02T03"], ">M8[h]"),
        np.array([3], "m8[m]"),
        np.array([2**64 - 1], np.uint64),
    ],
    ids=lambda array: str(array.dtype),
)
def test_other_types_keep_their_values(tmp_path, array):
    assert columns_of(parse(write(tmp_path / "a.npy", npy(array)))) == {"array": array.tolist()}


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("align", [False, True])
def test_fields_become_columns(tmp_path, align):
    kind = np.dtype([("a", "u1"), ("名", ">f8", (2,)), ("inner", [("s", "U3")])], align=align)
    path = write(tmp_path / "a.npy", npy(np.array([(1, (2, 3), ("x",)), (4, (5, 6), ("yz",))], kind)))
    assert columns_of(parse(path)) == {"a": [1, 4], "名": [[2, 3], [5, 6]], "inner.s": ["x", "yz"]}
    assert columns_of(parse(path, "A")) == {"A": [1, 4]}


def test_shuffled_ranks_get_each_row_once_from_stored_and_deflated_members(tmp_path, tiny_blocks):
    def arrays(first):
        ids = np.arange(first, first + 200)
        return {"id": ids, "cube": np.asfortranarray(CUBE + ids[:, None, None]), "text": ids.astype(str)}

    np.savez(tmp_path / "0.npz", **arrays(0))
    np.savez_compressed(tmp_path / "1.npz", **arrays(200))
    with zipfile.ZipFile(tmp_path / "2.npz", "w") as archive:
        for name, array in reversed(arrays(400).items()):
            archive.writestr(f"{name}.npy", npy(array), zipfile.ZIP_DEFLATED if name == "id" else zipfile.ZIP_STORED)
    pipe = parse(tmp_path).chunk_shuffle(seed=1)
    batches = [b for rank in range(4) for b in pipe.distribute_even(10, rank=rank, world_size=4)]
    ids = np.concatenate([batch["id"] for batch in batches])
    assert sorted(ids) == list(range(600))
    assert [text for batch in batches for text in batch["text"]] == list(map(str, ids))
    np.testing.assert_array_equal(np.concatenate([b["cube"] for b in batches]), CUBE[ids % 200] + ids[:, None, None])


def test_members_that_do_not_fit_are_never_dropped_without_a_word(tmp_path):
    np.savez(tmp_path / "a.npz", x=[1, 2], test=[3], notes=np.array([{}, {}]))
    assert "member notes.npy: the array holds Python objects" in refusal(tmp_path / "a.npz")
    assert "test has 1, x has 2" in refusal(tmp_path / "a.npz", "x", "test")
    assert columns_of(parse(tmp_path / "a.npz", "x")) == {"x": [1, 2]}
    np.savez(tmp_path / "b.npz", x=[1, 2], version=3)
    np.savez(tmp_path / "c.npz", x=[3], version=3)
    np.savez(tmp_path / "d.npz", x=[4], version=4)
    assert columns_of(parse(tmp_path / "[bc].npz")) == {"x": [1, 2, 3]}
    assert "'version' is a single value, which differs" in refusal(tmp_path / "[bcd].npz")
    assert columns_of(parse(tmp_path / "[bcd].npz", "x")) == {"x": [1, 2, 3, 4]}


def test_files_settle_on_one_type_and_form(tmp_path):
    write(tmp_path / "0.npy", npy(np.array([[1, 2]], np.int8)))
    write(tmp_path / "1.npy", npy(np.array([[0.5, 1, 2]])))
    write(tmp_path / "2.npy", npy(np.zeros(0)))
    write(tmp_path / "3.npy", b"")
    assert columns_of(parse(tmp_path)) == {"array": [[1, 2], [0.5, 1, 2]]}
    write(tmp_path / "4.npy", npy(np.array([[2**53 + 1]])))
    assert "4.npy: column 'array' holds whole numbers that a float cannot hold" in refusal(tmp_path)


def test_faulty_files_are_refused_at_indexing(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "u1", "fortran_order": True, "shape": (257, 1 << 20)})
    np.savez(tmp_path / "whole.npz", x=CUBE)
    data, archive, gzip = npy(CUBE), (tmp_path / "whole.npz").read_bytes(), COMPRESSORS[".gz"]
    for name, content, cause in [
        ("cut.npy", data[:-1], "cut off"),
        ("header.npy", data[:30], "cut off"),
        ("cut.npy.gz", gzip(data)[:-9], "cut off"),
        ("short.npy.gz", gzip(data[:-8]), "cut off"),
        ("cut.npz", archive[:-30], "cut off"),
        ("twice.npy", data + data, "several arrays"),
        ("raw.npy", CUBE.tobytes(), "not an .npy"),
        ("objects.npy", npy(np.array([{}])), "runs code"),
        ("scalar.npy", npy(3), "single value"),
        ("months.npy", npy(np.array([1], "m8[M]")), "no unit"),
        ("a.npz.gz", gzip(archive), "Decompress it"),
        ("fortran.npy.gz", gzip(header.getvalue()) + gzip(bytes(1 << 20)) * 257, "past the limit"),
    ]:
        with pytest.raises(dp.DataError, match=f"{name}: .*{cause}"):
            len(parse(write(tmp_path / name, content)).distribute_even(2))


@pytest.mark.parametrize("order", "CF")
def test_a_file_rewritten_during_a_run_is_an_error(tmp_path, order):
    pipe = parse(write(tmp_path / "a.npy", npy(np.array(CUBE, order=order))))
    assert columns_of(pipe) == {"array": CUBE.tolist()}
    write(tmp_path / "a.npy", npy(CUBE[:3]))
    with pytest.raises(dp.DataError, match="changed"):
        list(pipe)


def holding(folder, content):
    """The bytes of an .npy file in every wrapping."""
    paths = [write(folder / f"a.npy{suffix}", pack(content)) for suffix, pack in {"": bytes, **COMPRESSORS}.items()]
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        paths.append(folder / f"{method}.npz")
        with zipfile.ZipFile(paths[-1], "w", method) as archive:
            archive.writestr("array.npy", content)
    return paths


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("array", "rest"),
    [(CUBE, b"\n"), (np.asfortranarray(CUBE), b"\r\n"), (CUBE, b"\0end"), (np.arange(9, dtype="u1"), b"\r\n")],
)
def test_a_line_end_after_the_data_is_ignored(tmp_path, tiny_blocks, array, rest):
    for path in holding(tmp_path, npy(array) + rest):
        assert columns_of(parse(path)) == {"array": np.load(tmp_path / "a.npy").tolist()}


@pytest.mark.parametrize(("array", "rest"), [(CUBE, b"#" * 70_000), (np.arange(3), bytes(8))], ids=["text", "one row"])
def test_bytes_after_the_data_that_may_be_rows_are_refused(tmp_path, array, rest):
    for path in holding(tmp_path, npy(array) + rest):
        assert "If rows were appended" in refusal(path)


@pytest.mark.parametrize("shape", [(-5, 3), (10**15, 0), (2, 0, 10**15)])
def test_a_shape_that_no_array_has_is_refused(tmp_path, shape):
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    assert str(shape) in refusal(tmp_path / "a.npy")


def test_further_arrays_and_the_rows_under_an_empty_header_are_refused(tmp_path):
    ends_a_read = np.zeros((1 << 20) - 3, "u1")  # so that the second array's magic string spans two reads
    for content, cause in [
        (npy(CUBE) + b"\n" + npy(CUBE), "several arrays"),
        (npy(ends_a_read) + npy(CUBE), "several arrays"),
        (npy(CUBE[:0]) + CUBE.tobytes(), "rows were appended"),
    ]:
        for path in holding(tmp_path, content):
            assert cause in refusal(path)


def test_a_bare_matrix_is_read_as_its_memory_map_holds_it(tmp_path):
    for name, first in ("a.dat", 0), ("b.npy", 60):
        matrix = np.memmap(tmp_path / name, ">f4", "w+", shape=(10, 2, 3))
        matrix[:] = np.arange(first, first + 60).reshape(10, 2, 3)
        matrix.flush()
    (batch,) = dp.shard_files(tmp_path).batched_parse_numpy(dtype=">f4", shape=(2, 3)).distribute_even(20)
    assert batch["array"].tolist() == np.arange(120).reshape(20, 2, 3).tolist()
    with pytest.raises(dp.DataError, match=r"b.npy: .*pass dtype= and a row's shape="):
        list(dp.shard_files(tmp_path / "b.npy").batched_parse_numpy())
    with pytest.raises(dp.DataError, match=r"a.dat: its 240 bytes are no whole number of rows, each of 28"):
        list(dp.shard_files(tmp_path).batched_parse_numpy(dtype=">f4", shape=7))
    with pytest.raises(TypeError, match="both dtype= and the shape="):
        dp.shard_files(tmp_path).batched_parse_numpy(dtype="float32")


def test_a_header_is_never_read_as_rows_of_a_bare_matrix(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((5, 4), np.float32))
    assert dp.shard_files(tmp_path).batched_parse_numpy(dtype="float32", shape=4).count_rows() == 5
    with pytest.raises(dp.DataError, match=r"its header says float32 of shape \(5, 4\)"):
        dp.shard_files(tmp_path).batched_parse_numpy(dtype="float32", shape=2).count_rows()
