"""Keep a folder or a wildcard from giving the same rows twice."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from datapipes.errors import DataError
from datapipes.files.compression import without_compression
from datapipes.files.file import File
from datapipes.files.remote.storage import member_and_archive
from datapipes.files.suffixes import usual_name

_NUMBERED_SHARD = re.compile(r"(.*-)\d{5}-of-(\d{5})(\.[^/]*)")
_BLOB = re.compile(r"[0-9a-f]{30}")  # named after its contents, as in the caches of Hugging Face, DVC and git-annex


def once_each(pattern: str, files: list[File]) -> list[File]:
    """The files without the links to others among them. Copies whose rows may differ are refused."""
    files = _without_links(pattern, files)
    _refuse_compressed_twins(pattern, files)
    _refuse_two_sets_of_shards(pattern, files)
    return files


def _without_links(pattern: str, files: list[File]) -> list[File]:
    local = [file for file in files if file.size and not file.remote]
    counts = Counter((file.size, file.stamp) for file in local)
    by_inode: dict[tuple[int, int], list[File]] = defaultdict(list)
    for file in local:
        if counts[file.size, file.stamp] > 1:  # which saves the others a system call
            status = os.stat(file.location)
            by_inode[status.st_dev, status.st_ino].append(file)
    linked = [same for same in by_inode.values() if len(same) > 1]
    spare = {link.location for same in linked for link in _spare_links(pattern, same)}
    return [file for file in files if file.location not in spare]


def _spare_links(pattern: str, same: Sequence[File]) -> list[File]:
    """Of several names for one file, those to leave out. Links to one blob are files that happen to be equal."""
    is_blob = _BLOB.search(os.path.basename(os.path.realpath(same[0].location)))
    if is_blob and all(os.path.islink(file.location) for file in same):
        return []
    kept, *links = sorted(same, key=lambda file: (_links_to(file), file.location))
    for link in links:
        if not Path(link.location).parent.samefile(Path(kept.location).parent):
            raise DataError(  # a folder's name may be a label or a column, so neither of the two can be dropped
                f"{pattern}: {kept.path} and {link.path} are links to one file, whose rows would come twice. "
                "Use a glob that matches just one. To read both, pass the files as a list."
            )
    return links


def _links_to(file: File) -> int:
    """How many links the path to a file goes through."""
    path = Path(file.location)
    return sum(part.is_symlink() for part in (path, *path.parents))


def _refuse_compressed_twins(pattern: str, files: Sequence[File]) -> None:
    if len({file.name.rpartition(".")[2] for file in files}) < 2:
        return
    first_of: dict[str, File] = {}
    for file in files:
        path = usual_name(member_and_archive(file.location)[0])
        twin = first_of.setdefault(without_compression(path), file)
        if twin.name != file.name:
            endings = sorted(f"*{os.path.splitext(one.name)[1]}" for one in (twin, file))
            raise DataError(
                f"{pattern}: {twin.path} and {file.path} differ only in compression, so their rows would come twice. "
                f"Use a glob that ends in {' or '.join(endings)}. To read both, pass a list of such globs."
            )


def _refuse_two_sets_of_shards(pattern: str, files: Sequence[File]) -> None:
    """Data that is saved again in another number of shards leaves the earlier ones behind."""
    totals: dict[tuple[str, str], str] = {}
    for file in files:
        if "-of-" in file.name and (found := _NUMBERED_SHARD.fullmatch(file.path)):
            start, total, end = found.groups()
            if (other := totals.setdefault((start, end), total)) != total:
                raise DataError(
                    f"{pattern} holds two sets of shards, so rows may come twice: {start}*-of-{other}{end} and "
                    f"{start}*-of-{total}{end}. Pass one of these globs, or both as a list."
                )
