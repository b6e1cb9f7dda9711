"""Group a shard's members into samples: in their order where that is possible, and otherwise by a table."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

import numpy as np

from datapipes.errors import DataError
from datapipes.files.file import File
from datapipes.formats.base import Advance, Scan
from datapipes.formats.tar.archive import open_archive
from datapipes.formats.tar.examining import examined_members, followed
from datapipes.formats.tar.members import Member, Options
from datapipes.formats.tar.samples import member_table
from datapipes.formats.tar.summary import ShardSummary


def scan_shard(file: File, options: Options, strict: bool, advance: Advance) -> Scan:
    with open_archive(file) as archive:
        members = examined_members(archive, options, advance)
        if scan := _in_order(members, ShardSummary(file, options, strict), options.repeated_keys):
            return scan
    with open_archive(file) as archive:
        members = examined_members(archive, options, advance)
        return _by_table(list(members), ShardSummary(file, options, strict), options.repeated_keys)


def _in_order(members: Iterable[Member], summary: ShardSummary, repeated_keys: str | None) -> Scan | None:
    """None if a reader cannot go from each header to the next.

    START and STOP count bytes, or samples if the file is compressed.
    """
    seen: dict[str, frozenset[str]] = {}  # the extensions of each key
    shared: dict[frozenset[str], frozenset[str]] = {}  # so that `seen` holds few sets
    holes: list[int] = []
    stop = 0
    for key, group in groupby(filter(summary.in_sample, members), attrgetter("key")):
        sample = list(group)
        if summary.leaves_out(sample):
            holes += [sample[0].start, sample[-1].stop]
            continue
        extensions = frozenset(member.extension for member in sample)
        is_replaced = repeated_keys == "last" and (key in seen or len(extensions) < len(sample))
        if is_replaced or seen.get(key, extensions) != extensions:
            if summary.compressed:
                raise _out_of_order(summary.file, sample[0], is_replaced)
            return None
        if key in seen and repeated_keys is None:
            raise _repeated(summary.file, sample[0])
        seen[key] = shared.setdefault(extensions, extensions)
        if not summary.compressed and any(member.wanted and member.link for member in sample):
            return None
        stop = sample[-1].stop
        if not summary.add(sample, by_bytes=not summary.compressed):
            holes += [sample[0].start, stop]
    return replace(summary.finish(stop=stop), holes=np.array(holes, np.int64))


def _by_table(members: Sequence[Member], summary: ShardSummary, repeated_keys: str | None) -> Scan:
    """START and STOP count samples."""
    by_name = {posixpath.normpath(member.name): member for member in members}
    by_key: dict[str, list[Member]] = {}
    for member in filter(summary.in_sample, members):
        by_key.setdefault(member.key, []).append(member)
    samples = []
    firsts = []
    for group in by_key.values():
        if summary.leaves_out(group):
            continue
        if repeated_keys == "last":
            group = list({member.extension: member for member in group}.values())
        sample = [followed(member, by_name, summary.file) for member in group]
        if summary.add(sample, by_bytes=False):
            samples.append([member for member in sample if member.wanted])
            firsts.append(group[0])
    return summary.finish(table=member_table(samples, firsts))


def _out_of_order(file: File, member: Member, is_replaced: bool) -> DataError:
    found = "its key has come before" if is_replaced else "it lies apart from the rest of its sample"
    return DataError(
        f"{file.path}, member {member.name!r}: {found}, and a compressed archive can only be read in order. Decompress "
        "it, or make it with tar --sort=name, or: find FOLDER -type f | sort | tar -czf SHARD -T -"
    )


def _repeated(file: File, member: Member) -> DataError:
    return DataError(
        f"{file.path}, member {member.name!r}: the key {member.key!r} comes a second time. If the later "
        'sample replaces the earlier, as after tar --update, pass repeated_keys="last" to batched_parse_tar. '
        'If both are samples, pass repeated_keys="keep".'
    )
