"""`Stretch`: blocks whose results are cached together, under a key that does not depend on the other files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from datapipes.files.cache import digest
from datapipes.files.file import File
from datapipes.index.build import format_key
from datapipes.index.index import Index
from datapipes.index.source import Source
from datapipes.plan.groups import group_edges
from datapipes.plan.order import Sizes, cut_at_runs
from datapipes.plan.spans import edges_of


@dataclass(frozen=True)
class Stretch:
    blocks: range  # they can be read apart from all others
    key: str  # changes with the values of their rows
    files: Sequence[File] = field(compare=False)  # that those come from
    place: str = ""  # changes with their numbers

    def then(self, *more: Any) -> Stretch:
        """With a key that covers more."""
        return replace(self, key=digest(self.key, *more))

    def of(self, by_block: np.ndarray) -> np.ndarray:
        return by_block[self.blocks.start : self.blocks.stop]


def with_row_costs(sizes: Sizes, source: Source) -> Sizes:
    """Whose bytes are those of text that takes as long to read."""
    return replace(sizes, nbytes=sizes.nbytes + sizes.rows_read * source.format.row_cost)


def stretches_of_files(source: Source, index: Index, nbytes: int) -> list[Stretch]:
    """Each is a group of small files, or about `nbytes` of a large one. `index` has the blocks as they are read."""
    # The values that folders give are in each file's key.
    kinds = [
        (name, {**kind, "folders": ""} if isinstance(kind, dict) else kind) for name, kind in index.columns.items()
    ]
    parsing = digest(format_key(source.format), kinds, source.origin)
    file_keys = _file_keys(source, index)
    first_rows = index.row_edges[index.file_edges]
    natural_rows = index.natural_numbers(np.minimum(first_rows, first_rows[-1] - 1))
    bad_rows = index.good_rows_before_bad.searchsorted(first_rows, "right")
    seen: Counter[str] = Counter()  # equal files must not share their results
    stretches = []
    for blocks in _cut(index, with_row_costs(index.sizes, source), source.format.files_per_task, nbytes):
        first, last = index.file_numbers(np.array([blocks[0], blocks[-1]])).tolist()
        first_row = index.row_edges[blocks.start]
        rows = index.sizes.rows[blocks.start : blocks.stop]
        key = digest(parsing, file_keys[first : last + 1], first_row - first_rows[first], rows)
        seen[key] += 1
        files = index.files[first : last + 1]
        place = digest(first_row, bad_rows[first], natural_rows[first : last + 1])
        stretches.append(Stretch(blocks, key if seen[key] == 1 else digest(key, seen[key]), files, place))
    return stretches


def _cut(index: Index, sizes: Sizes, least_files: int, nbytes: int) -> Iterator[range]:
    filled = index.filled_files()
    file_bytes = np.diff(edges_of(sizes.nbytes)[index.file_edges])[filled]
    groups = group_edges(index.file_hashes[filled], file_bytes, least_files)
    edges = np.append(index.file_edges[filled], len(sizes.rows))[groups]
    for (start, stop), group_bytes in zip(pairwise(edges.tolist()), np.diff(edges_of(file_bytes)[groups]), strict=True):
        if group_bytes <= nbytes:
            yield range(start, stop)
            continue
        in_group = Sizes(sizes.rows[start:stop], sizes.nbytes[start:stop], sizes.joined[start:stop])
        yield from (range(start + blocks.start, start + blocks.stop) for blocks in cut_at_runs(in_group, nbytes))


def _file_keys(source: Source, index: Index) -> list[list[Any]]:
    details = list(map(digest, index.details))
    shows_paths = source.origin or "path" in index.columns
    has_versions = source.format.partial_checksum
    by_file = zip(index.files, index.file_hashes.tolist(), index.spread_checksums.tolist(), strict=True)
    return [
        [
            contents,
            file.stamp if has_versions and file.remote else spread,
            details[index.detail_of[number]],
            shows_paths and file.exact_path,
            [key["values"][number] for key in index.keys.values()],
        ]
        for number, (file, contents, spread) in enumerate(by_file)
    ]
