"""Fixtures for all tests. This file imports no torch, or xdist's main process would, before any test could start."""

import gc
import os
import sys
import tempfile
import zlib
from collections import defaultdict
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import pytest

from tests.s3 import WEED, S3Server
from tests.warm import warm_python

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# Long files start first, so that the run does not end with one process waiting for the other. The store's S3 tests come
# before those of the formats, which restart the server.
FIRST_FOLDERS = ["examples", "loader", "store", "formats", "dataset", "frozen", "pipes"]
ALWAYS_RUN_CASES = 2


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with --thorough")
    config.addinivalue_line("markers", "long_grid: only a part of its cases runs without --thorough")
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # for xdist's processes, whose idle threads would spin
    if config.getoption("numprocesses", None):  # all of xdist's processes share one server
        os.environ["WARM_PYTHON"] = warm_python()


def pytest_addoption(parser):
    parser.addoption(
        "--thorough", action="store_true", help="run the slow tests, every seed and the whole of the long grids"
    )


def is_thinned_out(item, place):
    """Of many seeds or a long grid, about a sixth runs by default. `place` counts among those of its test."""
    if item.get_closest_marker("slow"):
        return True
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    is_long = "seed" in parameters or item.get_closest_marker("long_grid")
    return is_long and place >= ALWAYS_RUN_CASES and zlib.crc32(item.name.encode()) % 6 > 0


def pytest_collection_modifyitems(config, items):
    if not config.getoption("thorough"):
        counts = defaultdict(count)
        left_out = {item for item in items if is_thinned_out(item, next(counts[item.path, item.originalname]))}
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]
    places = {name: place for place, name in enumerate(FIRST_FOLDERS)}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))


def pytest_collection_finish():
    freeze_heap()


def freeze_heap():
    gc.collect()
    gc.freeze()  # or the collector of each forked worker would walk, and so copy, all that was imported


@pytest.fixture(scope="module", autouse=True)
def frozen_imports():
    """Tests import more than their files do."""
    yield
    freeze_heap()


@pytest.fixture(scope="session", autouse=True)
def early_s3_server(request, tmp_path_factory):
    """If any test needs an S3 server, it warms up while the tests before that one run."""
    if not (WEED and find_spec("s3fs") and any("s3_server" in item.fixturenames for item in request.session.items)):
        yield None
        return
    server = S3Server(tmp_path_factory.mktemp("s3"))
    server.launch()
    yield server
    server.stop()


@pytest.fixture(scope="module")
def s3_server(early_s3_server):
    """A running `S3Server`. Test files share it, so each writes under names of its own."""
    if early_s3_server is None:
        pytest.skip("needs s3fs and SeaweedFS: put `weed` on PATH or name it in DATAPIPES_WEED (.ci/run does so)")
    return early_s3_server.start()


@pytest.fixture(scope="session")
def caches(tmp_path_factory):
    return tmp_path_factory.mktemp("caches")


@pytest.fixture(autouse=True)
def own_cache(caches, monkeypatch):
    """Each test starts with an empty cache, and as no rank of a job."""
    folder = Path(tempfile.mkdtemp(dir=caches))  # pytest's mktemp lists all the folders that it made before
    monkeypatch.setenv("DATAPIPES_CACHE", str(folder))
    for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK"):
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
    monkeypatch.setattr("datapipes.formats.base.BLOCK_BYTES", 256)


@pytest.fixture(params=["compiled", "plain"])
def either_kernels(request, monkeypatch):
    """The whole package runs on the compiled kernels, and then on the plain ones."""
    from datapipes.kernels import compiled, plain

    users = [module for name, module in sys.modules.items() if name.startswith("datapipes") and module is not compiled]
    for module in users if request.param == "plain" else ():
        for name, value in list(vars(module).items()):
            if getattr(value, "__module__", None) == compiled.__name__:
                monkeypatch.setattr(module, name, getattr(plain, value.__name__))


@pytest.fixture(autouse=True)
def no_earlier_group(monkeypatch):
    """A process group leaves its hook behind, and later tests would count as ranks whose group has ended."""
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
