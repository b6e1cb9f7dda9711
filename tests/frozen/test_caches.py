"""Caches and portable indexes that a release wrote stay in use. Never write a sample anew.

A cache that is written again costs its user the time, and may refuse the states that were saved on it.
"""

import shutil

import pytest

from tests.frozen.cases import CACHES, INDEXES
from tests.frozen.samples import assert_resumes, environment, read, samples_of

pytestmark = [
    # Such as that a cache "is written again", or that an index "is not used".
    pytest.mark.filterwarnings("error::UserWarning", "ignore:The stage .* hides the index"),
    pytest.mark.timeout(60),
]


def skip_if_the_key_must_differ(case, sample):
    for part in case.depends_on:
        if (then := sample["environment"][part]) != (now := environment()[part]):
            pytest.skip(f"the key depends on {part}, which was {then} and is {now}")


def files_in(folder):
    return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.iterdir()}


@pytest.mark.parametrize("path", samples_of("caches"))
def test_a_cache_is_not_written_again_and_its_state_resumes(path, tmp_path):
    case, sample = CACHES[path.stem], read(path)
    skip_if_the_key_must_differ(case, sample)
    cache = shutil.copytree(path.with_suffix(""), tmp_path / "cache")
    before = files_in(cache)
    if (sample["state"]["version"], path.stem) == (1, "mix"):  # its key hashed the private insides of each pipe
        with pytest.warns(UserWarning, match="is written again.*Release 0.1"):
            case.rows(cache).count_rows()
        before = files_in(cache)
    assert_resumes(sample, case.rows(cache))
    assert files_in(cache) == before


@pytest.mark.parametrize("path", samples_of("indexes"))
def test_a_portable_index_of_a_users_parser_is_used(path):
    case, sample = INDEXES[path.stem], read(path)
    skip_if_the_key_must_differ(case, sample)
    assert_resumes(sample, case.rows(path.with_suffix(".index")))
