"""`batched_parse_csv`"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.utils.data import IterDataPipe, functional_datapipe

from datapipes.formats.csv import CsvFormat
from datapipes.pipes.batched_parse import Parse


@functional_datapipe("batched_parse_csv")
class ParseCsv(Parse):
    """Parse CSV files into chunks. Each column has one type over all files.

    Args:
        columns: The columns to read. By default all.
        types: A type for some columns, such as `{"zip": str, "x": "float32"}`, or one for all. Others are inferred.
        delimiter: By default found in each file, among comma, semicolon, tab and bar.
        names: The column names, for files without a header.
        skip_rows: Lines to pass over at the top of each file.
        decimal: "." or ",".
        encoding: The files' encoding.
        on_error: "raise", or "skip" to leave bad rows out and report them.
        origin: Add the columns `file` and `row`.

    Example:
        >>> dp.shard_files("proteins/*.csv").batched_parse_csv(columns=["sequence", "label"])
    """

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        columns: str | Sequence[str] | None = None,
        *,
        types: Any = None,
        delimiter: str | None = None,
        names: Sequence[str] | None = None,
        skip_rows: int = 0,
        decimal: str = ".",
        encoding: str = "utf-8",
        on_error: str = "raise",
        origin: bool = False,
    ) -> None:
        format = CsvFormat(
            types=types, delimiter=delimiter, names=names, skip_rows=skip_rows, decimal=decimal, encoding=encoding
        )
        super().__init__(source_datapipe, format, columns, on_error, origin)
