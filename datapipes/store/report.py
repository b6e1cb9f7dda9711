"""Where a store's bytes go."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

from datapipes.store.columns import FLAT
from datapipes.store.folder import MANIFEST, Folder
from datapipes.text_table import table


@dataclass(frozen=True)
class ColumnReport:
    name: str
    raw_bytes: int
    stored_bytes: int
    codec: str


@dataclass(frozen=True, repr=False)
class StoreReport:
    """Printable. `stored_bytes` is the size of all the store's files: the columns and the overhead.

    The overhead is Parquet's footers and the manifest. A column's `raw_bytes` are its values alone, without padding.
    Its `codec` was chosen by trying candidates on a sample, and "none" means that compression did not pay.
    """

    path: str
    rows: int
    shards: int
    columns: tuple[ColumnReport, ...]
    overhead_bytes: int
    stored_bytes: int
    source_bytes: int | None  # of the source files, if the rows came from any
    ratio: float | None  # stored to source
    advice: str | None  # if the store is larger than its source

    def __repr__(self) -> str:
        rows: list[Sequence[Any]] = list(map(astuple, self.columns))
        rows.append(["(overhead)", "", self.overhead_bytes, ""])
        rows.append(["(all)", sum(column.raw_bytes for column in self.columns), self.stored_bytes, ""])
        counts = f"{self.rows:,} row{'s' * (self.rows > 1)} in {self.shards:,} shard{'s' * (self.shards > 1)}"
        lines = [f"{self.path}: {counts}", table(["column", "raw bytes", "stored bytes", "codec"], rows)]
        if self.ratio is not None:
            lines += [f"{self.ratio:.3f} times the {self.source_bytes:,} bytes of the source files"]
        return "\n".join(lines + ([self.advice] if self.advice else []))


def report_on(folder: Folder, manifest: dict[str, Any]) -> StoreReport:
    shards = manifest["shards"]
    source = manifest["source_bytes"]
    columns = [_column_report(name, shards) for name, _ in manifest["columns"]]
    total = sum(shard["bytes"] for shard in shards) + (folder.size(MANIFEST) or 0)
    overhead = total - sum(column.stored_bytes for column in columns)
    advice = _advice(columns, overhead, total - source) if source and total > source else None
    rows = sum(rows for shard in shards for rows, _ in shard["groups"])
    ratio = total / source if source else None
    return StoreReport(folder.shown, rows, len(shards), tuple(columns), overhead, total, source, ratio, advice)


def _column_report(name: str, shards: list[dict[str, Any]]) -> ColumnReport:
    parts = [column for shard in shards for column in shard["columns"] if column["name"] == name]
    codecs = "; ".join(dict.fromkeys(part["codec"] for part in parts))
    return ColumnReport(name, sum(part["raw"] for part in parts), sum(part["stored"] for part in parts), codecs)


def _advice(columns: list[ColumnReport], overhead: int, excess: int) -> str:
    largest = max(columns, key=lambda column: column.stored_bytes)
    if overhead >= min(excess, largest.stored_bytes):
        cure = (
            f"The store's own {overhead:,} bytes of footers and manifest outweigh what compression saves. Read the "
            "source in place, or raise rows_per_shard if you set it"
        )
    elif largest.codec == "none":
        cure = "Its values are compressed already, or random. Drop it, narrow its dtype, or read the source in place"
    elif largest.codec == FLAT:
        cure = "It is left uncompressed, for speed. Give it a narrower dtype, or pass level= to compress it"
    else:
        cure = (
            "If a parser or a map expands it, store it as it was (decode=False for images, text before it is encoded) "
            "and expand it after open_store. Otherwise give it a narrower dtype, or pass a higher level="
        )
    found = f"Column {largest.name!r} takes most, {largest.stored_bytes:,} bytes"
    return f"The store is larger than its source. {found}. {cure}."
