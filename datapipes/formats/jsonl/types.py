"""Settle one type for a column over all files, and say where that changes its values."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from datapipes.errors import DataError
from datapipes.formats.jsonl.layout import Position, in_words
from datapipes.formats.jsonl.tally import Tally

Tallies = Sequence[tuple[str, Tally]]  # of one place, with the path of each file that has it
_NUMBERS = ("int", "huge", "float", "code")


def types_option(columns: Iterable[str], kind: str = '"json"') -> str:
    """The argument, for a message."""
    return "types={" + ", ".join(f"{json.dumps(column, ensure_ascii=False)}: {kind}" for column in columns) + "}"


class Inference:
    """The type of one column. A place in it is written as in `[].args.n`."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._changes: dict[str, str] = {}  # the first of each kind
        self._other_cures = ""

    def notice(self) -> str | None:
        """One warning for all that `settle` found."""
        if not self._changes:
            return None
        cure = f"Pass {types_option([self._column])} to get the values as they were written{self._other_cures}."
        return " ".join([*self._changes.values(), cure])

    def settle(self, tallies: Tallies, slots: int, place: str = "") -> tuple[pa.DataType, bool]:
        """The type at a place that occurs `slots` times, and whether its numbers or booleans must become floats."""
        count = 0
        firsts: dict[str, tuple[str, Position, str]] = {}  # by label, in the order of the files
        for path, tally in tallies:
            for label, (own, position, value) in sorted(tally["seen"].items(), key=lambda each: each[1][1]):
                count += own
                firsts.setdefault(label, (path, position, value))

        def first(label: str) -> str:
            return self._holds(*firsts[label], place)

        families = {label: "number" if label in _NUMBERS else label for label in firsts}
        usual = next(iter(families.values()), "")
        as_text, as_float = (types_option([self._column], kind) for kind in ("str", "float"))
        if odd := next((label for label, family in families.items() if family != usual), None):
            before = {"text": "text", "bool": "booleans"}.get(usual, f"{usual}s")
            self._changes.setdefault("mix", f"{first(odd)}, after {before}, so all values there are read as text.")
            if not place:
                skip = f', or {as_float} with on_error="skip" to keep just the numbers'
                self._other_cures = f", or {as_text} if text is meant{skip * ('number' in families.values())}"
            return pa.string(), False
        if "code" in firsts:
            found = f"{first('code')}, which is too large for int64, so all values there are read as text."
            self._changes.setdefault("code", found)
            if not place:
                self._other_cures = f", or {as_text} if text is meant, or a type that fits, such as float"
            return pa.string(), False
        if "list" in firsts:
            items = [(path, tally["items"]) for path, tally in tallies if tally["items"]]
            kind, floats = self.settle(items, sum(tally["slots"] for _, tally in tallies), f"{place}[]")
            return pa.list_(kind), floats
        if "object" in firsts:
            return self._struct([each for each in tallies if "object" in each[1]["seen"]], place), False
        if "text" in firsts or not (firsts or place.endswith("[]")):
            return pa.string(), False
        nulls = count < slots and "." not in place
        if "huge" in firsts and (nulls or "float" in firsts):
            cause = first("float") if "float" in firsts else "some of its values are null or missing"
            raise DataError(
                f"{first('huge')}, which a float cannot hold, but the column must be one of floats ({cause}). "
                f"Pass {types_option([self._column])} or {as_text}, or a float type to accept the rounding."
            )
        # A column or a list of numbers is meant to have one type, so a 1 among its floats is no news.
        if "int" in firsts and "float" in firsts and place and not place.endswith("[]"):
            self._changes.setdefault("float", f"{first('int')}, which becomes a float, as other numbers there are.")
        return pa.bool_() if "bool" in firsts else pa.float64() if "float" in firsts else pa.int64(), nulls

    def _struct(self, tallies: Tallies, place: str) -> pa.DataType:
        fields: dict[str, list[tuple[str, Tally]]] = {}
        for path, tally in tallies:
            for key, field in tally["fields"].items():
                fields.setdefault(key, []).append((path, field))
        for path, tally in () if "keys" in self._changes else tallies:
            if lacks := _lacks(tally, fields):
                position, key = lacks
                found = f"{self._holds(path, position, 'an object', place)} without the key {key!r}"
                self._changes["keys"] = f"{found}, which others there have, so None is filled in."
                break
        # Objects stay in Arrow, which holds nulls of any type.
        return pa.struct([(key, self.settle(own, 0, f"{place}.{key}")[0]) for key, own in fields.items()])

    def _holds(self, path: str, position: Position, value: str, place: str) -> str:
        return in_words(path, position, f"column {self._column!r} holds {value}{place and ' at ' + place}")


def _lacks(tally: Tally, keys: dict[str, Any]) -> Any:
    """The position of an object in this file that lacks one of the keys of all files, and that key."""
    if len(tally["fields"]) < len(keys):
        return tally["seen"]["object"][1], next(key for key in keys if key not in tally["fields"])
    return tally.get("lacks")
