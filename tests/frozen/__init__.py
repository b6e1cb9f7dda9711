"""What users stored with a release still works. Each `v*/` folder holds the samples of one state version."""

import pytest

pytest.register_assert_rewrite("tests.frozen.samples")  # so that a failure shows the batches that differ
