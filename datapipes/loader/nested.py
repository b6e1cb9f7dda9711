"""Reach the tensors in a batch of any form."""

from __future__ import annotations

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

_PLAIN = frozenset({str, bytes, int, float, bool, type(None)})


def with_leaves(item: Any, method: str, change: Callable[[Any], Any]) -> Any:
    """With each part that has this method changed. A list of text costs no Python call for each row."""
    if callable(getattr(item, method, None)) and not isinstance(item, UserDict):
        return change(item)
    if isinstance(item, Mapping):
        same_kind = copy.copy(item) if isinstance(item, MutableMapping) else {}
        same_kind.update({name: with_leaves(value, method, change) for name, value in item.items()})
        return same_kind
    if isinstance(item, list | tuple) and not _PLAIN.issuperset(map(type, item)):
        members = (with_leaves(member, method, change) for member in item)
        return getattr(item, "_make", type(item))(members)  # a named tuple has `_make`
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        item = copy.copy(item)
        for field in dataclasses.fields(item):
            object.__setattr__(item, field.name, with_leaves(getattr(item, field.name), method, change))
    return item
