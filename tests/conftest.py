"""Fixtures for all tests."""

from pathlib import Path

import pytest

from datapipes.formats import base

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """Each test starts with an empty cache, and as no rank of a job."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("DATAPIPES_CACHE", str(folder))
    for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def real_data():
    """The folder of public data files, which is not part of the project."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data files are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Small files get many blocks. This reaches forked workers, but not spawned ones."""
    monkeypatch.setattr(base, "BLOCK_BYTES", 256)
