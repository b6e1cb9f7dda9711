"""Add a shard's samples up to its blocks, its checksum and the kinds of its columns."""

from __future__ import annotations

import tarfile
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from datapipes.errors import DataError
from datapipes.files.compression import compression_of
from datapipes.files.file import File
from datapipes.formats import base
from datapipes.formats.base import NBYTES, Scan, bad_row, block_table, checksum_with_blocks
from datapipes.formats.kinds import NULL, Kind, merge, numbers
from datapipes.formats.row_blocks import GrowingBlocks
from datapipes.formats.tar.keys import check_one_split
from datapipes.formats.tar.members import DESCRIPTION, KEY, Member, Options, ending, has_dot, is_clutter

_USUAL_BLOCKS = 1024  # a larger shard has larger blocks, so that terabytes have a modest index
_MOST_GROWTH = 4
_VALUE_BYTES = 8  # an offset or a number
_TWICE = 'its sample has this extension twice. If the later replaces the earlier, pass repeated_keys="last"'
_FORMS = {"txt": "text", "json": "objects"}


class ShardSummary:
    """Takes a shard's samples one by one, and gives its scan."""

    def __init__(self, file: File, options: Options, strict: bool) -> None:
        self.file = file
        self.compressed = bool(compression_of(file.name))
        self._options = options
        self._strict = strict
        self._with_key = options.wants(KEY)
        self._prefixes = tuple(f"{folder}/" for folder in options.folders)
        block_bytes = min(max(file.size // _USUAL_BLOCKS, base.BLOCK_BYTES), _MOST_GROWTH * base.BLOCK_BYTES)
        self._growing = GrowingBlocks(block_bytes, joined=self.compressed)
        self._rows = 0
        self._checksum = 0
        self._whole_checksum = 0  # also covers what follows the start of a large member
        self._stored_bytes = 0
        self._folders: set[str] = set()  # that hold samples
        self._counts: Counter[str] = Counter()  # how many samples have each extension, in the order that they come
        self._only_dotted: Counter[str] = Counter()  # likewise, of the samples whose extensions all have a dot
        self._huge: set[str] = set()
        self._skipped: list[int] = []
        self._fault: str | None = None
        self._first_stray = ""
        self._ends: list[Sequence[Member]] = []  # the first sample and the last

    def in_sample(self, member: Member) -> bool:
        """Whether a member belongs to a sample. The first that does not, and may be data, is noted."""
        if not member.extension:
            self.leaves_out([member])
        return bool(member.extension)

    def leaves_out(self, members: Sequence[Member]) -> bool:
        """Whether the members of one key give no row. The first that may be data is noted."""
        first = members[0]
        is_chosen = first.name.removeprefix("./").startswith(self._prefixes or "")
        if not is_chosen or all(map(is_clutter, members)):  # "license.txt" beside "license.wav" is data
            return True
        is_stray = not first.extension or all(DESCRIPTION.fullmatch(member.name) for member in members)
        if is_stray and not self._first_stray:
            self._first_stray = first.name
        return is_stray

    def add(self, sample: Sequence[Member], by_bytes: bool) -> bool:
        """False for a bad row. With `by_bytes`, the blocks' START and STOP count bytes, and otherwise samples."""
        self._ends = [self._ends[0] if self._ends else sample, sample]
        if fault := _fault(sample):
            row = self._rows + len(self._skipped)
            self._fault = self._fault or f"row {row:,}, {fault}"
            if self._strict:
                raise bad_row(self.file, self._fault)
            self._skipped.append(row)
            return False
        self._folders.add(sample[0].key.rpartition("/")[0])
        if all(has_dot(member.extension) for member in sample):
            self._only_dotted.update(member.extension for member in sample)
        key = sample[0].key.encode()
        self._checksum = zlib.crc32(key, self._checksum)
        weight = _VALUE_BYTES + len(key) if self._with_key else 0
        stored = 0  # every member counts, asked for or not, since a reader must pass it
        for member in sample:
            self._counts[member.extension] += 1
            stored += tarfile.BLOCKSIZE + member.size
            if member.wanted:
                weight += _VALUE_BYTES + member.size
                self._note_data(member)
        span = (sample[0].start, sample[-1].stop) if by_bytes else (self._rows, self._rows + 1)
        self._growing.add(*span, max(weight, 1), stored)
        self._stored_bytes += stored
        self._rows += 1
        return True

    def _note_data(self, member: Member) -> None:
        self._checksum = zlib.crc32(f" {member.extension} {member.size} {member.checksum}".encode(), self._checksum)
        self._whole_checksum = zlib.crc32(member.whole_checksum.to_bytes(4, "little"), self._whole_checksum)
        if member.huge:
            self._huge.add(member.extension)

    def finish(self, **facts: Any) -> Scan:
        if not self._prefixes:
            check_one_split(self.file, self._folders)
        blocks = block_table(self._growing.blocks)
        if not self._rows and self._first_stray and not self._fault:
            raise DataError(
                f"{self.file.path}: no member has a name such as KEY.EXTENSION, so there are no samples. "
                f"The first is {self._first_stray!r}. Rename the members, or leave this file out."
            )
        facts |= {
            "kinds": {KEY: {"form": "text"}} | {extension: self._kind(extension) for extension in self._counts},
            "eager": 2 * int(blocks[:, NBYTES].sum()) > self._stored_bytes,
            "first_stray": self._first_stray,
            "dotted": {extension: count for extension, count in self._counts.items() if has_dot(extension)},
            "only_dotted": dict(self._only_dotted),
            "ends": [[sample[0].key, sorted(member.extension for member in sample)] for sample in self._ends],
        }
        checksum = checksum_with_blocks(blocks, self._checksum)
        whole = None if self.file.remote else self._whole_checksum
        skipped = np.array(self._skipped, np.int64)
        return Scan(blocks, checksum, facts, skipped=skipped, fault=self._fault, spread_checksum=whole)

    def _kind(self, extension: str) -> Kind:
        if not self._options.wants(extension):
            return NULL
        if ending(extension) != "cls":
            return {"form": _FORMS.get(ending(extension), "bytes")}
        whole = numbers(np.int64, huge=extension in self._huge)
        kind = whole if self._counts[extension] == self._rows else merge(whole, NULL)
        if kind is None:
            raise DataError(
                f"{self.file.path}: some samples lack {extension!r}, and the others have numbers that a float cannot "
                "hold. Give every sample that member, or leave it out with columns=."
            )
        return kind


def _fault(members: Sequence[Member]) -> str | None:
    seen = set()
    for member in members:
        fault = _TWICE if member.extension in seen else member.wanted and member.fault
        if fault:
            return f"member {member.name!r}: {fault}"
        seen.add(member.extension)
    return None
