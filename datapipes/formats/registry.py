"""The formats by name, ours and the user's alike, and the choice among them by suffix."""

from __future__ import annotations

import difflib
import inspect
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from datapipes.errors import DataError, listed
from datapipes.files.compression import plain_name
from datapipes.files.file import File
from datapipes.files.listing import Paths
from datapipes.files.suffixes import usual_name, with_usual_names
from datapipes.formats.base import Format, Partitions


@dataclass(frozen=True)
class Entry:
    """A registered format, from which `.batched_parse_<name>` is made."""

    name: str
    suffixes: tuple[str, ...]
    make: Callable[..., Format]  # takes the user's options
    doc: str
    is_table: bool = False  # whether `key=value` folders give it columns

    def format(self, options: dict[str, Any]) -> Format:
        self._check_names(options)
        return self._table_format(dict(options)) if self.is_table else self.make(**options)

    def _check_names(self, options: dict[str, Any]) -> None:
        parameters = inspect.signature(self.make).parameters
        if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
            return
        of_tables = ["partitions"] if self.is_table else []
        known = ["columns", *parameters, *of_tables, "on_error", "origin"]
        for name in options:
            if name not in known:
                close = difflib.get_close_matches(name, known, 1)
                hint = f" Did you mean {close[0]}?" if close else ""
                raise TypeError(f"batched_parse_{self.name} has no option {name!r}.{hint} It takes {listed(known)}.")

    def _table_format(self, options: dict[str, Any]) -> Format:
        choice = options.pop("partitions", None)
        if not isinstance(choice, bool | None):
            raise TypeError(f"partitions must be True, False or None, got {choice!r}. To pick keys, use columns=.")
        format = self.make(**options)
        format.partitions = Partitions(choice, options.get("types"), partial(self.make, **options))
        return format


ENTRIES: dict[str, Entry] = {}


def register(entry: Entry) -> None:
    """A later entry takes over an earlier one's name and suffixes, as a notebook cell that is run again needs."""
    ENTRIES.pop(entry.name, None)
    ENTRIES[entry.name] = entry


class BySuffix:
    """Stands for the format that the files' suffix names, among those registered so far."""

    name = ""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._entries = {suffix: entry for entry in ENTRIES.values() for suffix in entry.suffixes}

    @property
    def suffixes(self) -> tuple[str, ...]:
        return tuple(self._entries)

    @property
    def overlaps(self) -> bool:
        """Whether the rows may overlap. Only the files' format can say that they do."""
        return "stride" in self._options

    def __getstate__(self) -> dict[str, Any]:
        """A parser that cannot be pickled must not keep the pipes of other formats from spawned workers."""
        entries = {}
        for suffix, entry in self._entries.items():
            with suppress(TypeError, pickle.PicklingError):
                pickle.dumps(entry)
                entries[suffix] = entry
        return {**vars(self), "_entries": entries}

    def files_in(self, paths: Paths) -> list[File]:
        return self.renamed(paths.files(self.suffixes))

    def renamed(self, files: Sequence[File]) -> list[File]:
        """A parser that is registered for a suffix such as .tgz gets those files as they are."""
        return with_usual_names(files, lambda name: self._entry_for(name.lower()) is None)

    def _entry_for(self, name: str) -> Entry | None:
        """The longest suffix that fits counts."""
        return self._entries.get(max(filter(name.endswith, self._entries), key=len, default=""))

    def for_files(self, files: Sequence[File]) -> Format:
        found: dict[str, tuple[Entry, File]] = {}
        for file in files:
            entry = self._entry_for(plain_name(file.name)) or self._entry_for(plain_name(usual_name(file.name)))
            if entry is None:
                raise DataError(
                    f"{file.path}: no parser is registered for this suffix. The known ones are "
                    f"{listed(sorted(self.suffixes), 40)}. Name a parser, as in .batched_parse_csv(), or add your own "
                    "with @dp.register_parser. For a database, open it and use dp.from_dataset."
                )
            found.setdefault(entry.name, (entry, file))
        if len(found) > 1:
            examples = listed(f"{file.path} is {name}" for name, (_, file) in found.items())
            raise DataError(
                f"The files have several formats: {examples}. "
                "Pick one kind with a glob, or give each kind a pipe of its own."
            )
        ((entry, _),) = found.values()
        return entry.format(self._options).for_files(files)
