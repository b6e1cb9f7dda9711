"""Long rows of local NumPy and HDF5 files, which are gathered from memory maps."""

import gc
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import datapipes as dp
from datapipes.rows import access

ROWS = 90
VALUES = np.arange(ROWS * 3 * 80, dtype=np.int32).reshape(ROWS, 3, 80)
IDS = np.arange(ROWS)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """A small source would be kept in memory."""
    monkeypatch.setattr(access, "KeptAccess", access.Access)


def write_npz(path, rows):
    with open(path, "wb") as file:
        np.savez(file, id=IDS[rows], values=VALUES[rows])


def write_hdf5(path, rows, chunks=None):
    """The datasets grow in turns, so their chunks lie between each other."""
    with pytest.importorskip("h5py").File(path, "w") as root:
        ids = root.create_dataset("id", IDS[rows].shape, IDS.dtype, chunks=chunks and (chunks,))
        values = root.create_dataset("values", VALUES[rows].shape, VALUES.dtype, chunks=chunks and (chunks, 3, 80))
        for row in reversed(range(len(ids))):
            ids[row] = IDS[rows][row]
            values[row] = VALUES[rows][row]
            root.flush()


WRITERS = {"npz": write_npz, "h5": write_hdf5, "chunked.h5": lambda path, rows: write_hdf5(path, rows, 4)}


def written(folder, suffix, files=3):
    for number, rows in enumerate(np.array_split(IDS, files)):
        WRITERS[suffix](folder / f"{number:03}.{suffix}", rows)
    return dp.shard_files(str(folder / f"*.{suffix}")).batched_parse()


def maps_in(folder):
    return Path("/proc/self/maps").read_text().count(str(folder))


@pytest.mark.parametrize("suffix", WRITERS)
def test_batches_hold_the_files_rows_and_writes_to_them_reach_nothing_else(tmp_path, tiny_blocks, suffix):
    rows = written(tmp_path, suffix)
    pipe = rows.chunk_shuffle().distribute_even(16)
    for _ in range(2):
        seen = []
        for batch in pipe:
            np.testing.assert_array_equal(batch["values"].numpy(), VALUES[batch["id"].numpy()], strict=True)
            seen += batch["id"].tolist()
            batch["values"].zero_()
        assert sorted(seen) == IDS.tolist() != seen
    np.testing.assert_array_equal(rows.rows_at([89, 0, 31, 0])["values"], VALUES[[89, 0, 31, 0]], strict=True)


@pytest.mark.parametrize("other", [">i4", "i2", "f8"])
def test_files_of_another_type_are_converted(tmp_path, other):
    np.save(tmp_path / "a.npy", VALUES[:40])
    np.save(tmp_path / "b.npy", VALUES[40:].astype(other))
    (batch,) = dp.shard_files(str(tmp_path / "*.npy")).batched_parse().distribute_even(ROWS)
    np.testing.assert_array_equal(batch["array"].numpy(), VALUES)


def test_each_feature_of_a_cerebras_shard_is_its_own_column(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as root:
        root.attrs["n_examples"] = ROWS
        root.create_dataset("data", data=VALUES, chunks=(1, 3, 80))
    (batch,) = dp.shard_files(tmp_path / "a.h5").batched_parse().distribute_even(ROWS)
    np.testing.assert_array_equal(np.stack(list(batch.values()), axis=1), VALUES, strict=True)


@on_linux
@pytest.mark.parametrize(("files", "maps"), [(3, 3), (ROWS, 0)])
def test_a_window_holds_few_maps_and_no_descriptors(tmp_path, files, maps):
    folder = tmp_path / "data"
    folder.mkdir()

    def count_handles(chunk):
        descriptors = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
        assert not [path for path in descriptors if path.startswith(str(folder))]
        return {"maps": np.full(len(chunk), maps_in(folder))}

    (batch,) = written(folder, "npz", files).vectorized_map(count_handles).distribute_even(ROWS)
    assert set(batch["maps"].tolist()) == {maps}
    gc.collect()
    assert maps_in(folder) == 0


@pytest.mark.parametrize("suffix", ["npz", "h5"])
@pytest.mark.parametrize("change", [lambda path: os.truncate(path, 0), lambda path: os.utime(path, (1, 1)), os.remove])
def test_a_file_that_changes_within_a_window_is_an_error(tmp_path, suffix, change):
    path = tmp_path / f"002.{suffix}"
    calls = []

    def change_once(chunk):
        if not calls:
            change(path)
        calls.append(len(chunk))
        return {}

    pipe = written(tmp_path, suffix).vectorized_map(change_once).chunk_shuffle().distribute_even(4)
    with pytest.raises(dp.DataError, match=f"002.{suffix}: the file was changed"):
        list(pipe)
