"""Keep the parsers that a test registers from the other tests."""

from unittest.mock import patch

import pytest
from torch.utils.data import IterDataPipe

from datapipes.formats.registry import ENTRIES


@pytest.fixture(autouse=True)
def own_registry():
    with patch.dict(ENTRIES), patch.dict(IterDataPipe.functions):
        yield
