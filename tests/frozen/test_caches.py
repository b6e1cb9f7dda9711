"""The caches, stores and portable indexes that a release wrote stay in use. Never write a sample anew.

None of these tests skips when Python or a library changes. A cache may then be written again, but its state resumes.
"""

import shutil

import numpy as np
import pytest
import torch

import datapipes as dp
from datapipes.store import encodings, loads
from tests.frozen.cases import CACHES, INDEXES, ONE_DRAW, STORES, noisy, shuffled
from tests.frozen.samples import EXPECTED_WARNINGS, assert_resumes, environment, in_order, read, samples_of

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning", *(f"ignore:{start}" for start in EXPECTED_WARNINGS)),
    pytest.mark.timeout(60),
]


def files_in(folder):
    return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.iterdir()}


@pytest.mark.parametrize(
    "upgraded", [False, pytest.param(True, marks=pytest.mark.long_grid)], ids=["same libraries", "newer libraries"]
)
@pytest.mark.parametrize("path", samples_of("caches"))
def test_a_state_over_a_cache_resumes(path, upgraded, tmp_path, monkeypatch):
    for library in (np, torch) if upgraded else ():
        monkeypatch.setattr(library, "__version__", "99.0.0")
    if upgraded:  # which compress the same values to other bytes
        monkeypatch.setattr(loads, "choose", lambda form, column, level: encodings.choose(form, column, 2))
    cache = shutil.copytree(path.with_suffix(""), tmp_path / "cache")
    if path.stem not in ONE_DRAW:
        return assert_resumes(read(path), CACHES[path.stem].rows(cache))
    with pytest.raises((TypeError, ValueError), match="would keep one"):
        CACHES[path.stem].rows(cache).count_rows()
    assert_resumes(read(path), shuffled(dp.open_store(cache)))
    if path.stem == "one-draw-of-a-map":
        assert_resumes(read(path), shuffled(noisy(same_each_epoch=True).cache_chunks(cache)))


@pytest.mark.parametrize("path", [each for each in samples_of("caches") if each.id.endswith("parser-only")])
def test_a_cache_of_parsed_rows_is_not_written_again(path, tmp_path):
    cache = shutil.copytree(path.with_suffix(""), tmp_path / "cache")
    before = files_in(cache)
    assert CACHES[path.stem].rows(cache).count_rows() == 4001
    assert files_in(cache) == before


@pytest.mark.parametrize("path", samples_of("indexes"))
def test_a_portable_index_is_used_and_its_state_resumes(path, recwarn):
    case, sample = INDEXES[path.stem], read(path)
    assert_resumes(sample, case.rows(path.with_suffix(".index")))
    set_aside = any(path.with_suffix(".index").name in str(warning.message) for warning in recwarn)
    assert set_aside == any(sample["environment"][part] != environment()[part] for part in case.depends_on)


@pytest.mark.parametrize("path", samples_of("stores"))
def test_a_store_opens_whole_and_its_state_resumes(path):
    sample, store = read(path), path.with_suffix("")
    assert in_order(store) == sample["in_order"]
    assert_resumes(sample, STORES[path.stem].case.rows(store))
