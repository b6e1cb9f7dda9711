import pytest

from tests.support import write_shards


@pytest.fixture
def shards(tmp_path):
    """500 rows in lopsided files."""
    return write_shards(tmp_path / "data", [310, 0, 1, 150, 39])
