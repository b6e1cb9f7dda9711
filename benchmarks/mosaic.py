"""Imports MosaicML Streaming without torchvision and transformers, which only parts that we never call need."""

import sys
from unittest.mock import MagicMock

for unused in ("streaming.multimodal", "streaming.text", "streaming.vision", "streaming.base.dataloader"):
    sys.modules[unused] = MagicMock()

from streaming import LocalDataset, MDSWriter  # noqa: E402

__all__ = ["LocalDataset", "MDSWriter"]
