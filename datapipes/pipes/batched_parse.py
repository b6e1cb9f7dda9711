"""`batched_parse`, and the stage behind every `batched_parse_<format>`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch.utils.data import IterDataPipe, functional_datapipe

from datapipes.chunk import Chunk
from datapipes.errors import one_of
from datapipes.files.listing import Paths
from datapipes.formats.base import Format
from datapipes.formats.registry import BySuffix
from datapipes.functions.portable import Portable
from datapipes.index.source import Source
from datapipes.ops.input import Input
from datapipes.pipes.describe import describe
from datapipes.pipes.shard_files import ShardFiles
from datapipes.pipes.stage import Stage, columns_to_read
from datapipes.run.recipe import Recipe
from datapipes.stream.spool import parse_items
from datapipes.stream.stage import StreamPass, gives_paths

COMMON_ARGUMENTS = """
    Every parser also takes:
        columns: The columns to read. By default all.
        on_error: "raise", or "skip" to leave bad rows out and report them.
        origin: Add the columns `file` and `row`.
"""
TABLE_ARGUMENTS = """
    The keys of `key=value` folders below the path that was given follow a table's other columns:
        partitions: False leaves them out. True takes all keys below the folder that the files share and those with
            which its path ends, adds them to `columns`, and prefers them to stored columns of their names.
"""


class Parse(Stage):
    """Turns files into chunks."""

    _state_name = "Parse"

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        format: Format | BySuffix,
        columns: str | Sequence[str] | None,
        on_error: str,
        origin: bool,
        options: Mapping[str, Any],
    ) -> None:
        if isinstance(source_datapipe, Stage) and not gives_paths(source_datapipe):
            raise TypeError(
                f"A parser needs files, but {source_datapipe!r} gives rows. Put it right after shard_files."
            )
        names = columns_to_read(columns)
        strict = one_of("on_error", on_error, ("raise", "skip")) == "raise"
        self.source_datapipe = source_datapipe
        self._given = Portable(lambda: options)  # for repr; they may hold lambdas
        indexed = isinstance(source_datapipe, ShardFiles)
        self._options = Source(source_datapipe._paths if indexed else Paths(()), format, names, strict, origin)
        self._source = self._options if indexed else None

    def __repr__(self) -> str:
        options = self._options
        name = f"batched_parse_{options.choice.name}".removesuffix("_")
        common = {"on_error": None if options.strict else "skip", "origin": options.origin or None}
        columns = options.columns and list(options.columns)
        return describe(self.source_datapipe, name, columns=columns, **self._given.function(), **common)

    def _key(self) -> Any:
        options = self._options
        parsers = options.choice.functions() if isinstance(options.choice, Format) else []
        return options.choice.name, parsers, self._given.function(), options.columns, options.strict, options.origin

    def _recipe(self) -> Recipe | None:
        return None if self._source is None else Recipe((Input(self._source),))

    def _stream(self, this_pass: StreamPass) -> Iterator[Chunk]:
        return parse_items(self.source_datapipe, self._options, this_pass)


@functional_datapipe("batched_parse")
class ParseBySuffix(Parse):
    """Parse files with the parser that is registered for their suffix. It gets the other options.

    Example:
        >>> dp.shard_files("data/").batched_parse(columns=["sequence", "label"])
    """

    _state_name = "batched_parse"

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        columns: str | Sequence[str] | None = None,
        *,
        on_error: str = "raise",
        origin: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(source_datapipe, BySuffix(options), columns, on_error, origin, options)
