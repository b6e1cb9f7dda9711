"""The base of the map functions that the package brings."""

from __future__ import annotations

from dataclasses import fields
from typing import Any, ClassVar

from datapipes.chunk.numbering import Numbering


class BuiltInMap:
    """A data class of the arguments, which is called with a chunk."""

    name: ClassVar[str]  # of the public function that returns it
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def __name__(self) -> str:
        return self.name

    @property
    def replaced(self) -> set[str]:
        """The columns that `vectorized_map` drops after it."""
        return set()

    def numberings(self) -> list[Numbering]:
        return []

    def key(self) -> tuple[Any, ...]:
        """What caches know it by. An argument at its default is left out, so that a new one changes no key."""
        given = [field.name for field in fields(self) if getattr(self, field.name) is not field.default]
        return self.name, [(name, repr(getattr(self, name))) for name in given]
