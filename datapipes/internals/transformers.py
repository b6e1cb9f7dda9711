"""The parts of a transformers tokenizer that its calls leave as they are."""

from __future__ import annotations

import json
import sys
from typing import Any


def is_pretrained_tokenizer(value: Any) -> bool:
    module = sys.modules.get("transformers.tokenization_utils_base")
    return module is not None and isinstance(value, module.PreTrainedTokenizerBase) and value.is_fast


def lasting_state(tokenizer: Any) -> dict[str, Any]:
    """Each call sets the backend's truncation and padding from its own arguments, and may note a warning."""
    backend = json.loads(tokenizer.backend_tokenizer.to_str()) | {"truncation": None, "padding": None}
    return vars(tokenizer) | {"_tokenizer": json.dumps(backend), "deprecation_warnings": None}
