"""The error for faulty data, and the checks that word other errors alike."""

from __future__ import annotations

import importlib
import numbers
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from types import ModuleType
from typing import Any

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class DataError(ValueError):
    """A fault in the user's data. The message names the file, the place and what to do."""


class BadRowError(DataError):
    """A fault in one row of a chunk. Whoever knows where the chunk came from adds the file and the row."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


def add_note(error: BaseException, note: str) -> None:
    """`BaseException.add_note`, which Python 3.10 lacks. That one keeps the note, but does not print it."""
    vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), note]


def warn(message: str) -> None:
    """Tell the user something that does not stop the run."""
    warnings.warn(message, UserWarning, stacklevel=2)


def printable(name: str) -> str:
    """A name for a message. Line breaks, control characters and bytes that are not UTF-8 are escaped."""
    if name.isprintable():
        return name
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1].replace(r"\udc", r"\x"), name)


def listed(names: Iterable[object], most: int = 20) -> str:
    """Names for a message, cut short where there are many."""
    words = [str(name) for name in names]
    more = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(map(printable, words[:most])) + more


def whole_number(name: str, value: object, least: int | None = 1) -> int:
    """Check an argument that must be a whole number."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    if least is not None and int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}.")
    return int(value)


def one_of(name: str, value: str, choices: Sequence[str]) -> str:
    """Check an argument that must be one of a few words."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {listed(map(repr, choices))}, got {value!r}.")
    return value


def plain_list(value: Any) -> list[Any]:
    """The items of an argument that must have an order, such as a list or an array. Anything else has none."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    return list(plain) if isinstance(plain, Iterable) and not isinstance(plain, Mapping | Set) else []


def plain_number(value: float) -> Any:
    """A whole number as an int, which shows with no decimal point."""
    return int(value) if value % 1 == 0 else float(value)


def column_names(name: str, value: str | Iterable[str]) -> tuple[str, ...]:
    """Check an argument that names one column or several."""
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(column, str) for column in names):
        raise TypeError(f"{name} must be a column name or a list of them, got {value!r}.")
    if len(set(names)) < len(names):
        raise ValueError(f"{name} names a column twice: {listed(names)}.")
    return names


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module}, which cannot be imported. "
            f'In the folder of the torch-datapipes source, run: pip install ".[{extra}]"\n'
            f'From a wheel or a git URL: pip install "torch-datapipes[{extra}] @ <its URL>"'
        ) from error
