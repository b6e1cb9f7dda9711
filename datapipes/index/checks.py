"""Notice an edit in the middle of a file whose checksum covers only a sample, as that of Parquet, NumPy and HDF5 does.

Checks are kept beside the fingerprint, because they are not always known: not in what earlier releases stored, and not
for every copy of the data. A check's name says what it covers, and two checks of one name must be equal.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping, Sequence

import numpy as np

from datapipes.files.cache import digest
from datapipes.files.file import FULLY_CHECKED_BYTES, File
from datapipes.index.index import Index
from datapipes.index.source import Source

Checks = Mapping[str, str]
BYTES = "bytes"
VERSIONS = "versions"
_EXACT = " exact"  # ends the name of a check that overrules the one without it


def checks_of(sources: Sequence[Source]) -> dict[str, str]:
    """Local files count by their bytes. Remote ones would have to be downloaded, and count by their versions."""
    sources = [source for source in sources if source.format.partial_checksum]
    indexes = [source.index() for source in sources]
    checksums = np.concatenate([np.zeros(0, np.int64), *map(_natural_checksums, indexes)])
    remote = [file for index in indexes if index.remote for file in _natural_files(index) if file.remote]
    checks = {}
    if (known := checksums >= 0).any():
        columns = [source.format.for_columns(source.columns).identity() for source in sources]  # only theirs may count
        checks[f"{BYTES} {digest(known, columns)[:8]}"] = digest(checksums)
    if remote:
        name = f"{VERSIONS} {digest([file.location for file in remote])[:8]}"
        former = [file.former_stamp for file in remote]
        stamps = [file.stamp for file in remote]
        checks[name] = digest(former)  # as the states and stores of releases hold it
        if stamps != former:
            checks[name + _EXACT] = digest(stamps)
    return checks


def times_of(sources: Sequence[Source]) -> dict[str, str]:
    """For caches, which can be written again: the times of local files whose bytes count only in samples.

    A copy has other times, so the names stand for these very files, as their host knows them and as other hosts do.
    """
    files = [file for source in sources for file in checked_in_samples(source, source.index().files)]
    if not files:
        return {}
    locations = [file.location for file in files]
    homes = (socket.gethostname(), [os.stat(location).st_ino for location in locations])
    times = digest([file.stamp for file in files])
    return {f"times {digest(home, locations)[:8]}": times for home in homes}


def checked_in_samples(source: Source, files: Sequence[File]) -> list[File]:
    """Those of the source's files that are local, and too large for all their bytes to count."""
    is_partial = source.format.partial_checksum
    return [file for file in files if is_partial and not file.remote and file.size > FULLY_CHECKED_BYTES]


def differing(first: Checks, second: Checks) -> set[str]:
    """Which of BYTES and VERSIONS are known to differ."""
    shared = first.keys() & second.keys()
    deciding = [name for name in shared if name + _EXACT not in shared]
    return {name.split()[0] for name in deciding if first[name] != second[name]}


def _natural_files(index: Index) -> Sequence[File]:
    return index.files if index.natural_order is None else [index.files[number] for number in index.natural_order]


def _natural_checksums(index: Index) -> np.ndarray:
    """Those of the files that have rows, as if the files were sorted."""
    order = slice(None) if index.natural_order is None else index.natural_order
    has_rows = np.diff(index.file_edges) > 0
    return index.spread_checksums[order][has_rows[order]]
