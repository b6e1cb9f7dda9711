"""Read the members of a shard once, for their checksums and for the faults that make bad rows."""

from __future__ import annotations

import posixpath
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache

from datapipes.chunk.ragged import EXACT_IN_FLOAT
from datapipes.errors import DataError
from datapipes.files.file import File
from datapipes.formats.base import Advance
from datapipes.formats.tar.archive import REQUEST_BYTES, Archive
from datapipes.formats.tar.listing import cut_off, list_members
from datapipes.formats.tar.members import DECODERS, EXPECTED, Member, Options, ending, split_name

_START_BYTES = 4 << 10
_PIECE_BYTES = 4 << 20
_MOST_DECODED_BYTES = 1 << 30
_MOST_LINKS = 8  # in a chain
_LINK_CURE = "Make the archive with tar --dereference --hard-dereference"


def examined_members(archive: Archive, options: Options, advance: Advance) -> Iterator[Member]:
    """Files and links. The data of those that are wanted has been looked at."""
    wants = cache(options.wants)
    done = 0
    for info in list_members(archive):
        if info.isreg() or info.islnk() or info.issym():
            key, extension = split_name(info.name, options.last_dot) or ("", "")
            link = None if info.isreg() else _target(info)
            wanted = bool(extension) and wants(extension)
            size = 0 if link else info.size
            member = Member(info.name, key, extension, info.offset, info.offset_data, size, link, wanted)
            if link:
                member.fault = f"it is a link to {link!r}, which a compressed archive cannot follow. {_LINK_CURE}"
            elif wanted:
                _examine(member, archive)
            yield member
        if archive.position - done > REQUEST_BYTES:
            advance(archive.position - done)
            done = archive.position


def followed(member: Member, by_name: Mapping[str, Member], file: File) -> Member:
    """A link that is wanted, with the data of its target. Other members stay as they are."""
    if member.link is None or not member.wanted:
        return member
    target = member
    for _ in range(_MOST_LINKS):
        target = by_name.get(target.link, target) if target.link else target
    if target.link:
        return replace(member, fault=f"it is a link to {member.link!r}, which is no file here. {_LINK_CURE}")
    member = replace(member, offset=target.offset, size=target.size, fault=None)
    _examine(member, Archive(file, member.offset, member.stop))
    return member


def _target(link: tarfile.TarInfo) -> str:
    folder = posixpath.dirname(link.name) if link.issym() else ""
    return posixpath.normpath(posixpath.join(folder, link.linkname))


def _examine(member: Member, archive: Archive) -> None:
    """Find the checksum and the fault of the member whose data comes next."""
    kind = ending(member.extension)
    if member.size > REQUEST_BYTES and kind not in DECODERS:  # to jump over a smaller one would save no time
        member.checksum = member.whole_checksum = zlib.crc32(_read(member, archive, _START_BYTES))
        if archive.file.remote:
            return
        for start in range(_START_BYTES, member.size, _PIECE_BYTES):
            piece = _read(member, archive, min(member.size - start, _PIECE_BYTES))
            member.whole_checksum = zlib.crc32(piece, member.whole_checksum)
        return
    if member.size > _MOST_DECODED_BYTES:
        raise DataError(
            f"{archive.file.path}, member {member.name!r}: it has {member.size:,} bytes, and at most "
            f"{_MOST_DECODED_BYTES:,} are decoded. If the file is damaged, fetch it again. Otherwise split the "
            "member, or leave it out with columns=."
        )
    data = _read(member, archive, member.size)
    member.checksum = member.whole_checksum = zlib.crc32(data)
    if kind in DECODERS:
        try:
            value = DECODERS[kind](data)
            member.huge = kind == "cls" and abs(value) > EXACT_IN_FLOAT
        except (ValueError, RecursionError) as error:
            member.fault = f"expected {EXPECTED[kind]}, found {data[:40]!r} ({error})"


def _read(member: Member, archive: Archive, count: int) -> bytes:
    data = archive.read(count)
    if len(data) < count:
        raise cut_off(archive.file, member.name)
    return data
