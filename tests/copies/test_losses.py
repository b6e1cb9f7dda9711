"""A copy is written once. Whatever then happens to it costs time, and changes no batch."""

import errno
import os
import pickle
import shutil
import signal
import stat
from types import SimpleNamespace

import pytest

import datapipes as dp
from tests.copies.sources import EVERY_ROW, FILES, Pickles, batched, contents, copies_in, segments_in, sorted_rows
from tests.support import run, torchrun

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def pickles(tmp_path):
    return Pickles(tmp_path).written().indexed()


@pytest.fixture
def expected(pickles, own_cache):
    """The first epoch, from a sound copy, which is gone afterwards."""
    batches = contents(batched(pickles.rows()))
    assert sorted_rows(batches) == EVERY_ROW
    (copy,) = copies_in(own_cache)
    shutil.rmtree(copy)
    pickles.new_loads()
    return batches


def test_the_files_are_read_once_for_all_epochs_workers_and_runs(pickles):
    for workers in (2, 0):
        with dp.Loader(batched(pickles.rows()), workers, multiprocessing_context="fork") as loader:
            assert [sorted_rows(contents(loader)) for _ in range(2)] == [EVERY_ROW] * 2
    assert pickles.new_loads() == FILES


def test_the_ranks_of_a_machine_write_one_copy_between_them(pickles):
    torchrun(3, "-m", "tests.copies.reading_rank", pickles.folder, timeout=100)
    by_rank = [pickle.loads(path.read_bytes()) for path in pickles.folder.glob("rank-*")]
    assert len(by_rank) == 3
    assert sorted_rows(batch for batches in by_rank for batch in batches) == EVERY_ROW
    assert pickles.new_loads() == FILES


def test_a_copy_is_private_and_nothing_is_written_beside_the_data(pickles, own_cache):
    before = sorted(pickles.folder.iterdir())
    list(batched(pickles.rows()))
    assert sorted(pickles.folder.iterdir()) == before
    assert {stat.S_IMODE(path.stat().st_mode) for path in copies_in(own_cache)} == {0o700}
    assert {stat.S_IMODE(path.stat().st_mode) for path in segments_in(own_cache)} == {0o600}


def flip_a_late_byte(path):
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)


HARM = {
    "removed": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut off": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "all ones": lambda path: path.write_bytes(b"\xff" * path.stat().st_size),
    "one bit": flip_a_late_byte,
    "open to others": lambda path: path.chmod(0o666),
}


@pytest.mark.parametrize("harm", HARM)
def test_only_the_harmed_part_of_a_copy_is_written_again(pickles, expected, own_cache, harm):
    list(batched(pickles.rows()))
    HARM[harm](segments_in(own_cache)[1])
    pickles.new_loads()
    assert contents(batched(pickles.rows())) == expected
    assert pickles.new_loads() == 1


def test_a_part_in_the_place_of_another_is_not_taken_for_it(pickles, expected, own_cache):
    list(batched(pickles.rows()))
    first, second, *_ = segments_in(own_cache)
    second.write_bytes(first.read_bytes())
    assert contents(batched(pickles.rows())) == expected


def test_a_copy_may_be_evicted_at_every_step(pickles, expected, own_cache):
    found = []
    for batch in batched(pickles.rows()):
        found.append(batch)
        for copy in copies_in(own_cache):
            shutil.rmtree(copy, ignore_errors=True)
    assert contents(found) == expected
    assert pickles.new_loads() > FILES


def test_a_run_that_is_killed_while_it_copies_leaves_nothing_in_the_way(pickles, expected, own_cache):
    killed = run(
        "-m", "tests.copies.reading_rank", pickles.folder, env={"KILLED_AT_LOAD": "2"}, check=False, timeout=60
    )
    assert killed.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)
    assert sorted(path.suffix for path in segments_in(own_cache)) == ["", ".partial"]
    pickles.new_loads()
    assert contents(batched(pickles.rows())) == expected
    assert pickles.new_loads() == FILES - 1
    assert {path.suffix for path in segments_in(own_cache)} == {""}


def nearly_fill_the_disk(monkeypatch, cache):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=1 << 40, free=1 << 20))


def fill_the_disk_in_mid_write(monkeypatch, cache):
    def full_disk(*arguments, **options):
        def write(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        file = open(*arguments, **options)  # noqa: SIM115
        file.write = write
        return file

    monkeypatch.setattr("datapipes.copies.folder.open", full_disk, raising=False)


def put_a_file_in_the_way(monkeypatch, cache):
    (folder,) = cache.glob("*/copies-*")
    folder.rmdir()
    folder.touch()


def open_new_files_to_all(monkeypatch, cache):
    """As some mounts do."""
    plain_open = os.open

    def open_to_all(path, flags, *others, **options):
        descriptor = plain_open(path, flags, *others, **options)
        if flags & os.O_CREAT:
            os.fchmod(descriptor, 0o777)
        return descriptor

    monkeypatch.setattr(os, "open", open_to_all)


@pytest.mark.parametrize(
    ("hinder", "reason"),
    [
        (nearly_fill_the_disk, "nearly full"),
        (fill_the_disk_in_mid_write, "No space left"),
        (put_a_file_in_the_way, "File exists"),
        (open_new_files_to_all, "other users"),
    ],
)
def test_a_copy_that_cannot_be_written_is_told_of_and_leaves_no_file(
    pickles, expected, own_cache, monkeypatch, hinder, reason
):
    hinder(monkeypatch, own_cache)
    with pytest.warns(UserWarning, match=f"No copy .*{reason}.*DATAPIPES_CACHE"):
        assert contents(batched(pickles.rows())) == expected
    assert not segments_in(own_cache)
