"""Fixtures for the frozen samples."""

import functools

import fsspec
import pytest

from tests.formats.registering import own_registry  # noqa: F401 (a fixture)
from tests.frozen import data
from tests.frozen.cases import BUCKET


@pytest.fixture(scope="session")
def files_of(tmp_path_factory):
    """Gives the folder with a version's data files, which all its tests share."""

    @functools.cache
    def folder_for(version):
        data.lay_out(version, folder := tmp_path_factory.mktemp(version.name))
        return folder

    return folder_for


@pytest.fixture(autouse=True)
def among_the_files(path, files_of, monkeypatch):
    """Work in the folder of the files that the sample at `path` was made on."""
    monkeypatch.chdir(files_of(path.parents[1]))
    yield
    if (memory := fsspec.filesystem("memory")).exists(BUCKET):
        memory.rm(BUCKET, recursive=True)
