"""Stages as they would be written, for `repr`. Nothing here looks at the data."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Number
from pathlib import PurePath
from typing import Any

import numpy as np
from torch.utils.data import IterDataPipe

from datapipes.chunk.encode import EncodeChars
from datapipes.chunk.stack import StackColumns
from datapipes.errors import listed
from datapipes.stream.graph import stage_name

_LONGEST_VALUE = 200


def describe(source: Any, name: str, /, *arguments: str, **options: Any) -> str:
    """A stage after the stages before it. Options that are None are left out."""
    given = [*arguments, *(f"{option}={written(value)}" for option, value in options.items() if value is not None)]
    before = "" if source is None else f"{chain_of(source)}."
    return f"{before}{name}({', '.join(given)})"


def chain_of(pipe: Any) -> str:
    """Like `repr`, but also for torch's stages, which tell only the name of their class."""
    if type(pipe).__repr__ is not IterDataPipe.__repr__:
        return repr(pipe)
    sources = [value for value in vars(pipe).values() if isinstance(value, IterDataPipe)]
    if len(sources) != 1:
        return f"{type(pipe).__name__}(...)"
    function = vars(pipe).get("fn", vars(pipe).get("filter_fn"))
    return describe(sources[0], stage_name(pipe), "..." if function is None else written(function))


def one_or_list(shown: Sequence[str]) -> str:
    """An argument that is one path, or a list of which only the start is shown."""
    return shown[0] if len(shown) == 1 else f"[{listed(shown, 3)}]"


def written(value: Any) -> str:
    """An argument, with functions and types by their names."""
    if isinstance(value, EncodeChars):
        into = None if value.into == value.column else value.into
        dtype = None if value.dtype == "int32" else str(value.dtype)
        vocabulary = value.ids and dict(zip([*value.alphabet, "<unk>"], value.ids, strict=True))
        alphabet = written(vocabulary) if vocabulary else repr(value.alphabet)
        return describe(None, "encode_chars", repr(value.column), alphabet, into=into, dtype=dtype)
    if isinstance(value, StackColumns):
        dtype = None if value.dtype == "float32" else str(value.dtype)
        return describe(None, "stack_columns", written(value.columns), into=value.into, dtype=dtype)
    if callable(value):
        return str(getattr(value, "__name__", type(value).__name__))
    if isinstance(value, dict):
        text = "{" + ", ".join(f"{name!r}: {written(item)}" for name, item in value.items()) + "}"
    elif isinstance(value, list | tuple):
        text = f"[{', '.join(map(written, value))}]"
    elif value is None or isinstance(value, str | bytes | Number | PurePath | np.dtype):
        text = repr(value)
    else:
        text = f"<{type(value).__name__}>"
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
