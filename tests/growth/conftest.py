import pytest

from tests.growth.corpus import Corpus, Noting


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path / "data")


@pytest.fixture
def noting(tmp_path):
    return Noting(tmp_path / "log")
