"""States that a release saved stay good. A failure means that users' checkpoints break: never write a sample anew."""

import pytest

from tests.frozen.cases import STATES
from tests.frozen.samples import EXPECTED_WARNINGS, assert_resumes, read, samples_of

pytestmark = [pytest.mark.filterwarnings(*(f"ignore:{start}" for start in EXPECTED_WARNINGS)), pytest.mark.timeout(60)]


@pytest.mark.parametrize("path", samples_of("states"))
def test_a_state_resumes_as_in_its_release_also_on_another_topology(path):
    assert_resumes(read(path), STATES[path.stem].rows())
