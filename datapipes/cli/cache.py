"""List the cache folder by data set, and free the least used."""

from __future__ import annotations

import argparse
from collections import defaultdict
from datetime import datetime
from operator import itemgetter
from typing import Any

from datapipes.cli.output import Result, in_units, shown
from datapipes.files import cache, pruning
from datapipes.text_table import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prune",
        type=_size,
        metavar="SIZE",
        help="free the least used until at most SIZE is left, as in 20GB or 0; what running jobs need stays",
    )


def run(args: argparse.Namespace) -> Result:
    freed = 0 if args.prune is None else pruning.prune(pruning.list_entries(), args.prune)
    by_data_set = defaultdict(list)
    for entry in pruning.list_entries():
        if entry.nbytes:
            by_data_set[entry.data_set].append(entry)
    found: list[dict[str, Any]] = [
        {
            "data_set": name or None,
            "bytes": sum(entry.nbytes for entry in entries),
            "last_use": datetime.fromtimestamp(max(entry.last_use for entry in entries)).isoformat(" ", "seconds"),
            "in_use": any(entry.is_needed for entry in entries),
        }
        for name, entries in by_data_set.items()
    ]
    found.sort(key=itemgetter("last_use"), reverse=True)
    total = sum(data_set["bytes"] for data_set in found)
    folder = str(cache.folder().parent)
    rows = list(map(_table_row, found))
    lines = [table(["data set", "size", "last use"], rows)] if rows else []
    lines.append(f"{shown(folder)} holds {in_units(total)}, and may hold {in_units(pruning.limit())}.")
    if args.prune is not None:
        lines.append(f"Freed {in_units(freed)}.")
    facts = {"folder": folder, "bytes": total, "limit": pruning.limit(), "freed": freed, "data_sets": found}
    return Result(facts, "\n".join(lines))


def _table_row(facts: dict[str, Any]) -> list[str]:
    last_use = "in use" if facts["in_use"] else facts["last_use"]
    return [shown(facts["data_set"] or "(other)"), in_units(facts["bytes"]), last_use]


def _size(text: str) -> int:
    if (nbytes := pruning.parse_size(text)) is None:
        raise argparse.ArgumentTypeError(f"must be a size such as 20GB, 1.5TiB or 0, got {text!r}")
    return nbytes
