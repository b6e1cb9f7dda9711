"""The portable index: every file's scan in one file, with no path and no cell in it. See docs/stored-formats.md."""

from __future__ import annotations

import os
import re
import socket
import struct
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from datapipes.errors import DataError, warn
from datapipes.files.cache import digest, pack, unpack
from datapipes.files.file import SAMPLE_BYTES, File, listed_paths
from datapipes.files.remote.storage import concurrently
from datapipes.formats.base import JOINED, START, STOP, Format, Scan

MAGIC = b"datapipes-index\n"
VERSION = 4
_HEAD = struct.Struct("<16sII")  # magic, version, checksum of the rest
_FREE_BYTES = 64 << 20
_MOST_RATIO = 100  # real indexes shrink to no less than a thirtieth
_MOST_BYTES = 1 << 48
_MOST_ROWS_A_BYTE = 1 << 16  # which a constant column in Parquet stays below
_AGAIN = "Write it again with: datapipes index PATHS --output FILE"
_PLACE = re.compile(r"(line|row) [\d,]*\d(: in record [\d,]*\d)?")  # how a fault starts
_UNQUOTED = "the row is bad. A portable index holds no data, so leave out index= to see why"


def portable_scans(files: Sequence[File], scans: Sequence[Scan], format: Format) -> list[Scan]:
    """The scans as others may have them: without a cell, and with the means to check a copy as it is read."""
    filled = [number for number, scan in enumerate(scans) if len(scan.blocks)]  # only their facts are used
    without_cells = format.without_cells([scans[number].facts for number in filled])
    facts = dict(zip(filled, without_cells, strict=True))

    def portable(number: int) -> Scan:
        scan = scans[number]
        scan = replace(scan, facts=facts.get(number), fault=scan.fault and _unquoted(scan.fault))
        if files[number].size > 2 * SAMPLE_BYTES:  # or the sample covers it all
            scan.edge_checksums = format.edge_checksums(files[number], scan)
        return scan

    return concurrently(portable, range(len(files)))


def portable_index(files: Sequence[File], scans: Sequence[Scan], key: str) -> bytes:
    """`scans` come from `portable_scans`. `key` stands for the format and its options."""

    def entry(number: int) -> dict[str, Any]:
        file = files[number]
        known_by = {"name": os.path.basename(file.name), "size": file.size, "home": _home(file), "stamp": file.stamp}
        return {**known_by, "sample": file.sample(), "scan": scans[number].fields_in_use()}

    entries = concurrently(entry, range(len(files)))
    body = zlib.compress(pack({"key": key, "files": entries}))
    return _HEAD.pack(MAGIC, VERSION, zlib.crc32(body)) + body


def _unquoted(fault: str) -> str:
    """Just the place of a bad row. The rest of a fault may quote it."""
    place = _PLACE.match(fault)
    return f"{place[0] if place else 'a row'}: {_UNQUOTED}"


def _home(file: File) -> str:
    """Tells the file that was indexed from its copies. A copy's stamp says nothing, but that file's own does."""
    return digest("" if file.remote else socket.gethostname(), file.location)


def scans_from(portable: File, files: Sequence[File], format: Format, key: str) -> list[Scan | None]:
    """None for a file that the index does not cover. A copy is known by its name, its size and both its ends."""
    version, contents = _contents(portable)
    if contents["key"] != key:
        warn(f"{portable.path} was made with another parser, other options or other columns, and is not used. {_AGAIN}")
        return [None] * len(files)
    stamps_at_home = {entry["home"]: entry["stamp"] for entry in contents["files"] if "home" in entry}
    known: dict[tuple[str, int], list[Any]] = {}
    for entry in contents["files"]:
        known.setdefault((entry["name"], entry["size"]), []).append(entry)

    def scan_of(file: File) -> Scan | None:
        stamp_at_home = stamps_at_home.get(_home(file))
        if stamp_at_home not in (None, file.stamp):  # it was written again since
            return None
        fits = known.get((os.path.basename(file.name), file.size))
        fits = fits or known.get((file.former_base_name, file.size), [])
        # A stamp saves two reads. A copy's time proves nothing, since archives give many files the same.
        stamps = {file.stamp, file.former_stamp} - {""} if file.remote or stamp_at_home else set()
        if fits and not (len(fits) == 1 and fits[0]["stamp"] in stamps):
            sample = file.sample()
            fits = [entry for entry in fits if entry["sample"] == sample]
        if len({entry["scan"]["checksum"] for entry in fits}) != 1:
            return None
        scan = _checked(Scan(**fits[0]["scan"]), file)
        return scan if version == VERSION else format.upgraded(file, scan)

    scans = concurrently(scan_of, files) if any(file.remote for file in files) else list(map(scan_of, files))
    if others := [file for file, scan in zip(files, scans, strict=True) if scan is None]:
        warn(f"{len(others):,} file(s) are not as in {portable.path}, and are read: {listed_paths(others)}. {_AGAIN}")
    return scans


def _contents(portable: File) -> tuple[int, Any]:
    data = portable.read(0, portable.size)
    if len(data) < _HEAD.size or not data.startswith(MAGIC):
        raise DataError(f"{portable.path} is not an index of datapipes. {_AGAIN}")
    _, version, checksum = _HEAD.unpack_from(data)
    if version > VERSION:
        raise DataError(f"{portable.path} has version {version}, from a newer release of datapipes. Upgrade datapipes.")
    if zlib.crc32(data[_HEAD.size :]) != checksum:
        raise DataError(f"{portable.path} is cut off or damaged. {_AGAIN}")
    inflater = zlib.decompressobj()
    body = inflater.decompress(data[_HEAD.size :], _FREE_BYTES + _MOST_RATIO * len(data))
    if not inflater.eof:
        raise DataError(f"{portable.path} is damaged: it is cut off, or far larger than an index can be. {_AGAIN}")
    return version, unpack(body)


def _checked(scan: Scan, file: File) -> Scan:
    """The offsets are believed, but must be offsets."""
    tables = (scan.blocks, scan.holes, scan.skipped, scan.edge_checksums)
    in_range = all(table.dtype == np.int64 and (table.view(np.uint64) < _MOST_BYTES).all() for table in tables)
    if not in_range or scan.blocks.shape[1:] != (5,) or (scan.blocks[:, START] > scan.blocks[:, STOP]).any():
        raise ValueError("it has blocks that no file can have")
    if scan.blocks[:1, JOINED].any():
        raise ValueError(f"it has {file.path} start within a run")
    if scan.rows > _MOST_ROWS_A_BYTE * file.size:
        raise ValueError(f"it gives {file.path} more rows than it can hold")
    return scan
