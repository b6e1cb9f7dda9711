"""What a subcommand hands back, and how the user's text is made fit to print."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from datapipes.store.report import StoreReport

_FLAGS = {
    'on_error="skip"': "--on-error skip",
    "trust=True": "--trust",
    "overwrite=True": "--overwrite",
    "append=True": "--append",
    "columns=": "--columns",
    "level=": "--level",
    "types=": "--option types=JSON",
    ".batched_parse_csv()": "--format csv",
}


class UsageError(Exception):
    """Flags that make no sense together, whatever the data."""


@dataclass(frozen=True)
class Result:
    facts: dict[str, Any]  # for --json
    text: str
    code: int = 0


def shown(text: str) -> str:
    """One line, with nothing in it that a terminal would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def explained(message: str) -> str:
    """A message of the library, with the flags for the arguments that it names. Later lines are indented."""
    flags = [f"{argument} is {flag}" for argument, flag in _FLAGS.items() if argument in message]
    hint = [f"On the command line, {', and '.join(flags)}."] if flags else []
    return "\n  ".join([*map(shown, message.split("\n")), *hint])


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def in_units(nbytes: float) -> str:
    for size, unit in ((1e9, "GB"), (1e6, "MB")):
        if nbytes >= size:
            return f"{nbytes / size:,.1f} {unit}"
    return f"{nbytes / 1e3:,.1f} kB"


def store_text(report: StoreReport) -> str:
    columns = tuple(replace(column, name=shown(column.name)) for column in report.columns)
    return repr(replace(report, path=shown(report.path), columns=columns))
