"""States that a release saved stay good. A failure means that users' checkpoints break: never write a sample anew."""

import pytest

from tests.frozen.cases import STATES
from tests.frozen.samples import EXPECTED_WARNINGS, FROZEN, assert_resumes, read, samples_of

pytestmark = [pytest.mark.filterwarnings(*(f"ignore:{start}" for start in EXPECTED_WARNINGS)), pytest.mark.timeout(60)]


@pytest.mark.parametrize("path", samples_of("states"))
def test_a_state_resumes_as_in_its_release_also_on_another_topology(path):
    assert_resumes(read(path), STATES[path.stem].rows())


@pytest.mark.parametrize("path", [FROZEN / version / "states/csv.json" for version in ("v1", "v4")])
def test_an_epoch_of_a_release_keeps_the_small_blocks_of_a_huge_source(path, monkeypatch):
    monkeypatch.setattr("datapipes.index.merging.MOST_BLOCKS", 2)
    assert_resumes(read(path), STATES["csv"].rows())
